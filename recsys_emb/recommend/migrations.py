"""Converting the states of format version 1, which had no `dataset`, as they are read."""

import numpy as np

from recsys_emb.io.model_file import State
from recsys_emb.recommend.reweighting import NEUTRAL
from recsys_emb.recommend.vectors.space import space_id


def upgrade_recommender(state: State) -> State:
    """Version 1 stored each pair's strength. Those stand until the next update, so the answers stay as they were."""
    if "log" not in state:
        return state
    tables = {
        f"{role}s": {"ids": state[f"{role}s"], "features": state["descriptions"].get(role), "names": names}
        for role, names in (("user", None), ("item", state["names"]))
    }
    dataset = {
        "events": state["log"] | {"batch_starts": [0], "event_types": {}},
        **tables,
        "summary": state["data"],
        "schema": state["form"],
        "stats": state["upkeep"],
        "forgotten": {},
        "item_table": None,
    }
    blends = {key: {name: _with_emphasis(part) for name, part in state[key].items()} for key in ("parts", "fallback")}
    # The item vectors stay those of the part that gave them, so an index that was built on them still works.
    learned = [part["tensors"] for name, part in state["parts"].items() if name in ("als", "two-tower", "sequence")]
    contents = [array for tensors in learned for array in tensors.values()]
    space = {"id": space_id(*contents), "items": None, "rotation": None, "users": None} if learned else None
    chosen = {"date": None, "rows": state["data"]["rows_kept"], "last_row": None}
    return state | blends | {"dataset": dataset, "ranker": None, "baskets": None, "space": space, "chosen": chosen}


def _with_emphasis(part: State) -> State:
    """Its powers `popularity` and `trend` are two coefficients of the item factor, and the others are zero."""
    settings = {**NEUTRAL, **part["emphasis"]["settings"]}
    return part | {"emphasis": part["emphasis"] | {"settings": settings}}


def upgrade_rating_model(state: State) -> State:
    """Version 1 did not store the ratings, so the table of events is empty."""
    if "ids" not in state:
        return state
    facts, no_rows = dict(state["facts"]), np.zeros(0, np.int64)
    dataset = {
        "events": {"users": no_rows, "items": no_rows, "batch_starts": [0], "event_types": {}},
        **{f"{role}s": {"ids": ids, "features": None, "names": None} for role, ids in state["ids"].items()},
        "summary": facts.pop("data"),
        "schema": {"header": None, "width": 0, "places": {}, "time_style": state["time_style"], "given": {}},
        "stats": {},
        "forgotten": {},
        "item_table": None,
    }
    return state | {"dataset": dataset, "facts": facts}
