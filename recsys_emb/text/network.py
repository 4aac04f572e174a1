"""A classifier's network, with a tower for each field and a linear head, and its first weights."""

import sys
from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsys_emb.core.encoder import PADDING, UNKNOWN
from recsys_emb.core.layers import Embedding, EmbeddingBag
from recsys_emb.core.ops.bags import Bags, safe_divide
from recsys_emb.core.towers import GRUTower, LSTMTower, PoolingTower, TransformerTower
from recsys_emb.text.fields import Field, GivenWords, PaddedSequences, Texts, TokenField

SMOOTHING = 2.0  # made-up occurrences of each feature, shared among the classes as all features are
FLOOR = 0.01
DROPOUT, TRANSFORMER_DROPOUT, WORD_DROPOUT = 0.3, 0.1, 0.2
SPELLING_WEIGHT = 0.5
NGRAM_SPREAD, TOKEN_SPREAD, GIVEN_SPREAD = 0.1, 0.05, 1.5


def relevance(bags: Bags, labels: Tensor, row_count: int, class_count: int) -> Tensor:
    """By row: high for a feature that is rare, and that leans to some classes. No bag may hold a row twice.

    It is √(inverse document frequency x the divergence of the feature's classes from an even spread), with every
    class first brought to one size. For two classes that is much like the ratio of naive Bayes.
    """
    classes = labels[bags.owners]
    pairs, counts = (bags.indices * class_count + classes).unique(return_counts=True)
    rows = pairs // class_count
    masses = SMOOTHING + counts.double() * len(classes) / classes.bincount(minlength=class_count)[pairs % class_count]

    def by_row(values: Tensor, for_an_absent_class: Tensor) -> Tensor:
        return (for_an_absent_class * class_count).repeat(row_count).index_add_(0, rows, values - for_an_absent_class)

    absent = masses.new_tensor(SMOOTHING)
    totals = by_row(masses, absent)
    divergence = by_row(masses.xlogy(masses), absent.xlogy(absent)) / totals - (totals / class_count).log()
    frequencies = bags.indices.bincount(minlength=row_count)
    rarity = 1 + ((1 + len(bags)) / (1 + frequencies)).log()
    return ((divergence.clamp(min=FLOOR**2) * rarity).sqrt() * (frequencies > 0)).float()


class Network(nn.Module):
    """The n-gram towers' vectors are summed, and set beside that of the tokens. Either kind may be absent.

    As built here it has only its shapes: `start` gives it first values, or a model file its last.
    """

    def __init__(self, kind: str, fields: Mapping[str, Field], dim: int, class_count: int) -> None:
        super().__init__()
        self.kind, self.dim = kind, dim
        tokens, ngrams = fields.get("tokens"), {name: each for name, each in fields.items() if name != "tokens"}
        self.tokens = TokenTower(kind, tokens, dim, class_count) if isinstance(tokens, TokenField) else None
        self.ngram_dim = 0 if not ngrams else dim if self.tokens is None else bag_width(class_count)
        self.ngrams = nn.ModuleDict(
            {name: NgramTower(len(each.encoder), self.ngram_dim) for name, each in ngrams.items()}
        )
        self.dropout = nn.Dropout(0 if ngrams else DROPOUT)
        self.head = nn.Linear(self.ngram_dim + (self.tokens.tower.output_dim if self.tokens else 0), class_count)

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def vectors(self, texts: Texts) -> Tensor:
        pieces = [] if self.tokens is None else [self.tokens(texts["tokens"])]
        if self.ngrams:
            pieces.insert(0, torch.stack([tower(texts[name]) for name, tower in self.ngrams.items()]).sum(0))
        return torch.cat(pieces, 1)

    def forward(self, texts: Texts) -> Tensor:
        return self.head(self.dropout(self.vectors(texts)))


def bag_width(class_count: int) -> int:
    """A bag is linear, so it gains nothing from more dimensions than classes. The rest serve `transform`."""
    return min(256, max(32, class_count + 16))


