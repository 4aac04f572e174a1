"""`RatingModel`, the public face of predicting ratings."""

from __future__ import annotations

import copy
import logging
from dataclasses import asdict
from typing import Any, Self, Unpack

import numpy as np
import torch

from recsys_emb import checks
from recsys_emb.core.devices import GPU_ROWS, reports_full_gpu
from recsys_emb.core.encoder import UNKNOWN
from recsys_emb.display import escape_controls, format_count
from recsys_emb.errors import DataError, UnknownIdError, option
from recsys_emb.ids import Ids
from recsys_emb.io.id_lists import read_pairs_at_times
from recsys_emb.io.interactions import Interactions, ReadOptions, as_interactions
from recsys_emb.io.model_file import State
from recsys_emb.io.paths import PathLike
from recsys_emb.io.sources import Source
from recsys_emb.io.summary import DataSummary
from recsys_emb.markup import Displayed, for_a_notebook
from recsys_emb.recommend.ratings.fitted import FittedBPMF
from recsys_emb.recommend.side_features import describe_tables
from recsys_emb.recommend.summary import describe_updates
from recsys_emb.recommend.updatable import UpdatableModel, side_tables
from recsys_emb.recommend.update import add, read_rows

logger = logging.getLogger(__name__)

MAX_DIM = 256


@reports_full_gpu
class RatingModel(UpdatableModel):
    """Predicts ratings from biases, vectors, what each user chose to rate, times and features. It needs no tuning.

    Before a fit, its other calls raise `NotFittedError`.

    Args:
        dim: The width of the vectors, at most 256. By default it is 15, or 31 from 500,000 pairs.
        seed: Makes a fit repeatable.
        device: `auto` (a GPU, if there is one and the data is large), `cpu`, `cuda` or `cuda:N`.
        progress: Whether to show a progress bar; by default, only on a terminal or in a notebook.

    Raises:
        SettingError: An argument cannot be used.

    >>> RatingModel(dim=8, seed=1)
    <RatingModel, not fitted>
    """

    _kind = "RatingModel"

    def __init__(
        self,
        *,
        dim: int | None = None,
        seed: int = 0,
        device: str | torch.device = "auto",
        progress: bool | None = None,
    ) -> None:
        self._dim = None if dim is None else checks.whole_number("dim", dim, most=MAX_DIM)
        self._seed = checks.seed_number(seed)
        self._set_device(device)
        self._progress = progress
        self._fitted: FittedBPMF | None = None
        self._time_format: str | None = None

    def fit(
        self,
        data: Source | Interactions,
        *,
        items: Source | None = None,
        users: Source | None = None,
        **columns: Unpack[ReadOptions],
    ) -> Self:
        """Learn from ratings, on any scale. Of a repeated pair, the latest rating stands.

        Args:
            data: A path, a DataFrame or `Interactions`.
            items, users: Tables of features, with a row for each ID.
            **columns: The keywords of `read_interactions`.

        Returns:
            This model.

        Raises:
            DataError: The data has no ratings, or a table matches none of its IDs.
            FileError: A file cannot be opened.

        >>> import pandas as pd
        >>> stars = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": list("ababa"), "rating": [5, 1, 5, 2, 4]})
        >>> RatingModel().fit(stars)
        <RatingModel, 3 users, 2 items>
        """
        with self._lock:
            rows, tables = rated_rows(as_interactions(data, columns)), side_tables(items, users)
            device = self._device_to_fit_on(len(rows) >= GPU_ROWS)
            logger.info("Fitting a RatingModel on %d rows, on %s", len(rows), device)
            self._fitted = FittedBPMF.fit(rows, tables, self._dim, self._seed, device, self._progress)
            self._device = device
            self._time_format, self._loaded_from = columns.get("time_format"), None
        return self

    def update(
        self,
        data: Source | Interactions | None = None,
        *,
        items: Source | None = None,
        users: Source | None = None,
        **columns: Unpack[ReadOptions],
    ) -> Self:
        """Add later ratings, and sample again from all of them. If this raises, the model is as it was.

        Args:
            data, items, users, **columns: As for `Recommender.update`.

        Returns:
            This model.

        Raises:
            DataError: The rows are malformed, lack a column that the fit had, or are rated on another scale.
            SettingError: Nothing is given, or the model is from a file of format version 1, which has no ratings.
            FileError: A file cannot be opened.

        >>> import pandas as pd
        >>> model = RatingModel().fit(pd.DataFrame({"user": [1, 2], "item": "tea", "rating": [5, 3]}))
        >>> model.update(pd.DataFrame({"user": [3], "item": ["pot"], "rating": [4]}))
        <RatingModel, 3 users, 2 items>
        """
        with self._lock:
            model, tables = self._model.require_ratings(), side_tables(items, users)
            rows = read_rows(model.dataset, data, columns, tables)
            addition = add(model.dataset, None if rows is None else rated_rows(rows), tables, text_models={})
            self._fitted = model.with_dataset(addition.dataset, not addition.is_empty, self._progress)
        return self

    def forget(self, users: Ids | Source, *, unknown: str = "raise") -> Self:
        """Remove users, or some of their ratings, and sample again without them. No later update brings them back.

        Args:
            users, unknown: As for `Recommender.forget`.

        Returns:
            This model.

        Raises:
            UnknownIdError: A user or pair is unknown.
            DataError, FileError: The table cannot be read, or no rating would be left.
            SettingError: An argument cannot be used.

        >>> import pandas as pd
        >>> RatingModel().fit(pd.DataFrame({"user": [1, 2], "item": ["tea", "pot"], "rating": [5, 3]})).forget(2)
        <RatingModel, 1 user, 1 item>
        """
        with self._lock:
            self._fitted = self._model.forget(users, unknown, self._progress)
        return self

    def predict(self, pairs: Source, *, time_format: str | None = None) -> np.ndarray:
        """Predict ratings. An unknown user or item is taken for a typical new one, which leaves the other's bias.

        Args:
            pairs: A table of users, items and perhaps times.
            time_format: The format of its times, if not that of the fit.

        Returns:
            A rating for each row, within the range of the fitted ratings.

        Raises:
            DataError: The table does not hold (user, item) pairs.
            UnknownIdError: The model knows none of its users and none of its items.
            FileError: A file cannot be opened.

        >>> import pandas as pd
        >>> stars = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": list("ababa"), "rating": [5, 1, 5, 2, 4]})
        >>> liked, disliked = RatingModel().fit(stars).predict(pd.DataFrame({"user": 3, "item": ["a", "b"]}))
        >>> bool(1 <= disliked < liked <= 5)
        True
        """
        model = self._model
        dataset, time_format = model.dataset, time_format or self._time_format
        frame = read_pairs_at_times(
            pairs, dataset.summary.columns, dataset.known_ids, time_format, dataset.schema.time_style
        )
        if len(frame) and all(
            (table.encoder.transform(frame[f"{role}_id"]) == UNKNOWN).all() for role, table in dataset.tables.items()
        ):
            user, item = frame[["user_id", "item_id"]].astype(object).iloc[0]
            raise UnknownIdError(
                f"The model knows none of these users (such as {user!r:.80}) and none of these items (such as "
                f"{item!r:.80}), so it could only give the mean rating. Check which column is which."
            )
        return model.predict(frame)

    def summary(self) -> RatingSummary:
        """Describe the data that was read, and what became of the side tables.

        Returns:
            A summary to print, or to take as plain data with `to_dict()`.

        >>> import pandas as pd
        >>> model = RatingModel().fit(pd.DataFrame({"user": [1, 2], "item": "tea", "rating": [5, 3]}))
        >>> model.summary().to_dict()["ratings"]["mean"]
        4.0
        """
        return RatingSummary(self._model)

    def save(self, path: PathLike) -> None:
        """Write the model to one file, the ratings included.

        Args:
            path: The file to write or replace.

        Raises:
            FileError: It cannot be written, or this model was loaded from it and it has changed since.
            SettingError: It exists, and is not a model.

        >>> import tempfile, pandas as pd
        >>> model = RatingModel().fit(pd.DataFrame({"user": [1, 2], "item": "tea", "rating": [5, 3]}))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/stars.model")
        """
        self._save(path)

    @classmethod
    def load(cls, path: PathLike, *, device: str | torch.device = "auto") -> Self:
        """Read a model that `save` wrote.

        Args:
            path: The model file.
            device: Where the model is to run.

        Returns:
            The fitted model.

        Raises:
            ModelFileError: The file is damaged, or holds another kind of model.
            FileError: It cannot be opened.

        >>> import tempfile, pandas as pd
        >>> model = RatingModel().fit(pd.DataFrame({"user": [1, 2], "item": "tea", "rating": [5, 3]}))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/stars.model")
        ...     RatingModel.load(f"{folder}/stars.model")
        <RatingModel, 2 users, 1 item>
        """
        model = cls(device=device)
        with model._open(path) as state:
            model._dim = None if state["dim"] is None else checks.whole_number("dim", state["dim"], most=MAX_DIM)
            model._seed = checks.seed_number(state["facts"]["seed"])
            model._restore(state)
            repr(model.summary())  # so that damaged facts fail here, as a ModelFileError
        return model

    def __repr__(self) -> str:
        if self._fitted is None:
            return "<RatingModel, not fitted>"
        facts = self._fitted.facts
        return f"<RatingModel, {format_count(facts['users'], 'user')}, {format_count(facts['items'], 'item')}>"

    def _repr_html_(self) -> str | None:
        return None if self._fitted is None else for_a_notebook(self.summary(), repr(self).strip("<>"))

    def _state(self) -> State:
        settings = {"dim": self._dim, "time_format": self._time_format}
        return settings if self._fitted is None else settings | self._fitted.state()

    def _restore(self, state: State) -> None:
        self._time_format = state["time_format"]
        self._fitted = FittedBPMF.from_state(state, self._device) if "facts" in state else None

    @property
    def _model(self) -> FittedBPMF:
        return checks.fitted(self, self._fitted)


