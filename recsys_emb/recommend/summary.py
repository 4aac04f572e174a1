"""What a model was fitted on and what it is made of, in plain words. To users, a scorer is a part."""

import copy
import json
import textwrap
from collections.abc import Collection, Iterator
from dataclasses import asdict, fields
from typing import Any, NamedTuple

import numpy as np

from recsys_emb.display import escape_controls, format_count
from recsys_emb.events.event_types import Stage, usual_stage
from recsys_emb.io.summary import DataSummary
from recsys_emb.markup import Displayed, render
from recsys_emb.recommend.blend import ASKERS, Blend
from recsys_emb.recommend.config import Config
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.search.ranker_training import MIN_USERS as MIN_RANKER_USERS
from recsys_emb.recommend.search.validation import HOLDOUT, MIN_USERS
from recsys_emb.recommend.side_features import describe_tables
from recsys_emb.recommend.statistics import TRENDS
from recsys_emb.validation.baskets import ORDERS, VISITS

Facts = dict[str, Any]
_SPLITS = {
    "random": f"a random {HOLDOUT:.0%} of users' rows",
    "latest": f"the latest {HOLDOUT:.0%} of each user's rows",
    "date": f"the latest {HOLDOUT:.0%} of all rows",
    VISITS: f"the latest {HOLDOUT:.0%} of the sessions, each predicted from its start",
    ORDERS: f"the latest {HOLDOUT:.0%} of the orders, each predicted from its other lines",
}

# What a coefficient of the item factor favours when it is above zero, and when it is below.
_FAVOURS = {
    "popularity": ("popular", "less known"),
    "trend": ("on the rise", "past their peak"),
    "age": ("old", "new"),
    "idleness": ("not taken lately", "taken lately"),
    "conversion": ("often liked or bought", "seldom liked or bought"),
    "repeat_rate": ("often taken again", "seldom taken again"),
    "keen_users": ("taken by keen users", "taken by casual users"),
    "lateness": ("taken late in a history", "taken early in a history"),
}
_WEIGHS_FOR = {
    "by_history_length": ("those with long histories", "those with short histories"),
    "by_popular_taste": ("those with popular tastes", "those with rare tastes"),
    "by_repeat_share": ("those who repeat", "those who seldom repeat"),
    "by_like_share": ("those who like or buy most of their items", "those who like or buy few of their items"),
}
MAX_LISTED = 500  # characters of the rules, and of the names of the items' columns
LEAST_SHOWN, MOST_SHOWN = 0.15, 3  # of those coefficients in words: their size, and their number


