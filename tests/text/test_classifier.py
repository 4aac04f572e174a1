import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from recsys_emb import (
    DataError,
    MissingExtraError,
    ModelFileError,
    NotFittedError,
    Recommender,
    SettingError,
    TextClassifier,
    WordVectors,
)
from recsys_emb.features import ngrams
from recsys_emb.text.model import TOWERS

CUES = {"food": ["tasty", "spicy"], "sport": ["goal", "match"], "旅": ["hotel", "flight"]}
FILLER = ["the", "a", "was", "it", "very", "today", "we", "saw"]
TEXTS, LABELS = ["tasty soup", "spicy rice", "late goal", "close match"], ["food", "food", "sport", "sport"]


def made_up(count, seed):
    random = np.random.default_rng(seed)
    labels = random.choice(list(CUES), count)
    words = ([random.choice(CUES[label]), *random.choice(FILLER, random.integers(6))] for label in labels)
    return [" ".join(random.permutation(each)) for each in words], labels


@pytest.fixture(scope="module", params=TOWERS)
def model(request):
    return TextClassifier(request.param, dim=16, epochs=7, random_state=0).fit(*made_up(60, 0))


def test_every_tower_learns_and_its_probabilities_agree_with_its_answers(model):
    texts, labels = made_up(100, 1)
    chances = model.predict_proba(texts)
    assert model.score(texts, labels) > 0.95 and model.classes_.tolist() == list(CUES)
    assert np.allclose(chances.sum(1), 1) and (model.classes_[chances.argmax(1)] == model.predict(texts)).all()


def test_a_text_gets_the_same_answer_in_any_company(model):
    texts = ["", "tasty", None, "未知の言葉 🎉\x00\ud800", "goal " * 20_000, " ", "we saw a hotel today", np.nan]
    together, vectors = model.predict_proba(texts), model.transform(texts)
    np.testing.assert_allclose(together, np.vstack([model.predict_proba([text]) for text in texts]), atol=1e-4)
    assert np.isfinite(vectors).all() and not vectors[[0, 2, 5, 7]].any() and model.predict(texts)[4] == "sport"
    assert model.predict([]).shape == (0,) and model.transform([]).shape == (0, len(model.get_feature_names_out()))


def test_texts_of_one_class_have_closer_vectors(model):
    first, same, other = model.transform(["it was tasty", "very spicy", "it was a goal"])
    assert first @ same / np.linalg.norm(same) > first @ other / np.linalg.norm(other)


def test_an_unknown_word_is_known_by_its_spelling(model):
    assert model.predict(["tastyish", "goalmatch", "hotelflights"]).tolist() == list(CUES)


