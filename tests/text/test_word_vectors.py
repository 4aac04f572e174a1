import pickle
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from recsys_emb import CategoryEncoder, DataError, SettingError, UnknownIdError, WordVectors
from recsys_emb.core import Embedding
from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.pair_loss import pair_loss
from recsys_emb.text.word2vec import WindowSampler, sliding_windows

METHODS = ["skip-gram", "cbow"]
SMALL = WordVectors({"a": [3, 0], "b": [1, 1], "c": [0, 2], "d": [-1, 0], "zero": [0, 0]})


def test_similar_words_are_the_others_by_cosine():
    found = SMALL.similar("a", k=99)
    assert found[["word", "rank"]].to_numpy().tolist() == [["b", 1], ["c", 2], ["zero", 3], ["d", 4]]
    assert found.score.tolist() == pytest.approx([0.5**0.5, 0, 0, -1])
    assert WordVectors({"a": [1.0]}).similar("a").columns.tolist() == ["word", "rank", "score"]


def test_an_analogy_is_b_less_a_plus_c_without_the_three(device):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 8)))
    unit = frame.div(np.linalg.norm(frame, axis=1), axis=0)
    query = unit.loc[2] - unit.loc[1] + unit.loc[3]
    expected = (unit @ query / np.linalg.norm(query)).drop([1, 2, 3]).nlargest(5)
    found = WordVectors(frame, device=device).analogy(1, "2", 3, k=5)
    assert found.word.tolist() == expected.index.tolist()
    np.testing.assert_allclose(found.score, expected, atol=1e-5)


def test_a_cosine_matrix_is_labelled():
    assert SMALL.cosines(["a", "d"]).to_dict() == {"a": {"a": 1, "d": -1}, "d": {"a": -1, "d": 1}}
    assert SMALL.cosines("c", ["zero", "c"]).to_dict() == {"zero": {"c": 0}, "c": {"c": 1}}


def test_it_is_a_mapping_that_cannot_be_changed_through_what_it_gives():
    SMALL["a"][:] = 9
    frame = SMALL.to_frame()
    frame.iloc[0] = 9
    assert SMALL[["a", "c"]].tolist() == [[3, 0], [0, 2]] and (len(SMALL), SMALL.dim) == (5, 2)
    assert "a" in SMALL and "A" not in SMALL and None not in SMALL and 7 not in SMALL
    assert pickle.loads(pickle.dumps(SMALL)).similar("a").equals(SMALL.similar("a"))
    assert Embedding.from_pretrained(SMALL, encoder=CategoryEncoder().fit(["c"])).weight[2].tolist() == [0, 2]


@pytest.mark.parametrize("ask", [SMALL.__getitem__, SMALL.similar, SMALL.cosines, lambda w: SMALL.analogy("a", w, "b")])
def test_an_unknown_word_is_named_with_its_plain_form(ask):
    with pytest.raises(UnknownIdError, match=r"no vector for 'Ａ'.*one for 'a'"):
        ask("Ａ")


@pytest.fixture(scope="module")
def planted():
    """The word `r2c3` stands among words that mark row 2 and words that mark column 3."""
    random = np.random.default_rng(0)
    return [
        [f"row{r}_{a}", f"r{r}c{c}", f"col{c}_{b}", f"filler{filler}"]
        for r, c, a, b, filler in random.integers(0, (6, 4, 3, 3, 30), (6000, 5))
    ]


@pytest.mark.parametrize("method", METHODS)
def test_training_finds_planted_likenesses_and_analogies(planted, method, device):
    vectors = WordVectors.train(planted, method=method, dim=24, epochs=10, device=device)
    assert all(set(vectors.similar(f"row{r}_0", 2).word) == {f"row{r}_1", f"row{r}_2"} for r in range(6))
    answers = [
        vectors.analogy("r0c0", f"r0c{c}", f"r{r}c0", 1).word[0] == f"r{r}c{c}"
        for r, c in product(range(1, 6), range(1, 4))
    ]
    assert np.mean(answers) > 0.9


