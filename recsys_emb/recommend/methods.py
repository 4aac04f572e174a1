"""The `method` of a Recommender: which scorers it has, and what was given of their settings."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from inspect import isabstract, ismethod
from typing import Any, Self, TypeAlias

from torch import nn

from recsys_emb import checks
from recsys_emb.errors import ModelFileError, SettingError, option
from recsys_emb.recommend import feature_towers, reweighting
from recsys_emb.recommend.component import BlendComponent
from recsys_emb.recommend.histories import Histories, round_to_two_digits
from recsys_emb.recommend.reweighting import Reweighting
from recsys_emb.recommend.scorers import SCORERS
from recsys_emb.recommend.scorers.base import Scorer, Settings, plain_settings, require_known_settings
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.scorers.custom import Loss, code_name
from recsys_emb.recommend.scorers.training import TrainedScorer
from recsys_emb.recommend.statistics import Statistics

Part: TypeAlias = str | type[Scorer]
Method: TypeAlias = Part | Sequence[Part | tuple[Part, Settings]]

METHODS = ("auto", *SCORERS)
CUSTOM = "$custom"  # in a saved state, `{CUSTOM: name}` stands for a user's class or function


@dataclass(frozen=True)
class ScorerConfig:
    """All that it takes to fit a `BlendComponent`."""

    scorer: type[Scorer]
    weight: float | None = None
    settings: Settings = field(default_factory=dict)
    reweighting: Settings = field(default_factory=dict)
    start: Scorer | None = None
    cold_weight: float = 0
    towers: Settings | None = None
    sample_defaults: Settings = field(default_factory=dict)  # where the settings were searched on a sample
    fitted: Scorer | None = None  # where it has been fitted already, on shards

    @classmethod
    def checked(cls, scorer: type[Scorer], given: Settings) -> Self:
        """From a user's settings, which may be those of the scorer, its emphasis, its towers and its weight."""
        left = {name: value for name, value in given.items() if value is not None}
        names: dict[str, str] = {}
        if issubclass(scorer, TrainedScorer):
            scorer, names = _with_own_code(scorer, left)
        weights = take_settings(left, dict.fromkeys(("weight", "cold_weight"), checks.non_negative_number))
        towers = take_settings(left, feature_towers.SETTING_CHECKS) if scorer.takes_features else {}
        emphasis = {name: None for name in ("fade_visits", "fade_days") if name in given}  # None is a choice here
        emphasis |= take_settings(left, reweighting.SETTING_CHECKS)
        ignored = scorer.ignored_reweighting  # a property, where it depends on the fit
        for name, value in emphasis.items():
            if isinstance(ignored, frozenset) and name in ignored and value != reweighting.NEUTRAL[name]:
                raise SettingError(f"{scorer.name!r} weighs a history in its own way, and has no use for {name}.")
        if scorer.setting_checks is not None:
            require_known_settings(scorer.name, left, scorer.setting_checks)
            left = take_settings(left, scorer.setting_checks)
        settings = plain_settings(scorer.name, left) | names
        return cls(
            scorer, weights.get("weight"), settings, emphasis, None, weights.get("cold_weight", 0), towers or None
        )

    @classmethod
    def from_component(cls, component: BlendComponent, warm_start: bool) -> Self:
        scorer = component.scorer
        return cls(
            scorer=type(scorer),
            weight=component.weight,
            settings=scorer.settings,
            reweighting=component.reweighting.settings,
            start=scorer if warm_start else None,
            cold_weight=component.cold_weight,
            towers=component.towers.settings if component.towers else None,
        )

    @property
    def name(self) -> str:
        return self.scorer.name

    def fit(self, histories: Histories, context: FitContext, statistics: Statistics) -> BlendComponent:
        scorer = self.fit_scorer(histories, context) if self.fitted is None else self.fitted
        emphasis = Reweighting.fit(statistics, self.reweighting, scorer)
        component = BlendComponent(scorer, emphasis, self.weight, self.cold_weight)
        return component if self.towers is None else component.with_towers(histories, self.towers, context)

    def fit_scorer(self, histories: Histories, context: FitContext) -> Scorer:
        """A setting whose default grows with the data, such as a penalty, keeps the ratio to it that a sample had."""
        settings, small, large = dict(self.settings), self.sample_defaults, {}
        if small:
            histories = histories.positives()
            large = dict(self.scorer.defaults(self.scorer.defensive_copy(histories), settings, context))
        for name in small.keys() & large.keys() & settings.keys():
            if isinstance(settings[name], int | float) and small[name] and small[name] != large[name]:
                value = settings[name] * large[name] / small[name]
                settings[name] = max(1, round(value)) if isinstance(settings[name], int) else round_to_two_digits(value)
        return self.scorer.fit(histories, settings, context, self.start)