def test_a_model_comes_back_whole_from_its_file_and_from_a_pickle(model, tmp_path, device):
    model.save(tmp_path / "model")
    texts, before = made_up(20, 2)[0], torch.get_rng_state()
    loaded = TextClassifier.load(tmp_path / "model", device=device)
    assert torch.equal(torch.get_rng_state(), before)
    assert loaded.get_params() == {**model.get_params(), "device": device}
    for twin in (loaded, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(twin.predict_proba(texts), model.predict_proba(texts), atol=1e-3)
    with pytest.raises(ModelFileError, match="holds a TextClassifier"):
        Recommender.load(tmp_path / "model")


@pytest.mark.parametrize("tower", TOWERS)
def test_the_seed_decides_the_model_and_global_generators_are_left_alone(tower):
    def chances(seed):
        return TextClassifier(tower, epochs=2, random_state=seed, device="cpu").fit(TEXTS, LABELS).predict_proba(TEXTS)

    before = torch.get_rng_state()
    assert (chances(0) == chances(0)).all() and (chances(0) != chances(1)).any()
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("tower", TOWERS)
def test_a_handful_of_texts_is_learned_and_empty_ones_do_no_harm(tower, device, tmp_path):
    model = TextClassifier(tower, random_state=0, device=device)
    assert model.fit([*TEXTS, ""], [*LABELS, "food"]).predict(TEXTS).tolist() == LABELS
    model.set_params(epochs=1).fit([""] * 4, [1, 1, 1, 0]).save(tmp_path / "model")
    assert TextClassifier.load(tmp_path / "model").predict(["new"]).tolist() == [1]


@pytest.mark.parametrize("tower", ["lstm", "gru", "transformer"])
def test_sequence_towers_read_word_order(tower):
    texts = [f"{a} {between} {b}" for a, b in (("dog", "cat"), ("cat", "dog")) for between in FILLER]
    labels = [0] * 8 + [1] * 8
    assert TextClassifier(tower, epochs=15, random_state=0).fit(texts, labels).score(texts, labels) == 1


@pytest.mark.parametrize("tokenizer", ["characters", "ja"])
@pytest.mark.parametrize("tower", ["bag", "mean"])
def test_japanese_with_and_without_the_extra(tower, tokenizer, monkeypatch, tmp_path):
    pytest.importorskip("fugashi") if tokenizer == "ja" else monkeypatch.setitem(sys.modules, "fugashi", None)
    texts = ["この映画は面白い", "最高の音楽でした", "この映画はつまらない", "最悪の音楽でした"]
    model = TextClassifier(tower, random_state=0).fit(texts, [True, True, False, False])
    assert model.tokenizer_ == tokenizer
    assert model.predict(["本当に面白い本", "ｻｲｺｳ、最高！", "つまらない話", "最悪"]).tolist() == [
        True,
        True,
        False,
        False,
    ]
    model.save(tmp_path / "model")
    monkeypatch.setitem(sys.modules, "fugashi", None)
    if tokenizer == "ja":
        with pytest.raises(MissingExtraError):
            TextClassifier.load(tmp_path / "model")


def test_a_function_may_be_the_tokenizer_but_cannot_be_saved(tmp_path):
    model = TextClassifier("mean", tokenizer=lambda text: text.split("|"), random_state=0).fit(["A|b", "a|b"], [0, 1])
    assert model.predict(["A", "a"]).tolist() == [0, 1]
    with pytest.raises(SettingError, match="callable tokenizer"):
        model.save(tmp_path / "model")
    with pytest.raises(SettingError, match="list of tokens"):
        TextClassifier(tokenizer=str.lower).fit(TEXTS, LABELS)
    assert not list(tmp_path.iterdir())


GIVEN = {"tasty": [1, 0, 0], "spicy": [1, 0, 0.2], "Yummy": [1, 0, 0.1], "goal": [0, 1, 0], "match": [0, 1, 0.2]}
GIVEN |= {"Kick": [1, 0, 0], "kick": [0, 1, 0.1]}
GIVEN = {word: vector * 8 for word, vector in GIVEN.items()}


@pytest.mark.parametrize("tower", TOWERS)
def test_pretrained_vectors_serve_words_that_training_never_saw(tower, tmp_path):
    WordVectors(GIVEN).save(tmp_path / "vectors.txt")
    vectors = tmp_path / "vectors.txt" if tower in ("bag", "lstm") else WordVectors(GIVEN)
    before = torch.get_rng_state()
    TextClassifier(tower, vectors=vectors, random_state=0).fit(TEXTS, LABELS).save(tmp_path / "model")
    assert torch.equal(torch.get_rng_state(), before)
    (tmp_path / "vectors.txt").unlink()
    model = TextClassifier.load(tmp_path / "model")
    yummy, kick = model.predict_proba(["yummy", "kick"])[:, 0]
    assert yummy > kick and model.dim_ == 24
    assert sorted(model.coverage_.missing) == ["close", "late", "rice", "soup"]


def test_only_frozen_vectors_stay_as_they_were_and_other_words_learn_even_so():
    def vectors(freeze, epochs):
        model = TextClassifier("mean", vectors=WordVectors(GIVEN), freeze=freeze, epochs=epochs, random_state=0)
        return model.fit(TEXTS, LABELS).transform(["tasty", "soup"])

    for freeze, moved in ((True, [False, True]), (1, [True, True]), (False, [True, True])):
        assert (vectors(freeze, 1) != vectors(freeze, 3)).any(1).tolist() == moved


def test_held_out_texts_set_the_confidence_and_class_weight_leans_to_the_rare():
    random = np.random.default_rng(0)
    cued = random.random(1500) < 0.2
    labels = random.random(1500) < np.where(cued, 0.3, 0.03)
    texts = [f"{'cue' if cue else 'plain'} w{random.integers(10**6)}" for cue in cued]

    def chances(class_weight, epochs=2):
        model = TextClassifier(class_weight=class_weight, epochs=epochs, random_state=0).fit(texts, labels)
        new = [f"{cue} w{number}" for cue in ("cue", "plain") for number in range(100_003, 10**6, 9000)]
        return model.predict_proba(new)[:, 1].reshape(2, -1).mean(1)

    assert chances(None, "auto").tolist() == [pytest.approx(0.3, abs=0.1), pytest.approx(0.03, abs=0.02)]
    plain, weighed = chances(None), chances({True: 4})
    assert weighed / (1 - weighed) == pytest.approx(4 * plain / (1 - plain), rel=0.1)
    assert plain.tolist() == chances("auto").tolist() and chances("balanced")[0] > 0.5


def test_by_default_probabilities_are_true_and_only_predict_leans_to_the_rare():
    random = np.random.default_rng(0)
    cued = random.random(2000) < 0.1
    labels = random.random(2000) < np.where(cued, 0.4, 0.01)
    texts = ["cue" if cue else "plain" for cue in cued]
    model = TextClassifier(random_state=0).fit(texts, labels)
    assert model.predict_proba(texts)[:, 1].mean() == pytest.approx(labels.mean(), abs=0.005)
    assert model.predict(["cue"])[0] and not model.set_params(class_weight=None).fit(texts, labels).predict(["cue"])[0]


@pytest.mark.parametrize(("tower", "copies"), [("bag", 1), ("bag", 3), ("mean", 1)])
def test_the_vectors_of_training_texts_do_not_give_random_labels_away(tower, copies, tmp_path):
    random = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in random.integers(2000, size=8)) for _ in range(400)] * copies
    labels = np.tile(random.integers(2, size=400), copies)
    model = TextClassifier(tower, dim=8, epochs=5, random_state=0)
    vectors = model.fit_transform(texts, labels)
    assert LogisticRegression().fit(vectors, labels).score(vectors, labels) < 0.62
    model.save(tmp_path / "model")
    assert np.allclose(TextClassifier.load(tmp_path / "model").transform(texts[399::-1]), vectors[399::-1])


