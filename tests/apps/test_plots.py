import io
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib import font_manager, pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text

from recsys_emb import (
    CategoryEmbedder,
    MissingExtraError,
    NotFittedError,
    Recommender,
    RecsysError,
    TableRegressor,
    TextClassifier,
    Trainer,
    WordVectors,
    plot_cosines,
    plot_map,
    plot_training,
)
from recsys_emb.apps import plots
from recsys_emb.core import Embedding

WORDS = WordVectors({"king": [9, 1, 0], "queen": [1, 0, 0.1], "dog": [0, 1, 0], "cat": [0, 8, 1]})
JAPANESE = {"東京都": [1, 0], "沖縄県": [0, 1], "ほっかいドウ": [1, 1]}


@pytest.fixture
def ax():
    """They are drawn afterwards, since that is when matplotlib warns of letters and fails on mathematics."""
    yield (axes := Figure().subplots())
    axes.figure.savefig(io.BytesIO(), dpi=20)


def texts(labels):
    return [label.get_text() for label in labels]


def places(ax):
    return np.asarray(ax.collections[0].get_offsets())


def test_the_heat_map_of_items_has_their_names_and_the_cosines_of_similar_items(ax, model):
    assert plot_cosines(model, ["n12", "007", "n30"], ax=ax) is ax
    assert texts(ax.get_xticklabels()) == texts(ax.get_yticklabels()) == ["Thing 12", "007", "Thing 30"]
    expected = model.similar_items("n12", only=["n30"]).score[0]
    assert ax.images[0].get_array()[0, 2] == pytest.approx(expected, abs=1e-5) and ax.texts[0].get_text() == "1.00"


def test_the_heat_map_of_words(ax):
    assert np.allclose(plot_cosines(WORDS, ax=ax).images[0].get_array(), WORDS.cosines(list(WORDS)), atol=1e-6)


def test_with_no_keys_the_most_popular_items_are_drawn_and_the_title_says_so(ax, clubs):
    model = Recommender("neighbours", penalty=9).fit(clubs)
    assert plot_cosines(model, ax=ax).get_title() == "Cosines of the first 20 of 40"
    counts = clubs.item_id.value_counts()
    assert counts[list(map(int, texts(ax.get_yticklabels())))].tolist() == counts.tolist()[:20]


def test_words_are_mapped_by_direction_and_a_dataframe_as_it_is(ax):
    king, queen, dog, _ = places(plot_map(WORDS, ax=ax))
    assert 5 * np.linalg.norm(king - queen) < np.linalg.norm(king - dog) and texts(ax.texts) == list(WORDS)
    ax.clear()
    line = places(plot_map(pd.DataFrame({"x": [1, 2, 5]}), ax=ax))[:, 0]
    assert np.diff(line)[1] / np.diff(line)[0] == pytest.approx(3)


def test_a_crowded_map_keeps_groups_together_and_no_two_labels_meet(ax):
    groups = np.arange(90) % 3
    vectors = pd.DataFrame(np.eye(3)[groups] + np.random.default_rng(0).normal(0, 0.1, (90, 3))).rename("row {}".format)
    plane = places(plot_map(vectors, labels=30, ax=ax))
    distances = np.linalg.norm(plane[:, None] - plane, axis=2) + np.diag([np.inf] * 90)
    assert (groups[distances.argmin(1)] == groups).all()
    ax.figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in ax.texts]
    assert len(boxes) == 30 and all(box.count_overlaps(boxes) == 1 for box in boxes)


@pytest.mark.filterwarnings("ignore:The .warn. method is deprecated")  # adjustText calls it
def test_labels_are_placed_the_same_way_each_time_and_in_silence(capsys, caplog):
    vectors = pd.DataFrame(np.ones((12, 2))).rename("the label of row {:020}".format)
    maps = [plot_map(vectors, ax=Figure((1.5, 2)).subplots()) for _ in range(2)]  # too narrow for them ever to part
    first, second = ([text.get_position() for text in ax.texts] for ax in maps)
    assert np.array_equal(first, second) and capsys.readouterr() == ("", "") and not caplog.records


@pytest.mark.parametrize(("labels", "drawn"), [(0, 0), (2, 2), (1000, 3)])
def test_the_number_of_labels_is_as_asked_up_to_a_limit(ax, labels, drawn, monkeypatch):
    monkeypatch.setattr(plots, "MAX_MAP_LABELS", 3)
    assert texts(plot_map(WORDS, labels=labels, ax=ax).texts) == list(WORDS)[:drawn]


