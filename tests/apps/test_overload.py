"""The server with too many, too slow or too demanding clients, and what it tells those who run it."""

import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pandas as pd
import pytest
from pydantic import ValidationError
from servers import Client, serving, soon

from recsys_emb import Recommender, UnknownIdError
from recsys_emb.apps.server import batcher, connections, handlers, routes, schemas
from recsys_emb.apps.server.guards import TOKEN_VARIABLE
from recsys_emb.apps.server.watcher import LoadedModel

USER = "/users/n21/recommendations"


def send_raw(stack, server, text=""):
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=60))
    connection.sendall(text.encode())
    return connection


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n"


def is_closed_by_the_server(connection):
    with suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


@pytest.fixture
def held(monkeypatch):
    """Lists of more than 10 wait until it `is_free`. `asked` has the `k` of each call."""
    state, answer = SimpleNamespace(is_free=threading.Event(), asked=[]), handlers.for_users

    def for_users(loaded, queries, **options):
        state.asked.append(options["k"])
        assert options["k"] <= 10 or state.is_free.wait(60)
        return answer(loaded, queries, **options)

    monkeypatch.setattr(handlers, "for_users", for_users)
    yield state
    state.is_free.set()


def queued(server, name):
    return server.metrics()[f'recsys_emb_queued_requests{{queue="{name}"}}']


@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on open files")
def test_more_silent_connections_than_it_may_open_files_stall_nobody_and_log_nothing(model_file):
    start = "import resource, runpy; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)); "
    line = [
        sys.executable,
        "-c",
        start + "runpy.run_module('recsys_emb', run_name='__main__')",
        "serve",
        model_file,
        "--port",
        "0",
    ]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process, ExitStack() as stack:
        try:
            server = Client(int(process.stderr.readline().rpartition(":")[2]))
            silent = [send_raw(stack, server) for _ in range(600)]
            send_raw(stack, server, "not HTTP\r\n\r\n")
            assert server.send("/health")[0] == 200 and len(server.items(USER)) == 10
            assert is_closed_by_the_server(silent[0])
        finally:
            process.terminate()
        assert process.communicate()[1] == ""


@pytest.mark.parametrize(
    "sent", ["", "GET /health HTT", "POST /rank HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"]
)
def test_a_client_that_does_not_finish_its_request_is_dropped(server, monkeypatch, sent, caplog):
    monkeypatch.setattr(connections, "CLIENT_SECONDS", 0.05)
    with ExitStack() as stack:
        assert is_closed_by_the_server(send_raw(stack, server, sent))
    monkeypatch.undo()
    assert server.send("/health")[0] == 200 and not caplog.messages


def test_a_client_that_reads_no_answers_is_dropped(server, monkeypatch):
    monkeypatch.setattr(connections, "CLIENT_SECONDS", 0.2)
    with ExitStack() as stack, pytest.raises(ConnectionError):
        connection = send_raw(stack, server)
        while True:
            connection.sendall(100 * get("/").encode())


def test_a_client_that_waits_for_the_model_is_neither_timed_out_nor_replaced(model_file, monkeypatch, held):
    monkeypatch.setattr(connections, "CLIENT_SECONDS", 0.5)
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 3)
    with serving(model_file) as server, ExitStack() as stack:
        waiting = send_raw(stack, server, get(f"{USER}?k=11"))
        soon(lambda: held.asked)
        assert all(map(is_closed_by_the_server, [send_raw(stack, server) for _ in range(5)]))
        held.is_free.set()
        assert waiting.recv(12) == b"HTTP/1.1 200"


def test_large_requests_keep_no_usual_one_waiting_and_are_dropped_once_their_clients_go(model_file, held):
    with serving(model_file) as server:
        with ExitStack() as stack:
            for k in range(995, 1000):
                send_raw(stack, server, get(f"{USER}?k={k}"))
            soon(lambda: queued(server, "large") == 4)
            assert len(server.items(USER)) == 10
        soon(lambda: queued(server, "large") == 0)
        held.is_free.set()
        assert server.items(f"{USER}?k=1000") and held.asked == [995, 10, 1000]
        assert server.metrics()['recsys_emb_requests_total{route="/users/{user_id}/recommendations",status="499"}'] == 5


