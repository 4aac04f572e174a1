"""Look-alikes: the same product in another colour or size, told by its name.

Behaviour cannot tell them from complements, since people do buy the red clock together with the green one.
"""

import re
import unicodedata
from dataclasses import replace

import pandas as pd
import torch

from recsys_emb.core.ops.bags import Bags, offsets_from_lengths
from recsys_emb.core.ranking import Scores, SparseTerm

SHARED_WORDS = 0.55  # the cosine of two names' sets of words, above which they are look-alikes
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # kana and kanji
_VARIANTS = re.compile(
    r"\b(black|white|gr[ae]y|red|blue|green|yellow|pink|purple|orange|brown|beige|ivory|navy|silver|gold"
    r"|small|medium|large|x*[sl]|m|\d+(\.\d+)? ?([mc]?m|[mk]?g|m?l|oz)"
    r"|[黒白赤青緑黄紫茶紺金銀灰]色|[黒白赤青緑黄紫紺大中小])\b"
    "|ブラック|ホワイト|グレー|レッド|ブルー|グリーン|イエロー|ピンク|パープル|オレンジ"
    "|ブラウン|ベージュ|アイボリー|ネイビー|シルバー|ゴールド|(x*[sl]|m)?サイズ"
)


def name_words(name: str) -> list[str]:
    """A name's distinct words, less colours and sizes. In Japanese, each two neighbouring characters are a word.

    >>> name_words("Alarm clock, RED"), name_words("置き時計 赤 Lサイズ")
    (['alarm', 'clock'], ['置き', 'き時', '時計'])
    """
    words, text = [], _VARIANTS.sub(" ", unicodedata.normalize("NFKC", name).casefold())
    for run in re.findall(rf"[{_UNSPACED}]+|[^\W_{_UNSPACED}]+", text):
        is_unspaced = len(run) > 1 and re.match(rf"[{_UNSPACED}]", run)
        words += [run[start : start + 2] for start in range(len(run) - 1)] if is_unspaced else [run]
    return list(dict.fromkeys(words))


class NameIndex:
    """The words of each item's name, and the items of each word."""

    def __init__(self, names: pd.Index, device: torch.device) -> None:
        words = list(map(name_words, names))
        codes, vocabulary = pd.factorize(pd.Series([word for name in words for word in name], dtype=object))
        lengths = torch.tensor(list(map(len, words)))
        weights = lengths.rsqrt().repeat_interleave(lengths)
        self._words = Bags(offsets_from_lengths(lengths), torch.from_numpy(codes), weights).to(device)
        self._items = self._words.transpose(max(1, len(vocabulary))).narrowed()

    def lookalikes(self, baskets: Bags) -> Bags:
        """For each basket, the items whose names are like that of one of its own. Those are among them."""
        items, positions = baskets.indices.unique(return_inverse=True)
        found = [Bags.empty(0, items.device)]
        if len(items):
            cosines = Scores(len(self._words), sparse=[SparseTerm(self._words.take(items), self._items)])
            for start, stop, block in cosines.blocks():
                owners, others = (block > SHARED_WORDS).nonzero(as_tuple=True)
                found.append(Bags.from_pairs(owners, others, stop - start))
        by_entry = Bags.concat(found).take(positions)
        return replace(by_entry, offsets=by_entry.offsets[baskets.offsets])