@pytest.mark.parametrize("method", ["pca", "tsne"])
@pytest.mark.parametrize("vectors", [[[1.0]], [[0, 0], [0, 0]], [[1e30, 0], [0, 1e30]]])
def test_the_fewest_and_oddest_vectors_can_be_drawn(ax, vectors, method):
    assert np.isfinite(places(plot_map(pd.DataFrame(vectors), method=method, ax=ax))).all()
    assert np.isfinite(plot_cosines(pd.DataFrame(vectors), ax=ax).images[0].get_array()).all()


@pytest.mark.parametrize("plot", [plot_cosines, plot_map])
def test_a_label_is_never_mathematics_and_a_long_one_is_cut(ax, plot):
    plot({r"$\frac$": [1, 0], "tab\t\x1b": [0, 1], "a" * 500: [-1, 0]}, ax=ax)
    assert texts(ax.get_yticklabels() or ax.texts) == [r"$\frac$", r"tab \x1b", "a" * 16 + "…" + "a" * 15]


@pytest.mark.parametrize("plot", [plot_cosines, plot_map])
def test_japanese_is_drawn_with_no_warning_and_no_log_line(ax, plot, caplog):
    if set(plots.JAPANESE_FONTS).isdisjoint(font_manager.get_font_names()):
        pytest.skip("there is no Japanese font")
    plot(JAPANESE, ax=ax).figure.savefig(io.BytesIO(), dpi=20)  # a missing glyph warns, which is an error here
    assert texts(ax.get_yticklabels() or ax.texts) == list(JAPANESE) and not caplog.records


@pytest.mark.parametrize("plot", [plot_cosines, plot_map])
def test_with_no_japanese_font_it_is_still_drawn_and_matplotlib_warns(plot, monkeypatch, caplog):
    monkeypatch.setattr(plots, "JAPANESE_FONTS", ("No Such Font",))
    with pytest.warns(UserWarning, match="Glyph .* missing from"):
        plot(JAPANESE, ax=Figure().subplots()).figure.savefig(io.BytesIO(), dpi=20)
    assert not caplog.records


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot_map(WORDS, ["king", "knig"]), "no vector for 'knig'"),
        (lambda: plot_map(WORDS, []), "from 1 to 20,000 keys"),
        (lambda: plot_map(WORDS, method="umap"), "auto, pca, tsne"),
        (lambda: plot_map(WORDS, ax=Figure()), "not a Figure"),
        (lambda: plot_map(Recommender()), "not fitted"),
        (lambda: plot_cosines(CategoryEmbedder()), "column_vectors"),
        (lambda: plot_cosines(pd.DataFrame(np.eye(201)), range(201)), "from 1 to 200 keys"),
        (lambda: plot_cosines({"a": [np.nan]}), "NaN"),
        (lambda: plot_training(WORDS), "no training curve"),
        (lambda: plot_training("a.model"), "not a str"),
    ],
)
def test_what_cannot_be_drawn_is_refused_and_leaves_no_figure(call, message):
    with pytest.raises(RecsysError, match=message):
        call()
    assert not pyplot.get_fignums()


def test_without_axes_there_is_a_new_figure_and_without_the_extra_its_command(monkeypatch):
    pyplot.switch_backend("agg")
    assert plot_map(WORDS).figure is pyplot.gcf()
    pyplot.close()
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delattr(plots, "project_2d")  # the slow step must not come first
    with pytest.raises(MissingExtraError, match="pip install matplotlib adjustText"):
        plot_map(WORDS)


def curves(ax):
    return {line.get_label(): list(line.get_ydata()) for side in ax.figure.axes for line in side.lines}


@pytest.mark.parametrize("method", ["als", "two-tower", "sequence"])
def test_a_recommenders_curve_falls_is_saved_and_goes_on_in_an_update(ax, clubs, method, tmp_path):
    settings = {"penalty": 9, "confidence": 9} if method == "als" else {"learning_rate": 0.1, "loss": "softmax"}
    Recommender(method, dim=2, epochs=5, **settings).fit(clubs).save(tmp_path / "a.model")
    model = Recommender.load(tmp_path / "a.model")
    losses = curves(plot_training(model, ax=ax))[method]
    assert ax.lines[0].get_xdata().tolist() == [1, 2, 3, 4, 5] and 0 < losses[-1] < losses[0]
    later = model.update(clubs[:5].assign(user_id=999)).summary().to_dict()["parts"][method]["losses"]
    assert later[:-1] == losses