def checked_parts(entries: Sequence[object]) -> dict[str, ScorerConfig]:
    """The scorers of a list, by name. One that comes again is called `als-2`, `als-3` and so on."""
    parts: dict[str, ScorerConfig] = {}
    for entry in entries:
        method, given = entry if isinstance(entry, tuple | list) and len(entry) == 2 else (entry, {})
        if not isinstance(given, Mapping):
            raise SettingError(f"In method, a pair is a scorer and a dict of its settings, not {entry!r:.100}.")
        scorer = _checked_scorer(method)
        name, number = scorer.name, 1
        while name in parts:
            number += 1
            name = f"{scorer.name}-{number}"
        parts[name] = ScorerConfig.checked(scorer if number == 1 else _subclass(scorer, name, {}), given)
    weights = [part.weight for part in parts.values() if part.weight is not None]
    if len(parts) == 1:
        return {name: replace(part, weight=None) for name, part in parts.items()}
    if weights and (len(weights) < len(parts) or not any(weights)):
        raise SettingError("Give every part of method a weight, one of them above zero, or else give none.")
    return parts


def custom_objects(node: Any) -> list[Any]:
    """The user's classes and functions in a method or its settings. A model file tells them by name alone."""
    if isinstance(node, Mapping | list | tuple):
        children = node.values() if isinstance(node, Mapping) else node
        return [found for child in children for found in custom_objects(child)]
    return [node] if callable(node) and node not in SCORERS.values() else []


def by_name(objects: Iterable[object]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for value in objects:
        if not callable(value):
            raise SettingError(f"custom_objects must be a list of classes and functions, and has {value!r:.60}.")
        if found.setdefault(_saved_name(value), value) is not value:
            raise SettingError(f"Two of your classes or functions are called {_saved_name(value)!r}. Give each a name.")
    return found


def to_state(node: Any) -> Any:
    """A method or its settings, with a name in the place of any code."""
    if isinstance(node, Mapping):
        return {key: to_state(value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return list(map(to_state, node))
    if callable(node):
        return node.name if node in SCORERS.values() else {CUSTOM: _saved_name(node)}
    return plain_settings("the method", {"value": node})["value"]


def from_state(node: Any, supplied: Mapping[str, Any], key: str = "") -> Any:
    """Undo `to_state`. Code comes only from what is `supplied`: a name in a file is never imported."""
    if isinstance(node, list):
        return [from_state(value, supplied, key) for value in node]
    if not isinstance(node, Mapping):
        return node
    if CUSTOM not in node:
        return {key: from_state(value, supplied, key) for key, value in node.items()}
    name = node[CUSTOM]
    if name in supplied:
        return supplied[name]
    if key in ("loss", "text_models"):
        return MissingCode(name)
    raise ModelFileError(_missing(name))


class MissingCode:
    """Answers need no loss or text model, so a model opens without its own. Only more learning asks for it."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *arguments: object) -> Any:
        raise SettingError(_missing(self.__name__))


def _missing(name: str) -> str:
    return (
        f"The model was fitted with {name!r:.60}, which is code of your own and is not in its file. Load it with that "
        f"in {option('custom_objects')}, as the fit had it, and any other code that the fit had."
    )


def _saved_name(code: object) -> str:
    return code.name if isinstance(code, type) and issubclass(code, Scorer) else code_name(code)


def _checked_scorer(method: object) -> type[Scorer]:
    if isinstance(method, str):
        name = re.sub(r"-\d+$", "", method)  # a summary's als-2 is als
        if name == "auto":
            raise SettingError("'auto' is a whole blend, and cannot be part of another. Name the parts.")
        return SCORERS[checks.one_of("method", name, METHODS)]
    if not isinstance(method, type) or not issubclass(method, Scorer):
        raise SettingError(f"Unknown method {method!r:.100}. Give a name, a subclass of Scorer, or a list of those.")
    if isabstract(method):
        raise SettingError(f"{method.__name__} lacks {' and '.join(sorted(method.__abstractmethods__))}.")
    for hook in ("learn", "defaults"):
        if not ismethod(getattr(method, hook)):
            raise SettingError(f"{method.__name__}.{hook} runs before there is an instance. Make it a @classmethod.")
    if method.name in (*METHODS, "blend") and SCORERS.get(method.name) is not method:
        raise SettingError(f"The name {method.name!r} is taken. Give {method.__name__} another.")
    return method


def _with_own_code(scorer: type[TrainedScorer], left: dict[str, Any]) -> tuple[type[Scorer], dict[str, str]]:
    """Take any tower and loss of the user's from `left`. It gives a class that has them, and their names."""
    code: dict[str, Loss] = {}
    if "tower" in left:
        code["tower"] = left.pop("tower")
        if not callable(code["tower"]) or isinstance(code["tower"], nn.Module):
            raise SettingError(
                "tower must be a class of nn.Module, or a function, that takes the item table, as "
                f"recsys_emb.core.BagTower does. It is {code['tower']!r:.60}."
            )
    if callable(left.get("loss")):
        code["loss"] = left.pop("loss")
    if not code:
        return scorer, {}
    own = {f"own_{name}": staticmethod(value) for name, value in code.items()}
    return _subclass(scorer, scorer.name, own), {name: code_name(value) for name, value in code.items()}


def _subclass(scorer: type[Scorer], name: str, members: dict[str, Any]) -> type[Scorer]:
    return type(scorer.__name__, (scorer,), {"name": name, "description": scorer.description, **members})


def take_settings(left: dict[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    """Take the `known` settings from those that are `left`, each through its check."""
    return {name: check(name, left.pop(name)) for name, check in known.items() if name in left}
