"""An evaluation as one page, which needs no other file and no network."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from recsys_emb.apps.projection import MOST_POINTS, item_directions, labelled_items, on_a_plane
from recsys_emb.display import format_count, format_range
from recsys_emb.errors import SettingError
from recsys_emb.evaluation.baselines import PAIR
from recsys_emb.evaluation.ratings import RatingEvaluation
from recsys_emb.evaluation.result import Rows
from recsys_emb.evaluation.top_k import Evaluation
from recsys_emb.io.paths import PathLike, atomic_write, page_path
from recsys_emb.markup import render_page
from recsys_emb.recommend.recommender import Recommender

STEPS = np.array([step * 10**power for power in range(10) for step in (1, 3)])  # where each bar starts
MOST_RATINGS = 11  # that get a bar each
PLACES = (0.1, 0.37, 0.63, 0.9)  # among the scored users, by the length of their history
SHOWN = 10
AGAIN = "having had it before"  # in place of an item that is its own reason
WIDTH, HEIGHT, MARGIN = 800, 600, 20
MOST_REGIONS, ITEMS_PER_REGION = 8, 10


class Shape(NamedTuple):
    lines: list[str]
    charts: dict[str, pd.Series]


def shape_of(rows: Rows) -> Shape:
    frame = pd.concat([rows.train, rows.test])
    users, items = (frame[column].value_counts() for column in PAIR)
    filled = (~frame.duplicated(PAIR)).sum() / len(users) / len(items)
    lines = [
        f"Users: {len(users):,}, with a median of {format_count(round(users.median()), 'row')} each",
        f"Items: {len(items):,}, with a median of {format_count(round(items.median()), 'row')} each",
        f"Density: {100 * filled:.3g}% of all pairs of a user and an item occur",
    ]
    charts = {"Users, by their number of rows": _by_size(users), "Items, by their number of rows": _by_size(items)}
    if "timestamp" in frame:
        first, last = frame["timestamp"].agg(["min", "max"]).to_numpy("datetime64[D]")
        lines.append(f"Period: {first} to {last}")
    if "rating" in frame:
        charts["Ratings"] = _by_rating(frame["rating"])
    return Shape(lines, charts)


def _by_size(counts: pd.Series) -> pd.Series:
    sizes = counts.groupby(np.searchsorted(STEPS, counts, "right")).size()
    return sizes.rename(lambda place: format_range(STEPS[place - 1], STEPS[place] - 1))


def _by_rating(ratings: pd.Series) -> pd.Series:
    if ratings.nunique() <= MOST_RATINGS:
        return ratings.value_counts().sort_index().rename("{:g}".format)
    groups = ratings.groupby(pd.cut(ratings.rank(method="dense"), MOST_RATINGS - 1, labels=False))
    return groups.size().set_axis(list(map("{:.3g} to {:.3g}".format, groups.min(), groups.max())))


class Had(NamedTuple):
    label: str
    rating: float | None


class Offered(NamedTuple):
    label: str
    because: list[str]
    is_hit: bool


class Sample(NamedTuple):
    user: Any
    rows: int
    latest: list[Had]
    offered: list[Offered]
    relevant: int


def sample_users(result: Evaluation) -> list[Sample]:
    """They are chosen by their histories alone, so that good lists are not favoured."""
    train, judged = result.tested.train, result.tested.judged
    lengths = train["user_id"].value_counts().reindex(judged["user_id"].unique()).sort_values(kind="stable")
    labels = labelled_items(result.model)["label"].rename(str)

    def sample(user: Any) -> Sample:
        history, wanted = train[train["user_id"] == user], judged["item_id"][judged["user_id"] == user].astype(str)
        latest = (history.sort_values("timestamp", kind="stable") if "timestamp" in train else history)[::-1][:SHOWN]
        lists = result.model.recommend([user], min(result.k, SHOWN), explain=True)
        items = lists["item_id"].astype(str)
        offered = [
            Offered(labels[item], [AGAIN if each == item else labels[each] for each in map(str, because)], is_hit)
            for item, because, is_hit in zip(items, lists["because"], items.isin(wanted), strict=True)
        ]
        had = map(Had, labels[latest["item_id"].astype(str)], latest.get("rating", [None] * len(latest)))
        return Sample(user, len(history), list(had), offered, len(wanted))

    return [sample(user) for user in lengths.index[np.unique(np.multiply(PLACES, len(lengths)).astype(int))]]


class ItemMap(NamedTuple):
    points: pd.DataFrame  # most popular first: `label`, `users`, `x`, `y`, `radius` and `region`
    total: int
    box: str = f"0 0 {WIDTH} {HEIGHT}"


def item_map(model: Recommender) -> ItemMap:
    items = labelled_items(model)
    shown = items.iloc[:MOST_POINTS]
    plane = on_a_plane(item_directions(model).loc[shown.index].to_numpy())
    shares = 0.5 + (plane - (plane.min(0) + plane.max(0)) / 2) / np.ptp(plane, axis=0).clip(min=1e-6)
    x, y = (MARGIN + shares * (WIDTH - 2 * MARGIN, HEIGHT - 2 * MARGIN)).round().astype(int).T
    count = min(MOST_REGIONS, 1 + len(set(zip(x, y, strict=True))) // (ITEMS_PER_REGION + 1))
    regions = KMeans(count, random_state=0).fit_predict(np.c_[x, y])
    radii = (1 + 1.5 * (shown["users"] / max(1, shown["users"].max())) ** 0.5) * min(6, 17 / len(shown) ** 0.25)
    return ItemMap(shown.assign(x=x, y=y, radius=radii.round(1), region=pd.factorize(regions)[0]), len(items))


def write_report(evaluation: Evaluation | RatingEvaluation, path: PathLike, *, title: str = "Evaluation") -> None:
    """Write what `evaluate` gave as an HTML page. One of lists holds a few users' IDs and latest items."""
    if not isinstance(evaluation, Evaluation | RatingEvaluation):
        raise SettingError(f"A report is of what evaluate gives, not of a {type(evaluation).__name__}.")
    file = page_path(path)
    facts: dict[str, Any] = {"title": title, "result": evaluation, "shape": shape_of(evaluation.tested)}
    if isinstance(evaluation, Evaluation):
        facts |= {"map": item_map(evaluation.model), "users": sample_users(evaluation)}
    page = render_page("apps/report/report.html", of_lists="map" in facts, **facts)
    with atomic_write(file) as temporary:
        temporary.write_bytes(page.encode(errors="backslashreplace"))