def test_groups_and_splitters_keep_an_author_s_texts_together():
    random = np.random.default_rng(0)
    authors = np.arange(40).repeat(10)
    texts = [f"author{author} w{random.integers(10**6)}" for author in authors]
    labels = random.permutation(40)[authors] % 2

    def held_out_loss(cv=None, **given):
        return TextClassifier(cv=cv, random_state=0).fit(texts, labels, **given).history_[-1]["held_out_loss"]

    assert held_out_loss() < 0.3
    assert min(held_out_loss(groups=authors), held_out_loss(GroupKFold(3), groups=authors)) > 0.6


def test_weights_and_a_validation_set_count():
    texts, labels = ["same"] * 100, [0, 1] * 50
    model = TextClassifier(epochs=10, random_state=0).fit(texts, labels, sample_weight=[1, 4] * 50)
    assert model.predict_proba(["same"])[0, 1] == pytest.approx(0.8, abs=0.03)
    texts, labels = made_up(90, 0)
    model = TextClassifier(random_state=0).fit(texts, labels, X_val=texts, y_val=np.roll(labels, 1))
    assert model.predict_proba(texts).max() < 0.6
    with pytest.raises(DataError, match="y_val has the class 'new'"):
        model.fit(texts, labels, X_val=["a"], y_val=["new"])


def test_japanese_vectors_of_dictionary_forms_serve_inflected_words(tmp_path):
    texts, labels = ["美味しかった", "おいしくて", "壊れました", "壊れて"], [1, 1, 0, 0]
    lemmas = WordVectors({"美味しい": [1, 0], "旨い": [1, 0.1], "壊れる": [-1, 0], "割れる": [-1, 0.1], "た": [0, 1]})
    TextClassifier("mean", vectors=lemmas, freeze=True, random_state=0).fit(texts, labels).save(tmp_path / "model")
    model = TextClassifier.load(tmp_path / "model")
    assert model.coverage_.found == 3 and model.predict(["旨かった", "割れた"]).tolist() == [1, 0]
    as_written = WordVectors({"美味しかっ": [1, 0], "おいしく": [1, 0.1], "壊れ": [-1, 0], "壊れる": [-1, 0.1]})
    assert TextClassifier(vectors=as_written, epochs=1).fit(texts, labels).coverage_.found == 3


def test_many_classes_some_with_one_text():
    labels = [*np.arange(300) % 60, 60, 61]
    texts = [f"{FILLER[place % 8]} topic{label}" for place, label in enumerate(labels)]
    assert TextClassifier(random_state=0).fit(texts, labels).score([f"topic{n}" for n in range(62)], range(62)) > 0.96


