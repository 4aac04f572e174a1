"""From scikit-learn's `random_state` to a seed."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from recsys_emb import checks


def seed_from(random_state: Any) -> int:
    if not isinstance(random_state, np.random.RandomState | None):
        checks.random_state_seed("random_state", random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))