class ModelSummary(Displayed):
    """Print it, or take the same facts from `to_dict()`."""

    def __init__(self, model: Model, config: Config) -> None:
        dataset = model.dataset
        scale = None if dataset.events.ratings is None else model.scales.ratings
        self._data, self._searched = dataset.summary, config.searches
        self._descriptions = {name: scorer.description for name, scorer in config.scorers.items()}
        self._facts: Facts = {
            "method": config.label,
            "effort": config.effort,
            "repeats": config.repeats,
            "seed": config.seed,
            "data": dataset.summary.to_dict(),
            **asdict(dataset.stats),
            "users": len(model.users.categories),
            "items": len(model.items.categories),
            "pairs": len(model.histories.indices),
            "named_items": None if model.names is None else int((model.names != "").sum()),
            "given_vectors": model.pretrained_count,
            "tables": dataset.side_table_facts(),
            "liked": dataset.events.liked,
            "disliked": None if scale is None or scale.disliked <= scale.bottom else float(scale.disliked),
            "file_order": config.needs_order and not dataset.events.is_timed,
            "feedback": _feedback_facts(model),
            "event_types": _event_type_facts(model),
            "anonymous_sessions": max(0, dataset.log.user_count - len(model.users)),
            "parts": _part_facts(model.blend),
            "ranker": model.blend.ranker is not None if config.has_ranker else None,
            "baskets": _basket_facts(model, config),
            "vectors": None if model.space is None else {"space_id": model.space.id, "dim": model.vector_width},
            "fallback": model.fallback.components[0].scorer.name,
            "validation": None if model.validation is None else asdict(model.validation),
            "chosen": asdict(model.chosen),
            "item_columns": [] if dataset.item_table is None else dataset.item_table.frame.columns.tolist(),
            "rules": config.rules,
        }

    def to_dict(self) -> Facts:
        """The facts that are printed, as plain values that JSON can hold."""
        return copy.deepcopy(self._facts)

    def __repr__(self) -> str:
        parts = map(str, _describe_parts(self._facts["parts"], self._descriptions))
        return escape_controls("\n".join([*self._input_lines(), "Parts:", *parts, *self._search_lines()]))

    def __html__(self, without: Collection[str] = ()) -> str:
        lines = "\n".join([*self._search_lines(), *self._input_lines()]).split("\n")
        parts = _describe_parts(self._facts["parts"], self._descriptions)
        return render("recommend/summary.html", parts=parts, lines=lines, without=without)

    def _input_lines(self) -> Iterator[str]:
        facts = self._facts
        method = facts["method"] if isinstance(facts["method"], str) else " + ".join(facts["method"])
        yield f"Method: {method}" + (", with seen items recommended too" if facts["repeats"] else "")
        yield str(self._data)
        yield from describe_updates(facts)
        users, items = format_count(facts["users"], "user"), format_count(facts["items"], "item")
        if facts["anonymous_sessions"]:
            users += f", {format_count(facts['anonymous_sessions'], 'anonymous session')}"
        yield f"Fitted on: {users}, {items}, {format_count(facts['pairs'], 'distinct pair')}"
        if facts["named_items"] is not None:
            yield f"Names: {facts['named_items']:,} of {facts['items']:,} items have one"
        if facts["given_vectors"] is not None:
            yield f"Given vectors: {facts['given_vectors']:,} of {facts['items']:,} items have one"
        yield from describe_tables(facts["tables"])
        if facts["item_columns"]:
            yield f"Columns for rules: {_shortened(', '.join(facts['item_columns']))}"
        if facts["rules"]:
            yield f"Rules: {_shortened(json.dumps(facts['rules'], ensure_ascii=False))}"
        yield from _describe_feedback(facts)
        if facts["file_order"]:
            yield "Order: that of the file, since there are no times to go by"

    def _search_lines(self) -> Iterator[str]:
        facts, validation = self._facts, self._facts["validation"]
        yield f"Unknown users get: {self._descriptions[facts['fallback']]}"
        if vectors := facts["vectors"]:
            yield f"Vectors: {vectors['dim']} wide, in the space {vectors['space_id']}"
        if validation or facts["chosen"]["refits"]:
            yield _describe_choice(**facts["chosen"])
        if validation:
            yield from _describe_validation("Validation", validation, facts["effort"])
        elif self._searched:
            yield (
                f"Validation: there is too little data to hold any out (it takes {MIN_USERS} users with "
                "something to find), so the settings are fixed ones"
            )
        if validation and facts["method"] == "auto":
            yield _describe_ranker("Ranker", facts["ranker"], validation["gains"].get("ranker"))
        if baskets := facts["baskets"]:
            anonymous, known = baskets["history_weights"].values()
            yield (
                f"Parts for baskets, learned from sessions. Beside them, those above weigh {anonymous:.2f}, or "
                f"{known:.2f} for a known user:"
            )
            yield from map(str, _describe_parts(baskets["parts"], self._descriptions))
            if baskets["validation"]:
                yield from _describe_validation("Validation of baskets", baskets["validation"], facts["effort"])
                for asker, is_kept in baskets["rankers"].items():
                    gain = baskets["validation"]["gains"].get(f"{asker}_ranker")
                    yield _describe_ranker(f"Ranker for the baskets of {asker} users", is_kept, gain)


