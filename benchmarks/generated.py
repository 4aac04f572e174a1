"""Made-up ratings and tables of any size, with long tails and planted effects."""

import numpy as np
import pandas as pd

GROUP = 250  # items of one taste
TASTES = 3  # of each user
ASTRAY = 0.2  # the share of choices that go by popularity alone
YEAR = 365 * 86_400


def ratings(rows, users, items, seed=0):
    """Exactly so many rows, each pair once, in order of time. Chance falls as 1 / (rank + 10) of an item."""
    random = np.random.default_rng(seed)
    cumulative = np.cumsum(1 / (random.permutation(items) + 10))
    activity, tastes = random.lognormal(size=users), random.integers(items // GROUP, size=(users, TASTES))
    edges = np.append(0, cumulative)[::GROUP]
    pairs = np.zeros(0, np.int64)
    while len(pairs) < rows:
        who = random.choice(users, rows // 2, p=activity / activity.sum())
        group = tastes[who, random.integers(TASTES, size=len(who))]
        astray = random.random(len(who)) < ASTRAY
        low, high = np.where(astray, 0, edges[group]), np.where(astray, cumulative[-1], edges[group + 1])
        pairs = pd.unique(np.append(pairs, who * items + cumulative.searchsorted(random.uniform(low, high))))
    who, what = np.divmod(random.permutation(pairs[:rows]), items)
    is_to_taste = (tastes[who] == what[:, None] // GROUP).any(1)
    return pd.DataFrame(
        {
            "user_id": who,
            "item_id": what,
            "rating": random.integers(1, 4, rows) + 2 * is_to_taste,
            "timestamp": 1_700_000_000 + np.sort(random.integers(YEAR, size=rows)),
        }
    )


def split(frame, held_out):
    """The latest rows are held out."""
    return frame[:-held_out], frame[-held_out:]


def table(rows, seed=0):
    """Eight columns of codes and two of numbers, with a class that follows each value and one pair of columns."""
    random = np.random.default_rng(seed)
    columns, logits, factors = {}, np.zeros(rows), []
    for position, count in enumerate((5, 20, 50, 200, 1000, 5000, 20_000, 100_000)):
        chances = 1 / (np.arange(count) + 10)
        values = random.choice(count, rows, p=chances / chances.sum())
        columns[f"code_{position}"] = np.char.add("v", values.astype(str))
        logits += random.normal(0, 0.4, count)[values]
        factors.append(random.normal(0, 0.7, (count, 2))[values])
    numbers = random.normal(size=(2, rows))
    logits += (factors[2] * factors[3]).sum(1) + 0.5 * numbers[0] + 0.5 * np.sin(2 * numbers[1])
    frame = pd.DataFrame(columns).assign(first=numbers[0], second=numbers[1])
    return frame, pd.Series(random.logistic(size=rows) < logits - 1)
