"""Held-out sessions as questions: a visit's next item from its start, and an order's item from its other lines."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from recsys_emb.events.log import EventLog
from recsys_emb.events.sessions import number_sessions
from recsys_emb.validation import splits

VISITS, ORDERS = "visits", "orders"  # the two kinds of question, which a search gives as its split
MAX_BASKET = 30  # rows that a question shows. A basket is seldom longer while it is being filled


class BasketQuestions(NamedTuple):
    """Rows of a log. Question n has the `shown` rows whose `owners` are n, and `answers[n]` is to be found."""

    shown: np.ndarray
    owners: np.ndarray
    answers: np.ndarray

    def as_log(self, events: EventLog, start: int) -> EventLog:
        """A user for each question, whose rows are as those of a request: they follow one another from `start` on."""
        columns = {name: column[self.shown] for name, column in events.columns.items()}
        columns |= {"users": self.owners, "times": start + np.arange(len(self.shown)), "sessions": None}
        return replace(events, batch_starts=(0,), user_count=len(self.answers), **columns)


def basket_questions(
    events: EventLog, held: np.ndarray, ordered: bool, liked: float | None, repeats: bool, most: int, seed: int
) -> BasketQuestions:
    """At `most` so many questions from the sessions in `held`. Each answer is relevant, as `relevant_rows` has it.

    If sessions are `ordered`, any row but the first may be an answer. Otherwise each session has one, at random.
    Unless `repeats`, an answer is not an item that its question has as a goal already.
    """
    random = np.random.default_rng([seed, 4])
    sessions = number_sessions(events)
    rows = np.flatnonzero(held & (events.net_amounts() > 0))
    by_session = replace(events, users=sessions, user_count=0)
    is_relevant = events.is_goal & pd.Index(by_session.pairs).isin(
        by_session.pairs[splits.relevant_rows(by_session, held, liked, repeats=True)]
    )
    if ordered:
        rows = events.by_time(rows)
    else:  # a row for each item, in a random order that ends with the relevant ones
        rows = random.permutation(rows)
        rows = rows[np.argsort(is_relevant[rows], kind="stable")]
        rows = rows[~pd.Index(by_session.pairs[rows]).duplicated(keep="last")]
    rows = rows[np.argsort(sessions[rows], kind="stable")]
    earlier = pd.Series(rows).groupby(sessions[rows]).cumcount().to_numpy()
    is_answer = is_relevant[rows] & (earlier > 0)
    if not ordered:
        is_answer &= np.diff(sessions[rows], append=-1) != 0
    elif not repeats:
        is_answer &= pd.Series(events.is_goal[rows]).groupby(by_session.pairs[rows]).cumsum().to_numpy() == 1
    answers = np.sort(random.permutation(np.flatnonzero(is_answer))[:most])
    lengths = earlier[answers].clip(max=MAX_BASKET)
    owners = np.repeat(np.arange(len(answers)), lengths)
    shown = answers[owners] - (lengths.cumsum()[owners] - np.arange(len(owners)))
    return BasketQuestions(rows[shown], owners, rows[answers])