class PartInWords(NamedTuple):
    name: str
    purpose: str
    weight: float
    remark: str  # on its weight
    details: list[str]

    def __str__(self) -> str:
        remark = f", {self.remark}" if self.remark else ""
        return "\n    ".join([f"  {self.name}, weight {self.weight:.2f}{remark}: {self.purpose}", *self.details])


def _part_facts(blend: Blend) -> Facts:
    return {
        component.scorer.name: {
            "weight": 1.0 if component.weight is None else component.weight,
            "cold_weight": component.cold_weight,
            "settings": {**component.scorer.settings, **component.tower_settings},
            "emphasis": component.reweighting.settings,
            "losses": component.scorer.losses,
        }
        for component in blend.components
    }


def _basket_facts(model: Model, config: Config) -> Facts | None:
    if model.baskets is None:
        return None
    return {
        "parts": _part_facts(model.baskets.blend),
        "history_weights": dict(zip(ASKERS, model.baskets.history_weights, strict=True)),
        "rankers": {
            asker: ranker is not None if config.has_ranker else None
            for asker, ranker in zip(ASKERS, model.baskets.rankers, strict=True)
        },
        "validation": None if model.baskets.validation is None else asdict(model.baskets.validation),
    }


def _feedback_facts(model: Model) -> Facts:
    """As `Recommender` takes them."""
    facts = {name: value for name, value in asdict(model.feedback).items() if name != "worths"}
    types = model.dataset.events.event_types
    if worths := {name: model.feedback.worth(name, types) for name in types.names if not types.is_goal(name)}:
        facts["worths"] = worths
    return facts


def _event_type_facts(model: Model) -> Facts:
    """By type: its `rows`, its `role` of `goal`, `negative` or `signal`, and its `worth`."""
    events, facts = model.dataset.events, {}
    for code, name in enumerate(events.event_types.names):
        worth = model.feedback.worth(name, events.event_types)
        role = "goal" if events.event_types.is_goal(name) else "negative" if worth < 0 else "signal"
        facts[name] = {"rows": int(np.count_nonzero(events.types == code)), "role": role, "worth": worth}
    return facts


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_LISTED else f"{text[:MAX_LISTED]} ..."


def _describe_choice(date: str | None, rows: int, last_row: str | None, refits: int) -> str:
    when = f"on {date}" if date else "by an earlier release"
    data = format_count(rows, "row") + (f" up to {last_row}" if last_row else "")
    since = f"; {format_count(refits, 'refit')} since, with no search" if refits else ""
    return f"Parts and settings: chosen {when}, for {data}{since}"


def _describe_validation(label: str, validation: Facts, effort: str) -> Iterator[str]:
    yield (
        f"{label}: {format_count(validation['trials'], 'trial')} at {effort} effort, on "
        f"{_SPLITS[validation['split']]}; the winner was then refitted with those rows too"
    )
    if validation["sampled_rows"]:
        yield f"  The search was on a sample of the users, with {format_count(validation['sampled_rows'], 'row')}"
    scores = ", ".join(f"{name} {score:.4f}" for name, score in validation["ndcg"].items())
    scored = format_count(validation["users"], "basket" if validation["split"] in (VISITS, ORDERS) else "user")
    yield f"  NDCG@{validation['k']} over {scored}: {scores}"
    if "factors" in validation["gains"]:
        yield f"  Learning which items to favour raised it by {validation['gains']['factors']:.1%}, on these same rows"


def _describe_ranker(label: str, is_kept: bool | None, gain: float | None) -> str:
    if is_kept is None:
        return f"{label}: turned off"
    if gain is None:
        return f"{label}: none, as there was too little to learn from (it takes {MIN_RANKER_USERS} users with a hit)"
    verdict = (
        "kept, so a personal score is the chance of taking the item"
        if is_kept
        else "left out, for want of a clear gain"
    )
    return f"{label}: {verdict}. It changed the blend's NDCG by {gain:+.1%} on rows that it had not learned from"


