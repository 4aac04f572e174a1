"""A fitted rating model: BPMF's tables for a dataset, learning them again when that changes, and their saved state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb.core.devices import require_memory
from recsys_emb.errors import DataError, SettingError, TrainingError, option
from recsys_emb.features.column_bags import ColumnBags
from recsys_emb.ids import ID_ROLES
from recsys_emb.io.interactions import Interactions
from recsys_emb.io.model_file import State, require_valid
from recsys_emb.io.sources import Source
from recsys_emb.recommend.dataset import Dataset, EntityTable
from recsys_emb.recommend.forget import Erasure, erase, read_request
from recsys_emb.recommend.migrations import upgrade_rating_model
from recsys_emb.recommend.ratings.bpmf import BPMFSampler, Entities, PeriodBiases, predict_pairs
from recsys_emb.recommend.side_features import SideFeatures, StoredFeatures, column_scales

SMALL_DIM, LARGE_DIM = 15, 31  # with its bias, such a row fills whole vector registers
LARGE_FROM = 500_000  # pairs
TABLE_COPIES = 3  # a fit holds a draw, its conditional mean, and the average of those


@dataclass(frozen=True)
class FittedBPMF:
    """It never changes. Each pair's latest rating is what it learns from."""

    dataset: Dataset
    tables: dict[str, Tensor]  # by role
    periods: list[PeriodBiases]
    facts: State  # the summary's, among which is the scale of the ratings

    @classmethod
    def fit(
        cls,
        data: Interactions,
        sources: Mapping[str, Source],
        dim: int | None,
        seed: int,
        device: torch.device,
        progress: bool | None,
    ) -> Self:
        dataset = Dataset.from_interactions(data)
        sides = {
            role: SideFeatures.read(source, role, dataset.summary, dataset.tables[role].encoder, as_features=True)
            for role, source in sources.items()
        }
        dataset = replace(
            dataset, tables=dataset.tables | {role: EntityTable(side.encoder) for role, side in sides.items()}
        )
        sampler, entities, _ = _prepare(dataset, dim, seed, device, progress)
        # A feature column is used only if it predicts the table of a short fit without features.
        featureless = sampler.sample(entities, blocks=1)[0] if any(side.columns for side in sides.values()) else {}
        tables = dict(dataset.tables)
        for role, side in sides.items():
            counts = torch.from_numpy(np.bincount(entities[role].rows)).to(device)
            scales = column_scales(side.columns, featureless[role], counts, seed) if side.columns else []
            tables[role] = EntityTable(side.encoder, StoredFeatures.from_table(side, scales))
        return cls._sample(replace(dataset, tables=tables), sampler.dim, seed, device, progress)

    def with_dataset(self, dataset: Dataset, has_changed: bool, progress: bool | None) -> Self:
        """The model of a dataset that has gained or lost rows, at the same width and with the same feature columns."""
        if not has_changed:
            return replace(self, dataset=dataset)
        return self._sample(dataset, self.facts["dim"], self.facts["seed"], self.tables["user"].device, progress)

    def forget(self, users: Any, unknown: str, progress: bool | None) -> Self:
        erased = read_request(self.dataset, users)
        has_ratings = len(self.dataset.events) > 0
        if "item_id" in erased:
            self.require_ratings()
        erasure = erase(self.dataset, erased, unknown, keeps_unused=not has_ratings)
        if not len(erasure.dataset.events if has_ratings else erasure.dataset.known_ids["user"]):
            raise DataError("Nothing was forgotten, since no rating would be left. Delete the model instead.")
        if not has_ratings:
            return self._drop_users(erasure)
        return self.with_dataset(erasure.dataset, not erasure.is_empty, progress)

    def require_ratings(self) -> Self:
        if not len(self.dataset.events):
            raise SettingError("This model is from a file of format version 1, which holds no ratings. Fit it again.")
        return self

    def predict(self, pairs: pd.DataFrame) -> np.ndarray:
        users, items = (self.tables[role] for role in ID_ROLES)
        rows = {role: self.dataset.tables[role].encoder.transform(pairs[f"{role}_id"]) for role in ID_ROLES}
        predicted = predict_pairs(users, items, *(torch.from_numpy(rows[role]).to(users.device) for role in ID_ROLES))
        if "timestamp" not in pairs:
            pairs = pairs.assign(timestamp=pd.NaT)
        times, has_time = (
            pairs["timestamp"].to_numpy("datetime64[us]").view(np.int64),
            pairs["timestamp"].notna().to_numpy(),
        )
        total = predicted.double().cpu().numpy()
        for period in self.periods:
            total = total + period.at(rows[period.role], times, has_time)
        scale = self.facts["ratings"]
        return (scale["mean"] + scale["spread"] * total).clip(scale["lowest"], scale["highest"])

    def state(self) -> State:
        return {
            "dataset": self.dataset.state(),
            "tables": {role: table.cpu() for role, table in self.tables.items()},
            "periods": {str(number): vars(periods) for number, periods in enumerate(self.periods)},
            "facts": self.facts,
        }

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        state = upgrade_rating_model(state)
        dataset, width = Dataset.from_state(state["dataset"]), state["tables"]["user"].shape[1]
        for role in ID_ROLES:
            require_valid(state["tables"][role].shape == (len(dataset.tables[role]), width), "the tables")
        tables = {role: torch.from_numpy(table).to(device) for role, table in state["tables"].items()}
        periods = [PeriodBiases(**periods) for periods in state["periods"].values()]
        return cls(dataset, tables, periods, state["facts"])._check_finite()

    @classmethod
    def _sample(cls, dataset: Dataset, dim: int, seed: int, device: torch.device, progress: bool | None) -> Self:
        sampler, entities, scale = _prepare(dataset, dim, seed, device, progress)
        facts = {
            "dim": dim,
            "seed": seed,
            **{f"{role}s": len(known) for role, known in dataset.known_ids.items()},
            "pairs": len(sampler.ratings),
            "ratings": scale,
            "tables": dataset.side_table_facts(),
        }
        return cls(dataset, *sampler.sample(entities), facts)._check_finite()

    def _drop_users(self, erasure: Erasure) -> Self:
        """Without the ratings, nothing can be learned again. All that the model has of these users still goes."""
        kept = erasure.kept["user"]
        users = self.tables["user"][torch.from_numpy(kept).to(self.tables["user"].device)]
        periods = [period.keep_rows(kept) if period.role == "user" else period for period in self.periods]
        facts = self.facts | {"users": len(erasure.dataset.known_ids["user"])}
        return type(self)(erasure.dataset, self.tables | {"user": users}, periods, facts)

    def _check_finite(self) -> Self:
        """Return this model, after checking that its weights and one prediction are finite."""
        last = pd.DataFrame({f"{role}_id": known[-1:] for role, known in self.dataset.known_ids.items()})
        sums = [table.sum().item() for table in self.tables.values()]
        sums += [period.biases.sum() + period.usual.sum() for period in self.periods]
        if not np.isfinite([*sums, *self.predict(last)]).all():
            raise TrainingError("Training diverged: a weight is no longer a finite number. Check the ratings.")
        return self