def test_reading_in_chunks_changes_nothing(monkeypatch):
    texts, labels = made_up(40, 0)
    model = TextClassifier(epochs=1).fit(texts, labels)
    whole = model.transform(texts)
    monkeypatch.setattr(ngrams, "CHUNK_CHARACTERS", 30)
    assert np.array_equal(model.transform(texts), whole)


@pytest.mark.parametrize(
    "labels", [[7, 7, -1, -1], [True, True, False, False], [2.0, 2.0, 1.0, 1.0], ["007", "007", "7", "7"]]
)
@pytest.mark.parametrize("dtype", [None, object, "category"])
def test_labels_keep_their_type_and_row_labels_do_not_matter(labels, dtype, tmp_path):
    y = pd.Series(labels, [30, 10, 10, 0], dtype)
    TextClassifier(epochs=10).fit(pd.DataFrame({"text": TEXTS}), y).save(tmp_path / "model")
    found = TextClassifier.load(tmp_path / "model").predict(np.array(TEXTS)).tolist()
    assert found == labels and type(found[0]) is type(labels[0])


def test_it_works_in_scikit_learns_tools():
    texts, labels = made_up(45, 0)
    model = TextClassifier(epochs=3, random_state=0)
    assert is_classifier(model) and clone(model).get_params() == model.get_params()
    assert cross_val_score(model, texts, labels, cv=3, scoring="roc_auc_ovr").min() > 0.9
    assert (
        GridSearchCV(model, {"tower": ["bag", "mean"], "dim": np.array([8])}, cv=2).fit(texts, labels).best_score_ > 0.8
    )
    table = pd.DataFrame({"review": texts, "stars": 1.0}, range(100, 145))
    columns = ColumnTransformer([("review", model, "review")], remainder="passthrough").set_output(transform="pandas")
    assert make_pipeline(columns, LogisticRegression(C=100)).fit(table, labels).score(table, labels) > 0.9
    assert columns.transform(table).columns[0] == "review__text_0"
    for name in ("no_attributes_set_in_init", "parameters_default_constructible", "set_params", "mixin_order"):
        getattr(estimator_checks, f"check_{name}")("TextClassifier", model)


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        ("one text", [0], r"pass \[text\]"),
        (pd.DataFrame({"a": TEXTS, "b": TEXTS}), LABELS, "one column"),
        (["a", 7], [0, 1], "Text 1 is a"),
        (TEXTS, LABELS[:3], "4 texts but 3 labels"),
        (TEXTS, ["a", "b", np.nan, "a"], "Label 2 is missing"),
        (TEXTS, pd.Series(["a", 1, "a", 1]), "mixed"),
        (TEXTS, ["a"] * 4, "two classes"),
        (TEXTS, [0.1, 0.2, 0.3, 0.4], "continuous"),
        (TEXTS, None, "requires y"),
        ([], [], "two classes"),
    ],
)
def test_bad_data_is_named_and_spoils_no_earlier_fit(texts, labels, message):
    model = TextClassifier(epochs=5).fit(TEXTS, LABELS)
    with pytest.raises(DataError, match=message):
        model.fit(texts, labels)
    assert model.predict(TEXTS).tolist() == LABELS


@pytest.mark.parametrize(
    "options",
    [
        {"tower": "cnn"},
        {"dim": 0},
        {"dim": 5, "vectors": WordVectors(GIVEN)},
        {"vectors": np.ones((2, 2))},
        {"freeze": "yes"},
        {"tokenizer": None},
        {"epochs": 1.5},
        {"class_weight": {"drink": 2}},
    ],
)
def test_bad_options_are_named_at_fit(options):
    model = TextClassifier(**options)
    with pytest.raises(SettingError, match=next(iter(options))):
        model.fit(TEXTS, LABELS)


@pytest.mark.parametrize("call", ["predict", "predict_proba", "transform", "save"])
def test_use_before_fit(call):
    with pytest.raises(NotFittedError):
        getattr(TextClassifier(), call)("text")


def test_the_defaults_clear_a_floor_on_real_reviews(real_data):
    train, held = (
        pd.read_csv(real_data / f"amcd-ja/JP_{part}.tsv", sep="\t", quoting=3) for part in ("train", "valid")
    )
    model = TextClassifier(random_state=0).fit(train.sentence, train.is_counterfactual)
    assert f1_score(held.is_counterfactual, model.predict(held.sentence), average="macro") > 0.72
