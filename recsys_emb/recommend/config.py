"""A Recommender's arguments, checked."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from recsys_emb import checks
from recsys_emb.errors import SettingError, option
from recsys_emb.events.event_types import EventTypes, Stage, checked_types
from recsys_emb.events.log import EventLog
from recsys_emb.features.vectors import TextFunction, check_text_models
from recsys_emb.io.model_file import State
from recsys_emb.recommend import strengths
from recsys_emb.recommend.methods import (
    Method,
    ScorerConfig,
    by_name,
    checked_parts,
    custom_objects,
    from_state,
    take_settings,
    to_state,
)
from recsys_emb.recommend.rule_syntax import GivenRules, PlainRules, rules_to_save
from recsys_emb.recommend.scorers import SCORERS
from recsys_emb.recommend.scorers.base import Scorer, require_known_settings
from recsys_emb.recommend.scorers.baselines import Popular
from recsys_emb.recommend.scorers.content import ContentBased
from recsys_emb.recommend.scorers.context import EFFORTS, Effort
from recsys_emb.recommend.scorers.ease import EASE
from recsys_emb.recommend.scorers.tables import VectorScorer
from recsys_emb.recommend.scorers.two_tower import TwoTower
from recsys_emb.recommend.strengths import WORTH_OF, like_threshold


@dataclass(frozen=True)
class Config:
    method: Method  # as it was given, as are the `settings`
    dim: int | None
    effort: str
    repeats: bool
    liked: float | None
    seed: int
    settings: dict[str, Any]
    goal: tuple[str, ...] | None
    negative: tuple[str, ...] | None
    ranker: bool
    rules: PlainRules  # the saved ones
    text_models: dict[str, str | TextFunction]  # by column of the items
    parts: dict[str, ScorerConfig]  # by name, with what was given of each; `auto` has none
    feedback: dict[str, Any]  # what was given of its settings, as a search names them
    freeze: bool | int | None  # for any pretrained vectors

    @classmethod
    def checked(
        cls,
        method: Method,
        dim: int | None,
        effort: str,
        repeats: bool,
        liked: float | None,
        seed: int,
        settings: Mapping[str, object],
        goal: object = None,
        negative: object = None,
        ranker: bool = True,
        rules: GivenRules = None,
        text_models: object = None,
    ) -> Self:
        settings = {name: value for name, value in settings.items() if value is not None or name.startswith("fade_")}
        left = dict(settings)
        feedback = take_settings(left, strengths.SETTING_CHECKS)
        feedback |= {WORTH_OF + name: worth for name, worth in feedback.pop("worths", {}).items()}
        freeze = checks.freeze_setting(left.pop("freeze")) if "freeze" in left else None
        parts = _checked_method(method, left)
        models = {str(name): model for name, model in check_text_models(text_models).items()}
        by_name(custom_objects([method, settings, models]))  # which refuses two that a model file could not tell apart
        goals, negatives = checked_types("goal", goal), checked_types("negative", negative)
        if both := set(goals or ()) & set(negatives or ()):
            raise SettingError(f"The type {min(both)!r} cannot be both the goal and negative.")
        return cls(
            method,
            None if dim is None else checks.vector_width("dim", dim),
            checks.one_of("effort", effort, EFFORTS),
            checks.flag("repeats", repeats),
            None if liked is None else checks.finite_number("liked", liked),
            checks.seed_number(seed),
            dict(settings),
            goals,
            negatives,
            checks.flag("ranker", ranker),
            rules_to_save(rules),
            models,
            parts,
            feedback,
            freeze,
        )

    def state(self) -> State:
        names = "method", "dim", "effort", "repeats", "liked", "seed", "settings", "goal", "negative", "ranker"
        # The keys of these are the user's own, so they must be values in the file.
        own = {"rules": json.dumps(self.rules), "text_models": to_state(list(self.text_models.items()))}
        return {name: to_state(getattr(self, name)) for name in names} | own

    @classmethod
    def from_state(cls, state: State, supplied: Mapping[str, Any]) -> Self:
        given = from_state(state, supplied)
        own = {"rules": json.loads(state.get("rules", "{}")), "text_models": dict(given.get("text_models", ()))}
        return cls.checked(**given | own)

    def settle(self, log: EventLog) -> EventLog:
        """The log with the least rating that is a like, and with which types of event are the goal and a no."""
        log = replace(log, liked=like_threshold(log, self.liked))
        for name in self.feedback:
            if name.startswith(WORTH_OF) and name.removeprefix(WORTH_OF) not in log.event_types.names:
                raise SettingError(
                    f"worths has {name.removeprefix(WORTH_OF)!r}, which is no type of event in these rows. They have: "
                    f"{', '.join(log.event_types.names) or 'none'}."
                )
        if log.types is not None:
            return replace(log, event_types=log.event_types.with_goal(self.goal, self.negative))
        if self.goal or self.negative:
            raise SettingError(
                f"{'goal' if self.goal else 'negative'} names types of event, and these rows have none. "
                f"Name their column with {option('event')}."
            )
        # A request may still name types. Where rows are ratings, a like is as good as one.
        return log if log.ratings is None else replace(log, event_types=EventTypes(goal_stage=Stage.FAVOURITE.value))

    @property
    def is_auto(self) -> bool:
        return not self.parts

    @property
    def has_ranker(self) -> bool:
        """Whether a ranker is tried."""
        return self.ranker and self.is_auto

    @property
    def is_blend(self) -> bool:
        return len(self.parts) != 1

    @property
    def label(self) -> str | list[str]:
        """The method, by names alone."""
        return list(self.parts) if len(self.parts) > 1 else next(iter(self.parts), "auto")

    @property
    def scorers(self) -> dict[str, type[Scorer]]:
        """By name, all that a model of this config may have."""
        return SCORERS | {name: part.scorer for name, part in self.parts.items()}

    def part(self, name: str) -> ScorerConfig:
        """What was given for this scorer."""
        return self.parts.get(name) or ScorerConfig(SCORERS[name])

    @property
    def main_scorer(self) -> type[Scorer]:
        """The scorer that gets any features and pretrained vectors."""
        scorers = [part.scorer for part in self.parts.values()] or [TwoTower]
        return max(scorers, key=lambda scorer: (scorer.takes_features, issubclass(scorer, VectorScorer)))

    @property
    def has_own_vectors(self) -> bool:
        """Whether its item vectors are made beside its scorers. Alone, some have theirs, and some need none."""
        return self.is_blend or not issubclass(self.main_scorer, VectorScorer | EASE | Popular)

    @property
    def needs_order(self) -> bool:
        return any(part.scorer.needs_order for part in self.parts.values())

    @property
    def search_effort(self) -> Effort:
        effort = EFFORTS[self.effort]
        return effort if self.is_blend else effort.for_named_method()

    @property
    def searches(self) -> bool:
        """No rows are held out for a list that has its weights, or for one scorer that has its main settings."""
        if self.is_blend:
            return all(part.weight is None for part in self.parts.values())
        (part,) = self.parts.values()
        return part.scorer.main_settings is None or not set(part.scorer.main_settings) <= set(part.settings)

    @property
    def warm_starts(self) -> bool:
        """A number of epochs that the user gave is counted from scratch."""
        return not any("epochs" in part.settings for part in self.parts.values())


def _checked_method(method: Any, settings: dict[str, Any]) -> dict[str, ScorerConfig]:
    """Its parts. The `settings` are for a method of one."""
    if isinstance(method, str) and method == "auto":
        require_known_settings("auto", settings, {})
        return {}
    is_pair = isinstance(method, tuple) and len(method) == 2 and isinstance(method[1], Mapping)
    entries = list(method) if isinstance(method, list | tuple) and not is_pair else [method]
    if not entries:
        raise SettingError("method is an empty list. Name a scorer, or leave it out.")
    if settings and (len(entries) > 1 or isinstance(entries[0], list | tuple)):
        raise SettingError(
            f"{next(iter(settings))} must say which part it is for. Give that part with its settings, as in "
            f"(method, {{{next(iter(settings))!r}: ...}})."
        )
    parts = checked_parts([(entries[0], settings)] if settings else entries)
    scorers = [part.scorer for part in parts.values()]
    if ContentBased in scorers and not any(scorer.takes_features for scorer in scorers):
        raise SettingError("The part 'features' needs 'two-tower' or 'sequence' beside it, to place cold items.")
    return parts


# For messages.
METHODS_WITH_FEATURES = "auto, two-tower or sequence"
METHODS_WITH_VECTORS = "auto, als, two-tower or sequence"
