"""What held-out rows say of a table's columns: which integers are codes, and how much each column matters."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb.features.fields import NumberField, expand_numbers
from recsys_emb.supervision import Supervision
from recsys_emb.tabular.columns import TypedColumns
from recsys_emb.validation.folds import Folds

MAX_SCREENED_ROWS, MAX_SCREENED_CLASSES = 50_000, 8
STANDARD_ERRORS = 3.0  # by which a value's other rows must predict what a curve does not
CURVE_TERMS = 7  # of those of `expand_numbers`
MAX_DISTINCT_SHARE = 0.75  # integers that repeat less, such as times, are no codes
PRIOR_ROWS = 5.0  # that shrink a value's mean toward zero
MAX_SHUFFLED_ROWS, MIN_SHUFFLED_ROWS, MAX_SHUFFLED_CELLS = 2000, 32, 1_000_000


def find_codes(columns: TypedColumns, candidates: list[str], supervision: Supervision, seed: int) -> list[str]:
    """The columns of whole numbers in which each value says more of held-out rows than a curve through them all."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(supervision.weights))[:MAX_SCREENED_ROWS]
    folds = Folds.of_groups(supervision.strata, supervision.groups, 5, seed).member_of_row[rows]
    labels = supervision.labels[rows]
    if labels.dtype.kind == "f":
        targets = labels[:, None].astype(np.float64)
    else:
        targets = (labels[:, None] == np.bincount(labels).argsort()[-MAX_SCREENED_CLASSES:]).astype(np.float64)
    codes = []
    for name in candidates:
        numbers = columns.numbers[name][rows]
        known = numbers[~np.isnan(numbers)]
        if (known == known.round()).all() and 2 < len(pd.unique(known)) < MAX_DISTINCT_SHARE * len(known):
            terms = expand_numbers(NumberField.fit(numbers).transform(numbers))[:, :CURVE_TERMS].double().numpy()
            terms = np.column_stack([terms, np.ones(len(terms))])
            residuals = targets - terms @ np.linalg.lstsq(terms, targets, rcond=None)[0]
            if _evidence(pd.factorize(numbers, use_na_sentinel=False)[0], residuals, folds) > STANDARD_ERRORS:
                codes.append(name)
    return codes


def _evidence(values: np.ndarray, residuals: np.ndarray, folds: np.ndarray) -> float:
    """In standard errors, how well the mean residual of a value in other folds goes with a row's own."""
    by_value, by_fold = pd.DataFrame(residuals).groupby(values), pd.DataFrame(residuals).groupby([values, folds])
    counts = by_value.transform("size") - by_fold.transform("size")
    means = (by_value.transform("sum") - by_fold.transform("sum")).div(counts + PRIOR_ROWS, axis=0).to_numpy()
    products = (means * residuals).sum(1)
    # Two rows of a value each predict the other, which doubles the variance.
    return float(products.sum() / np.sqrt(2 * np.square(products).sum() + 1e-9))


def permutation_importances(
    frame: pd.DataFrame, rows: np.ndarray, losses: Callable[[pd.DataFrame, Tensor], Tensor], seed: int
) -> np.ndarray:
    """Each column's share of the loss that some of these held-out `rows` gain when it is shuffled.

    `losses` takes a table, and for each of its rows the position of the one that it was made from.
    """
    random, width = np.random.default_rng(seed), frame.shape[1]
    count = min(MAX_SHUFFLED_ROWS, max(MIN_SHUFFLED_ROWS, MAX_SHUFFLED_CELLS // width**2))
    rows = random.permutation(rows)[:count]
    # One copy of the rows for each column, in which that column comes from the next row; and one copy as they are.
    sources, shuffled = np.tile(rows, (width + 1, 1)), {}
    for position, (name, column) in enumerate(frame.items()):
        own = sources.copy()
        own[position] = np.roll(rows, 1)
        shuffled[name] = column.iloc[own.ravel()].reset_index(drop=True)
    totals = losses(pd.DataFrame(shuffled), torch.from_numpy(sources.ravel())).view(width + 1, -1).double().sum(1)
    gains = (totals[:-1] - totals[-1]).clamp(min=0).numpy()
    return gains / (gains.sum() or 1)
