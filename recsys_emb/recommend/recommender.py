"""The public face of recommendation: raw IDs in, DataFrames out."""

import warnings
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb import checks, ids
from recsys_emb.core.devices import resolve_device
from recsys_emb.core.distributed import join_process_group
from recsys_emb.core.encoder import RESERVED, UNKNOWN
from recsys_emb.core.ranking import nearest_by_cosine, nearest_by_weight
from recsys_emb.display import format_count
from recsys_emb.environment import torchrun_env
from recsys_emb.errors import SettingError
from recsys_emb.io.id_lists import read_ids, read_pairs
from recsys_emb.io.interactions import Interactions, as_interactions
from recsys_emb.io.model_file import open_model, round_trip, write_model
from recsys_emb.io.paths import PathLike, make_folder
from recsys_emb.io.table import Source, is_table
from recsys_emb.io.write import part_path, write_export
from recsys_emb.markup import for_a_notebook
from recsys_emb.recommend.config import Options
from recsys_emb.recommend.fit import Extras, fit_model
from recsys_emb.recommend.model import Model, catalogue, item_vectors, user_vectors
from recsys_emb.recommend.query import (
    IdLookup,
    ListOptions,
    Request,
    as_columns,
    filters,
    for_baskets,
    labelled,
    name_column,
    pair_scores,
)
from recsys_emb.recommend.scorers import SparseScorer
from recsys_emb.recommend.scorers.context import TrainContext
from recsys_emb.recommend.scorers.training import follow
from recsys_emb.recommend.summary import ModelSummary
from recsys_emb.recommend.update import updated, without_users

_KIND = "Recommender"


