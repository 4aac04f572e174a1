"""The calls of a `Recommender` that give lists and scores."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias, Unpack

import numpy as np
import pandas as pd

from recsys_emb import checks, ids
from recsys_emb.core.devices import reports_full_gpu
from recsys_emb.core.encoder import RESERVED
from recsys_emb.environment import torchrun_env
from recsys_emb.io.id_lists import read_pairs
from recsys_emb.io.paths import PathLike
from recsys_emb.io.sources import Source
from recsys_emb.io.write import lists_path, part_path
from recsys_emb.recommend import query
from recsys_emb.recommend.audience import audience
from recsys_emb.recommend.baskets import Basket, Baskets, Events, basket_histories, for_each_basket, split_baskets
from recsys_emb.recommend.config import Config
from recsys_emb.recommend.filters import Filter, Filters
from recsys_emb.recommend.lookup import IdLookup
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.query import RecommendOptions, Request
from recsys_emb.recommend.rank import rank_candidates, search_items
from recsys_emb.recommend.rule_syntax import GivenRules
from recsys_emb.recommend.selection import ListOptions

Names: TypeAlias = str | Iterable[str] | None


@reports_full_gpu
class ListCalls:
    """A base of `Recommender`, which sets these attributes."""

    _config: Config
    _fitted: Model | None
    _progress: bool | None
    _distributed: bool

    @property
    def _model(self) -> Model:
        return checks.fitted(self, self._fitted)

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
        exact: bool = False,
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
            exact: Whether to score every item. Otherwise, with 200,000 items or more and faiss installed, only those
                that an index and the history propose are scored.
            unknown: An unknown user gets `popular` items or, under `raise`, an error.

        Returns:
            The columns `user_id`, `item_id`, `rank` (from 1), `score`, `source` (`personal` or `popular`), with a
            pin `pinned`, and any `name`. Scores compare within one user only, unless the summary says that a ranker
            makes them chances.

        Raises:
            UnknownIdError: A pinned item is unknown, or under `unknown="raise"` a user is.
            SettingError: An argument cannot be used.
            DataError, FileError: The IDs, or a filter's table, cannot be read.

        >>> from recsys_emb import Recommender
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
            "exact": exact,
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

        >>> from recsys_emb import Recommender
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
        >>> from recsys_emb import Recommender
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
        exact: bool = False,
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
            rules, columns, diversity, novelty, explain, exact: As for `recommend`.

        Returns:
            The columns of `recommend`, less `user_id`.

        Raises:
            SettingError: An argument cannot be used.
            DataError, FileError: The basket, or a filter's table, cannot be read.

        >>> from recsys_emb import Recommender
        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).recommend_for(["tea"], explain=True)[["item_id", "because"]]
          item_id because
        0     pot   [tea]
        """
        model = self._model
        options = ListOptions.checked(model, self._config.rules, k, rules, columns, diversity, novelty, explain, exact)
        filters = Filters.read(model, only, exclude)
        histories = basket_histories(model, [items], [user], [events])
        _, cells = query.recommend_for_baskets(
            model, histories, options, filters, repeats, self._config.repeats, lookalikes
        )
        return query.as_table(cells)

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
        exact: bool = False,
    ) -> pd.DataFrame:
        """As `recommend_for`, for many baskets, and far sooner than one by one.

        Args:
            baskets: A list, dict or Series of baskets, each as for `recommend_for`.
            users, events: Each basket's `user` and `events`, or None: a list in their order, or a dict or Series by
                their keys. A single value holds for all.
            k, repeats, lookalikes, only, exclude: As for `recommend_for`, whose errors it raises.
            rules, columns, diversity, novelty, explain, exact: Likewise.

        Returns:
            The column `basket`, with their positions or keys, and then those of `recommend_for`.

        Raises:
            DataError: A basket is not a list of items, or `users` or `events` do not match the baskets.

        >>> from recsys_emb import Recommender
        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).recommend_for_each({"A": ["tea"], "B": ["pot"]})[["basket", "item_id"]]
          basket item_id
        0      A     pot
        1      B     tea
        """
        model = self._model
        keys, lists = split_baskets(baskets)
        options = ListOptions.checked(model, self._config.rules, k, rules, columns, diversity, novelty, explain, exact)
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

        >>> from recsys_emb import Recommender
        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).rank(["new", "pot"], user=3).item_id.tolist()
        ['pot', 'new']
        """
        model = self._model
        options = ListOptions.checked(model, self._config.rules, checks.MAX_K, rules, columns)
        return rank_candidates(model, candidates, user, basket, events, options)

    def search(self, query: str, k: int = 10, *, user: ids.Id | None = None, columns: Names = None) -> pd.DataFrame:
        """Find items by name, ID, or the text of their other columns, such as genres. Rules do not apply.

        Case, width, accents, kana, punctuation, plurals and one slip in a word are forgiven.

        Args:
            query: Words that must all match, in at most 200 characters. An empty query matches every item.
            k: The most items to give.
            user: Whose tastes order the matches that are equally close. Otherwise the most popular come first.
            columns: Columns of the items' table to add to the result.

        Returns:
            The columns `item_id`, `rank` and any `name`: first a whole name, then that ID, then whole words, and then
            parts of words. Its `attrs["total"]` is the number of all the matches.

        Raises:
            SettingError: An argument cannot be used.

        >>> from recsys_emb import Recommender
        >>> bought = pd.DataFrame({"user": [1, 1, 2], "item": ["Red mug, large", "Red mug", "Red mug, large"]})
        >>> Recommender().fit(bought).search("red mugs").item_id.tolist()
        ['Red mug', 'Red mug, large']
        """
        model = self._model
        return search_items(model, query, user, ListOptions.checked(model, {}, k, columns=columns))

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
            The columns `item_id`, `user_id`, `rank` (from 1) and `score`. Scores compare across users.

        Raises:
            UnknownIdError: An item is unknown.
            SettingError: An argument cannot be used, or the model has only anonymous sessions.
            DataError, FileError: The IDs, or a filter's table, cannot be read.

        >>> from recsys_emb import Recommender
        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).audience("pot").drop(columns="score")
          item_id  user_id  rank
        0     pot        3     1
        """
        repeats = self._config.repeats if repeats is None else checks.flag("repeats", repeats)
        return audience(self._model, items, checks.list_length(k), only, exclude, repeats)

    def score(self, pairs: Source) -> np.ndarray:
        """Score (user, item) pairs as `recommend` would, but with no filter.

        Args:
            pairs: A table or path with a user and an item column. An unknown user is scored by popularity.

        Returns:
            One score for each row.

        Raises:
            UnknownIdError: An item is unknown.
            DataError, FileError: The pairs cannot be read.

        >>> from recsys_emb import Recommender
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

        >>> from recsys_emb import Recommender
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