class RatingSummary(Displayed):
    """What a `RatingModel` was fitted on. Print it, or take the same facts from `to_dict()`."""

    def __init__(self, model: FittedBPMF) -> None:
        self._facts: State = model.facts | {"data": model.dataset.summary.to_dict(), **asdict(model.dataset.stats)}

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._facts)

    def __repr__(self) -> str:
        facts = self._facts
        scale = facts["ratings"]
        lines = [
            str(DataSummary(**facts["data"])),
            *describe_updates(facts),
            f"Fitted on: {format_count(facts['pairs'], 'distinct pair')}, at {facts['dim']} dimensions",
            f"Ratings: {scale['lowest']:g} to {scale['highest']:g}, with a mean of {scale['mean']:.4g}",
        ]
        return escape_controls("\n".join([*lines, *describe_tables(facts["tables"])]))


def rated_rows(data: Interactions) -> Interactions:
    """Rows that were not rated, or have no user, have nothing to teach."""
    if "rating" not in data.frame:
        raise DataError(f"There are no ratings to predict. Name their column with {option('rating')}.")
    if data.frame["user_id"].isna().all() and len(data):
        raise DataError(f"Ratings are predicted for users, and these rows have none. Name them with {option('user')}.")
    data = data.without(data.events["user_id"].isna().to_numpy(), "blank user")
    return data.without(data.events["rating"].isna().to_numpy(), "not rated")
