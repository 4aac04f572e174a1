"""What every scorer is: a way to learn from histories, and to score candidates for a history. It sees only indices."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.errors import SettingError
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.scorers.context import FitContext, UpdateInfo

Settings = Mapping[str, Any]
Tensors = Mapping[str, Tensor]
SearchSpace = Mapping[str, Sequence[Any]]  # for each setting, the values worth trying, in order
SettingChecks = Mapping[str, Callable[[str, Any], Any]]  # for each setting, what takes its name and a value

CHUNK_CANDIDATES = 2**18  # that `score` is given at once, over all its histories
size_setting = partial(checks.whole_number, most=2**16)  # the check of one by which memory is taken


class Scorer(ABC):
    """A way to score items for a history. Subclass it, and give the class as a `Recommender`'s `method`.

    A subclass needs only `learn` and `score`. Items are numbered from 2. A fitted scorer is its settings and its
    tensors, and never changes: those two are all that is saved.

    Args:
        settings: Plain values, such as numbers, by name.
        tensors: What `learn` gave.

    Attributes:
        name, description: For a summary. By default, the class's name and the first line of its docstring.
        is_calibrated: Whether scores compare between users. If not, a blend divides them by the length of their row.
        needs_order: Whether, with no times, it goes by the order of the file.
        personal: Whether its scores depend on the history.

    >>> import pandas as pd
    >>> from recsys_emb import Recommender
    >>> class Together(Scorer):
    ...     @classmethod
    ...     def learn(cls, histories, settings, context, start):
    ...         matrix = histories.to_dense(context.item_count)
    ...         return {"counts": matrix.T @ matrix}
    ...
    ...     def score(self, histories, candidates):
    ...         counts = self.tensors["counts"]
    ...         return (histories.to_dense(len(counts)) @ counts).gather(1, candidates)
    >>> bought = pd.DataFrame({"user": [1, 1, 2, 3], "item": ["tea", "pot", "tea", "cup"]})
    >>> Recommender(Together).fit(bought).recommend(2, k=1).item_id.tolist()
    ['pot']
    """

    name: ClassVar[str]
    description: ClassVar[str]
    needs_order: ClassVar[bool] = False
    personal: ClassVar[bool] = True
    setting_checks: ClassVar[SettingChecks | None] = None  # with None, any setting that `defaults` has may be given
    main_settings: ClassVar[tuple[str, ...] | None] = None  # alone and given all these, it is not searched
    vector_copies: ClassVar[tuple[int, int]] = (0, 0)  # that a fit holds at least, for each user and for each item
    discovers: ClassVar[bool] = True  # whether it finds each user items that are new to them
    takes_features: ClassVar[bool] = False  # whether `FeatureTowers` can be put on top of it
    knows_cold: ClassVar[bool] = False  # whether it takes items that have no interactions
    is_derived: ClassVar[bool] = False  # whether it is quicker to learn again than to store
    takes_dislikes: ClassVar[bool] = False  # whether its table tells which items are alike, so that those can go down
    needs_positives: ClassVar[bool] = True  # False spares a copy, where `learn` itself passes over dislikes
    is_shardable: ClassVar[bool] = False  # whether it can be fitted with the users divided among a `context.group`

    def __init_subclass__(cls) -> None:
        # A name is never inherited, or a model file would take a subclass for its parent.
        if "name" not in vars(cls):
            cls.name = cls.__name__
        if "description" not in vars(cls):
            cls.description = (cls.__doc__ or "your own scorer").strip().splitlines()[0].rstrip(".")
        if "is_shardable" not in vars(cls) and vars(cls).keys() & {"learn", "defaults"}:
            cls.is_shardable = False

    def __init__(self, settings: Settings, tensors: Tensors) -> None:
        self.settings = settings
        self.tensors = tensors

    @classmethod
    def defaults(cls, histories: Histories, given: Settings, context: FitContext) -> Settings:
        """Name the settings, each with the value to start from.

        Args:
            histories, context: As for `learn`.
            given: The settings that are fixed already, and will take the place of these.

        Returns:
            Plain values by name, such as `{"shrinkage": 10}`.
        """
        return {}

    @classmethod
    @abstractmethod
    def learn(cls, histories: Histories, settings: Settings, context: FitContext, start: Scorer | None) -> Tensors:
        """The algorithm itself. It is also called after an update, unless `relearn` is written.

        Args:
            histories: Each user's liked items, once each and oldest first, in CSR form: `offsets`, and for each entry
                its item in `indices`, its strength in `weights` and its row in `owners`. Some may be empty.
            settings: All of them.
            context: It has the `item_count`, and the `seed`, `device` and `dim` to use.
            start: An earlier fit to much the same histories, if there is one to go on from.

        Returns:
            Dense tensors or arrays, by name.
        """

    @abstractmethod
    def score(self, histories: Histories, candidates: Tensor) -> Tensor:
        """Score candidates. A score must depend on nothing but its own history and item.

        Args:
            histories: As for `learn`, but of anyone. The weights include any fading with age.
            candidates: (histories, n), a row of items for each history.

        Returns:
            Finite scores in the same shape. Zero should mean that nothing speaks for an item, as factors scale them.
        """

    def score_all(self, histories: Histories, item_count: int) -> Tensor:
        """Score the whole catalogue. Write this where it can be done faster than by `score`.

        Args:
            histories: As for `score`.
            item_count: That of the `context` in which it learned.

        Returns:
            (histories, item_count).
        """
        items = torch.arange(item_count, device=histories.offsets.device)
        chunks = items.split(max(1, CHUNK_CANDIDATES // len(histories)))
        scores = (self.score(self.defensive_copy(histories), chunk.repeat(len(histories), 1)) for chunk in chunks)
        return torch.hstack(list(map(torch.as_tensor, scores)))

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        """Name the settings to search, those that matter most first.

        Args:
            histories, context: As for `learn`.

        Returns:
            For each setting its values, in order. The search steps from the present one for as long as that helps.
        """
        return {}

    def relearn(self, histories: Histories, info: UpdateInfo, context: FitContext) -> Tensors:
        """Learn after an update. A costly scorer goes on from its tensors, which it must not change.

        Args:
            histories, context: As for `learn`. Items keep their numbers, and new ones come last.
            info: It has the `users` with new events, and the `share` of the rows that are new.

        Returns:
            As `learn` does.
        """
        return self.learn(histories, self.settings, context, None)

    @classmethod
    def is_candidate(cls, histories: Histories, context: FitContext) -> bool:
        """Whether `auto` tries it in its first round."""
        return True

    @classmethod
    def defensive_copy(cls, histories: Histories) -> Histories:
        """A copy, since a library such as SciPy may sort it in place, and other scorers read the same."""
        return histories.clone()

    @classmethod
    def fit(cls, histories: Histories, given: Settings, context: FitContext, start: Self | None = None) -> Self:
        """Fit with the `given` settings, and the defaults of the others. Under torchrun, all processes may help."""
        workers = context.training.workers
        if workers is not None and context.group.size == 1 and workers.can_share(cls, histories):
            return workers.share_fit(cls, histories, given, context, start)
        return cls._fit(histories, given, context, start)

    @classmethod
    def _fit(cls, histories: Histories, given: Settings, context: FitContext, start: Self | None) -> Self:
        positives = cls.defensive_copy(histories.positives() if cls.needs_positives else histories)
        defaults = cls.defaults(positives, given, context)
        if cls.setting_checks is None:
            require_known_settings(cls.name, given, defaults)
        settings = plain_settings(cls.name, {**defaults, **given})
        return cls._of(settings, cls.learn(positives, settings, context, start), context)

    def update(self, histories: Histories, info: UpdateInfo, context: FitContext) -> Self:
        """A new scorer with the same settings, for histories that have grown."""
        tensors = self.relearn(self.defensive_copy(histories.positives()), info, context)
        return self._of(self.settings, with_earlier_losses(self, tensors), context)

    def forget(self, histories: Histories, info: UpdateInfo, context: FitContext) -> Self:
        """A new scorer with the same settings, for histories that have lost rows, and perhaps items."""
        return self._of(
            self.settings, self.learn(self.defensive_copy(histories.positives()), self.settings, context, None), context
        )

    def refit_cost(self, histories: Histories, change: Settings) -> float:
        """Roughly what it costs to fit again from here with `change`, in multiply-adds.

        Each scorer counts its main steps. Its constants say how many multiply-adds take as long as one such step.
        """
        return 100 * len(histories.indices)

    def changed_settings(self, settings: Settings) -> set[str]:
        return {name for name, value in settings.items() if value != self.settings.get(name)}

    def validate_state(self, warm_count: int, item_count: int) -> None:
        """Raise unless what was loaded fits a catalogue whose items from `warm_count` on are cold."""
        for name, check in (self.setting_checks or {}).items():
            if check is size_setting:
                check(name, self.settings[name])

    @property
    def losses(self) -> list[float]:
        """The loss of each epoch that went into its table, if it is fitted by epochs."""
        return self.tensors["losses"].cpu().tolist() if "losses" in self.tensors else []

    @property
    def ignored_reweighting(self) -> frozenset[str]:
        """The settings of `Reweighting` that it has no use for."""
        return frozenset()

    @property
    def reweighting_power(self) -> float:
        """The power to which the item factor is raised for it."""
        return 1

    @property
    def is_calibrated(self) -> bool:
        """Whether its scores compare between users, so that a blend takes them as they are."""
        return False

    @property
    def is_pretrained(self) -> bool:
        """Whether it started from a user's item vectors. The tensor `given` then marks their rows."""
        return "freeze" in self.settings

    @property
    def is_frozen(self) -> bool:
        """Whether its pretrained rows never move."""
        return self.settings.get("freeze") is True

    @classmethod
    def _of(cls, settings: Settings, learned: object, context: FitContext) -> Self:
        """Refuse now what could not be saved later."""
        if not isinstance(learned, Mapping):
            raise SettingError(f"{cls.name} must learn a dict of tensors, not a {type(learned).__name__}.")
        for name, value in learned.items():
            is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
            if not is_array and not (isinstance(value, Tensor) and value.layout == torch.strided):
                raise SettingError(
                    f"{cls.name} learned {name!r}, a {type(value).__name__} that a model file cannot hold. Give dense "
                    "tensors or arrays of numbers, such as the three of a sparse matrix."
                )
        return cls(
            settings, {name: torch.as_tensor(each).detach().to(context.device) for name, each in learned.items()}
        )


