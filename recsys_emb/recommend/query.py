"""From a request in raw IDs to a table of results."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from recsys_emb import checks, ids
from recsys_emb.core.encoder import RESERVED, UNKNOWN, CategoryEncoder
from recsys_emb.core.ops.bags import Bags, offsets_from_lengths
from recsys_emb.core.ranking import TopK
from recsys_emb.display import progress_bar
from recsys_emb.errors import DataError, SettingError, UnknownIdError
from recsys_emb.io.id_lists import read_ids, read_items_or_pairs
from recsys_emb.io.paths import PathLike
from recsys_emb.io.table import is_table
from recsys_emb.io.write import write_runs
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.data import Histories
from recsys_emb.recommend.explain import MOST_REASONS, explain
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.rerank import LONGEST_LIST, candidates_for, mmr

FEW = 100  # IDs, which are found sooner one by one
HISTORIES_AT_ONCE = 2**16
_SOURCES = pd.Index(["popular", "personal"])
USERS_AT_ONCE, ROWS_AT_ONCE = 2**12, 2**18


@dataclass(frozen=True)
class IdLookup:
    """The IDs that a question is about: once each, in the order asked."""

    labels: pd.Index  # known IDs in their fitted form, unknown ones as given
    rows: np.ndarray

    @classmethod
    def everyone(cls, encoder: CategoryEncoder) -> Self:
        return cls(encoder.categories, np.arange(RESERVED, len(encoder)))

    @classmethod
    def about(cls, values: Any, encoder: CategoryEncoder) -> Self:
        few = values if isinstance(values, list) else [values]
        if 0 < len(few) <= FEW and all(isinstance(each, str | int | np.integer) for each in few):
            rows = np.array(list(dict.fromkeys(map(encoder.row, few))))  # the usual question, so it is quick
            if UNKNOWN not in rows:
                return cls(encoder.categories.take(rows - RESERVED), rows)
        column = ids.as_column(values)
        codes, distinct = ids.factorize(column)
        if (codes < 0).any():
            raise DataError(f"The ID at position {codes.argmin()} is missing. Leave it out.")
        rows = encoder.transform(distinct)
        known = rows != UNKNOWN
        if known.all():
            return cls(encoder.categories.take(rows - RESERVED), rows)
        labels = column.to_numpy(object)[np.unique(codes, return_index=True)[1]]
        labels[known] = encoder.inverse_transform(rows[known])
        uniform = pd.api.types.infer_dtype(labels) in ("integer", "string")
        return cls(pd.Index(labels.tolist(), dtype=None if uniform else object), rows)

    def all_known(self, kind: str) -> Self:
        """Itself, or an error that names the first unknown IDs."""
        if unknown := self.unknown_in_words(kind):
            raise UnknownIdError(unknown)
        return self

    def unknown_in_words(self, kind: str) -> str | None:
        if not (unknown := self.labels[self.rows == UNKNOWN].tolist()):
            return None
        listed = ", ".join(map(repr, unknown[:3])) + f" and {len(unknown) - 3:,} more" * (len(unknown) > 3)
        return (
            f"Unknown {kind} {listed}: not in the data that the model was fitted on. "
            "IDs are matched as text, so check the spelling and any leading zeros."
        )


def filters(model: Model, only: Any, exclude: Any, users: IdLookup | None = None) -> tuple[Tensor, Bags | None]:
    """A mask of the items allowed to all and, if `exclude` is a table of pairs, those banned for each user."""
    allowed, banned = np.full(len(model.items), only is None), None
    if is_table(only):
        only = read_ids(only, "item", model.data.columns, model.items.categories)
    if only is not None:
        allowed[model.items.transform(only)] = True
    if is_table(exclude):
        exclude = read_items_or_pairs(exclude, model.data.columns, model.known)
    if isinstance(exclude, pd.DataFrame):
        if users is None:
            raise SettingError("No user is being asked about, so exclude must be a list of items, not of pairs.")
        # By the IDs asked rather than the model's, so that an unknown user's exclusions hold too.
        places = CategoryEncoder.from_categories(users.labels).transform(exclude["user_id"]) - RESERVED
        pairs = torch.from_numpy(np.stack([places, model.items.transform(exclude["item_id"])])[:, places >= 0])
        banned = Bags.from_pairs(pairs[0].contiguous(), pairs[1], len(users.rows)).to(model.device)
    elif exclude is not None:
        allowed[model.items.transform(exclude)] = False
    allowed[:RESERVED] = False
    return torch.from_numpy(allowed).to(model.device), banned


@dataclass(frozen=True)
class ListOptions:
    """What kind of list."""

    k: int
    diversity: float
    explain: bool

    @classmethod
    def checked(cls, k: Any, diversity: Any, explain: Any, model: Model) -> Self:
        k = min(checks.list_length(k), len(model.items))
        if not 0 <= checks.finite_number("diversity", diversity) <= 1:
            raise SettingError(f"diversity must be from 0 to 1, not {diversity!r}.")
        if diversity and k > LONGEST_LIST:
            raise SettingError(f"With diversity, k must be at most {LONGEST_LIST:,}.")
        return cls(k, float(diversity), checks.flag("explain", explain))


def recommendations(
    model: Model, histories: Histories, wanted: ListOptions, allowed: Tensor, banned: Bags
) -> tuple[np.ndarray, dict[str, object]]:
    """Which history each result row is for, and the result's columns."""
    lists = TopK.blank(len(histories), wanted.k, model.device)
    personal = torch.zeros(len(histories), dtype=torch.int64, device=model.device)
    because = torch.full((len(histories) * wanted.explain, wanted.k, MOST_REASONS), -1, device=model.device)
    for chosen, blend in _by_source(model, histories):
        some, barred = (
            (histories, banned) if len(chosen) == len(histories) else (histories.take(chosen), banned.take(chosen))
        )
        personal[chosen] = int(blend is not model.fallback)
        count = candidates_for(wanted.k) if wanted.diversity else wanted.k
        found = blend.scores(some).top(count, allowed, barred)
        if wanted.diversity:
            found = mmr(found, model.similarity_vectors, wanted.k, wanted.diversity)
        lists.items[chosen], lists.scores[chosen] = found
        if wanted.explain:
            because[chosen] = explain(blend, some, found.items)
    owners, columns = as_columns(lists, "item_id", model.items.categories)
    columns["source"] = _SOURCES.take(personal.cpu().numpy()[owners])
    columns |= name_column(model, lists)
    return owners, columns | (_reason_columns(model, because[lists.items >= 0]) if wanted.explain else {})


