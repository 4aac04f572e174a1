"""The size of model files and what it costs in quality, and the memory of saving and loading.

python benchmarks/files.py [sizes] [films] [words] [texts]
"""

import copy
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from quality import TASKS, rows
from reference import SAMPLE, splits
from stopwatch import peak_memory

from recsys_emb import Recommender, TextClassifier, WordVectors
from recsys_emb.io.model_file import pack
from recsys_emb.recommend.scorers import compression, ease, markov

WORDS, TEXTS = 400_000, 50_000


@contextmanager
def uncompressed():
    """Fits keep every weight and every bit."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(compression, "MIN_QUANTIZED", np.inf))
        for module in (ease, markov):
            stack.enter_context(mock.patch.object(module, "prune_table", lambda table, *_: table))
        yield


def file_size(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model")
        return path.stat().st_size / 1e6


def array_size(model):
    pack(model._state(), "", arrays := {})
    return sum(array.nbytes for array in arrays.values()) / 1e6


def sizes():
    """One search, and two refits at its settings, so that the luck of a search does not enter."""
    for name, task in TASKS.items():
        train, test = rows(name)
        model = Recommender(effort="quick", repeats=task.repeats, progress=False).fit(train)
        small = copy.copy(model).refit(train)
        with uncompressed():
            whole = model.refit(train)
        ours, theirs = (
            splits.judge(each.recommend(test.user_id.unique(), task.k), test, task.k)[1] for each in (small, whole)
        )
        parts = model.summary().to_dict()["parts"]
        densities = {name: part["settings"]["density"] for name, part in parts.items() if "density" in part["settings"]}
        print(
            f"{name}: file {file_size(small):.1f} MB, NDCG {ours:.4f}; with every weight and bit, "
            f"{array_size(whole):.0f} MB of arrays, {theirs:.4f}: {ours / theirs - 1:+.2%}; {densities}",
            flush=True,
        )


def apart(function, *arguments):
    """In a process of its own, so that nothing which was freed earlier is used again unseen."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def memory_of_model(path):
    Recommender(progress=False).fit(SAMPLE / "ratings.csv").recommend()  # loads the kernels
    loaded = []
    loading = peak_memory(lambda: loaded.append(Recommender.load(path)))
    return array_size(loaded[0]), loading, peak_memory(partial(loaded[0].save, f"{path}.again"))


def films():
    folder = splits.DATA / "movielens-small"
    with tempfile.TemporaryDirectory() as name:
        path = Path(name) / "model"
        Recommender(progress=False).fit(folder / "ratings.csv", items=folder / "movies.csv").save(path)
        arrays, loading, saving = apart(memory_of_model, path)
        print(
            f"MovieLens small with titles: file {path.stat().st_size / 1e6:.1f} MB, of {arrays:.0f} MB of arrays; "
            f"loading it and a first list add {loading:.0f} MB, and saving {saving:.0f} MB"
        )


def memory_of_words(path):
    return peak_memory(partial(WordVectors.load, path))


def words():
    for width in (100, 300):
        matrix = np.random.default_rng(0).standard_normal((WORDS, width), np.float32)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "words.bin"
            WordVectors(pd.DataFrame(matrix, [f"word{number}" for number in range(WORDS)])).save(path)
            added = apart(memory_of_words, path)
        ratio = added * 1e6 / matrix.nbytes
        print(f"{WORDS:,} word vectors, {width} wide: loading adds {added:.0f} MB, {ratio:.2f}x the table")


def memory_of_texts():
    """Each text is the start of one of SST-2's sentences and the end of another of its class."""
    train, random = (
        pd.DataFrame(dict(zip(("text", "label"), splits.texts("sst2"), strict=False))),
        np.random.default_rng(0),
    )
    halves = [train.groupby("label").sample(TEXTS // 2, replace=True, random_state=random) for _ in range(2)]
    texts = [" ".join(a.split()[:12] + b.split()[-12:]) for a, b in zip(halves[0].text, halves[1].text, strict=True)]
    return peak_memory(partial(TextClassifier(progress=False).fit, texts, halves[0].label))


def texts():
    print(f"A classifier of {TEXTS:,} short texts: fitting adds {apart(memory_of_texts):.0f} MB")


BENCHMARKS = {"sizes": sizes, "films": films, "words": words, "texts": texts}

if __name__ == "__main__":
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