def test_a_full_queue_answers_503_and_then_recovers(model_file, monkeypatch, held):
    monkeypatch.setitem(routes.QUEUES, "usual", 2)
    with serving(model_file) as server, ThreadPoolExecutor(3) as pool, server.connect() as refused:
        waiting = [pool.submit(server.items, f"{USER}?k=11")]
        soon(lambda: held.asked)
        waiting += [pool.submit(server.items, USER) for _ in range(2)]
        soon(lambda: queued(server, "usual") == 2)
        refused.request("GET", USER)
        response = refused.getresponse()
        assert (response.status, response.headers["Retry-After"]) == (503, "1")
        assert "Too many requests" in json.load(response)["detail"] and server.send("/health")[0] == 200
        held.is_free.set()
        assert [len(each.result()) for each in waiting] == [11, 10, 10] and server.items(USER)


NULLS = [None] * 150_000


@pytest.mark.parametrize(
    "body",
    [
        *({"items": [], name: NULLS} for name in ("items", "only", "exclude", "columns", "events")),
        {"items": [], "ratings": ["x"] * 1000},
        {"items": [], "only": [1] * (schemas.MAX_FILTER_IDS + 1)},
        {"items": [], **dict.fromkeys(map(str, range(50_000)))},
    ],
)
def test_a_huge_body_is_refused_at_its_first_fault(server, body):
    with pytest.raises(ValidationError) as refusal:
        schemas.BasketRequest.model_validate(body)
    assert refusal.value.error_count() <= 2  # a union has one for each of its types
    status, answer = server.send("/recommendations", body)
    assert status == 422 and len(answer["detail"]) < 300


def test_jobs_that_wait_are_asked_together_and_fail_alone(monkeypatch):
    monkeypatch.setattr(batcher, "MAX_BATCH_SIZE", 3)
    queue, is_free, asked = batcher.Batcher(SimpleNamespace(current=None), 9), threading.Event(), []

    def ask(loaded, subjects, k):
        is_free.wait()
        asked.append("".join(subjects))
        if "?" in subjects:
            raise UnknownIdError("?")
        return [subject * k for subject in subjects]

    jobs = zip("xa-bcd?e", [9, 1, 1, 1, 1, 1, 1, 2], strict=True)
    futures = {subject: queue.submit(ask, subject, {"k": k}) for subject, k in jobs}
    assert futures["-"].cancel()
    is_free.set()
    assert [futures[subject].result() for subject in "xabcde"] == ["x" * 9, *"abcd", "ee"]
    assert isinstance(futures["?"].exception(), UnknownIdError) and asked == ["x", "abc", "d?", "d", "?", "e"]


@pytest.fixture(scope="module")
def shop(sample):
    model = Recommender(effort="quick", rules={"where": {"item_id": {"not": 103}}})
    return model.fit(sample / "ratings.csv", items=sample / "items.csv")