def pair_scores(model: Model, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    places, distinct = pd.factorize(users)
    owners, wanted = (torch.from_numpy(rows).to(model.device) for rows in (places, items))
    positions = Bags.from_pairs(owners, torch.arange(len(items), device=model.device), len(distinct))
    histories = model.histories.take(torch.from_numpy(distinct).to(model.device))
    result = torch.empty(len(items), dtype=torch.float32, device=model.device)
    for chosen, blend in _by_source(model, histories):
        mine, scores = positions.take(chosen), blend.scores(histories.take(chosen))
        result[mine.indices] = scores.at(Bags(mine.offsets, wanted[mine.indices], mine.weights))
    return result.cpu().numpy()


def as_columns(lists: TopK, id_column: str, known: pd.Index) -> tuple[np.ndarray, dict[str, object]]:
    """Which list each result row is from, and the ID, rank and score columns."""
    rows, scores = lists.items.cpu().numpy(), lists.scores.cpu().numpy()
    filled = rows >= 0
    owners, places = filled.nonzero()
    return owners, {
        id_column: known.take(rows[filled] - RESERVED),
        "rank": places + 1,
        "score": scores[filled],
    }


def name_column(model: Model, lists: TopK) -> dict[str, object]:
    if model.names is None:
        return {}
    return {"name": model.names.take(lists.items[lists.items >= 0].cpu().numpy())}


def _reason_columns(model: Model, because: Tensor) -> dict[str, object]:
    rows = because.cpu().numpy()
    ends, rows = (rows >= 0).sum(1).cumsum().tolist(), rows[rows >= 0]

    def as_lists(cells: list[Any]) -> pd.Series:
        return pd.Series([cells[start:stop] for start, stop in pairwise([0, *ends])], dtype=object)

    found = model.items.categories.take(rows - RESERVED).tolist()
    if model.names is None:
        return {"because": as_lists(found)}
    names = [name or str(item) for name, item in zip(model.names.take(rows).tolist(), found, strict=True)]
    return {"because": as_lists(found), "because_names": as_lists(names)}


def _by_source(model: Model, histories: Histories) -> Iterator[tuple[Tensor, Blend]]:
    """Runs of histories, each with the blend that answers for it."""
    interests = histories.interests()
    warm = interests.where(~model.cold[interests.indices]).lengths > 0
    described = torch.zeros_like(warm)
    if model.by_features is not None and model.vector_component is not None and not warm.all():
        rest = (~warm).nonzero()[:, 0]
        described[rest] = model.vector_component.queries(histories.take(rest)).any(1)
    for blend, mine in ((model.blend, warm), (model.by_features, described), (model.fallback, ~warm & ~described)):
        if blend is not None and len(chosen := mine.nonzero()[:, 0]):
            yield from ((run, blend) for run in chosen.split(HISTORIES_AT_ONCE))


def for_baskets(
    model: Model, baskets: Sequence[Any], wanted: ListOptions, only: Any, exclude: Any
) -> tuple[np.ndarray, dict[str, object]]:
    """Which basket each result row is for, and the result's columns."""
    listed = [each if isinstance(each, list) else ids.as_column(each).array for each in baskets]
    items = list(chain.from_iterable(listed))
    if items and isinstance(items[0], list):
        raise DataError(
            "A basket is a list of item IDs, and this holds lists. For many baskets, use recommend_for_each."
        )
    rows = torch.from_numpy(model.items.transform(items))
    steps = Bags(
        offsets_from_lengths(torch.tensor(list(map(len, listed)), dtype=torch.int64)), rows, torch.ones(len(rows))
    )
    histories = Histories.of_baskets(steps.where(rows != UNKNOWN)).to(model.device)
    return recommendations(model, histories, wanted, filters(model, only, exclude)[0], histories)


def labelled(baskets: Any) -> tuple[pd.Index, list[Any]]:
    """Their keys or else their positions, and the baskets."""
    if not pd.api.types.is_list_like(baskets) or isinstance(baskets, pd.DataFrame):
        raise DataError(
            f"Expected a list, dict or Series of baskets, not a {type(baskets).__name__}. From a table of rows, "
            "pass rows.groupby('order')['item'].agg(list)."
        )
    pairs = list(baskets.items() if isinstance(baskets, Mapping | pd.Series) else enumerate(baskets))
    for key, basket in pairs:
        if not pd.api.types.is_list_like(basket):
            raise DataError(f"The basket {key!r} is {basket!r:.60}, not a list of items. For one, use recommend_for.")
    return pd.Index([key for key, _ in pairs], tupleize_cols=False), [basket for _, basket in pairs]


@dataclass(frozen=True)
class Request:
    model: Model
    asked: IdLookup
    wanted: ListOptions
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
        wanted = ListOptions.checked(k, diversity, explain, model)
        asked = IdLookup.everyone(model.users) if users is None else IdLookup.about(users, model.users)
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
        owners, columns = recommendations(model, histories, self.wanted, self.allowed, banned)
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