def test_the_curves_of_a_blend_are_shares_of_their_first_loss(ax, clubs, monkeypatch):
    parts = {"als": {"losses": [4.0, 1.0]}, "neighbours": {"losses": []}, "two-tower": {"losses": [10.0, 8.0, 5.0]}}
    model = Recommender("popular").fit(clubs)
    monkeypatch.setattr(type(model.summary()), "to_dict", lambda _: {"parts": parts})
    assert curves(plot_training(model, ax=ax)) == {"als": [1, 0.25], "two-tower": [1, 0.8, 0.5]}
    assert "share of the first" in ax.get_ylabel()


def test_the_loss_of_als_is_its_objective(clubs):
    model = Recommender("als", dim=3, penalty=5, confidence=9, epochs=40).fit(clubs)
    users, items = model.user_vectors(), model.item_vectors()
    seen = pd.crosstab(clubs.user_id, clubs.item_id).loc[users.index, items.index].to_numpy()
    squares = ((1 + 8 * seen) * (seen - users @ items.T) ** 2).sum(axis=None)
    objective = squares + 5 * ((users**2).sum(axis=None) + (items**2).sum(axis=None))
    assert model.summary().to_dict()["parts"]["als"]["losses"][-1] == pytest.approx(objective / 9 / 840, rel=1e-3)


@pytest.mark.parametrize("kind", [TableRegressor, CategoryEmbedder, TextClassifier])
def test_an_estimators_losses_are_for_one_row_and_are_saved(ax, kind, tmp_path):
    with pytest.raises(NotFittedError):
        plot_training(kind())
    random = np.random.default_rng(0)
    table, y = pd.DataFrame({"word": random.choice(["tea", "pot"], 200)}), random.integers(2, size=200)
    kind(random_state=0).fit(table, y).save(tmp_path / "a.model")
    found = curves(plot_training(kind.load(tmp_path / "a.model"), ax=ax))
    chance = 0.5 if kind is TableRegressor else np.log(2)  # there is nothing to learn
    assert [found["training"][-1], found["held out"][-1]] == pytest.approx([chance] * 2, rel=0.1)


def test_the_curves_of_word_vectors_and_of_a_trainer(ax):
    vectors = WordVectors.train(["a b c d"] * 20, dim=4, epochs=3)
    assert curves(plot_training(vectors, ax=ax)) == {"training": [record["loss"] for record in vectors.history]}
    assert len(vectors.history) == 3
    ax.clear()
    trainer = Trainer(Embedding(3, 2), lambda table, rows: table(rows).square().sum())
    trainer.fit([torch.tensor([1])], epochs=3, validate=lambda _: len(trainer.history))
    assert curves(plot_training(trainer, ax=ax))["score"] == [0, 1, 2]
    assert [side.get_ylabel() for side in ax.figure.axes] == ["Loss", "Validation score"]


@pytest.mark.parametrize(
    "groups", [{"dog": "_pets $", "cat": "_pets $", "king": "royal"}, ["royal", None, *["_pets $"] * 2]]
)
def test_a_map_is_coloured_by_group(ax, groups):
    king, queen, dog, cat = map(tuple, plot_map(WORDS, groups=groups, ax=ax).collections[0].get_facecolors())
    assert dog == cat and len({king, queen, dog}) == 3
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_pets $", "royal", "other"]


def test_a_column_of_the_items_gives_the_groups(ax):
    bought = pd.DataFrame({"user_id": [1, 1, 2, 2, 3], "item_id": [7, 8, 7, 9, 7]})
    items = pd.DataFrame({"item_id": [9, 8, 7], "shelf": ["tea", "tea", "pots"]})
    model = Recommender("als", dim=2).fit(bought, items=items)
    first, second, third = map(tuple, plot_map(model, [8, 7, 9], groups="shelf", ax=ax).collections[0].get_facecolors())
    assert first == third != second
    for groups, message in (
        ("aisle", "the items lack"),
        (["tea"], "one group for each"),
        ({"x": 1}, "none of the keys"),
    ):
        with pytest.raises(RecsysError, match=message):
            plot_map(model, groups=groups, ax=ax)
