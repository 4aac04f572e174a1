"""The calls of a `Recommender` that give vectors, or go by them."""

from __future__ import annotations

import copy

import numpy as np
import pandas as pd
import torch

from recsys_emb import checks, ids
from recsys_emb.core.devices import reports_full_gpu
from recsys_emb.core.encoder import RESERVED
from recsys_emb.errors import SettingError
from recsys_emb.io.paths import PathLike, make_folder
from recsys_emb.io.write import write_export
from recsys_emb.recommend import query
from recsys_emb.recommend.baskets import Basket, Events, basket_histories
from recsys_emb.recommend.config import METHODS_WITH_VECTORS
from recsys_emb.recommend.filters import Filter
from recsys_emb.recommend.list_calls import ListCalls, Names
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.rule_syntax import GivenRules
from recsys_emb.recommend.selection import ListOptions
from recsys_emb.recommend.vectors.users import agreement, history_vectors, user_vectors


@reports_full_gpu
class VectorCalls(ListCalls):
    """A base of `Recommender`."""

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

        >>> from recsys_emb import Recommender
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

        >>> from recsys_emb import Recommender
        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "cup"]})
        >>> Recommender().fit(bought).similar_users(1, k=1).similar_id.tolist()
        [2]
        """
        model = self._require_vectors("similar users")
        return query.similar_users(model, users, checks.list_length(k), self._config.repeats, self._progress)

    def user_vectors(self) -> pd.DataFrame:
        """The users' embeddings. Their dot products with `item_vectors()` give the lists, once seen items are left out.

        A blend's are trained on its lists at the first call, which takes 1 to 3 ms a user. They are
        then kept and saved, until the model is changed.

        Returns:
            One row for each user, indexed by ID.

        Raises:
            SettingError: The method has no vectors.

        >>> from recsys_emb import Recommender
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

        >>> from recsys_emb import Recommender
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

        >>> from recsys_emb import Recommender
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
        >>> from recsys_emb import Recommender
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

    def _user_table(self, model: Model) -> torch.Tensor:
        return user_vectors(model, self._config.repeats, self._progress)

    def _require_vectors(self, purpose: str) -> Model:
        model = self._model
        if model.space is None:
            raise SettingError(f"The method {self._config.label!r} has no {purpose}. Fit {METHODS_WITH_VECTORS}.")
        return model


def _as_frame(table: torch.Tensor, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(table[RESERVED:].cpu().numpy(), index, copy=True)