class NgramTower(nn.Module):
    """A text's n-grams, weighed by their relevance. The weights have unit length, however long the text."""

    relevance: Tensor

    def __init__(self, row_count: int, dim: int) -> None:
        super().__init__()
        self.table = EmbeddingBag(row_count, dim, mode="sum", init="zeros")
        self.register_buffer("relevance", torch.ones(row_count))

    def forward(self, bags: Bags) -> Tensor:
        return _weighted(self.table, bags, self.relevance.index_select(0, bags.indices))


class TokenTower(nn.Module):
    """A token's vector is its own row, which training hides now and then, plus the bag of its spelling."""

    spelled: Tensor  # by row: how much the spelling counts

    def __init__(self, kind: str, field: TokenField, dim: int, class_count: int) -> None:
        super().__init__()
        table = Embedding(len(field.encoder), dim, PADDING, init="zeros")
        self.spelling = EmbeddingBag(len(field.spelling.encoder), dim, mode="sum", init="zeros")
        self.register_buffer("spelled", torch.full((len(field.encoder),), SPELLING_WEIGHT))
        self.tower: PoolingTower
        if kind == "transformer":
            self.tower = TransformerTower(
                table, layers=1, positions="learned", max_length=field.max_length, dropout=TRANSFORMER_DROPOUT
            )
        elif kind in ("lstm", "gru"):
            hidden = min(256, max(64, dim // 2, class_count))
            self.tower = (LSTMTower if kind == "lstm" else GRUTower)(table, hidden, dropout=DROPOUT)
        else:
            self.tower = PoolingTower(table, dropout=DROPOUT)

    @property
    def table(self) -> Embedding:
        return cast(Embedding, self.tower.table)

    def forward(self, sequences: PaddedSequences) -> Tensor:
        places, mask, rows, spellings = sequences
        added = _weighted(self.spelling, spellings, spellings.weights) * self.spelled[rows][:, None]
        rows = rows[places]
        if self.training:
            rows = rows.masked_fill(torch.rand(rows.shape, device=rows.device) < WORD_DROPOUT, UNKNOWN)
        return self.tower(rows, mask, functional.embedding(places, added))


def _weighted(table: EmbeddingBag, bags: Bags, weights: Tensor) -> Tensor:
    """Each bag's sum, as if its weights had unit length."""
    lengths = weights.new_zeros(len(bags)).index_add_(0, bags.owners, weights.square()).sqrt_()
    return safe_divide(table(bags.indices, bags.offsets[:-1], weights), lengths[:, None])


@torch.no_grad()
def start(network: Network, texts: Texts, labels: Tensor, given: GivenWords | None, freeze: bool | int) -> Network:
    """Draws on torch's global generator. Before any step, the network predicts about the share of each class."""
    network.head.bias.copy_((labels.bincount(minlength=network.head.out_features).clamp(min=0.5) / len(labels)).log())
    if network.ngrams:
        _start_ngrams(network, texts, labels)
    if network.tokens is not None:
        _start_tokens(network.tokens, given, freeze)
    return network


def _start_ngrams(network: Network, texts: Texts, labels: Tensor) -> None:
    """Rows are random only where the head does not look: texts that share n-grams lie close, at no cost in noise."""
    view = nn.init.orthogonal_(torch.empty(network.head.out_features, network.ngram_dim))
    network.head.weight.zero_()[:, : network.ngram_dim] = view
    for name, tower in network.ngrams.items():
        table: Tensor = tower.get_parameter("table.weight").normal_(std=NGRAM_SPREAD)
        table.sub_(table @ view.T @ view)
        tower.get_buffer("relevance").copy_(relevance(texts[name], labels, len(table), len(view)))


def _start_tokens(tower: TokenTower, given: GivenWords | None, freeze: bool | int) -> None:
    """A word with no vector starts near zero, so that its spelling speaks for it until it has learned."""
    table = tower.table
    table.weight.normal_(std=TOKEN_SPREAD)[PADDING] = 0
    if given is not None:
        table.weight[given.found] = GIVEN_SPREAD * given.table[given.found]
        table.set_freeze(sys.maxsize if freeze is True else freeze, given.found)  # the other rows must still learn
        if freeze is True:
            tower.spelled[given.found] = 0
