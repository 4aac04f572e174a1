"""A request for users' lists, answered whole or a run of users at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.ops.bags import Bags
from recsys_emb.display import progress_bar
from recsys_emb.io.paths import PathLike
from recsys_emb.io.write import write_runs
from recsys_emb.recommend import answers
from recsys_emb.recommend.asking import Asked
from recsys_emb.recommend.filters import filters
from recsys_emb.recommend.model import Model

USERS_AT_ONCE, ROWS_AT_ONCE = 2**12, 2**18


@dataclass(frozen=True)
class Request:
    model: Model
    asked: Asked
    wanted: answers.Wanted
    allowed: Tensor
    excluded: Bags | None  # for each who is asked about
    repeats: bool
    places: range  # of those among them that it answers for

    @classmethod
    def checked(
        cls,
        model: Model,
        fitted_repeats: bool,
        /,
        users: Any,
        k: Any,
        only: Any = None,
        exclude: Any = None,
        repeats: Any = None,
        diversity: Any = 0.0,
        explain: Any = False,
        unknown: Any = "popular",
    ) -> Self:
        wanted = answers.Wanted.checked(k, diversity, explain, model)
        asked = Asked.everyone(model.users) if users is None else Asked.about(users, model.users)
        if checks.one_of("unknown", unknown, ("popular", "raise")) == "raise":
            asked.all_known("user")
        repeats = fitted_repeats if repeats is None else checks.flag("repeats", repeats)
        return cls(model, asked, wanted, *filters(model, only, exclude, asked), repeats, range(len(asked.rows)))

    def share(self, number: int, count: int) -> Self:
        """One of `count` stretches of its users, as equal as can be."""
        total = len(self.places)
        return replace(self, places=self.places[total * number // count : total * (number + 1) // count])

    def table(self) -> pd.DataFrame:
        model, start, stop = self.model, self.places.start, self.places.stop
        if len(rows := self.asked.rows[start:stop]) == 1:  # which needs no copy
            histories = model.histories.span(int(rows[0]), int(rows[0]) + 1)
        else:
            histories = model.histories.take(torch.from_numpy(rows).to(model.device))
        banned = Bags.empty(len(histories), model.device) if self.repeats else histories
        if self.excluded is not None:
            banned = banned.joined(self.excluded.span(start, stop))
        owners, columns = answers.recommendations(model, histories, self.wanted, self.allowed, banned)
        return pd.DataFrame({"user_id": self.asked.labels.take(start + owners), **columns}, copy=False)

    def runs(self, progress: bool | None) -> Iterator[pd.DataFrame]:
        """There is always one, which may be empty. Left to itself, the bar shows only where there are more."""
        size = max(1, min(USERS_AT_ONCE, ROWS_AT_ONCE // self.wanted.k))
        starts = range(0, max(1, len(self.places)), size)
        with progress_bar("Ranking", len(starts), progress if len(starts) > 1 else bool(progress)) as advance:
            for start in starts:
                yield replace(self, places=self.places[start : start + size]).table()
                advance(f"{min(start + size, len(self.places)):,} users")

    def write(self, path: PathLike, raw: bool, progress: bool | None) -> dict[str, int]:
        """The number of rows from each source."""
        sources: Counter[str] = Counter()

        def counted(run: pd.DataFrame) -> pd.DataFrame:
            sources.update(run["source"].value_counts().to_dict())
            return run

        write_runs(map(counted, self.runs(progress)), path, raw, self._unclear_types())
        return dict(sources)

    def _unclear_types(self) -> dict[str, pa.DataType]:
        """Those that one run may not show: its users may all be known, and its reasons all empty."""
        types = {"because": pa.list_(pa.array(self.model.items.categories[:1]).type)}
        types["because_names"] = pa.list_(pa.large_string())
        return types | ({"user_id": pa.large_string()} if self.asked.labels.dtype == object else {})
