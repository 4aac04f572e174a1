"""What a model was fitted on and what it is made of, in plain words."""

import copy
import textwrap
from collections.abc import Collection, Iterator
from dataclasses import asdict, fields
from typing import Any, NamedTuple

from recsys_emb.display import escape_controls, format_count
from recsys_emb.io.interactions import DataSummary
from recsys_emb.markup import Displayed, render
from recsys_emb.recommend.config import Options
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.search.validation import FEWEST_USERS, HOLDOUT
from recsys_emb.recommend.side_features import tables_in_words

Facts = dict[str, Any]
_PARTS = {
    "neighbours": "items that go with those in the user's history",
    "als": "tastes found by matrix factorisation",
    "two-tower": "tastes learned by a two-tower network",
    "sequence": "what comes next, learned by a Transformer over the latest items",
    "follows": "items that people take soon after the user's latest",
    "similar-users": "what the users with the most similar histories have",
    "features": "items that share features with those in the user's history",
    "again": "the user's own past items",
    "popular": "the most popular items",
    "recent": "recently popular items",
}
_SPLITS = {
    "random": f"a random {HOLDOUT:.0%} of users' rows",
    "latest": f"the latest {HOLDOUT:.0%} of each user's rows",
    "date": f"the latest {HOLDOUT:.0%} of all rows",
}


class PartInWords(NamedTuple):
    name: str
    purpose: str
    weight: float
    remark: str  # on its weight
    details: list[str]

    def __str__(self) -> str:
        weight = ", ".join(filter(None, [f"weight {self.weight:.2f}", self.remark]))
        return "\n    ".join([f"  {self.name}, {weight}: {self.purpose}", *self.details])


class ModelSummary(Displayed):
    """Print it, or take the same facts from `to_dict()`."""

    def __init__(self, model: Model, options: Options) -> None:
        self._data, self._searched = model.data, options.searches
        self._facts: Facts = {
            "method": options.method,
            "effort": options.effort,
            "repeats": options.repeats,
            "seed": options.seed,
            "data": model.data.to_dict(),
            **asdict(model.upkeep),
            "users": len(model.users.categories),
            "items": len(model.items.categories),
            "pairs": len(model.histories.indices),
            "named_items": None if model.names is None else int((model.names != "").sum()),
            "given_vectors": model.given_vectors,
            "tables": {
                f"{role}s": each.facts(getattr(model.log, f"{role}s")) for role, each in model.descriptions.items()
            },
            "liked": model.log.liked,
            "file_order": options.needs_order and not model.log.is_timed,
            "feedback": asdict(model.feedback),
            "parts": {
                component.scorer.name: {
                    "weight": 1.0 if component.weight is None else component.weight,
                    "cold_weight": component.cold_weight,
                    "settings": {
                        **component.scorer.settings,
                        **(component.towers.settings if component.towers else {}),
                    },
                    "emphasis": component.reweighting.settings,
                    "losses": component.scorer.losses,
                }
                for component in model.blend.components
            },
            "fallback": model.fallback.components[0].scorer.name,
            "validation": model.validation and vars(model.validation),
        }

    def to_dict(self) -> Facts:
        return copy.deepcopy(self._facts)

    def __repr__(self) -> str:
        return escape_controls("\n".join([*self._inputs(), "Parts:", *map(str, _parts(self._facts)), *self._choices()]))

    def __html__(self, without: Collection[str] = ()) -> str:
        lines = "\n".join([*self._choices(), *self._inputs()]).split("\n")
        return render("recommend/summary.html", parts=_parts(self._facts), lines=lines, without=without)

    def _inputs(self) -> list[str]:
        facts = self._facts
        lines = [
            f"Method: {facts['method']}" + ", with seen items recommended too" * facts["repeats"],
            str(self._data),
            *updates_in_words(facts),
            f"Fitted on: {format_count(facts['users'], 'user')}, {format_count(facts['items'], 'item')}, "
            + format_count(facts["pairs"], "distinct pair"),
        ]
        if facts["named_items"] is not None:
            lines.append(f"Names: {facts['named_items']:,} of {facts['items']:,} items have one")
        if facts["given_vectors"] is not None:
            lines.append(f"Given vectors: {facts['given_vectors']:,} of {facts['items']:,} items have one")
        return [
            *lines,
            *tables_in_words(facts["tables"]),
            *_feedback(facts),
            *["Order: that of the file, since there are no times to go by"] * facts["file_order"],
        ]

    def _choices(self) -> Iterator[str]:
        yield f"Unknown users get: {_PARTS[self._facts['fallback']]}"
        if self._facts["validation"]:
            yield from _validation(self._facts)
        elif self._searched:
            yield (
                f"Validation: there is too little data to hold any out (it takes {FEWEST_USERS} users with "
                "something to find), so the settings are fixed ones"
            )


