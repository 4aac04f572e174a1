import ipaddress
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pandas as pd
import pytest
from custom_code import ItemKNN
from odd_text import MARKUP
from servers import Client, serving, soon

from recsys_emb import RatingModel, Recommender
from recsys_emb.apps.server import watcher
from recsys_emb.apps.server.guards import TOKEN_VARIABLE

NEWCOMER = "/users/new/recommendations"


def updated(path):
    Recommender.load(path).update(pd.DataFrame({"user_id": ["new"], MARKUP: ["n11"]})).save(path)


@pytest.fixture
def log(caplog):
    caplog.set_level("INFO", "recsys_emb.apps.server")
    return caplog


def test_an_update_is_taken_up_with_no_failed_request(own_file, monkeypatch, log):
    monkeypatch.setattr(watcher, "POLL_SECONDS", 0.02)
    done = threading.Event()
    with serving(own_file) as server, ThreadPoolExecutor(4) as pool:

        def ask_until_done():
            sources = []
            while not done.is_set():
                sources.append(server.items(NEWCOMER)[0]["source"])
            return [*sources, server.items(NEWCOMER)[0]["source"]]

        assert server.items(NEWCOMER)[0]["source"] == "popular"
        clients = [pool.submit(ask_until_done) for _ in range(4)]
        try:
            updated(own_file)
            soon(lambda: log.messages[-1].startswith("Now serving"))
        finally:
            done.set()
        for sources in (client.result() for client in clients):
            assert sources == sorted(sources, reverse=True) and sources[-1] == "personal"


def of_another_kind(path):
    RatingModel(dim=1).fit(pd.DataFrame({"user": [1, 2], "item": [1, 2], "rating": [1, 5]})).save(path)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "damaged"),
        (lambda path: path.write_bytes(b""), "not a recsys_emb model"),
        (lambda path: path.unlink(), "no such file"),
        (of_another_kind, "holds a RatingModel"),
    ],
)
def test_a_bad_file_leaves_the_old_model_until_a_good_one_comes(own_file, model, spoil, cause, log):
    watched, expected = watcher.WatchedModel(own_file, "cpu"), model.recommend("7")
    spoil(own_file)
    for _ in range(4):
        watched.poll()
    assert watched.is_stale and watched.current.model.recommend("7").equals(expected)
    assert len(log.messages) == 1 and "Still serving" in log.messages[0] and cause in log.messages[0]
    model.save(own_file)
    updated(own_file)
    watched.poll(), watched.poll()
    assert not watched.is_stale and watched.current.model.recommend("new").source[0] == "personal"


def test_a_file_that_is_still_being_copied_is_not_tried(own_file, log):
    watched, whole = watcher.WatchedModel(own_file, "cpu"), own_file.read_bytes()
    for size in (100, 200, len(whole)):
        own_file.write_bytes(whole[:size])
        watched.poll()
    assert not log.messages
    watched.poll()
    assert len(log.messages) == 1 and log.messages[0].startswith("Now serving")


@pytest.mark.parametrize("change", ["rename", "link to the file", "link to its folder", "write through a link"])
def test_a_roll_back_to_an_older_file_is_noticed_however_it_is_made(model_file, tmp_path, change):
    for name in ("new", "old"):
        (tmp_path / name).mkdir()
        shutil.copy(model_file, tmp_path / name / "a.model")
    new, old = tmp_path / "new/a.model", tmp_path / "old/a.model"
    os.utime(old, (0, 1_700_000_000))
    (tmp_path / "current").symlink_to("new")
    (path := tmp_path / "served.model").symlink_to("current/a.model")
    watched = watcher.WatchedModel(path, "cpu")
    if change == "rename":
        old.replace(path)
    elif change == "write through a link":
        shutil.copy2(old, new)
    else:
        link, target = (path, old) if change == "link to the file" else (tmp_path / "current", old.parent)
        (tmp_path / "next").symlink_to(target)
        (tmp_path / "next").replace(link)
    watched.poll(), watched.poll()
    assert watched.current.saved.startswith("2023") and not watched.is_stale


def test_an_error_with_no_message_is_named_by_its_type(own_file, log):
    watched = watcher.WatchedModel(own_file, "cpu")
    os.utime(own_file, (0, 0))
    with mock.patch.object(Recommender, "load", side_effect=MemoryError):
        watched.poll(), watched.poll()
    assert log.messages[0].endswith(". MemoryError")


