"""A text classifier's network: a tower for each field, and a linear head.

The bag of n-grams follows fastText (Joulin et al., "Bag of Tricks for Efficient Text Classification", 2017), as do the
subwords (Bojanowski et al., "Enriching Word Vectors with Subword Information", 2017). The names of the modules'
attributes are keys of the model file.
"""

import sys
from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsys_emb.core.encoder import PADDING, UNKNOWN
from recsys_emb.core.layers import Embedding, EmbeddingBag
from recsys_emb.core.ops.bags import Bags, safe_divide
from recsys_emb.core.pretrained import PretrainedTable
from recsys_emb.core.sequence_towers import GRUTower, LSTMTower, PoolingTower, TransformerTower
from recsys_emb.text.fields import EncodedTexts, Field, PaddedSequences, TokenField

DROPOUT, TRANSFORMER_DROPOUT, WORD_DROPOUT = 0.3, 0.1, 0.2
SUBWORD_WEIGHT = 0.5  # beside a token's own row
NGRAM_INIT_STD, TOKEN_INIT_STD, PRETRAINED_STD = 0.1, 0.05, 1.5
SMOOTHING = 2.0  # made-up occurrences of each n-gram, shared among the classes as all n-grams are
CHUNK_TEXTS = 4096
MIN_DIVERGENCE = 0.01**2  # so that an n-gram which leans to no class still counts a little


class TextNetwork(nn.Module):
    """The n-gram towers' vectors are summed, and set beside that of the tokens. Either kind may be absent.

    A new network has only its shapes. Its weights come from `initialize`, or from a model file.
    """

    def __init__(self, kind: str, fields: Mapping[str, Field], dim: int, class_count: int) -> None:
        super().__init__()
        self.kind, self.dim = kind, dim
        tokens = fields.get("tokens")
        self.tokens = TokenTower(kind, tokens, dim, class_count) if isinstance(tokens, TokenField) else None
        row_counts = {name: len(field.encoder) for name, field in fields.items() if name != "tokens"}
        self.ngram_dim = 0
        if row_counts:
            self.ngram_dim = dim if self.tokens is None else bag_width(class_count)
        self.ngrams = nn.ModuleDict({name: NgramTower(count, self.ngram_dim) for name, count in row_counts.items()})
        self.dropout = nn.Dropout(0 if row_counts else DROPOUT)
        self.head = nn.Linear(self.ngram_dim + (self.tokens.tower.output_dim if self.tokens else 0), class_count)

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def vectors(self, texts: EncodedTexts) -> Tensor:
        pieces = [] if self.tokens is None else [self.tokens(texts["tokens"])]
        if self.ngrams:
            pieces.insert(0, torch.stack([tower(texts[name]) for name, tower in self.ngrams.items()]).sum(0))
        return torch.cat(pieces, 1)

    def forward(self, texts: EncodedTexts) -> Tensor:
        return self.head(self.dropout(self.vectors(texts)))

    @torch.no_grad()
    def initialize(
        self,
        texts: EncodedTexts,
        labels: Tensor,
        weights: Tensor,
        subset: Tensor,
        pretrained: PretrainedTable | None,
        freeze: bool | int,
    ) -> None:
        """Draw the first weights, with torch's global generator, for learning from a `subset` of the texts.

        They predict about the share of each class.
        """
        class_count = self.head.out_features
        totals = labels[subset].bincount(weights[subset], class_count).clamp(min=0.5 * weights.mean())
        self.head.bias.copy_((totals / totals.sum()).log())
        if self.ngrams:
            # Rows are random only in the head's null space: texts that share n-grams lie close, at no cost in noise.
            basis = nn.init.orthogonal_(torch.empty(class_count, self.ngram_dim))
            self.head.weight.zero_()[:, : self.ngram_dim] = basis
            for name, tower in self.ngrams.items():
                table = tower.get_parameter("table.weight").normal_(std=NGRAM_INIT_STD)
                table.addmm_(table @ basis.T, basis, alpha=-1)
                tower.get_buffer("relevance").copy_(relevance(texts[name], labels, subset, len(table), class_count))
        if self.tokens is not None:
            self.tokens.initialize(pretrained, freeze)


class NgramTower(nn.Module):
    """The sum of a text's n-grams, weighted by their relevance. The weights have unit length, however long the text."""

    relevance: Tensor

    def __init__(self, row_count: int, dim: int) -> None:
        super().__init__()
        self.table = EmbeddingBag(row_count, dim, mode="sum", init="zeros")
        self.register_buffer("relevance", torch.ones(row_count))

    def forward(self, bags: Bags) -> Tensor:
        return _normalized_sums(self.table, bags, self.relevance.index_select(0, bags.indices))


