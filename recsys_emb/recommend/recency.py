"""Ages, and how much an event of some age still counts. Age is measured from the data, never from the clock."""

import numpy as np
from torch import Tensor

from recsys_emb.recommend.histories import Histories

DAY = 86_400_000_000  # microseconds
RECENT_SHARES = (0.3, 0.1, 0.03, 0.01)
ENOUGH_AGES = 2**20  # to find those shares to two digits
USUAL = 1  # the place of the default among them


def is_timed(histories: Histories) -> bool:
    return bool((histories.times != histories.times[:1]).any())


def later_visits(histories: Histories) -> Tensor:
    """How many later times each entry's history holds. The lines of one order share a time, so they fade alike."""
    visits = (histories.times.diff(prepend=histories.times[:1]) != 0).cumsum(0)
    return _below_last(histories, visits).float()


def days_before_last(histories: Histories) -> Tensor:
    """From each entry to the last of its own history."""
    return _below_last(histories, histories.times).float() / DAY


def recent_popularity(histories: Histories, half_life: float, item_count: int) -> Tensor:
    """Each item's total strength, halved for every `half_life` days before the latest event of all."""
    faded = _days_old(histories).div_(-half_life).exp2_().mul_(histories.weights)
    return histories.indices.bincount(faded, item_count).float()


def half_lives(histories: Histories) -> list[float]:
    """Days that hold the latest 30%, 10%, ... of events: a half-life suits the pace of the data, not the calendar."""
    ages = _days_old(histories, every=len(histories.times) // ENOUGH_AGES + 1).cpu().numpy()
    ages = ages[ages > 0] if ages.any() else np.ones(1)
    places = [int(share * len(ages)) for share in RECENT_SHARES]
    return list(map(rounded, np.partition(ages, places)[places]))  # torch's kthvalue is quadratic on a long history


def rounded(days: Tensor | float) -> float:
    return float(f"{float(days):.2g}")


def _days_old(histories: Histories, every: int = 1) -> Tensor:
    times = histories.times
    return (times.max() - times[::every] if len(times) else times).double().div_(DAY)


def _below_last(histories: Histories, values: Tensor) -> Tensor:
    return values[histories.offsets[1:][histories.owners] - 1] - values
