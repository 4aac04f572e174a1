"""What held-out rows say of a table's columns: which integers are codes, and how much each column matters."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb.features.fields import NumberField, expand_numbers
from recsys_emb.supervision import Supervision
from recsys_emb.tabular.columns import ColumnTypes, TypedColumns

MAX_SCREENED_ROWS, MAX_SCREENED_CLASSES = 50_000, 8
STANDARD_ERRORS = 3.0  # by which a value's other rows must predict what a curve does not
CURVE_TERMS = 7  # of those of `expand_numbers`
MAX_DISTINCT_SHARE = 0.75  # integers that repeat less, such as times, are no codes
SECONDS_IN_A_DAY = 86_400
PRIOR_ROWS = 5.0  # that shrink a value's mean toward zero
MAX_SHUFFLED_ROWS, MIN_SHUFFLED_ROWS, MAX_SHUFFLED_CELLS = 2000, 32, 1_000_000


def with_codes(types: ColumnTypes, columns: TypedColumns, supervision: Supervision, seed: int) -> ColumnTypes:
    """Also embed the integers, and the days of dates, whose values say more of held-out rows than a curve does."""
    folds = supervision.folds(5, seed)
    rows = folds.judged_rows[supervision.weights[folds.judged_rows] > 0]
    rows = np.random.default_rng(seed).permutation(rows)[:MAX_SCREENED_ROWS]
    labels = supervision.labels[rows]
    if labels.dtype.kind == "f":
        targets = labels[:, None].astype(np.float64)
    else:
        targets = (labels[:, None] == np.bincount(labels).argsort()[-MAX_SCREENED_CLASSES:]).astype(np.float64)

    def are_codes(numbers: np.ndarray, one_hots: Iterable[Tensor] = ()) -> bool:
        """What the `one_hots`, such as a date's weekday, explain already is no evidence."""
        known = numbers[~np.isnan(numbers)]
        if (known != known.round()).any() or not 2 < len(pd.unique(known)) < MAX_DISTINCT_SHARE * len(known):
            return False
        curve = expand_numbers(NumberField.fit(numbers).transform(numbers))[:, :CURVE_TERMS].double().numpy()
        terms = np.column_stack([curve, np.ones(len(curve)), *one_hots])
        residuals = targets - terms @ np.linalg.lstsq(terms, targets, rcond=None)[0]
        values = pd.factorize(numbers, use_na_sentinel=False)[0]
        return _evidence(values, residuals, folds.member_of_row[rows]) > STANDARD_ERRORS

    codes, days = [], {}
    for name, measure in types.measures.items():
        numbers = columns.numbers[name][rows]
        if measure == "number" and are_codes(numbers):
            codes.append(name)
        elif measure == "moment" and f"{name}_date" not in types.names:
            parts = [columns.values[part] for part in types.parts_of(name)]
            one_hots = [cells.take(torch.from_numpy(rows)).to_dense(len(values)) for values, cells in parts]
            if are_codes(numbers // SECONDS_IN_A_DAY, one_hots):
                days[f"{name}_date"] = name, "date"
    return replace(types, categorical=[*types.categorical, *codes], date_parts={**types.date_parts, **days})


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
