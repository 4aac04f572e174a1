"""Two changes at once, to one model or one file, both hold."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from recsys_emb import FileError, RatingModel, Recommender
from recsys_emb.apps.cli import commands
from recsys_emb.io.paths import locked
from recsys_emb.recommend.dataset import EntityTable

TODAY = pd.DataFrame({"user_id": [500], "item_id": [1], "rating": 4})


@pytest.fixture(params=[lambda: Recommender("popular"), lambda: RatingModel(dim=1)], ids=["lists", "stars"])
def model(request, clubs):
    return request.param().fit(clubs[:70].assign(rating=4))


@pytest.fixture
def at_once(monkeypatch):
    """Starts the second call while the first, a `forget`, is in the middle of its work."""
    is_working, take = threading.Event(), EntityTable.take

    def slow_take(*arguments):
        is_working.set()
        time.sleep(0.3)
        return take(*arguments)

    monkeypatch.setattr(EntityTable, "take", slow_take)

    def at_once(first, second):
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(first)
            assert is_working.wait(60)
            return second(), future.result()

    return at_once


def users(model):
    return set(model._model.dataset.known_ids["user"])


def test_two_threads_wait_for_each_other(model, at_once):
    at_once(lambda: model.forget(3), lambda: model.update(TODAY))
    assert users(model) == {*range(10), 500} - {3}


def test_two_commands_wait_for_each_other(model, at_once, tmp_path, write):
    model.save(path := tmp_path / "m")
    today = write(TODAY.to_csv(index=False))
    statuses = at_once(
        lambda: commands.run(["forget", str(path), "3"]), lambda: commands.run(["update", str(path), str(today)])
    )
    assert statuses == (0, 0) and users(model.load(path)) == {*range(10), 500} - {3}
    assert set(tmp_path.iterdir()) == {path, today}


def test_the_lock_holds_against_another_process(tmp_path):
    path = tmp_path / "m"
    script = "import sys; from recsys_emb.io.paths import locked; print(flush=True)\nwith locked(sys.argv[1]): pass"
    with locked(path), subprocess.Popen([sys.executable, "-c", script, path], stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            other.wait(1)
        other.kill()


def test_a_save_does_not_undo_what_another_program_saved(model, tmp_path):
    model.save(path := tmp_path / "m")
    first, second = model.load(path), model.load(path)
    first.forget(3).save(path)
    first.forget(4).save(path)
    with pytest.raises(FileError, match="has changed since this model was loaded"):
        second.update(TODAY).save(path)
    assert users(model.load(path)) == set(range(10)) - {3, 4}
    second.save(tmp_path / "other")
    second.fit(TODAY).save(path)
