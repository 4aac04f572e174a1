"""Servers on loopback, each on a thread and a free port of its own."""

import hashlib
import http.client
import io
import json
import threading
import time
import zipfile
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from unittest import mock

from recsys_emb.apps.server import app
from recsys_emb.io import datasets


def soon(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Client:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60))

    def metrics(self, **headers):
        """By the name of each sample, with its labels."""
        with self.connect() as connection:
            connection.request("GET", "/metrics", headers=headers)
            lines = connection.getresponse().read().decode().splitlines()
        return {name: float(value) for name, _, value in (line.rpartition(" ") for line in lines if line[0] != "#")}

    def send(self, path, body=None, method=None, **headers):
        """The status, and the answer's JSON. A body that is a dict is sent as JSON, and any other as it is."""
        content = json.dumps(body) if isinstance(body, dict) else body
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers.setdefault("Content-Type", "application/json")
        with self.connect() as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, content, headers)
            response = connection.getresponse()
            return response.status, json.load(response)

    def items(self, path, body=None, **headers):
        status, answer = self.send(path, body, **headers)
        assert status == 200, answer
        return answer["items"]


@contextmanager
def serving(path, is_open=False, custom_objects=(), port=0):
    with app.open_server(path, "127.0.0.1", port, "cpu", is_open, custom_objects) as (server, listener):
        client = Client(listener.getsockname()[1])
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def movielens_mirror(ratings, movies):
    """It stands in for the real one: its archive of these tables' text has the checksum that is expected."""
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("ml-latest-small/ratings.csv", ratings)
        archive.writestr("ml-latest-small/movies.csv", movies)
    mirror = SimpleNamespace(content=stream.getvalue(), status=200, requests=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            mirror.requests += 1
            self.send_response_only(mirror.status)
            self.end_headers()
            self.wfile.write(mirror.content)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        mirror.url = f"http://127.0.0.1:{server.server_port}/ml-latest-small.zip"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            with (
                mock.patch.object(datasets, "SHA256", hashlib.sha256(mirror.content).hexdigest()),
                mock.patch.dict(datasets.load_movielens.__kwdefaults__, url=mirror.url),
                mock.patch.dict("os.environ", no_proxy="127.0.0.1"),
            ):
                yield mirror
        finally:
            server.shutdown()