class LinearScorer(Scorer):
    """Its score is a sum, with one term for each item of the history."""

    @abstractmethod
    def contributions(self, histories: Histories, targets: Tensor) -> Tensor:
        """Those terms, by (history entry, target). `targets` has a row of items for each history."""


def with_earlier_losses(start: Scorer | None, tensors: Tensors) -> Tensors:
    """Put the losses of the fit that a run went on from before the run's own."""
    if start is None or "losses" not in tensors:
        return tensors
    return {**tensors, "losses": torch.cat([start.tensors["losses"], tensors["losses"]])}


def require_known_settings(method: str, given: Settings, known: Mapping[str, object]) -> None:
    for name in given:
        if name not in known:
            if method == "auto":
                remedy = "It searches those of its parts. To set one, name the method, or a list of them, that has it."
            else:
                own = f"Its settings are: {', '.join(known)}." if known else "It has none of its own."
                remedy = f"{own} It also takes those of feedback and of emphasis, such as trend and fade_visits."
            if name in ("factors", "no_components", "n_factors"):  # in implicit, LightFM and Surprise
                remedy += " The width of the vectors is dim."
            raise SettingError(f"The method {method!r} has no setting {name!r}. {remedy}")


def plain_settings(method: str, settings: Settings) -> dict[str, Any]:
    """The settings as a model file gives them back."""

    def as_number(value: object) -> object:
        if not isinstance(value, np.generic):
            raise SettingError(f"A setting of {method} must be a number, text or a list of those, not {value!r:.60}.")
        return value.item()

    return dict(json.loads(json.dumps(dict(settings), default=as_number)))
