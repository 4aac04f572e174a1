"""The users' or the items' half of the sampler."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.encoder import UNKNOWN
from recsys_emb.core.ops.bags import Bags, bag_sums, group_by_key
from recsys_emb.core.ops.solvers import Ridge, sample_posterior
from recsys_emb.features.column_bags import ColumnBags, concat_columns
from recsys_emb.recommend.ratings.chance import Average, Chance

STEPS = 5  # of conjugate gradients; each sweep goes on from the last
FIRST_PRECISION, FIRST_BAG_PRECISION = 3.0, 100.0
PRIOR_COUNT, PRIOR_SQUARES, PRIOR_BAG_SQUARES = 2, 0.005, 0.002  # made-up values, which keep a precision finite


class Factors:
    """A row is a bias and then a vector. It lies round the sum of a bag: its features, and what it rated or who did.

    How far it may stray from that, and how large each kind of bag may be, is drawn for every dimension. That is all the
    regularisation there is, so nothing needs tuning.
    """

    def __init__(
        self, own: Tensor, other: Tensor, columns: Sequence[ColumnBags], row_count: int, dim: int, chance: Chance
    ) -> None:
        """`own` and `other` are each rating's rows. Rows past the last of `own` are cold."""
        device, count = own.device, int(own.max()) + 1
        offsets, self._order = group_by_key(own, count)
        self._rated = Bags(offsets, other[self._order], torch.ones(len(own), device=device))
        lengths = self._rated.lengths
        choices = replace(self._rated, weights=lengths[self._rated.owners].rsqrt()).to(torch.device("cpu"))
        blocks = [*columns, ColumnBags("", "", choices, int(other.max()) + 1)]
        bags, width = concat_columns([replace(each, bags=each.bags.span(0, count)) for each in blocks], count)
        self._ridge, self._features = Ridge(bags.to(device), width), concat_columns(columns, row_count)[0].to(device)
        self._sizes = np.array([each.width for each in blocks])
        self._blocks = torch.from_numpy(np.repeat(np.arange(len(blocks)), self._sizes)).to(device)
        self._active, self._active_count, self._chance = (lengths > 0)[:, None], int((lengths > 0).sum()), chance
        self._precisions = torch.full((1 + dim,), FIRST_PRECISION, device=device)
        self._bag_precisions = torch.full((len(blocks), 1 + dim), FIRST_BAG_PRECISION, device=device)
        self._means, self._bag_tables = Average(), Average()
        self.rows = 0.05 * chance.normal(count, 1 + dim)
        self._bag_table = self.rows.new_zeros(width, 1 + dim)
        self._priors = torch.zeros_like(self.rows)

    def draw(self, ratings: Tensor, precisions: Tensor, others: Tensor) -> None:
        """Given each rating and its precision, and the other half's rows."""
        rated, slopes = replace(self._rated, weights=precisions[self._order]), others.clone()
        slopes[:, 0] = 1
        targets, noise = ratings[self._order] - others[:, 0][rated.indices], self._chance.normal(*self.rows.shape)
        means, self.rows = sample_posterior(rated, targets, slopes, self._priors, self._precisions, noise)
        self._draw_priors()
        self._means.add(means)
        self._bag_tables.add(self._bag_table)

    def take_average(self) -> Tensor:
        """With the unknown row, and the cold ones. New IDs are like rare ones, but for what their features say."""
        means, shares = self._means.take(), self._active[:, 0] / self._rated.lengths.clamp(min=1)
        shares, said = shares / shares.sum(), bag_sums(self._bag_tables.take(), self._features)
        described = (self._features.lengths > 0)[:, None]
        table = shares @ means + described * (said - shares @ said[: len(means)])
        table[UNKNOWN + 1 : len(means)] = means[UNKNOWN + 1 :]
        return table

    def _draw_priors(self) -> None:
        chance, spread = self._chance, self._precisions.rsqrt()
        strays = (self.rows - self._priors) * self._active
        # Solving with noise added to both the targets and the prior draws from the posterior.
        by_row = self._bag_precisions[self._blocks]
        prior = chance.normal(*by_row.shape) * by_row.rsqrt() - self._bag_table
        targets = (strays + chance.normal(*strays.shape) * spread) * self._active
        change = self._ridge.solve(targets, by_row / self._precisions, STEPS, prior)
        self._bag_table = self._bag_table + change
        moved = bag_sums(change, self._ridge.bags)
        strays -= moved * self._active
        shift = strays.sum(0) / self._active_count + chance.normal(len(spread)) * spread / self._active_count**0.5
        self._priors = self._priors + moved + shift
        squares = ((strays - shift) * self._active).square().sum(0)
        self._precisions = chance.precision(PRIOR_COUNT + self._active_count, PRIOR_SQUARES + squares)
        squares = torch.zeros_like(self._bag_precisions).index_add_(0, self._blocks, self._bag_table.square())
        self._bag_precisions = chance.precision(PRIOR_COUNT + self._sizes[:, None], PRIOR_BAG_SQUARES + squares)
