"""The first values of a classifier's network."""

import sys

import torch
from torch import Tensor, nn

from recsys_emb.core.encoder import PADDING
from recsys_emb.features.relevance import relevance
from recsys_emb.text.batches import Texts
from recsys_emb.text.given_words import GivenWords
from recsys_emb.text.network import Network, TokenTower

NGRAM_SPREAD, TOKEN_SPREAD, GIVEN_SPREAD = 0.1, 0.05, 1.5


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
