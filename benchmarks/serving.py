"""The server under 16 clients on loopback, with the default model of MovieLens small.

python benchmarks/serving.py [NAME]..., from those in LOADS

Each client is a thread with one connection, and asks again as soon as it is answered. They share the machine with the
server. The peer is FastAPI alone: the same clients on /health, which asks no model.
"""

import http.client
import json
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np
from reference import films, splits

from recsys_emb import Recommender

CLIENTS, REQUESTS = 16, 3200
GENRES = ("Action", "Adventure", "Animation", "Comedy", "Crime", "Drama", "Fantasy", "Horror", "Romance", "Sci-Fi")


class Call(NamedTuple):
    path: str
    body: dict | None
    expected: object  # a function of the model


HEALTH = Call("/health", None, None)


def for_user(user, **options):
    query = urlencode(options | ({"rules": json.dumps(options["rules"])} if "rules" in options else {}), doseq=True)
    return Call(f"/users/{user}/recommendations?{query}", None, lambda model: model.recommend(user, **options))


def for_basket(items, **options):
    return Call("/recommendations", {"items": items, **options}, lambda model: model.recommend_for(items, **options))


def two_genres(items):
    return {"where": {"genres": [GENRES[item % len(GENRES)] for item in items[:2]]}}


def similar_to(item):
    def expected(model):
        table = model.similar_items(item)
        return table.assign(item_id=table.similar_id)

    return Call(f"/items/{item}/similar?k=10", None, expected)


LOADS = {  # each is given a random user and 200 random items
    "users": lambda user, items: for_user(user),
    "exclude": lambda user, items: for_user(user, exclude=items[:5]),
    "only": lambda user, items: for_user(user, only=items),
    "where": lambda user, items: for_user(user, rules=two_genres(items)),
    "baskets": lambda user, items: for_basket(items[:5]),
    "sessions": lambda user, items: for_basket(items[:5], user=user),
    "sessions-exclude": lambda user, items: for_basket(items[:5], user=user, exclude=items[5:10]),
    "similar": lambda user, items: similar_to(items[0]),
    "reasons": lambda user, items: for_user(user, explain=True),
    "replaced": lambda user, items: for_user(user),
}


def client(port, calls):
    connection, answers = http.client.HTTPConnection("127.0.0.1", port, timeout=30), []
    for path, body, _ in calls:
        start = time.perf_counter()
        connection.request(
            "POST" if body else "GET", path, body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        response = connection.getresponse()
        content = response.read()
        answers.append((time.perf_counter() - start, response.status, content))
    return answers


def under_load(port, calls, meanwhile=lambda: None):
    """The requests a second, and each one's seconds, status and body."""
    start, share = time.perf_counter(), len(calls) // CLIENTS
    with ThreadPoolExecutor(CLIENTS) as pool:
        running = [pool.submit(client, port, calls[place * share :][:share]) for place in range(CLIENTS)]
        meanwhile()
        answers = [answer for each in running for answer in each.result()]
    return len(calls) / (time.perf_counter() - start), *zip(*answers, strict=True)


def is_equal(body, table):
    """Scores may differ in their last digits, which depend on the size of a batch."""
    items = json.loads(body)["items"]
    reasons = [list(map(str, items)) for items in table.because] if "because" in table else [None] * len(table)
    expected = list(zip(table.item_id.astype(str), reasons, strict=True))
    if [(item["item_id"], item.get("because")) for item in items] != expected:
        return False
    return np.allclose([item["score"] for item in items], table.score, rtol=1e-5)


def measure(name, port, path, ratings):
    random, model = np.random.default_rng(0), Recommender.load(path, device="cpu")
    users = random.choice(ratings.user_id.unique(), REQUESTS).tolist()
    calls = list(map(LOADS[name], users, random.choice(ratings.item_id, (REQUESTS, 200)).tolist()))

    def replace():
        time.sleep(2)
        shutil.copy(path, path.with_suffix(".new")).replace(path)

    bare, *_, (health, *_) = under_load(port, [HEALTH] * REQUESTS)
    rate, waits, statuses, bodies = under_load(port, calls, *[replace] * (name == "replaced"))
    assert (client(port, [HEALTH])[0][2] != health) == (name == "replaced"), "the new file was not taken up in time"
    start = time.perf_counter()
    expected = [call.expected(model) for call in calls]
    direct = REQUESTS / (time.perf_counter() - start)
    equal = sum(status == 200 and is_equal(*pair) for status, *pair in zip(statuses, bodies, expected, strict=True))
    median, p99 = 1000 * np.quantile(waits, [0.5, 0.99])
    print(
        f"{name}: {rate:.0f} a second, median {median:.0f} ms, p99 {p99:.0f} ms, "
        f"{REQUESTS - statuses.count(200)} errors, {equal:,} of {REQUESTS:,} equal to the library's; "
        f"the library in a loop {direct:.0f} a second ({rate / direct:.2f}x), FastAPI alone {bare:.0f}",
        flush=True,
    )


if __name__ == "__main__":
    ratings, _ = splits.top_k("movielens")
    with tempfile.TemporaryDirectory() as folder:
        model = Recommender(device="cpu", progress=False).fit(ratings, items=films("movielens"))
        model.save(path := Path(folder, "films.model"))
        print(f"The model blends {', '.join(model.summary().to_dict()['parts'])}")
        command = [sys.executable, "-m", "recsys_emb", "serve", path, "--port", "0", "--device", "cpu"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                port = int(server.stderr.readline().rpartition(":")[2])
                for name in sys.argv[1:] or LOADS:
                    measure(name, port, path, ratings)
            finally:
                server.terminate()