def updates_in_words(facts: Facts) -> Iterator[str]:
    if last := facts["last_update"]:
        added = format_count(facts["rows_added"], "row")
        yield f"Updates: {facts['updates']:,} since the fit, which added {added}. The last:"
        if last["rows_read"]:
            rows = DataSummary(*(last[field.name] for field in fields(DataSummary)))
            yield textwrap.indent(str(rows), "  ")
        yield f"  New: {format_count(last['new_users'], 'user')}, {format_count(last['new_items'], 'item')}"
    if facts["forgotten_users"]:
        yield f"Forgotten: {format_count(facts['forgotten_users'], 'user')}"


def _feedback(facts: Facts) -> Iterator[str]:
    feedback = facts["feedback"]
    if facts["liked"] is not None:
        low = f"at most {feedback['low_rating']:g} of a like, and less the lower it is"
        yield (
            f"Ratings: {facts['liked']:.4g} or more is a like; a lower one counts for "
            f"{low if feedback['low_rating'] else 'nothing'}"
        )
    if "weight" in facts["data"]["columns"]:
        used = "a larger one counts for more, but far less than in proportion"
        yield f"Amounts: {used if feedback['use_amounts'] else 'they made the lists worse, so each row counts once'}"


def _parts(facts: Facts) -> Iterator[PartInWords]:
    for name, scorer in facts["parts"].items():
        remark = "" if scorer["weight"] else "kept for vectors and similarity"
        if scorer["cold_weight"]:
            remark = f"and {scorer['cold_weight']:.2f} for cold items"
        settings = ", ".join(f"{key}={value}" for key, value in scorer["settings"].items())
        details = list(filter(None, [settings, "; ".join(_emphasis(scorer["emphasis"]))]))
        yield PartInWords(name, _PARTS[name], scorer["weight"], remark, details)


def _emphasis(settings: Facts) -> Iterator[str]:
    ages = [f"{age:g} {unit}{'s' * (age != 1)}" for unit in ("visit", "day") if (age := settings[f"fade_{unit}s"])]
    if ages:
        yield f"an event counts half after {' or '.join(ages)}"
    if settings["rarity"]:
        yield f"a history's {'rare' if settings['rarity'] > 0 else 'popular'} items count more"
    if settings["popularity"]:
        yield f"favours {'popular' if settings['popularity'] > 0 else 'less known'} items"
    if settings["trend"]:
        yield f"favours items on the rise in the last {settings['trend_days']:g} days"


def _validation(facts: Facts) -> Iterator[str]:
    validation = facts["validation"]
    yield (
        f"Validation: {format_count(validation['trials'], 'trial')} at {facts['effort']} effort, on "
        f"{_SPLITS[validation['split']]}; the winner was then refitted with those rows too"
    )
    scores = ", ".join(f"{name} {score:.4f}" for name, score in validation["ndcg"].items())
    yield f"  NDCG@{validation['k']} over {format_count(validation['users'], 'user')}: {scores}"
