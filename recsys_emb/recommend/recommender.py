"""The public face of recommendation: making, changing and saving a model.

What it can be asked is in `list_calls.py` and `vector_calls.py`: raw IDs in, DataFrames out.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Self, Unpack

import torch

from recsys_emb import checks, ids
from recsys_emb.core.devices import GPU_ROWS, reports_full_gpu
from recsys_emb.core.distributed import ProcessGroup, join_process_group
from recsys_emb.core.pretrained import KeyedVectors
from recsys_emb.display import format_count
from recsys_emb.errors import SettingError
from recsys_emb.features.vectors import TextModel
from recsys_emb.io.interactions import Interactions, ReadOptions
from recsys_emb.io.model_file import State, round_trip
from recsys_emb.io.paths import PathLike, make_folder
from recsys_emb.io.sources import Source
from recsys_emb.markup import for_a_notebook
from recsys_emb.recommend import methods
from recsys_emb.recommend.baskets import Events
from recsys_emb.recommend.config import Config
from recsys_emb.recommend.fit import fit_model
from recsys_emb.recommend.forget import erase, read_request
from recsys_emb.recommend.methods import Method
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.refit import refit_model
from recsys_emb.recommend.relearn import learn_addition, learn_erasure
from recsys_emb.recommend.rule_syntax import GivenRules, rules_to_save
from recsys_emb.recommend.rules import check_saved_rules
from recsys_emb.recommend.scorers.context import TrainContext
from recsys_emb.recommend.summary import ModelSummary
from recsys_emb.recommend.updatable import UpdatableModel, side_tables
from recsys_emb.recommend.update import add, read_rows
from recsys_emb.recommend.vector_calls import VectorCalls
from recsys_emb.recommend.workers import Workers


@reports_full_gpu
class Recommender(VectorCalls, UpdatableModel):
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
        text_models: A dict from a column of `items` to the language model that embeds it: the name or folder of a
            sentence-transformers model, or a function from a list of texts to their vectors.
        seed: On a CPU, the same data, seed and number of threads give the same model.
        device: `auto` (a GPU, if there is one and the data is large), `cpu`, `cuda` or `cuda:N`.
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
    _copies_to_all_ranks = True  # the command only saves the model, so there the others need no room for it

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
        text_models: Mapping[str, TextModel] | None = None,
        seed: int = 0,
        device: str | torch.device = "auto",
        progress: bool | None = None,
        distributed: bool = True,
        **settings: object,
    ) -> None:
        self._config = Config.checked(
            method, dim, effort, repeats, liked, seed, settings, goal, negative, ranker, rules, text_models
        )
        self._set_device(device)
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

        >>> import pandas as pd
        >>> sales = pd.DataFrame({"who": [1, 1, 2], "what": ["tea", "pot", "tea"]})
        >>> Recommender().fit(sales, user="who", item="what")
        <Recommender 'auto', 2 users, 2 items>
        """

        group = join_process_group(self._distributed)

        def device_for(rows: int) -> torch.device:
            return self._device_to_fit_on(is_large=rows >= GPU_ROWS or group.size > 1)

        def make_model(training: TrainContext) -> Model:
            earlier, tables = self._earlier_model(align_to), side_tables(items, users)
            config, progress = self._config, self._progress
            return fit_model(
                data, columns, tables, item_vectors, freeze, earlier, config, device_for, progress, training
            )

        with self._lock:
            self._train(make_model, checkpoint, group, device_for(0))
            self._loaded_from = None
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
            items, users: Tables that renew the model's, as in `update`. An ID that is then in neither its table nor
                `data` goes.
            item_vectors: Those of the fit, if it had any.
            checkpoint: As for `fit`.
            **columns: The keywords of `read_interactions`, where this file differs from the fit's.

        Returns:
            Itself.

        Raises:
            DataError: The rows are malformed, lack a column that the fit had, or have none of the model's items.
            SettingError: Something is given that the model was fitted without, or `item_vectors` are missing.
            FileError: A file cannot be opened.

        >>> import pandas as pd
        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).refit(bought[2:])
        <Recommender 'auto', 2 users, 2 items>
        """

        def make_model(training: TrainContext) -> Model:
            tables = side_tables(items, users)
            return refit_model(self._model, data, columns, tables, item_vectors, self._config, self._progress, training)

        with self._lock:
            device = self._model.device
            self._train(make_model, checkpoint, join_process_group(self._distributed), device)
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

        >>> import pandas as pd
        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> Recommender().fit(bought).update(pd.DataFrame({"user": [4], "item": ["cup"]}))
        <Recommender 'auto', 4 users, 3 items>
        """
        with self._lock:
            model, tables = self._model, side_tables(items, users)
            rows = read_rows(model.dataset, data, columns, tables)
            addition = add(model.dataset, rows, tables, self._config.text_models, keeps_item_table=True)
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

        >>> import pandas as pd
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

        >>> import pandas as pd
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

    def summary(self) -> ModelSummary:
        """The data that was read, any updates, the parts and settings chosen, and their validation scores.

        Returns:
            An object to print, whose `to_dict()` has the same facts.

        >>> import pandas as pd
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

        >>> import tempfile, pandas as pd
        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "pot", "tea", "pot", "tea"]})
        >>> model = Recommender().fit(bought)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/shop.model")
        """
        with self._lock:
            summary = self.summary()
            self._save(path, {"text": str(summary), "facts": summary.to_dict()})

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
            custom_objects: Any scorers, tower, loss and text models of your own that it was fitted with. The file has
                only their names. A loss or a text model is needed only to learn more.
            device, progress, distributed: As for `Recommender`.

        Returns:
            The fitted model.

        Raises:
            FileError: The file cannot be opened.
            ModelFileError: It is damaged, of another kind or from a newer release, or needs one of `custom_objects`.

        >>> import tempfile, pandas as pd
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
            recommender.recommend([*users[:1], *users[-1:], ""], exact=True)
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
        return methods.custom_objects([self._config.method, self._config.settings, self._config.text_models])

    def _restore(self, state: State, supplied: Mapping[str, Any] | None = None) -> None:
        self._config = Config.from_state(state["options"], supplied or methods.by_name(self._supplied))
        self._fitted = Model.from_state(state, self._config.scorers, self._device) if "parts" in state else None

    def _train(
        self,
        make_model: Callable[[TrainContext], Model],
        checkpoint: PathLike | None,
        group: ProcessGroup,
        device: torch.device,
    ) -> None:
        """Under torchrun the first process makes the model. The others help, on their `device`, and get a copy."""
        workers = Workers(group, self._config.scorers, device) if group.size > 1 else None
        if workers is not None and not group.is_main:
            if (state := workers.serve()) is not None:
                self._fitted, self._device = Model.from_state(state, self._config.scorers, device), device
            return
        model = make_model(TrainContext(workers, None if checkpoint is None else make_folder(checkpoint)))
        if workers is not None:
            group.broadcast(round_trip(model.state()) if self._copies_to_all_ranks else None, device)
        self._fitted, self._device = model, model.device

    def _earlier_model(self, align_to: object) -> Model | None:
        if isinstance(align_to, str | os.PathLike):
            align_to = self.load(align_to, custom_objects=self._code(), device=self._device, distributed=False)
        if align_to is not None and not isinstance(align_to, Recommender):
            raise SettingError(f"align_to must be a fitted Recommender or its file, not a {type(align_to).__name__}.")
        return None if align_to is None else align_to._model
