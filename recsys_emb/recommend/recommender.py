"""The public face of recommendation: raw IDs in, DataFrames out."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self, TypeAlias, Unpack

import numpy as np
import pandas as pd
import torch

from recsys_emb import checks, ids
from recsys_emb.core.devices import resolve_device
from recsys_emb.core.distributed import join_process_group
from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.pretrained import KeyedVectors
from recsys_emb.display import format_count
from recsys_emb.environment import torchrun_env
from recsys_emb.errors import SettingError
from recsys_emb.io.id_lists import read_pairs
from recsys_emb.io.interactions import Interactions, ReadOptions, as_interactions
from recsys_emb.io.model_file import State, round_trip
from recsys_emb.io.paths import PathLike, make_folder
from recsys_emb.io.sources import Source
from recsys_emb.io.write import lists_path, part_path, write_export
from recsys_emb.markup import for_a_notebook
from recsys_emb.recommend import methods, query
from recsys_emb.recommend.audience import audience
from recsys_emb.recommend.baskets import Basket, Baskets, Events, basket_histories, for_each_basket, split_baskets
from recsys_emb.recommend.config import METHODS_WITH_VECTORS, Config
from recsys_emb.recommend.filters import Filter, Filters
from recsys_emb.recommend.fit import fit_model
from recsys_emb.recommend.forget import erase, read_request
from recsys_emb.recommend.lookup import IdLookup
from recsys_emb.recommend.methods import Method
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.query import RecommendOptions, Request
from recsys_emb.recommend.rank import rank_candidates
from recsys_emb.recommend.refit import refit_model
from recsys_emb.recommend.relearn import learn_addition, learn_erasure
from recsys_emb.recommend.rule_syntax import GivenRules, rules_to_save
from recsys_emb.recommend.rules import check_saved_rules
from recsys_emb.recommend.scorers.context import TrainContext
from recsys_emb.recommend.scorers.training import join_training_runs
from recsys_emb.recommend.selection import ListOptions
from recsys_emb.recommend.summary import ModelSummary
from recsys_emb.recommend.updatable import UpdatableModel, side_tables
from recsys_emb.recommend.update import add, read_rows
from recsys_emb.recommend.vectors.users import agreement, history_vectors, user_vectors

Names: TypeAlias = str | Iterable[str] | None


class Recommender(UpdatableModel):
    """Top-k lists from ratings, purchases or plays. Before `fit`, its other calls raise `NotFittedError`.

    Args:
        method: `auto` (a blend, tuned on held-out rows); one scorer, such as `two-tower`, `sequence`, `als`,
            `neighbours`, `popular` or a subclass of `Scorer`; or a list of scorers to blend. In a list, each may be
            paired with a dict of its settings.
        dim: The width of the vectors. Left out, it is chosen. `neighbours` and `popular` have none, and ignore it.
        effort: How much the search tries: `quick`, `normal` or `thorough`.
        repeats: Whether items that a user has already seen may be recommended.
        liked: The least rating that counts as a like. By default it is the mean, but 4 stars of 5 always are one.
        goal: The type of event, or the types, that count as success; by default the strongest, such as `purchase`.
        negative: The types that count as a no; by default those with words such as `dislike` and `remove_from_cart`.
        ranker: Whether `auto` may put a small network after its blend, where that clearly makes the lists better.
        rules: Business rules that every list obeys, and that are saved with the model. See `set_rules`.
        seed: On a CPU, the same data, seed and number of threads give the same model.
        device: `auto` (CUDA when present), `cpu`, `cuda` or `cuda:N`.
        progress: Whether to show progress bars; by default, in a terminal or a notebook.
        distributed: Under torchrun, whether all processes share the training of the first one's model.
        **settings: Any that a summary shows; those left out are searched. The main ones of `als` are `penalty`,
            `confidence` and `epochs`, and of `neighbours`, `penalty`. Those of `two-tower` and `sequence` are `epochs`,
            `learning_rate` and `loss`, which may be a function. These two also take a `tower` of your own.

    Raises:
        SettingError: An argument cannot be used, or the method has no such setting.

    >>> import pandas as pd
    >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
    >>> Recommender().fit(bought).recommend(3).drop(columns="score")
       user_id item_id  rank    source
    0        3     pot     1  personal
    """

    _kind = "Recommender"
    _state_attributes = ("_config", *UpdatableModel._state_attributes)

    def __init__(
        self,
        method: Method = "auto",
        *,
        dim: int | None = None,
        effort: str = "normal",
        repeats: bool = False,
        liked: float | None = None,
        goal: Events = None,
        negative: Events = None,
        ranker: bool = True,
        rules: GivenRules = None,
        seed: int = 0,
        device: str | torch.device = "auto",
        progress: bool | None = None,
        distributed: bool = True,
        **settings: object,
    ) -> None:
        self._config = Config.checked(
            method, dim, effort, repeats, liked, seed, settings, goal, negative, ranker, rules
        )
        self._device = resolve_device(device)
        self._progress = progress
        self._distributed = checks.flag("distributed", distributed)
        self._fitted: Model | None = None

    def fit(
        self,
        data: Source | Interactions,
        *,
        items: Source | None = None,
        users: Source | None = None,
        item_vectors: KeyedVectors | None = None,
        freeze: bool | int | str = "auto",
        align_to: Recommender | PathLike | None = None,
        checkpoint: PathLike | None = None,
        **columns: Unpack[ReadOptions],
    ) -> Self:
        """Search for the best model on held-out rows, and then fit it on all of them.

        Args:
            data: `Interactions`, or what `read_interactions` takes: files, a table in memory or a sparse matrix.
            items, users: Tables of IDs and features, through which those with no events are served too. If `items`
                or the data has names, results gain a `name` column. The model keeps `items`, for `rules` and `columns`.
            item_vectors: Pretrained vectors to start from, as a DataFrame indexed by item ID.
            freeze: Whether those stand still: True, False, or for a number of epochs. `auto` leaves it to the search.
            align_to: An earlier model, or its file. The new vectors then lie in its space, so that an index or a
                classifier that was built on its vectors goes on working. `dim` follows it.
            checkpoint: A folder in which training keeps its latest epoch, so that the same fit can resume.
            **columns: The keywords of `read_interactions`, such as `user="customer"`.

        Returns:
            Itself.

        Raises:
            DataError: A table is malformed, ambiguous or empty.
            FileError: A file cannot be opened.
            SettingError: The method cannot use an argument.
            TooLargeError: The fit cannot fit in memory.

        >>> sales = pd.DataFrame({"who": [1, 1, 2], "what": ["tea", "pot", "tea"]})
        >>> Recommender().fit(sales, user="who", item="what")
        <Recommender 'auto', 2 users, 2 items>
        """

        def make_model(training: TrainContext) -> Model:
            earlier = self._earlier_model(align_to)
            interactions, tables = as_interactions(data, columns), side_tables(items, users)
            return fit_model(
                interactions,
                tables,
                item_vectors,
                freeze,
                earlier,
                self._config,
                self._device,
                self._progress,
                training,
            )

        with self._lock:
            self._fitted, self._loaded_from = self._train(make_model, checkpoint), None
        return self

    def refit(
        self,
        data: Source | Interactions,
        *,
        items: Source | None = None,
        users: Source | None = None,
        item_vectors: KeyedVectors | None = None,
        checkpoint: PathLike | None = None,
        **columns: Unpack[ReadOptions],
    ) -> Self:
        """Fit afresh with no search. The parts, settings, weights, rules and vector space stay as they are.

        Rows of users who were forgotten are left out. If this raises, the model is as it was.

        Args:
            data: All the rows to learn from, in the columns of the fit. They take the place of the model's.
            items, users: Tables in place of the model's, which stand if these are left out.
            item_vectors: Those of the fit, if it had any.
            checkpoint: As for `fit`.
            **columns: The keywords of `read_interactions`, where this file differs from the fit's.

        Returns:
            Itself.

        Raises:
            DataError: The rows are malformed, lack a column that the fit had, or have none of the model's items.
            SettingError: Something is given that the model was fitted without, or `item_vectors` are missing.
            FileError: A file cannot be opened.

        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).refit(bought[2:])
        <Recommender 'auto', 2 users, 2 items>
        """

        def make_model(training: TrainContext) -> Model:
            tables = side_tables(items, users)
            return refit_model(self._model, data, columns, tables, item_vectors, self._config, self._progress, training)

        with self._lock:
            checks.fitted(self, self._fitted)
            self._fitted = self._train(make_model, checkpoint)
        return self

    def update(
        self,
        data: Source | Interactions | None = None,
        *,
        items: Source | None = None,
        users: Source | None = None,
        **columns: Unpack[ReadOptions],
    ) -> Self:
        """Learn from later rows, with the settings of the fit and no search. If this raises, the model is as it was.

        Args:
            data: Rows in the columns of the fit. IDs may be new, and a negative amount is a return. Rows that are
                sent again, or were forgotten, are dropped and counted.
            items, users: Tables that add rows to the fit's, or change theirs. `items` may have just some columns, or
                new ones. Where it only renews numbers and flags, such as prices and stock, nothing is trained.
            **columns: The keywords of `read_interactions`, where this file differs from the fit's.

        Returns:
            Itself.

        Raises:
            DataError: The rows are malformed, lack a column that the fit had, or are rated on another scale.
            SettingError: Nothing is given, or something is that the model was fitted without.
            FileError: A file cannot be opened.

        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).update(pd.DataFrame({"user": [4], "item": ["cup"]}))
        <Recommender 'auto', 4 users, 3 items>
        """
        with self._lock:
            model, tables = self._model, side_tables(items, users)
            addition = add(
                model.dataset, read_rows(model.dataset, data, columns, tables), tables, keeps_item_table=True
            )
            check_saved_rules(addition.dataset, self._config.rules, are_new=False)
            self._fitted = learn_addition(model, addition, self._config, self._progress)
        return self

    def forget(self, users: ids.Ids | Source, *, unknown: str = "raise") -> Self:
        """Remove users, or some of their items, and learn without those rows. No later update brings them back.

        Items that only they had go too. If this raises, the model is as it was.

        Args:
            users: One ID, many, or a table or `pathlib.Path` of users. Of (user, item) pairs, just those are removed.
            unknown: A user or pair that the model never had is an error, unless this is `ignore`.

        Returns:
            Itself.

        Raises:
            UnknownIdError: A user or pair is unknown.
            DataError, FileError: The table cannot be read.
            SettingError: An argument cannot be used.

        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).forget([1, 2])
        <Recommender 'auto', 1 user, 1 item>
        """
        with self._lock:
            dataset = self._model.dataset
            erasure = erase(dataset, read_request(dataset, users), unknown)
            self._fitted = learn_erasure(self._model, erasure, self._config, self._progress)
        return self

    def set_rules(self, rules: GivenRules) -> Self:
        """Give the model the rules that all its lists obey, in place of any that it had. `save` keeps them.

        Args:
            rules: A dict, or a `pathlib.Path` of one as JSON; None for no rules. Its keys are:
                `where`: by column of the items, or by `item_id`, a value, a list, or a dict of `min`, `max` and `not`.
                `cap`: by column, the most items of a list that may share a value.
                `boost`: a column of factors on the scores; 1 changes nothing.
                `pin`: items that come first, in this order, wherever the other rules and the filters allow them.
                `cooldown`: a period such as "14d". With `repeats`, nothing that the user had so lately.

        Returns:
            Itself.

        Raises:
            SettingError: A rule is malformed, or names a column that the items lack.
            UnknownIdError: A pinned item is unknown.
            DataError, FileError: The file cannot be read.

        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "postage", "pot", "postage", "tea"]})
        >>> model = Recommender().fit(bought).set_rules({"where": {"item_id": {"not": "postage"}}})
        >>> model.recommend(3).item_id.tolist()
        ['pot']
        """
        with self._lock:
            checked = rules_to_save(rules)
            if self._fitted is not None:
                check_saved_rules(self._fitted.dataset, checked, are_new=True)
            self._config = replace(self._config, rules=checked)
        return self

    def recommend(
        self,
        users: ids.Ids | None = None,
        k: int = 10,
        *,
        only: Filter = None,
        exclude: Filter = None,
        repeats: bool | None = None,
        rules: GivenRules = None,
        columns: Names = None,
        diversity: float = 0.0,
        novelty: float = 0.0,
        explain: bool = False,
        unknown: str = "popular",
    ) -> pd.DataFrame:
        """The top-k items for each user.

        Args:
            users: One ID, many, or by default all.
            k: The length of a list. It is shorter where candidates run out.
            only: The items to choose from: IDs, or a table or `pathlib.Path` that lists them. A table of (user, item)
                pairs gives each user their own, and a user who is not in it gets none.
            exclude: Items or pairs to leave out, given likewise.
            repeats: Whether seen items may be recommended; by default, as fitted.
            rules: As for `set_rules`. Their `where` and `cap` add to those of the saved rules, and their other keys
                replace those. False drops the saved rules, or as the value of a key just that one.
            columns: Columns of the items' table to add to the result.
            diversity: From 0 to 1, how hard to re-rank against near-duplicates.
            novelty: From 0 to 1, how far to favour less known items.
            explain: Whether to add `because`: up to three items of the history, those that did most for the score.
                If the items have names, `because_names` has theirs.
            unknown: An unknown user gets `popular` items or, under `raise`, an error.

        Returns:
            The columns `user_id`, `item_id`, `rank` (from 1), `score`, `source` (`personal` or `popular`), with a
            pin `pinned`, and any `name`. Scores compare within one user only, unless the summary says that a ranker
            makes them chances.

        Raises:
            UnknownIdError: A pinned item is unknown, or under `unknown="raise"` a user is.
            SettingError: An argument cannot be used.
            DataError, FileError: The IDs, or a filter's table, cannot be read.

        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).recommend([3, 99], k=1).drop(columns="score")
           user_id item_id  rank    source
        0        3     pot     1  personal
        1       99     tea     1   popular
        """
        options: Any = {
            "rules": rules,
            "columns": columns,
            "diversity": diversity,
            "novelty": novelty,
            "explain": explain,
        }
        return Request.checked(self._model, self._config, users, k, only, exclude, repeats, unknown, **options).table()

    def iter_recommendations(
        self, users: ids.Ids | None = None, k: int = 10, **options: Unpack[RecommendOptions]
    ) -> Iterator[pd.DataFrame]:
        """The rows of `recommend` in chunks, for when they would not all fit in memory.

        Args:
            users, k, **options: As for `recommend`, whose errors it raises.

        Returns:
            DataFrames, each with the lists of a few thousand users.

        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> [len(chunk) for chunk in Recommender().fit(bought).iter_recommendations(k=2, repeats=True)]
        [6]
        """
        return Request.checked(self._model, self._config, users, k, **options).chunks(self._progress)

    def write_recommendations(
        self,
        path: PathLike,
        users: ids.Ids | None = None,
        k: int = 10,
        *,
        raw: bool = False,
        **options: Unpack[RecommendOptions],
    ) -> dict[str, int]:
        """Write the rows of `recommend` to a file as they are made.

        Args:
            path: A `.csv`, `.parquet`, `.jsonl` or `.xlsx` file. Under torchrun it is a folder, into which each
                process writes a Parquet part for its share of the users.
            users, k, **options: As for `recommend`, whose errors it raises.
            raw: Unless it is True, text in a `.csv` that a spreadsheet would run as a formula gets an apostrophe.

        Returns:
            The number of rows from each `source`.

        Raises:
            FileError: The file cannot be written.
            SettingError: The path has none of those extensions, is a filter, or holds a table other than lists.

        >>> import tempfile
        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> model = Recommender().fit(bought)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.write_recommendations(f"{folder}/lists.csv")
        {'personal': 1}
        """
        request, progress = Request.checked(self._model, self._config, users, k, **options), self._progress
        inputs = [value for value in options.values() if isinstance(value, os.PathLike)]
        env = torchrun_env()
        if self._distributed and env.processes > 1:
            path, request = part_path(path, env.rank, env.processes), request.shard(env.rank, env.processes)
            progress = False if env.rank else progress
        return request.write(lists_path(path, inputs), checks.flag("raw", raw), progress)

    def recommend_for(
        self,
        items: Basket,
        k: int = 10,
        *,
        user: ids.Id | None = None,
        events: Events = None,
        repeats: bool | None = None,
        lookalikes: bool = True,
        only: Filter = None,
        exclude: Filter = None,
        rules: GivenRules = None,
        columns: Names = None,
        diversity: float = 0.0,
        novelty: float = 0.0,
        explain: bool = False,
    ) -> pd.DataFrame:
        """The top-k items for what someone is doing now. It counts at once, and the model stays as it is.

        Args:
            items: The basket or visit, oldest item first: a list, or a dict or Series from item to rating. Or else a
                DataFrame of one person's rows in the columns of the fit, which is a history. Unknown items are ignored.
            user: Whose stored history these items come on top of. An unknown user has none.
            events: What was done with the items, such as `view`: one type for all, or one each. By default, the goal.
            repeats: Whether seen items may be recommended. By default the basket's are not, and earlier ones as fitted.
            lookalikes: If False, items named much like one in the basket are left out, such as its other colours.
            k, only, exclude: As for `recommend`, but the filters take no pairs.
            rules, columns, diversity, novelty, explain: As for `recommend`.

        Returns:
            The columns of `recommend`, less `user_id`.

        Raises:
            SettingError: An argument cannot be used.
            DataError, FileError: The basket, or a filter's table, cannot be read.

        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).recommend_for(["tea"], explain=True)[["item_id", "because"]]
          item_id because
        0     pot   [tea]
        """
        model = self._model
        options = ListOptions.checked(model, self._config.rules, k, rules, columns, diversity, novelty, explain)
        filters = Filters.read(model, only, exclude)
        histories = basket_histories(model, [items], [user], [events])
        _, cells = query.recommend_for_baskets(
            model, histories, options, filters, repeats, self._config.repeats, lookalikes
        )
        return pd.DataFrame(cells, copy=False)

    def recommend_for_each(
        self,
        baskets: Baskets,
        k: int = 10,
        *,
        users: Iterable[ids.Id | None] | None = None,
        events: str | Iterable[Events] | None = None,
        repeats: bool | None = None,
        lookalikes: bool = True,
        only: Filter = None,
        exclude: Filter = None,
        rules: GivenRules = None,
        columns: Names = None,
        diversity: float = 0.0,
        novelty: float = 0.0,
        explain: bool = False,
    ) -> pd.DataFrame:
        """As `recommend_for`, for many baskets, and far sooner than one by one.

        Args:
            baskets: A list, dict or Series of baskets, each as for `recommend_for`.
            users, events: Each basket's `user` and `events`, or None: a list in their order, or a dict or Series by
                their keys. A single value holds for all.
            k, repeats, lookalikes, only, exclude: As for `recommend_for`, whose errors it raises.
            rules, columns, diversity, novelty, explain: Likewise.

        Returns:
            The column `basket`, with their positions or keys, and then those of `recommend_for`.

        Raises:
            DataError: A basket is not a list of items, or `users` or `events` do not match the baskets.

        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).recommend_for_each({"A": ["tea"], "B": ["pot"]})[["basket", "item_id"]]
          basket item_id
        0      A     pot
        1      B     tea
        """
        model = self._model
        keys, lists = split_baskets(baskets)
        options = ListOptions.checked(model, self._config.rules, k, rules, columns, diversity, novelty, explain)
        filters = Filters.read(model, only, exclude)
        histories = basket_histories(
            model, lists, for_each_basket("users", users, keys), for_each_basket("events", events, keys)
        )
        owners, cells = query.recommend_for_baskets(
            model, histories, options, filters, repeats, self._config.repeats, lookalikes
        )
        return pd.DataFrame({"basket": keys.take(owners), **cells}, copy=False)

    def rank(
        self,
        candidates: ids.Ids | Source,
        *,
        user: ids.Id | None = None,
        basket: Basket | None = None,
        events: Events = None,
        rules: GivenRules = None,
        columns: Names = None,
    ) -> pd.DataFrame:
        """Put candidates, such as the results of a search, in the order that suits someone.

        Args:
            candidates: Item IDs, or a table or `pathlib.Path` that lists them. A table of (user, item) pairs gives each
                user their own, and then takes no other argument.
            user, basket, events: As `user`, `items` and `events` of `recommend_for`. With neither a known user nor a
                basket, the order is that of popularity.
            rules, columns: As for `recommend`. A pin moves a candidate up, and adds none.

        Returns:
            The columns of `recommend`, with `user_id` only for pairs, and once each candidate that no rule leaves
            out. Seen items have their place, and unknown ones come last, as they were given and with no score.

        Raises:
            SettingError: An argument cannot be used.
            DataError, FileError: The candidates or the basket cannot be read.

        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).rank(["new", "pot"], user=3).item_id.tolist()
        ['pot', 'new']
        """
        model = self._model
        options = ListOptions.checked(model, self._config.rules, checks.MAX_K, rules, columns)
        return rank_candidates(model, candidates, user, basket, events, options)

    def audience(
        self, items: ids.Ids, k: int = 100, *, only: Filter = None, exclude: Filter = None, repeats: bool | None = None
    ) -> pd.DataFrame:
        """The users most likely to choose each item soon, by their tastes and by how active they are.

        Every user is scored, so it takes about as long as lists for all of them. Ask for many items in one call.

        Args:
            items: One ID or many. A new item goes by its features.
            k: The most users for an item.
            only: The users to choose from: IDs, or a table or `pathlib.Path` that lists them.
            exclude: Users to leave out, such as those who want no mail, given likewise.
            repeats: Whether users who have had the item may be chosen; by default, as fitted.

        Returns:
            The columns `item_id`, `user_id`, `rank` (from 1) and `score`. Scores compare across users and items.

        Raises:
            UnknownIdError: An item is unknown.
            SettingError: An argument cannot be used, or the model has only anonymous sessions.
            DataError, FileError: The IDs, or a filter's table, cannot be read.

        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).audience("pot").drop(columns="score")
          item_id  user_id  rank
        0     pot        3     1
        """
        repeats = self._config.repeats if repeats is None else checks.flag("repeats", repeats)
        return audience(self._model, items, checks.list_length(k), only, exclude, repeats)

    def similar_items(
        self,
        items: ids.Ids,
        k: int = 10,
        *,
        only: Filter = None,
        exclude: Filter = None,
        rules: GivenRules = None,
        columns: Names = None,
        diversity: float = 0.0,
    ) -> pd.DataFrame:
        """The items most like each of these, by the cosine of their vectors or, under `neighbours`, by its weights.

        Args:
            items: One ID or many.
            k, only, exclude, rules, columns, diversity: As for `recommend_for`, whose errors it raises.

        Returns:
            The columns `item_id`, `similar_id`, `rank`, `score` and any `name` of the similar item.

        Raises:
            UnknownIdError: An item is unknown.
            SettingError: The method is `popular`.

        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).similar_items("tea").similar_id.tolist()
        ['pot']
        """
        model = self._model if self._model.has_item_weights else self._require_vectors("similar items")
        options = ListOptions.checked(model, self._config.rules, k, rules, columns, diversity)
        return query.similar_items(model, items, options, only, exclude)

    def similar_users(self, users: ids.Ids, k: int = 10) -> pd.DataFrame:
        """The users most like each of these, by the cosine of their vectors.

        Args:
            users: One ID or many.
            k: The length of a list.

        Returns:
            The columns `user_id`, `similar_id`, `rank` and `score`.

        Raises:
            UnknownIdError: A user is unknown.
            SettingError: The method has no vectors.

        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "cup"]})
        >>> Recommender().fit(bought).similar_users(1, k=1).similar_id.tolist()
        [2]
        """
        model = self._require_vectors("similar users")
        return query.similar_users(model, users, checks.list_length(k), self._config.repeats, self._progress)

    def score(self, pairs: Source) -> np.ndarray:
        """Score (user, item) pairs as `recommend` would, but with no filter.

        Args:
            pairs: A table or path with a user and an item column. An unknown user is scored by popularity.

        Returns:
            One score for each row.

        Raises:
            UnknownIdError: An item is unknown.
            DataError, FileError: The pairs cannot be read.

        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).score(pd.DataFrame({"user": [3, 3], "item": ["tea", "pot"]})).shape
        (2,)
        """
        model = self._model
        table = read_pairs(pairs, model.dataset.summary.columns, model.dataset.known_ids)
        IdLookup.find(table["item_id"], model.items, "pairs").require_known("item")
        return query.score_pairs(
            model, model.users.transform(table["user_id"]), model.items.transform(table["item_id"])
        )

    def catalogue(self) -> pd.DataFrame:
        """The items that the model knows, most popular first.

        Returns:
            Indexed by item ID, the number of `users` who have each, and any `name`.

        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).catalogue().users.to_dict()
        {'tea': 3, 'pot': 2}
        """
        model = self._model
        users = model.user_counts[RESERVED:].cpu().numpy()
        items = pd.DataFrame({"users": users}, model.items.categories.rename("item_id"))
        if model.names is not None:
            items["name"] = model.names[RESERVED:]
        return items.sort_values("users", ascending=False, kind="stable")

    def user_vectors(self) -> pd.DataFrame:
        """The users' embeddings. Their dot products with `item_vectors()` give the lists, once seen items are left out.

        A blend's are trained on its lists at the first call, which takes 1 to 3 ms a user. They are
        then kept and saved, until the model is changed.

        Returns:
            One row for each user, indexed by ID.

        Raises:
            SettingError: The method has no vectors.

        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).user_vectors().index.tolist()
        [1, 2, 3]
        """
        model = self._require_vectors("vectors")
        return _as_frame(self._user_table(model), model.users.categories.rename("user_id"))

    def item_vectors(self) -> pd.DataFrame:
        """The items' embeddings. Their cosines are those of `similar_items`.

        Returns:
            One row for each item, indexed by ID.

        Raises:
            SettingError: The method has no vectors.

        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).item_vectors().shape
        (2, 128)
        """
        model = self._require_vectors("vectors")
        return _as_frame(model.item_vectors(), model.items.categories.rename("item_id"))

    def vector_for(self, items: Basket, *, user: ids.Id | None = None, events: Events = None) -> np.ndarray:
        """The vector of a basket, with which an index of `item_vectors()` gives the list of `recommend_for`.

        Args:
            items, user, events: As for `recommend_for`, whose errors it raises.

        Returns:
            One vector, in the space of `user_vectors()`.

        Raises:
            SettingError: The method has no vectors.

        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "cup"]})
        >>> model = Recommender().fit(bought)
        >>> (model.item_vectors() @ model.vector_for(["tea"])).drop("tea").idxmax()
        'pot'
        """
        model = self._require_vectors("vectors")
        histories = basket_histories(model, [items], [user], [events])
        banned = query.banned_for_baskets(histories, None, self._config.repeats)
        return history_vectors(model, histories, banned)[0].cpu().numpy()

    def export(self, folder: PathLike, *, raw: bool = False) -> dict[str, object]:
        """Write IDs, names and vectors as Parquet, and as the TSV files of TensorBoard's projector.

        Args:
            folder: It is made if need be.
            raw: Unless it is True, text in a TSV file that a spreadsheet would run as a formula gets an apostrophe.

        Returns:
            What `space.json` holds: the `space_id`, `dim`, the numbers of `users` and `items`, and the
            `top_10_share` of the model's lists that the vectors give.

        Raises:
            SettingError: The method has no vectors.
            FileError: A file cannot be written.

        >>> import tempfile
        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> model = Recommender().fit(bought)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     facts = model.export(folder)
        ...     facts["top_10_share"], pd.read_parquet(f"{folder}/item_vectors.parquet").columns.tolist()
        (1.0, ['item_id', 'vector'])
        """
        snapshot = copy.copy(self)  # so that an update in another thread cannot come between the tables
        model, raw = snapshot._require_vectors("vectors"), checks.flag("raw", raw)
        make_folder(folder)  # before the work, in case it cannot be made
        items, users = snapshot.item_vectors(), snapshot.user_vectors()
        share = agreement(model, snapshot._user_table(model), self._config.repeats)
        assert model.space is not None
        facts = {"space_id": model.space.id, "dim": items.shape[1], "users": len(users), "items": len(items)}
        facts["top_10_share"] = None if share is None else round(share, 4)
        write_export(folder, items, None if model.names is None else model.names[RESERVED:], users, facts, raw)
        return facts

    def summary(self) -> ModelSummary:
        """The data that was read, any updates, the parts and settings chosen, and their validation scores.

        Returns:
            An object to print, whose `to_dict()` has the same facts.

        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> list(Recommender().fit(bought).summary().to_dict()["parts"])
        ['neighbours', 'als', 'popular']
        """
        return ModelSummary(self._model, self._config)

    def save(self, path: PathLike) -> None:
        """Write one file that holds everything, the users' histories included.

        Args:
            path: It is replaced only once the new file is whole.

        Raises:
            FileError: The file cannot be written, or this model was loaded from it and it has changed since.
            SettingError: The file exists, and is not a model.

        >>> import tempfile
        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> model = Recommender().fit(bought)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/shop.model")
        """
        self._save(path)

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        custom_objects: Iterable[Callable[..., object]] = (),
        device: str | torch.device = "auto",
        progress: bool | None = None,
        distributed: bool = True,
    ) -> Self:
        """Open a file that `save` or the `fit` command wrote, on any device. It runs no code from the file.

        Args:
            path: The model file, of this release or an earlier one.
            custom_objects: Any scorers, tower and loss of your own that it was fitted with. The file has only their
                names. A loss is needed only for `update` and `forget`.
            device, progress, distributed: As for `Recommender`.

        Returns:
            The fitted model.

        Raises:
            FileError: The file cannot be opened.
            ModelFileError: It is damaged, of another kind or from a newer release, or needs one of `custom_objects`.

        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Recommender().fit(pd.DataFrame({"user": [1, 2], "item": ["tea", "pot"]})).save(f"{folder}/shop.model")
        ...     Recommender.load(f"{folder}/shop.model")
        <Recommender 'auto', 2 users, 2 items>
        """
        recommender = cls(device=device, progress=progress, distributed=distributed)
        supplied = methods.by_name([custom_objects] if callable(custom_objects) else custom_objects)
        with recommender._open(path) as state:
            recommender._restore(state, supplied)
            # What is wrong in a setting shows now, and not at some later request.
            users = recommender._model.users.categories
            recommender.recommend([*users[:1], *users[-1:], ""])
            repr(recommender.summary())
        return recommender

    def __repr__(self) -> str:
        if self._fitted is None:
            return f"<Recommender {self._config.label!r}, not fitted>"
        users, items = len(self._fitted.users.categories), len(self._fitted.items.categories)
        return f"<Recommender {self._config.label!r}, {format_count(users, 'user')}, {format_count(items, 'item')}>"

    def _repr_html_(self) -> str | None:
        return None if self._fitted is None else for_a_notebook(self.summary(), repr(self).strip("<>"))

    def _state(self) -> State:
        return {"options": self._config.state(), **({} if self._fitted is None else self._fitted.state())}

    def _code(self) -> list[Any]:
        return methods.custom_objects([self._config.method, self._config.settings])

    def _restore(self, state: State, supplied: Mapping[str, Any] | None = None) -> None:
        self._config = Config.from_state(state["options"], supplied or methods.by_name(self._supplied))
        self._fitted = Model.from_state(state, self._config.scorers, self._device) if "parts" in state else None

    def _train(self, make_model: Callable[[TrainContext], Model], checkpoint: PathLike | None) -> Model:
        """Under torchrun the first process makes the model, and the others share its training and get a copy."""
        group = join_process_group(self._distributed)
        if not group.is_main:
            return Model.from_state(join_training_runs(group, self._device), self._config.scorers, self._device)
        model = make_model(TrainContext(group, None if checkpoint is None else make_folder(checkpoint)))
        if group.size > 1:
            group.broadcast(round_trip(model.state()), self._device)
        return model

    def _earlier_model(self, align_to: object) -> Model | None:
        if isinstance(align_to, str | os.PathLike):
            align_to = self.load(align_to, custom_objects=self._code(), device=self._device, distributed=False)
        if align_to is not None and not isinstance(align_to, Recommender):
            raise SettingError(f"align_to must be a fitted Recommender or its file, not a {type(align_to).__name__}.")
        return None if align_to is None else align_to._model

    def _user_table(self, model: Model) -> torch.Tensor:
        return user_vectors(model, self._config.repeats, self._progress)

    @property
    def _model(self) -> Model:
        return checks.fitted(self, self._fitted)

    def _require_vectors(self, purpose: str) -> Model:
        model = self._model
        if model.space is None:
            raise SettingError(f"The method {self._config.label!r} has no {purpose}. Fit {METHODS_WITH_VECTORS}.")
        return model


def _as_frame(table: torch.Tensor, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(table[RESERVED:].cpu().numpy(), index, copy=True)