class TokenTower(nn.Module):
    """Pools a text's tokens. A token's vector is its own row, which word dropout may hide, plus its subwords'."""

    spelled: Tensor  # by row: the weight of the token's subwords

    def __init__(self, kind: str, field: TokenField, dim: int, class_count: int) -> None:
        super().__init__()
        table = Embedding(len(field.encoder), dim, PADDING, init="zeros")
        self.spelling = EmbeddingBag(len(field.subwords.encoder), dim, mode="sum", init="zeros")
        self.register_buffer("spelled", torch.full((len(field.encoder),), SUBWORD_WEIGHT))
        self.tower: PoolingTower
        if kind == "transformer":
            self.tower = TransformerTower(
                table, layers=1, positions="learned", max_length=field.max_length, dropout=TRANSFORMER_DROPOUT
            )
        elif kind in ("lstm", "gru"):
            hidden_dim = min(256, max(64, dim // 2, class_count))
            self.tower = (LSTMTower if kind == "lstm" else GRUTower)(table, hidden_dim, dropout=DROPOUT)
        else:
            self.tower = PoolingTower(table, dropout=DROPOUT)

    def initialize(self, pretrained: PretrainedTable | None, freeze: bool | int) -> None:
        """A word with no vector starts near zero, so that its subwords stand for it until it has learned."""
        table = cast(Embedding, self.tower.table)
        table.weight.normal_(std=TOKEN_INIT_STD)
        table.weight[PADDING] = 0
        if pretrained is not None:
            table.weight[pretrained.found] = PRETRAINED_STD * pretrained.weight[pretrained.found]
            table.set_freeze(sys.maxsize if freeze is True else freeze, pretrained.found)  # other rows must still learn
            if freeze is True:
                self.spelled[pretrained.found] = 0

    def forward(self, sequences: PaddedSequences) -> Tensor:
        indices, mask, rows, subwords = sequences
        subword_vectors = _normalized_sums(self.spelling, subwords, subwords.weights) * self.spelled[rows][:, None]
        rows = rows[indices]
        if self.training:
            rows = rows.masked_fill(torch.rand(rows.shape, device=rows.device) < WORD_DROPOUT, UNKNOWN)
        return self.tower(rows, mask, functional.embedding(indices, subword_vectors))


def bag_width(class_count: int) -> int:
    """The width of an n-gram table. A linear bag needs only one dimension a class; the rest serve `transform`."""
    return min(256, max(32, class_count + 16))


def relevance(bags: Bags, labels: Tensor, subset: Tensor, row_count: int, class_count: int) -> Tensor:
    """By row, a weight that is high for an n-gram that is rare and leans to some classes. No bag may repeat a row.

    It is √(inverse document frequency x the divergence of the n-gram's classes from an even spread), with every
    class first brought to one size. For two classes that is much like the ratio of naive Bayes.
    """
    entry_count, absent = int(bags.lengths[subset].sum()), torch.tensor(SMOOTHING, dtype=torch.float64)
    totals, entropies = ((class_count * each).repeat(row_count) for each in (absent, absent.xlogy(absent)))
    frequencies = torch.zeros(row_count, dtype=torch.int64)
    for label in range(class_count):
        counts = torch.zeros_like(frequencies)
        for texts in subset[labels[subset] == label].split(CHUNK_TEXTS):
            counts += bags.take(texts).indices.bincount(minlength=row_count)
        rows = counts.nonzero()[:, 0]
        masses = SMOOTHING + counts[rows].double() * entry_count / counts.sum()
        totals[rows] += masses - absent
        entropies[rows] += masses.xlogy(masses) - absent.xlogy(absent)
        frequencies += counts
    divergence = entropies / totals - (totals / class_count).log()
    idf = 1 + ((1 + len(subset)) / (1 + frequencies)).log()
    return ((divergence.clamp(min=MIN_DIVERGENCE) * idf).sqrt() * (frequencies > 0)).float()


def _normalized_sums(table: EmbeddingBag, bags: Bags, weights: Tensor) -> Tensor:
    """Each bag's sum, as if its weights had unit length."""
    norms = weights.new_zeros(len(bags)).index_add_(0, bags.owners, weights.square()).sqrt_()
    return safe_divide(table(bags.indices, bags.offsets[:-1], weights), norms[:, None])
