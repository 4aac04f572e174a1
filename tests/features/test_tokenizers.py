import sys

import numpy as np
import pytest
import torch

from recsys_emb import MissingExtraError
from recsys_emb.core.ops.bags import Bags
from recsys_emb.features import tokenizers
from recsys_emb.features.ngrams import character_ngrams, word_ngrams
from recsys_emb.features.tokenizers import Tokens
from recsys_emb.text.network import relevance

JAPANESE = "この映画はとても面白かった。"


@pytest.mark.parametrize(
    ("name", "text", "tokens"),
    [
        ("words", "It’s NOT well-made... I can't!", "it 's not well-made ... i ca n't !"),
        ("words", "it 's bad -- does n't work", "it 's bad -- does n't work"),
        ("words", "王\u3000は 男\x00です\ud800", "王 は 男 です"),
        ("words", "Crème हिन्दी 👍", "crème हिन्दी 👍"),
        ("characters", "ＵＳＢ３がｶﾞﾀつく。", "usb3 が ガ タ つ く 。"),
        ("ja", f"{JAPANESE}\nＯＫ\x00です", "この 映画 は とても 面白かっ た 。 ok です"),
        *((name, " \n", "") for name in tokenizers.TOKENIZERS),
    ],
)
def test_what_each_tokenizer_gives(name, text, tokens):
    if name == "ja":
        pytest.importorskip("fugashi")
    assert tokenizers.get_tokenizer(name)(text) == tokens.split()


@pytest.mark.parametrize("text", [JAPANESE * 20_000, "あ" * 100_001, "a" * 100_001], ids=["prose", "kana", "letters"])
def test_the_japanese_tokenizer_loses_nothing_of_a_very_long_text(text):
    pytest.importorskip("fugashi")
    assert "".join(tokenizers.get_tokenizer("ja")(text)) == text


@pytest.mark.parametrize(
    ("texts", "with_extra", "without"),
    [
        (["A good film."], "words", "words"),
        ([JAPANESE, "良い", "iPhone 15 Pro Maxを 買った"], "ja", "characters"),
        (["この 映画 は 面白い"], "words", "words"),
        (["这部电影很好看"], "characters", "characters"),
        ([], "words", "words"),
    ],
)
def test_auto_goes_by_the_script_and_its_spacing(monkeypatch, texts, with_extra, without):
    for installed, expected in ((True, with_extra), (False, without)):
        monkeypatch.setattr(tokenizers, "has_extra", lambda extra, installed=installed: installed)
        assert tokenizers.resolve_tokenizer("auto", texts) == expected


def test_a_missing_extra_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "fugashi", None)
    with pytest.raises(MissingExtraError, match="pip install") as raised:
        tokenizers.get_tokenizer("ja")
    assert isinstance(raised.value, ImportError)


def as_sets(bags):
    return [set(each.tolist()) for each in bags.indices.split(bags.lengths.tolist())]


def test_texts_share_just_the_hashes_of_the_ngrams_that_they_share():
    texts = ["banana", "", "a ban", "a", "ねこねこ𠮷"]
    expected = [
        {f" {text} "[at : at + n] for n in (2, 3) for at in range(len(text) + 3 - n)} if text else set()
        for text in texts
    ]
    found = as_sets(character_ngrams(texts, (2, 3)))
    assert [[len(a & b) for a in found] for b in found] == [[len(a & b) for a in expected] for b in expected]
    ab, ba = as_sets(word_ngrams(Tokens.from_lists([["a", "b"], ["b", "a"]]), (1, 2)))
    assert (len(ab), len(ab & ba)) == (5, 2)


def test_the_hashes_that_saved_models_hold_never_change():
    assert character_ngrams(["猫"], (3, 3)).indices.tolist() == [6902211618640828943]
    assert word_ngrams(Tokens.from_lists([["猫"]]), (1, 1)).indices.tolist() == [-1055176246476567007]


def test_relevance_is_its_formula():
    present = np.random.default_rng(0).random((60, 9)) < np.linspace(0, 0.8, 9)
    labels = np.arange(60) % 5 % 3
    counts = present.T.astype(float) @ np.eye(3)[labels]
    masses = 2 + counts / (counts.sum(0) / counts.sum())
    shares = masses / masses.sum(1, keepdims=True)
    divergence = (shares * np.log(3 * shares)).sum(1).clip(1e-4)
    expected = np.sqrt(divergence * (1 + np.log(61 / (1 + present.sum(0))))) * present.any(0)
    bags = Bags.from_pairs(*map(torch.tensor, present.nonzero()), 60)
    np.testing.assert_allclose(
        relevance(bags, torch.tensor(labels), torch.arange(len(labels)), 9, 3), expected, rtol=1e-4
    )
