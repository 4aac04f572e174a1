"""The contract of a scorer, as checks that ours pass and that yours can take. They need no test framework."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from recsys_emb.core.encoder import RESERVED
from recsys_emb.recommend.component import BlendComponent
from recsys_emb.recommend.methods import Part, checked_parts
from recsys_emb.recommend.recommender import Recommender

USERS, CLUBS, CLUB_ITEMS, HISTORY = 64, 4, 10, 7
ITEMS = CLUBS * CLUB_ITEMS
MIN_OWN_CLUB = 0.6  # of the first recommendations; chance gives 0.09


def check_scorer(scorer: Part, /, **settings: object) -> None:
    """Check that a scorer can be searched, blended, explained, updated, saved and loaded.

    It is fitted on made-up users who keep to clubs of items: alone and in a blend, with times and without.

    Args:
        scorer: A subclass of `Scorer`, or the name of one of ours.
        **settings: Any of its own, or a `tower` or `loss`.

    Raises:
        AssertionError: It breaks the contract. The message says how, and a note says in which case.
        SettingError: No model can take it.

    >>> check_scorer("neighbours")
    """
    for is_timed, is_blended in ((False, True), (True, True), (False, False), (True, False)):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There are no times")
            case = _Case(scorer, settings, _clubs(is_timed), is_blended)
            try:
                model = case.fit()
                for check in _CHECKS:
                    check(case, copy(model))
            except Exception as error:
                error.add_note(
                    f"It was {'in a blend' if is_blended else 'alone'}, {'with' if is_timed else 'without'} times."
                )
                raise


@dataclass(frozen=True)
class _Case:
    scorer: Part
    settings: dict[str, Any]
    rows: pd.DataFrame
    is_blended: bool

    def fit(self) -> Recommender:
        """Alone it is searched. In a blend it has a fixed weight, and items have features, so that one is cold."""
        part = checked_parts([self.scorer]).popitem()[1].scorer
        if not self.is_blended and not part.knows_cold:
            return Recommender(self.scorer, effort="quick", device="cpu", progress=False, **self.settings).fit(
                self.rows
            )
        method: Any = [(self.scorer, {**self.settings, "weight": 0.9}), ("two-tower", {"weight": 0.1, "epochs": 1})]
        items = pd.DataFrame(
            {"item_id": range(ITEMS + 1), "club": [f"c{item // CLUB_ITEMS % CLUBS}" for item in range(ITEMS + 1)]}
        )
        return Recommender(method, dim=16, device="cpu", progress=False).fit(self.rows, items=items)


def _clubs(is_timed: bool) -> pd.DataFrame:
    random = np.random.default_rng(0)
    rows = [
        (user, user % CLUBS * CLUB_ITEMS + item, pd.Timestamp("2024-01-01") + pd.Timedelta(days=day))
        for user in range(USERS)
        for day, item in enumerate(random.permutation(CLUB_ITEMS)[:HISTORY])
    ]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]).iloc[:, : 3 if is_timed else 2]


def _component(model: Recommender) -> BlendComponent:
    return model._model.blend.components[0]


def _all_scores(model: Recommender) -> np.ndarray:
    pairs = pd.MultiIndex.from_product([range(USERS), range(ITEMS)], names=["user_id", "item_id"])
    return model.score(pairs.to_frame(index=False))


def _require(condition: object, rule: str) -> None:
    if not condition:
        raise AssertionError(rule)


def _are_close(first: Any, second: Any) -> bool:
    return np.allclose(first, second, rtol=1e-3, atol=1e-4 * float(np.abs(np.asarray(second)).max()))


def _check_it_learns(case: _Case, model: Recommender) -> None:
    scorer, lists = _component(model).scorer, model.recommend(k=1, only=range(ITEMS))
    share = (lists.item_id // CLUB_ITEMS == lists.user_id % CLUBS).mean()
    _require(len(lists) == USERS and np.isfinite(lists.score).all(), "Every user must get a list.")
    if scorer.personal and scorer.discovers:
        _require(share >= MIN_OWN_CLUB, f"It must learn plain tastes, but gave only {share:.0%} of users their club's.")


@torch.no_grad()
def _check_candidates(case: _Case, model: Recommender) -> None:
    scorer, count = _component(model).scorer, RESERVED + ITEMS
    histories = model._model.histories.span(RESERVED, RESERVED + 8).positives()
    candidates = torch.randint(RESERVED, count, (len(histories), 5), generator=torch.Generator().manual_seed(0))
    scores = scorer.score(histories.clone(), candidates)
    _require(scores.shape == candidates.shape, "The scores must have the shape of the candidates.")
    rows = torch.as_tensor(scorer.score_all(histories.clone(), count))
    _require(
        _are_close(scores, rows.gather(1, candidates)), "A candidate must score as it does in the whole catalogue."
    )
    alone = [
        scorer.score(histories.span(row, row + 1).clone(), candidates[row : row + 1])[0]
        for row in range(len(histories))
    ]
    _require(_are_close(np.stack(alone), scores), "A score must not depend on the other histories of its batch.")


def _check_answers(case: _Case, model: Recommender) -> None:
    lists = model.recommend([0, 1, "stranger"], k=ITEMS, repeats=True, explain=True)
    _require(_are_close(model.score(lists), lists.score), "The same question must get the same answer.")
    had = case.rows.groupby("user_id").item_id.agg(set)
    _require(
        all(set(row.because) <= had.get(row.user_id, set()) for row in lists.itertuples()),
        "A reason must be of the history.",
    )
    for basket in ([], [0], ["no such item"], [ITEMS], list(range(ITEMS - 1))):
        _require(len(model.recommend_for(basket, k=1, explain=True)), f"The basket {basket!r:.20} must get a list.")


def _check_a_seed_repeats(case: _Case, model: Recommender) -> None:
    state = torch.get_rng_state()
    _require(np.array_equal(_all_scores(case.fit()), _all_scores(model)), "A fit must repeat. Draw from context.seed.")
    _require(torch.equal(state, torch.get_rng_state()), "Torch's global generator must be left alone.")


def _check_saving(case: _Case, model: Recommender) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "scorer.model"))
        loaded = Recommender.load(path, custom_objects=model._code(), device="cpu")
    _require(_are_close(_all_scores(loaded), _all_scores(model)), "All that it has learned must be in its tensors.")


def _check_changes(case: _Case, model: Recommender) -> None:
    earlier, scores = copy(model), _all_scores(model)
    later = case.rows[case.rows.user_id < CLUBS]
    model.update(
        later.assign(user_id=later.user_id + USERS, item_id=later.item_id.mask(later.index % HISTORY == 0, 777))
    )
    _require(
        np.array_equal(_all_scores(earlier), scores),
        "An update must not change the scorer that it starts from. Keep nothing on the class, and change no tensor.",
    )
    _require(len(model.recommend(1, only=[777])), "It must score the items that an update brings.")
    lists = model.forget(range(USERS, USERS + CLUBS)).recommend(k=ITEMS + 3, repeats=True)
    _require(set(lists.item_id) >= set(range(ITEMS)), "It must score every item that is left after forget.")


_CHECKS: tuple[Callable[[_Case, Recommender], None], ...] = (
    _check_candidates,
    _check_it_learns,
    _check_answers,
    _check_a_seed_repeats,
    _check_saving,
    _check_changes,
)