def describe_updates(facts: Facts) -> Iterator[str]:
    if last := facts["last_update"]:
        added = format_count(facts["rows_added"], "row")
        yield f"Updates: {facts['updates']:,} since the fit, which added {added}. The last:"
        if last["rows_read"]:
            rows = DataSummary(**{field.name: last[field.name] for field in fields(DataSummary) if field.name in last})
            yield textwrap.indent(str(rows), "  ")
        yield f"  New: {format_count(last['new_users'], 'user')}, {format_count(last['new_items'], 'item')}"
        if count := last.get("forgotten_in_table"):
            yield f"  Left out of the users table: {format_count(count, 'forgotten user')}"
    counts = {noun: facts[f"forgotten_{noun}s"] for noun in ("user", "pair")}
    if any(counts.values()):
        yield "Forgotten: " + ", ".join(format_count(count, noun) for noun, count in counts.items() if count)


def _describe_feedback(facts: Facts) -> Iterator[str]:
    low_rating = facts["feedback"]["low_rating"]
    if facts["liked"] is not None:
        low = f"at most {low_rating:g} of a like, and less the lower it is" if low_rating else "nothing"
        yield f"Ratings: {facts['liked']:.4g} or more is a like; a lower one counts for {low}"
    if facts["disliked"] is not None:
        yield f"Dislikes: a rating under {facts['disliked']:.4g} pushes like items down"
    if facts["event_types"]:
        yield "Events:"
    for name, taken in facts["event_types"].items():
        meanings = {
            "goal": "the goal; it makes an item seen",
            "negative": "a no; it makes an item seen, and pushes like items down",
            "signal": f"counts for {taken['worth']:g} of the goal; its item can still be recommended",
        }
        is_unknown = taken["role"] == "signal" and usual_stage(name) == Stage.UNKNOWN
        yield f"  {name}: {'no word that is known, so it ' if is_unknown else ''}{meanings[taken['role']]}"
    if "weight" in facts["data"]["columns"]:
        if facts["feedback"]["use_amounts"]:
            yield "Amounts: a larger one counts for more, but far less than in proportion"
        else:
            yield "Amounts: they made the lists worse, so each row counts once"


def _describe_parts(parts: Facts, descriptions: dict[str, str]) -> Iterator[PartInWords]:
    for name, part in parts.items():
        remark = "" if part["weight"] else "which adds nothing to the lists"
        if part["cold_weight"]:
            remark = f"and {part['cold_weight']:.2f} for cold items"
        settings = ", ".join(f"{key}={value}" for key, value in part["settings"].items())
        details = [line for line in (settings, "; ".join(_describe_reweighting(part["emphasis"]))) if line]
        yield PartInWords(name, descriptions[name], part["weight"], remark, details)


def _describe_reweighting(settings: Facts) -> Iterator[str]:
    ages = []
    for unit in ("visit", "day"):
        if age := settings[f"fade_{unit}s"]:
            ages.append(f"{age:g} {unit}" if age == 1 else f"{age:g} {unit}s")
    if ages:
        yield f"an event counts half after {' or '.join(ages)}"
    if settings["rarity"]:
        yield f"a history's {'rare' if settings['rarity'] > 0 else 'popular'} items count more"
    if settings["browsing"] != 1:
        yield f"an item without the goal counts {settings['browsing']:g} times its worth"
    by_item = {**settings, "trend": sum(settings[name] for name in TRENDS)}
    if favoured := _strongest(by_item, _FAVOURS):
        yield f"favours items that are {favoured}"
    if users := _strongest(settings, _WEIGHS_FOR):
        yield f"weighs more for {users}"


def _strongest(coefficients: Facts, words: dict[str, tuple[str, str]]) -> str:
    names = sorted(words, key=lambda name: -abs(coefficients[name]))[:MOST_SHOWN]
    return ", ".join(words[name][coefficients[name] < 0] for name in names if abs(coefficients[name]) >= LEAST_SHOWN)