@pytest.mark.parametrize(
    ("shared", "rules"),
    [({}, {}), ({"diversity": 0.5, "explain": True}, {}), ({"novelty": 0.5}, {"cap": {"shelf": 2}, "pin": [140, 104]})],
)
def test_lists_with_filters_of_their_own_share_a_call_and_are_the_librarys(shop, shared, rules):
    filters = [
        {},
        {"exclude": ["140", *map(str, range(101, 125))]},
        {"only": ["103", "104", "131", "150", "unknown"], "exclude": ["150"]},
        {"only": []},
        {"rules": {"where": {"shelf": "tea"}}},
    ]
    bodies = [shared | own | {"rules": rules | own.get("rules", {}) or None} for own in filters for _ in range(2)]
    users = ["1", "nobody"] * len(filters)
    visit = {"items": ["131"], "user": "1"}
    for handler, schema, subjects, expected in (
        (handlers.for_users, schemas.UserRequest, users, shop.recommend),
        (handlers.for_baskets, schemas.BasketRequest, [schemas.Visit(**visit)] * len(users), None),
    ):
        given = visit if expected is None else {}
        options = [schema(**body, **given).model_dump(exclude=set(schemas.Visit.model_fields)) for body in bodies]
        queries, rest = zip(*map(handlers.ListQuery.split, subjects, options), strict=True)
        assert all(each == rest[0] for each in rest)
        answers = handler(LoadedModel(shop, 0, None), list(queries), **rest[0])
        for answer, user, body in zip(answers, users, bodies, strict=True):
            table = shop.recommend_for(**visit, **body) if expected is None else expected(user, **body)
            assert [item["item_id"] for item in answer["items"]] == table.item_id.astype(str).tolist()
            assert [item["score"] for item in answer["items"]] == pytest.approx(table.score.tolist(), abs=1e-5)


def test_metrics_count_requests_fallbacks_and_the_models_age_and_need_the_token(own_file, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "s3cret")
    os.utime(own_file, (0, own_file.stat().st_mtime - 3600))
    token, route = {"Authorization": "Bearer s3cret"}, 'route="/users/{user_id}/recommendations"'
    with serving(own_file) as server:
        for path in (USER, USER, "/users/nobody/recommendations", f"{USER}?k=0", "/users/nobody"):
            server.send(path, **token)
        assert server.send("/metrics")[0] == 401
        found = {name.removeprefix("recsys_emb_"): value for name, value in server.metrics(**token).items()}
    assert (
        found[f'requests_total{{{route},status="200"}}'] == 3 and found[f'requests_total{{{route},status="422"}}'] == 1
    )
    assert (
        found[f"request_duration_seconds_count{{{route}}}"] == 4 and found['requests_total{route="other",status="404"}']
    )
    assert (found['lists_total{source="personal"}'], found['lists_total{source="popular"}']) == (2, 1)
    assert 3600 < found["model_age_seconds"] < 4000 and found["model_stale"] == 0
    assert not [name for name in found if "n21" in name or "nobody" in name]


def test_an_open_server_searches_names_but_not_the_items_table(tmp_path, clubs):
    items = pd.DataFrame({"item_id": [1], "name": ["Sencha"], "supplier": ["Acme"]})
    Recommender("popular").fit(clubs, items=items).save(tmp_path / "a.model")
    with serving(tmp_path / "a.model") as server:
        assert server.items("/items?q=acme")
    with serving(tmp_path / "a.model", is_open=True) as server:
        assert server.items("/items?q=sencha") and not server.items("/items?q=acme")


def test_health_answers_head(server):
    with server.connect() as connection:
        connection.request("HEAD", "/health")
        response = connection.getresponse()
        assert response.status == 200 and response.read() == b""


def test_no_log_line_has_a_users_id_even_when_a_request_fails(server, monkeypatch, caplog):
    caplog.set_level("DEBUG", "recsys_emb")
    caplog.set_level("DEBUG", "uvicorn")
    for path in (USER, "/users/n21", "/users/n21x/recommendations?unknown=raise", "/items?user=n21"):
        server.send(path)
    soon(lambda: "/items 200" in caplog.text)
    assert "/users/{user_id}/recommendations 404" in caplog.text
    caplog.set_level("INFO", "recsys_emb")
    monkeypatch.setattr(handlers, "for_users", lambda loaded, queries, **options: {}[queries[0].subject])
    status, answer = server.send(USER)
    assert status == 500 and "n21" not in answer["detail"]
    assert "failed with KeyError" in caplog.text and "<lambda>" in caplog.text and "n21" not in caplog.text