def _prepare(
    dataset: Dataset, dim: int | None, seed: int, device: torch.device, progress: bool | None
) -> tuple[BPMFSampler, dict[str, Entities], dict[str, float]]:
    """The sampler, what it is told of the users and the items, and the scale of the ratings."""
    events = dataset.events
    assert events.ratings is not None
    rows = events.latest_of_pairs(np.arange(len(events)))
    ratings = events.ratings[rows]
    scale = {"lowest": ratings.min(), "highest": ratings.max(), "mean": ratings.mean(), "spread": ratings.std() or 1}
    dim = dim or (SMALL_DIM if len(rows) < LARGE_FROM else LARGE_DIM)
    size = TABLE_COPIES * 4 * dim * sum(map(len, dataset.tables.values()))
    require_memory(size, f"A fit at {dim} dimensions", f"Lower {option('dim')}.", device)
    scaled = torch.from_numpy((ratings - scale["mean"]) / scale["spread"]).float().to(device)
    sampler = BPMFSampler(scaled, None if events.times is None else events.times[rows], dim, seed, progress)
    entities = {
        role: Entities(dataset.rows_of(role)[rows], len(table), _screened_columns(table))
        for role, table in dataset.tables.items()
    }
    return sampler, entities, {name: float(value) for name, value in scale.items()}


def _screened_columns(table: EntityTable) -> Sequence[ColumnBags]:
    columns = () if table.features is None else table.features.columns
    return [bags for column in columns for bags, scale in column.readings() if scale]