@pytest.mark.parametrize("method", METHODS)
def test_the_seed_decides_the_vectors_whatever_form_the_sentences_have(planted, method):
    def train(sentences, seed=0):
        return WordVectors.train(sentences, method=method, dim=4, epochs=1, seed=seed, device="cpu").to_frame()

    before, lists = torch.get_rng_state(), planted[:200]
    strings = [" ".join(each).upper() for each in lists]
    for form in (strings, iter(strings), pd.DataFrame({"text": strings}), [None, *lists, []], map(tuple, lists)):
        assert train(form).equals(train(lists))
    assert not train(lists, seed=1).equals(train(lists)) and torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("method", METHODS)
def test_a_few_sentences_are_enough_to_see_it_work(method):
    sentences = ["犬 が 庭 を 走る", "猫 が 庭 を 走る", "王 は 国 で 治める", "女王 は 国 で 治める"]
    vectors = WordVectors.train(sentences, method=method)
    cosines = vectors.cosines(["犬", "王"], ["猫", "女王"]).to_numpy()
    assert cosines.diagonal().min() > np.fliplr(cosines).diagonal().max() + 0.3


def test_tokens_may_be_ids_and_rare_ones_are_left_out():
    assert list(WordVectors.train([[7, 8, 9], np.array([8, 7, 8])], min_count=2, epochs=1)) == [8, 7]


def test_japanese_without_spaces_is_cut_into_words_or_a_warning_says_how(monkeypatch):
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="pip install"):
        patch.setitem(sys.modules, "fugashi", None)
        assert "女" in WordVectors.train(["女王は猫が好き"], epochs=1)
    pytest.importorskip("fugashi")
    assert set(WordVectors.train(["女王は猫が好き"], epochs=1)) == {"女王", "は", "猫", "が", "好き"}


@pytest.mark.parametrize("sentences", [[], ["a", "b"], [[]], "one string", [3], [[["a"]]]])
def test_what_is_not_sentences_is_refused(sentences):
    with pytest.raises(DataError):
        WordVectors.train(sentences)


@pytest.mark.parametrize("options", [{"method": "glove"}, {"dim": 0}, {"subsample": -1}, {"tokenizer": "mecab"}])
def test_bad_options_are_named(options):
    with pytest.raises(SettingError, match=next(iter(options))):
        WordVectors.train(["a b"], **options)


def test_a_context_stays_in_its_sentence_and_near_words_count_more():
    sentences = Bags.from_pairs(torch.arange(10_000) // 10, torch.arange(10_000), 1000)
    batches = list(WindowSampler(sentences, 2, 5, None))
    gaps = torch.cat([(sliding_windows(words, 2) % 10 - words[:, None] % 10)[near] for words, near, *_ in batches])
    assert all(((sliding_windows(words, 2) // 10 == words[:, None] // 10) | ~near).all() for words, near, *_ in batches)
    assert ((gaps + 2).bincount() / 1000).tolist() == pytest.approx([4, 9, 0, 9, 4], abs=0.3)


def test_common_words_are_skipped_and_noise_follows_counts_to_three_quarters():
    words = torch.cat([torch.zeros(80_000, dtype=torch.long), torch.arange(80_000) % 1000 + 1])
    batches = list(WindowSampler(Bags.from_pairs(torch.arange(160_000) // 20, words, 8000), 2, 5, 0.005))
    kept, noise = (torch.cat([batch[part] for batch in batches]) for part in (0, 2))
    assert (kept > 0).sum() == 80_000 and (kept == 0).sum() / 80_000 == pytest.approx(0.11, rel=0.1)
    assert (noise == 0).float().mean() == pytest.approx(1000**0.75 / (1000**0.75 + 1000), rel=0.1)


def test_the_loss_kernel_agrees_with_torch(monkeypatch):
    queries, table = (4 * torch.randn(count, 7).requires_grad_() for count in (9, 5))
    rows, signs = torch.randint(5, (9, 4)), torch.randint(-2, 3, (9, 4)).float()

    def loss_and_gradients():
        loss = 0.5 * pair_loss(queries, table, rows, signs)
        return loss, *torch.autograd.grad(loss, (queries, table))

    fused = loss_and_gradients()
    monkeypatch.setattr(jit, "use_kernel", lambda tensor: False)
    assert_close(fused, loss_and_gradients(), atol=1e-3, rtol=1e-4)
