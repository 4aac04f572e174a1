"""`write_report`, and the figures that its template shows: the data's statistics and sample users."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recsys_emb import checks
from recsys_emb.apps.projection import distinct_labels
from recsys_emb.apps.report.item_map import item_map
from recsys_emb.display import format_count, format_range
from recsys_emb.errors import SettingError, option
from recsys_emb.evaluation.baselines import PAIR
from recsys_emb.evaluation.comparison import Comparison
from recsys_emb.evaluation.ratings import RatingEvaluation
from recsys_emb.evaluation.result import Rows
from recsys_emb.evaluation.top_k import Evaluation
from recsys_emb.ids import Id
from recsys_emb.io.paths import PathLike, atomic_write, page_path
from recsys_emb.markup import render_page

BIN_EDGES = np.array([step * 10**power for power in range(10) for step in (1, 3)])  # 1, 3, 10, 30, ...
MAX_RATING_BARS = 11  # more distinct ratings than this are grouped
SAMPLE_QUANTILES = (0.1, 0.37, 0.63, 0.9)  # of the scored users, by the length of their history
SAMPLE_ITEMS = 10  # shown of a sample user's history, and of their list
REPEAT_REASON = "having had it before"  # in place of an item that is its own reason
NAME_WIDTH = 120  # of an item in a sample, in Latin letters


def write_report(
    evaluation: Evaluation | RatingEvaluation | Comparison,
    path: PathLike,
    *,
    title: str = "Evaluation",
    samples: bool = False,
) -> None:
    """Write an evaluation or a comparison as one HTML page, which needs no other file and no network.

    Args:
        evaluation: What `evaluate` or `compare` returned.
        path: The file to write. Its name must end in `.html`.
        title: The page's heading.
        samples: Whether to show four users, with their IDs, latest items and lists. Otherwise it has nothing of anyone.

    Raises:
        SettingError: `evaluation` is something else, the name has another ending, or there are no lists to sample.
        FileError: The file cannot be written.

    >>> import tempfile, pandas as pd
    >>> from recsys_emb import Recommender, evaluate
    >>> rows = pd.DataFrame({"user": [1, 1, 2, 2], "item": ["tea", "pot", "pot", "tea"]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_report(evaluate(rows, model=Recommender("popular"), holdout=0.5), f"{folder}/report.html")
    """
    if not isinstance(evaluation, Evaluation | RatingEvaluation | Comparison):
        raise SettingError(f"A report is of what evaluate or compare gives, not of a {type(evaluation).__name__}.")
    if checks.flag("samples", samples) and isinstance(evaluation, RatingEvaluation):
        raise SettingError(f"A report of predicted ratings has no lists to sample. Leave out {option('samples')}.")
    if samples and isinstance(evaluation, Comparison):
        raise SettingError(f"A report of a comparison has no one model to sample. Leave out {option('samples')}.")
    if samples and evaluation.split == "sessions":
        raise SettingError(f"A report of baskets has no users to sample. Leave out {option('samples')}.")
    file = page_path(path)
    variables: dict[str, Any] = {"title": title, "result": evaluation}
    if isinstance(evaluation, Comparison):
        page = render_page("apps/report/comparison.html", has_script=False, **variables)
    else:
        if isinstance(evaluation, Evaluation):
            variables |= {"map": item_map(evaluation.model), "users": sample_users(evaluation) if samples else []}
            variables |= {"item_counts": describe_item_counts(evaluation)}
        variables |= {"statistics": describe_data(evaluation.tested), "has_lists": isinstance(evaluation, Evaluation)}
        page = render_page("apps/report/report.html", **variables)
    with atomic_write(file) as temporary:
        temporary.write_bytes(page.encode(errors="backslashreplace"))


class DataStatistics(NamedTuple):
    lines: list[str]
    charts: dict[str, pd.Series]  # by caption, the height of each bar


def describe_data(rows: Rows) -> DataStatistics:
    frame = pd.concat([rows.train, rows.test])
    users, items = (frame[column].value_counts() for column in PAIR)
    lines, charts = [], {}
    for label, counts in (("Users", users), ("Items", items)):
        if len(counts):  # a log of sessions may have no users
            median = format_count(round(counts.median()), "row")
            lines.append(f"{label}: {len(counts):,} in all the rows, with a median of {median} each")
            charts[f"{label}, by their number of rows"] = _size_bars(counts)
    if len(users):
        density = len(frame[PAIR].dropna().drop_duplicates()) / len(users) / len(items)
        lines.append(f"Density: {100 * density:.3g}% of all pairs of a user and an item occur")
    if "timestamp" in frame:
        first, last = frame["timestamp"].agg(["min", "max"]).to_numpy("datetime64[D]")
        lines.append(f"Period: {first} to {last}")
    if "rating" in frame:
        charts["Ratings"] = _rating_bars(frame["rating"].dropna())
    return DataStatistics(lines, charts)


def describe_item_counts(result: Evaluation) -> str:
    """Why the model's items are not as many as the data's."""
    train, test, _ = result.tested
    known, trained = len(result.model.catalogue()), train["item_id"].nunique()
    in_data = pd.concat([train["item_id"], test["item_id"]]).nunique()
    text = f"Of the {format_count(in_data, 'item')} in the data, {trained:,} are in those rows"
    if known > trained:
        return f"{text}. With {known - trained:,} more from the table of items, the model knows {known:,}."
    return f"{text}, and the model knows just these."


def _size_bars(counts: pd.Series) -> pd.Series:
    sizes = counts.groupby(np.searchsorted(BIN_EDGES, counts, "right")).size()
    return sizes.rename(lambda edge: format_range(BIN_EDGES[edge - 1], BIN_EDGES[edge] - 1))


def _rating_bars(ratings: pd.Series) -> pd.Series:
    if ratings.nunique() <= MAX_RATING_BARS:
        return ratings.value_counts().sort_index().rename("{:g}".format)
    groups = ratings.groupby(pd.cut(ratings.rank(method="dense"), MAX_RATING_BARS - 1, labels=False))
    return groups.size().set_axis(list(map("{:.3g} to {:.3g}".format, groups.min(), groups.max())))


class SampleUser(NamedTuple):
    user: Id
    rows: int  # in training
    latest: list[tuple[str, float | None]]  # each item's label and rating, latest first
    earlier: list[tuple[str, float | None]]  # likewise, those of the other items that a reason names
    recommended: list[tuple[str, list[str], bool]]  # each item's label, its reasons, and whether it is a hit
    relevant: int  # the number of held-out items to find


def sample_users(result: Evaluation) -> list[SampleUser]:
    """A few users, chosen by the length of their history alone, so that good lists are not favoured."""
    scored = result.tested.judged["user_id"].unique()
    lengths = result.tested.train["user_id"].value_counts().reindex(scored).sort_values(kind="stable")
    positions = np.unique(np.multiply(SAMPLE_QUANTILES, len(lengths)).astype(int))
    labels = distinct_labels(result.model, NAME_WIDTH).rename(str)
    return [_sample_user(result, user, labels) for user in lengths.index[positions]]


def _sample_user(result: Evaluation, user: Id, labels: pd.Series) -> SampleUser:
    train, judged = result.tested.train, result.tested.judged
    history = train[train["user_id"] == user]
    if "timestamp" in history:
        history = history.sort_values("timestamp", kind="stable")
    history = history[::-1].astype({"item_id": str})
    relevant = judged["item_id"][judged["user_id"] == user].astype(str).tolist()
    lists = result.model.recommend([user], min(result.k, SAMPLE_ITEMS), explain=True)
    recommended, named = [], set[str]()
    for item, because in zip(lists["item_id"].astype(str), lists["because"], strict=True):
        reasons = [REPEAT_REASON if reason == item else labels[reason] for reason in map(str, because)]
        recommended.append((labels[item], reasons, item in relevant))
        named.update(map(str, because))

    def entries(rows: pd.DataFrame) -> list[tuple[str, float | None]]:
        records = rows.to_dict("records")
        return [(labels[row["item_id"]], None if pd.isna(row.get("rating")) else row["rating"]) for row in records]

    latest = history[:SAMPLE_ITEMS]
    earlier = history[history["item_id"].isin(named - set(latest["item_id"]))].drop_duplicates("item_id")
    return SampleUser(user, len(history), entries(latest), entries(earlier), recommended, len(relevant))