class Recommender:
    """Top-k lists from ratings, purchases or plays.

    `method` is `auto` (a blend, tuned on held-out rows), `two-tower`, `sequence`, `als`, `neighbours` or `popular`.
    `dim` is the width of the vectors. `effort` is how much the search tries: `quick`, `normal` or `thorough`.
    `repeats` lets seen items be recommended again. `liked` is the least rating that counts as a like, by default the
    mean. `settings` are the method's own; those left out are searched. Under torchrun, all processes get the model
    of the first one's data and settings, and share its training, unless not `distributed`.

    >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
    >>> Recommender("neighbours").fit(bought).recommend(3).drop(columns="score")
       user_id item_id  rank    source
    0        3     pot     1  personal
    """

    def __init__(
        self,
        method: str = "auto",
        *,
        dim: int | None = None,
        effort: str = "normal",
        repeats: bool = False,
        liked: float | None = None,
        seed: int = 0,
        device: str | torch.device = "auto",
        progress: bool | None = None,
        distributed: bool = True,
        **settings: Any,
    ) -> None:
        self._options = Options.checked(method, dim, effort, repeats, liked, seed, settings)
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
        item_vectors: Any = None,
        freeze: bool | int | str = "auto",
        checkpoint: PathLike | None = None,
        **columns: Any,
    ) -> Self:
        """Learn from a path, a table or `Interactions`. `columns` are `read_interactions`' keywords.

        `items` and `users` are tables of IDs and features, through which those with no interactions are served too.
        With item names, results gain a `name` column. `item_vectors`, a DataFrame indexed by ID, starts the item
        table; `freeze` holds them still for good, never, or for a number of epochs. `checkpoint` is a folder in which
        `two-tower` and `sequence` keep their latest epoch, and from which the same fit goes on if it is run again.
        """
        ranks = join_process_group(self._distributed)
        if not ranks.is_main:
            self._fitted = Model.from_state(follow(ranks, self._device), self._device)
            return self
        interactions, extras = as_interactions(data, columns), Extras(items, users, item_vectors, freeze)
        training = TrainContext(ranks, None if checkpoint is None else make_folder(checkpoint))
        model = fit_model(interactions, extras, self._options, self._device, self._progress, training)
        if ranks.size > 1:
            ranks.broadcast(round_trip(model.state()), self._device)
        self._fitted = model
        return self

    def update(
        self,
        data: Source | Interactions | None = None,
        *,
        items: Source | None = None,
        users: Source | None = None,
        **columns: Any,
    ) -> Self:
        """Learn from later rows, with the settings and the columns of the fit. Users and items may be new.

        Timed rows that the model has already are skipped. `items` and `users` add to the fit's tables, or change
        their rows. If this raises, the model is as it was.
        """
        tables = {role: table for role, table in (("item", items), ("user", users)) if table is not None}
        self._fitted = updated(self._model, data, tables, columns, self._options, self._progress)
        return self

    def forget(self, users: Any) -> Self:
        """Remove these users' IDs, histories and features. What they taught the item tables stays until a new fit."""
        model = self._model
        if is_table(users):
            users = read_ids(users, "user", model.data.columns, model.users.categories)
        asked = IdLookup.about(ids.in_form_of(users, model.users.categories), model.users)
        if unknown := asked.unknown_in_words("user"):
            warnings.warn(unknown, stacklevel=2)
        self._fitted = without_users(model, asked.rows[asked.rows != UNKNOWN])
        return self

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        *,
        only: Any = None,
        exclude: Any = None,
        repeats: bool | None = None,
        diversity: float = 0.0,
        explain: bool = False,
        unknown: str = "popular",
    ) -> pd.DataFrame:
        """`user_id, item_id, rank, score, source` for one user, many, or all.

        `only` is a list of items, and `exclude` a list of items or a DataFrame of (user, item) pairs. An
        unknown user gets popular items, with `source` saying so, or an error under `unknown="raise"`.
        `diversity`, from 0 to 1, re-ranks against near-duplicates. `explain` adds `because`: up to three items of
        the history, those that did most for the score.
        """
        return self._request(users, k, only, exclude, repeats, diversity, explain, unknown).table()

    def iter_recommendations(self, users: Any = None, k: int = 10, **options: Any) -> Iterator[pd.DataFrame]:
        """The rows of `recommend`, whose `options` it takes, for a few thousand users at a time."""
        return self._request(users, k, **options).runs(self._progress)

    def write_recommendations(
        self, path: PathLike, users: Any = None, k: int = 10, *, raw: bool = False, **options: Any
    ) -> dict[str, int]:
        """Write those rows as they are made, to `.csv`, `.parquet`, `.jsonl` or `.xlsx`, and count them by `source`.

        In a `.csv`, text that a spreadsheet would run as a formula gets a leading apostrophe, unless `raw`. Under
        torchrun, `path` is a folder, into which each process writes a Parquet part for its share of the users.
        """
        request, progress = self._request(users, k, **options), self._progress
        if self._distributed and (share := torchrun_env()).processes > 1:
            path, request = part_path(path, share.rank, share.processes), request.share(share.rank, share.processes)
            progress = False if share.rank else progress
        return request.write(path, checks.flag("raw", raw), progress)

    def recommend_for(
        self,
        items: Any,
        k: int = 10,
        *,
        only: Any = None,
        exclude: Any = None,
        diversity: float = 0.0,
        explain: bool = False,
    ) -> pd.DataFrame:
        """`item_id, rank, score, source` for an anonymous basket, given oldest item first.

        The basket's own items never come back, and unknown ones are ignored.
        """
        model = self._model
        _, columns = for_baskets(model, [items], ListOptions.checked(k, diversity, explain, model), only, exclude)
        return pd.DataFrame(columns, copy=False)

    def recommend_for_each(
        self,
        baskets: Any,
        k: int = 10,
        *,
        only: Any = None,
        exclude: Any = None,
        diversity: float = 0.0,
        explain: bool = False,
    ) -> pd.DataFrame:
        """As `recommend_for`, for a list, dict or Series of baskets. The column `basket` has their places or keys."""
        model, (keys, baskets) = self._model, labelled(baskets)
        owners, columns = for_baskets(model, baskets, ListOptions.checked(k, diversity, explain, model), only, exclude)
        return pd.DataFrame({"basket": keys.take(owners), **columns}, copy=False)

    def similar_items(self, items: Any, k: int = 10, *, only: Any = None, exclude: Any = None) -> pd.DataFrame:
        """`item_id, similar_id, rank, score`: the cosine of the item vectors, or under `neighbours` its weights."""
        model, k = self._model, checks.list_length(k)
        asked = IdLookup.about(items, model.items).all_known("item")
        allowed, first = filters(model, only, exclude)[0], model.blend.components[0].scorer
        if model.vector_component is None and isinstance(first, SparseScorer):
            lists = nearest_by_weight(first.table, self._rows(asked), k, allowed)
        else:
            self._having("similar items")
            lists = nearest_by_cosine(model.item_directions, self._rows(asked), k, allowed)
        owners, columns = as_columns(lists, "similar_id", model.items.categories)
        return pd.DataFrame({"item_id": asked.labels.take(owners), **columns, **name_column(model, lists)})

    def similar_users(self, users: Any, k: int = 10) -> pd.DataFrame:
        """`user_id, similar_id, rank, score`: the cosine of the user vectors."""
        model, k = self._having("similar users"), checks.list_length(k)
        asked = IdLookup.about(users, model.users).all_known("user")
        allowed = torch.arange(len(model.users), device=model.device) >= RESERVED
        lists = nearest_by_cosine(model.user_directions, self._rows(asked), k, allowed)
        owners, columns = as_columns(lists, "similar_id", model.users.categories)
        return pd.DataFrame({"user_id": asked.labels.take(owners), **columns})

    def score(self, pairs: Source) -> np.ndarray:
        """The score of each row of a (user, item) table, as `recommend` would give it but with no filter."""
        model = self._model
        table = read_pairs(pairs, model.data.columns, model.known)
        IdLookup.about(table["item_id"], model.items).all_known("item")
        users, items = model.users.transform(table["user_id"]), model.items.transform(table["item_id"])
        return pair_scores(model, users, items)

    def catalogue(self) -> pd.DataFrame:
        """Indexed by item ID, most popular first: the number of `users` who have each, and any `name`."""
        return catalogue(self._model)

    def user_vectors(self) -> pd.DataFrame:
        """Indexed by user ID."""
        return user_vectors(self._having("vectors"))

    def item_vectors(self) -> pd.DataFrame:
        """Indexed by item ID."""
        return item_vectors(self._having("vectors"))

    def export(self, folder: PathLike, *, raw: bool = False) -> None:
        """Write IDs, names and vectors into `folder`: as Parquet, and as the TSV files of TensorBoard's projector.

        In the latter, text that a spreadsheet would run as a formula gets a leading apostrophe, unless `raw`.
        """
        model = self._having("vectors")
        names = None if model.names is None else model.names[RESERVED:]
        write_export(folder, item_vectors(model), names, user_vectors(model), checks.flag("raw", raw))

    def summary(self) -> ModelSummary:
        """The data that was read, and the parts, settings and validation scores of the model."""
        return ModelSummary(self._model, self._options)

    def save(self, path: PathLike) -> None:
        """Write one file that holds everything, the users' histories included."""
        write_model(path, _KIND, {"options": asdict(self._options), **self._model.state()})

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        device: str | torch.device = "auto",
        progress: bool | None = None,
        distributed: bool = True,
    ) -> Self:
        recommender = cls(device=device, progress=progress, distributed=distributed)
        with open_model(path, _KIND) as state:
            recommender._options = Options.checked(**state["options"])
            recommender._fitted = model = Model.from_state(state, recommender._device)
            # What is wrong in a setting shows now, and not at some later request.
            recommender.recommend([*model.users.categories[:1], *model.users.categories[-1:], ""])
            repr(recommender.summary())
        return recommender

    def __repr__(self) -> str:
        if self._fitted is None:
            return f"<Recommender {self._options.method!r}, not fitted>"
        users, items = len(self._fitted.users.categories), len(self._fitted.items.categories)
        return f"<Recommender {self._options.method!r}, {format_count(users, 'user')}, {format_count(items, 'item')}>"

    def _repr_html_(self) -> str | None:
        return None if self._fitted is None else for_a_notebook(self.summary(), repr(self).strip("<>"))

    @property
    def _model(self) -> Model:
        return checks.fitted(self, self._fitted)

    def _request(self, *arguments: Any, **options: Any) -> Request:
        return Request.checked(self._model, self._options.repeats, *arguments, **options)

    def _rows(self, asked: IdLookup) -> Tensor:
        return torch.from_numpy(asked.rows).to(self._device)

    def _having(self, wanted: str) -> Model:
        """The model, if it has the vectors that what is `wanted` takes."""
        model = self._model
        if model.vector_component is None:
            raise SettingError(
                f"The method {self._options.method!r} has no {wanted}. Fit auto, als, two-tower or sequence."
            )
        return model