def test_health_says_which_file_answers_and_whether_it_is_stale(own_file, monkeypatch):
    monkeypatch.setattr(watcher, "POLL_SECONDS", 0.02)
    os.utime(own_file, (0, 1_700_000_000))
    with serving(own_file) as server:
        assert server.send("/health") == (200, {"status": "ok", "saved": "2023-11-14T22:13:20+00:00", "stale": False})
        own_file.write_text("oops")
        soon(lambda: server.send("/health")[1]["stale"])
        assert server.send("/health")[1]["saved"].startswith("2023") and server.items("/users/7/recommendations")


def test_a_token_guards_every_route_but_health(model_file, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "s3cret\n")
    with serving(model_file) as server:
        routes = server.send("/openapi.json")[1]["paths"]
        assert server.send("/health")[0] == 200 and routes.pop("/health") and len(routes) == 7
        for route, method in ((each, method) for each in routes for method in routes[each]):
            path, body = route.format(user_id=7, item_id=7), None
            if method == "post":
                body = {"/recommendations": {"items": []}, "/vector": {"items": []}, "/rank": {"candidates": [7]}}.get(
                    path, {}
                )
            assert server.send(path, body, Authorization="bearer s3cret", Host="shop.example")[0] == 200
            for wrong in ("", "s3cret", "Bearer s3cre", "Basic s3cret", "Bearer é"):
                status, answer = server.send(path, body, Authorization=wrong)
                assert status == 401 and "Bearer TOKEN" in answer["detail"]


def test_with_no_token_only_local_names_are_answered(server):
    for host in ("localhost:8000", "LOCALHOST", "shop.localhost", "[::1]:8000", "127.0.0.1"):
        assert server.items("/items", Host=host)
    for host in ("shop.example", "localhost.example:80", "127.0.0.1.example"):
        status, answer = server.send("/items", Host=host)
        assert status == 403 and TOKEN_VARIABLE in answer["detail"]


def test_beyond_loopback_it_needs_a_token_or_to_be_told_that_it_is_open(model_file, monkeypatch, command):
    monkeypatch.setattr(ipaddress.IPv4Address, "is_loopback", False)  # so that the test itself stays on loopback
    message = command(f"serve {model_file} --port 0", status=2).err
    assert TOKEN_VARIABLE in message and "--open" in message
    with serving(model_file, is_open=True) as server:
        assert server.items("/items", Host="shop.example")


@pytest.mark.parametrize(
    ("flags", "token", "message"),
    [
        ("--port 70000", None, "port must be at most 65,535"),
        ("--port {taken}", None, "Choose another --host or --port"),
        ("--host ''", None, "--host is empty"),
        ("--port 0", "", "is empty"),
        ("--port 0", "合言葉", "ASCII"),
        ("--port 0", None, "absent.model: there is no such file"),
    ],
)
def test_a_server_that_cannot_start_says_why(command, monkeypatch, flags, token, message):
    if token is not None:
        monkeypatch.setenv(TOKEN_VARIABLE, token)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        error = command(f"serve absent.model {flags.format(taken=taken.getsockname()[1])}", status=2).err
    assert message in error and error.count("\n") == 1


def test_without_the_extra_the_command_that_installs_it_is_given(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install fastapi uvicorn" in command("serve a.model", status=2).err


def test_the_command_listens_on_loopback_and_stops_quietly(model_file):
    line = [sys.executable, "-m", "recsys_emb", "serve", model_file, "--port", "0"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            address, _, port = process.stderr.readline().rpartition(":")
            assert (
                address.endswith("http://127.0.0.1") and len(Client(int(port)).items("/users/7/recommendations")) == 10
            )
        finally:
            process.terminate()
        assert process.communicate() == ("", "") and process.returncode == 128 + signal.SIGTERM


def test_a_scorer_of_the_users_own_is_served(clubs, tmp_path):
    model = Recommender([ItemKNN, "popular"], dim=8, effort="quick").fit(clubs)
    model.save(tmp_path / "own.model")
    with serving(tmp_path / "own.model", custom_objects=[ItemKNN]) as server:
        found = server.items("/users/7/recommendations?explain=true")
    assert [item["item_id"] for item in found] == model.recommend(7).item_id.astype(str).tolist()
