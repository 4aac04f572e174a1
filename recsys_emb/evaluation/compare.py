"""Several models, ours or anyone's, on the same rolling windows."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, Unpack

import pandas as pd

from recsys_emb import checks
from recsys_emb.core.encoder import UNKNOWN, IdEncoder
from recsys_emb.errors import DataError, RecsysError, SettingError, option
from recsys_emb.evaluation.baselines import PAIR, TrainingRows, user_baselines
from recsys_emb.evaluation.comparison import Comparison, Window, WindowResult, summarize
from recsys_emb.evaluation.holdout import GivenHoldout, Split, checked_holdout, encode_events, rolling_splits
from recsys_emb.evaluation.metrics import is_listed
from recsys_emb.evaluation.top_k import score_lists, users_truth
from recsys_emb.io.id_lists import read_lists
from recsys_emb.io.interactions import Interactions, ReadOptions, as_interactions
from recsys_emb.io.sources import Source, is_table
from recsys_emb.recommend.config import Config
from recsys_emb.recommend.dataset import Dataset
from recsys_emb.recommend.filters import Filter, read_listed
from recsys_emb.recommend.lookup import as_id_column, find_items, match_ids
from recsys_emb.recommend.recommender import Recommender

ListFunction: TypeAlias = Callable[[pd.DataFrame, pd.Index, int], Any]
MAX_WINDOWS = 100
MAX_ASKED = 2 * 10**7  # rows, of a function whose lists `only` will thin out


def compare(
    data: Source | Interactions,
    models: Mapping[str, Recommender | ListFunction],
    *,
    windows: int = 3,
    holdout: GivenHoldout = None,
    k: int | Iterable[int] = 10,
    split: str = "auto",
    only: Filter = None,
    repeats: bool | None = None,
    liked: float | None = None,
    items: Source | None = None,
    users: Source | None = None,
    seed: int = 0,
    **columns: Unpack[ReadOptions],
) -> Comparison:
    """Fit each model on the rows before each of some windows, and judge all on the same users beside the baselines.

    Args:
        data: Interactions, as for `Recommender.fit`.
        models: By name, a `Recommender`, which is left as it is, or a function `(train, users, k)`. That gets a
            DataFrame of rows and the users to answer for. It gives a table of `user_id`, `item_id` and any `rank` or
            `score`, or a dict from user to items. The verdict is about the first.
        windows: How many, one after another, up to the end of the data.
        holdout: The length of each: a period such as "30d", or a fraction of the rows, by default 0.1. Or else the
            date on which the first starts.
        k: The length of the lists, or several. The first is that of `table` and the verdict.
        split: `date`, `latest`, `last` or `random`, as for `evaluate`. `auto` is `date`, or with no times `random`.
        only: The items that may be listed and that count, as for `Recommender.recommend`.
        repeats, liked: Whether seen items count, and the least rating that does. By default, as the models have it.
        items, users: Tables for each `Recommender` that can use them.
        seed: Of a split that draws rows at random.
        **columns: The keywords of `read_interactions`.

    Returns:
        A `Comparison`. Print it, take its `table`, or give it to `write_report`.

    Raises:
        DataError: The data or a function's lists cannot be read, or a window has nothing to judge.
        SettingError: An argument cannot be used, or the models differ on what counts.
        FileError: A file cannot be opened.

    >>> import pandas as pd
    >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3, 3], "item": ["tea", "pot", "pot", "tea", "tea", "pot"]})
    >>> models = {"ours": Recommender("als"), "tea": lambda train, users, k: {user: ["tea"] for user in users}}
    >>> compare(bought, models, windows=1, split="last").table.hit_rate.round(2).to_dict()
    {'ours': 1.0, 'tea': 0.33, 'popular': 1.0}
    """
    lengths = list(dict.fromkeys(map(checks.list_length, k if isinstance(k, Iterable) and k else [k])))
    windows, seed = checks.whole_number("windows", windows, most=MAX_WINDOWS), checks.seed_number(seed)
    checks.one_of("split", split, ("auto", "date", "latest", "last", "random"))
    length, config = checked_holdout(split, holdout), _shared_config(models, repeats, liked)
    interactions = as_interactions(data, columns)
    events = config.settle(encode_events(interactions.events))
    experiment = _Experiment(models, config, lengths, _read_allowed_items(interactions, only), items, users)
    splits = rolling_splits(interactions, events, split, length, windows, config.repeats, seed)
    result = summarize(
        [experiment.run(each) for each in splits], list(models), splits[-1].name, splits[-1].data.summary()
    )
    ruled = [name for name, model in models.items() if isinstance(model, Recommender) and model._config.rules]
    return replace(
        result, remarks=[*result.remarks, *(f"{name} obeys saved rules, which bind no other" for name in ruled)]
    )


def _shared_config(models: Any, repeats: bool | None, liked: float | None) -> Config:
    """What counts as relevant, which must be the same for all."""
    if not isinstance(models, Mapping) or not models:
        raise SettingError(f"models must be a dict such as {{'ours': Recommender()}}, not {models!r:.80}.")
    for name, model in models.items():
        if not isinstance(name, str) or not (isinstance(model, Recommender) or _is_list_function(model)):
            raise SettingError(
                f"models maps a name to a Recommender, or to a function (train, users, k). It has {name!r:.40}: "
                f"{model!r:.80}."
            )
    configs = [model._config for model in models.values() if isinstance(model, Recommender)]
    shared: dict[str, Any] = {"repeats": repeats, "liked": liked, "goal": None, "negative": None}
    for name, given in shared.items():
        values = {getattr(config, name) for config in configs}
        if given is None and len(values) > 1:
            remedy = f", or pass {option(name)}" if name in ("repeats", "liked") else ""
            raise SettingError(f"The models differ in {name}, and so in what counts as a hit. Give them one{remedy}.")
        if given is None and values:
            shared[name] = values.pop()
    return Recommender(**{name: value for name, value in shared.items() if value is not None}, device="cpu")._config


def _is_list_function(model: Any) -> bool:
    try:
        inspect.signature(model).bind("train", "users", "k")
    except (TypeError, ValueError):
        return False
    return not isinstance(model, type)


def _read_allowed_items(data: Interactions, only: Filter) -> pd.Series | None:
    if only is None:
        return None
    dataset = Dataset.from_interactions(data)
    listed = read_listed(dataset, "only", only)
    if isinstance(listed, pd.DataFrame):
        raise SettingError("In a comparison, only must be a list of items, not of pairs.")
    listed = list(listed) if pd.api.types.is_iterator(listed) else listed
    find_items(listed, dataset.tables["item"], "only")  # which refuses a file's name, and the like
    return match_ids(as_id_column(listed, "only"), dataset.tables["item"].encoder).dropna().infer_objects()


@dataclass(frozen=True)
class _Experiment:
    """The models and the settings of a comparison, which `run` tries on one window."""

    models: Mapping[str, Recommender | ListFunction]
    config: Config
    lengths: list[int]
    only: pd.Series | None
    items: Source | None
    users: Source | None

    def run(self, split: Split) -> WindowResult:
        config, k = self.config, max(self.lengths)
        train = TrainingRows.of(split, config.liked)
        test, new_users = users_truth(split, train, config.repeats, self.only)
        users = test["user_id"].drop_duplicates()
        rows = train.data.frame.dropna(subset="user_id").infer_objects().reset_index(drop=True)
        lists, unanswered, seen = {}, {}, {}
        for name, model in self.models.items():
            if isinstance(model, Recommender):
                tables = {
                    "items": self.items,
                    "users": self.users if model._config.main_scorer.takes_features else None,
                }
                fitted = copy.copy(model).fit(train.data, **tables)  # type: ignore[arg-type]
                lists[name] = fitted.recommend(users, k, only=self.only, repeats=config.repeats)
            else:
                lists[name] = self._ask(name, model, rows, users)
                if not config.repeats:
                    seen[name] = int(is_listed(train.seen_pairs().drop_duplicates(), lists[name]).sum())
            unanswered[name] = int((IdEncoder().fit(lists[name]["user_id"]).transform(users) == UNKNOWN).sum())
        for name, baseline in user_baselines(train, users, k, config.repeats, self.only):
            lists[f"{name} (baseline)" if name in lists else name] = baseline
        scores = {length: score_lists(lists, test, train, length) for length in self.lengths}
        window = Window(rows, test.reset_index(drop=True))
        return WindowResult(window, split.in_words, scores, new_users, unanswered, seen)

    def _ask(self, name: str, function: ListFunction, rows: pd.DataFrame, users: pd.Series) -> pd.DataFrame:
        """A function knows nothing of `only`, so it is asked for lists that are still full without the other items."""
        k, allowed = max(self.lengths), None if self.only is None else IdEncoder().fit(self.only)
        asked = k
        if allowed is not None:
            is_other = allowed.transform(rows["item_id"].unique()) == UNKNOWN
            asked = max(k, min(k + int(is_other.sum()), len(is_other), MAX_ASKED // len(users)))
        lists = _read_answer(name, function(rows.copy(), pd.Index(users, name="user_id"), asked))
        is_asked = IdEncoder().fit(users).transform(lists["user_id"]) != UNKNOWN
        is_known = IdEncoder().fit(rows["item_id"]).transform(lists["item_id"]) != UNKNOWN
        if len(lists) and not (is_asked & is_known).any():
            raise DataError(
                f"The lists of {name!r} have none of the users and items of the data: their first row is "
                f"{lists.head(1).astype(object).iloc[0].tolist()}. Give the data's own IDs, not scores or positions."
            )
        lists = lists[is_asked if allowed is None else is_asked & (allowed.transform(lists["item_id"]) != UNKNOWN)]
        return lists.groupby("user_id").head(k)


def _read_answer(name: str, answer: Any) -> pd.DataFrame:
    if isinstance(answer, Mapping | pd.Series):
        answer = pd.DataFrame([(user, item) for user, items in answer.items() for item in items], columns=PAIR)
    if not is_table(answer):
        raise DataError(
            f"The function {name!r} gave a {type(answer).__name__}. It must give a table of user_id, item_id and "
            "rank, or a dict from each user to their items."
        )
    try:
        return read_lists(answer)
    except RecsysError as error:
        raise DataError(f"The lists of {name!r}: {error}") from None
