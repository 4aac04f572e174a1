"""The code and commands of each page run, in order, in a folder that holds the sample."""

import re
import shlex
import shutil
import sys
import warnings
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from device_jobs import shorten, shorten_searches
from matplotlib import pyplot
from servers import movielens_mirror, serving

import recsys_emb
import recsys_emb.core
from recsys_emb.features import vectors
from recsys_emb.recommend.scorers import context

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "README.ja.md", *sorted(ROOT.glob("docs/**/*.md"))]
RUN_ELSEWHERE = ("pip", "make", "torchrun", ".venv/bin/python")
pytestmark = pytest.mark.filterwarnings("ignore:Glyph .* missing from")  # where there is no Japanese font


def blocks(page):
    return re.findall(r"(?ms)^```(python|console)\n(.*?)^```", page.read_text("utf-8"))


class BestSellers:
    """It has the calls of implicit's models."""

    def __init__(self, **settings):
        self.order = None

    def fit(self, matrix, show_progress):
        self.order = np.argsort(-matrix.getnnz(0))

    def recommend(self, users, rows, **options):
        return np.tile(self.order[: options["N"]], (len(users), 1)), None


@pytest.fixture
def stand_ins(monkeypatch, sample, tmp_path):
    """For what would be downloaded."""
    monkeypatch.setitem(sys.modules, "implicit.als", SimpleNamespace(AlternatingLeastSquares=BestSellers))
    monkeypatch.setenv("HOME", str(tmp_path))
    ratings = pd.read_csv(sample / "ratings.csv").set_axis(["userId", "movieId", "rating", "timestamp"], axis=1)
    movies = pd.read_csv(sample / "items.csv").set_axis(["movieId", "title", "genres"], axis=1)
    with movielens_mirror(ratings.to_csv(index=False), movies.to_csv(index=False)):
        yield


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, command, monkeypatch, sample, request):
    if any("sentence-transformers/" in code for _, code in blocks(page)):  # a smaller model than the page's
        model = vectors._load(request.getfixturevalue("language_model"))
        monkeypatch.setattr(vectors, "_load", lambda name: model)
    if "torch.onnx" in page.read_text("utf-8"):  # whose exporter warns of its own internals
        warnings.simplefilter("ignore")
    request.getfixturevalue("stand_ins")
    shutil.copytree(sample, "data")
    if "assert " in page.read_text("utf-8"):
        shorten_searches(monkeypatch)
    else:  # the code need only run, so it gets the least search and training
        shorten(monkeypatch)
        least = replace(context.EFFORTS["normal"], users=60, rescorings=1, refits=1, size=0.2)
        monkeypatch.setitem(context.EFFORTS, "normal", least)
    pyplot.switch_backend("agg")
    names = {}
    with ExitStack() as stack:
        stack.callback(pyplot.close, "all")
        for language, code in blocks(page):
            if language == "python":
                exec(code, names)
                continue
            for words in (shlex.split(line, comments=True) for line in code.splitlines()):
                if words[:2] == ["recsys-emb", "serve"]:
                    server = stack.enter_context(serving(*words[2:]))
                elif words[0] == "recsys-emb":
                    command(shlex.join(words[1:]))
                elif words[0] == "curl":
                    flags = dict(zip(words[2::2], words[3::2], strict=True))
                    assert server.items(words[1].removeprefix("http://127.0.0.1:8000"), flags.get("-d"))
                else:
                    assert words[0] in RUN_ELSEWHERE


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_has_every_public_name():
    reference = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/api*.md"))
    listed = re.findall(r"(?m)^::: [\w.]+\.(\w+)$", reference)
    assert sorted(listed) == sorted({*recsys_emb.__all__, *recsys_emb.core.__all__, "check_scorer"})


@pytest.mark.parametrize(
    "term", ["hyperparameter", "cold start", "collaborative filtering", "negative sampling", "content-based", "mmr"]
)
def test_the_guide_can_be_searched_in_the_fields_words(term):
    assert any(term in page.read_text("utf-8").lower() for page in ROOT.glob("docs/guide/*.md"))
