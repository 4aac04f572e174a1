"""What a team would do with no recommender."""

from collections.abc import Iterator

import pandas as pd

from recsys_emb.evaluation.holdout import encode_events
from recsys_emb.io.interactions import Interactions
from recsys_emb.recommend.recommender import Recommender
from recsys_emb.validation.splits import hold_out_after

PAIR = ["user_id", "item_id"]
RECENT_SHARE = 0.1  # of the liked rows


def baseline_lists(
    data: Interactions, users: pd.Series, k: int, repeats: bool, liked: float | None
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each baseline's name and lists. One that runs short is filled from the one before it."""
    events = encode_events(data.events)
    amounts = events.net_amounts()[: len(data)]
    # A rule gets what the model does: no credit for what was returned, and no say for a heavy user in what is recent.
    train = data.frame.assign(weight=amounts) if len(data.returns) else data.frame
    kept = train[amounts > 0] if amounts.any() else data.frame
    typical = data.frame.index[events.is_typical[: len(data)]]

    def popular_in(rows: pd.DataFrame) -> pd.DataFrame:
        if "rating" in rows and not (rows["rating"] >= liked).any():
            rows = rows.drop(columns="rating")  # the recent ones may all be unrated
        model = Recommender("popular", repeats=True, liked=liked, device="cpu", progress=False, distributed=False)
        # The rows are read already, and a part of them must not be judged afresh.
        model.fit(Interactions(rows, data.summary(), data.file_schema, None))
        return model.recommend(users, k, exclude=None if repeats else train[PAIR])[PAIR]

    def fill(first: pd.DataFrame, rest: pd.DataFrame) -> pd.DataFrame:
        return pd.concat([first[PAIR], rest]).drop_duplicates().groupby("user_id").head(k)

    likes = kept if liked is None else kept[~(kept["rating"] < liked)]
    lists, sales = popular_in(kept), likes
    yield "popular", lists
    if "timestamp" in train:
        likes = likes.sort_values("timestamp", kind="stable")
        recent = likes[likes.index.isin(typical)]
        if len(recent):
            recent = recent[hold_out_after(recent["timestamp"].to_numpy().view("int64"), RECENT_SHARE)]
        if len(recent):
            lists, sales = fill(popular_in(recent), lists), recent
            yield "recent", lists
    if repeats:
        # Most of a user's items tie on their count. Sales settle that, or the rule would be too easy to beat.
        latest_first = likes[likes["user_id"].isin(users)][::-1]  # the order of any ties that remain
        own = latest_first.groupby(PAIR, sort=False).size().reset_index(name="rows")
        own["sales"] = sales["item_id"].value_counts().reindex(own["item_id"], fill_value=0).to_numpy()
        yield "buy-again", fill(own.sort_values(["rows", "sales"], ascending=False), lists)
