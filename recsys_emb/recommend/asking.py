"""A question's raw IDs and filters, as table rows and masks."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb import ids
from recsys_emb.core.encoder import RESERVED, UNKNOWN, CategoryEncoder
from recsys_emb.core.ops.bags import Bags
from recsys_emb.errors import DataError, SettingError, UnknownIdError
from recsys_emb.files.item_tables import read_ids, read_items_or_pairs
from recsys_emb.files.tables import is_table
from recsys_emb.recommend.model import Model


@dataclass(frozen=True)
class Asked:
    """The IDs that a question is about: once each, in the order asked."""

    labels: pd.Index  # known IDs in their fitted form, unknown ones as given
    rows: np.ndarray

    @classmethod
    def everyone(cls, encoder: CategoryEncoder) -> Self:
        return cls(encoder.categories, np.arange(RESERVED, len(encoder)))

    @classmethod
    def about(cls, values: Any, encoder: CategoryEncoder) -> Self:
        if isinstance(values, str | int | np.integer) and (row := encoder.row(values)) != UNKNOWN:
            return cls(encoder.categories[row - RESERVED :][:1], np.array([row]))  # the usual question, so it is quick
        column = ids.as_column(values)
        codes, distinct = ids.factorize(column)
        if (codes < 0).any():
            raise DataError(f"The ID at position {codes.argmin()} is missing. Leave it out.")
        rows = encoder.transform(distinct)
        known = rows != UNKNOWN
        if known.all():
            return cls(encoder.categories.take(rows - RESERVED), rows)
        labels = column.to_numpy(object)[np.unique(codes, return_index=True)[1]]
        labels[known] = encoder.inverse_transform(rows[known])
        uniform = pd.api.types.infer_dtype(labels) in ("integer", "string")
        return cls(pd.Index(labels.tolist(), dtype=None if uniform else object), rows)

    def all_known(self, kind: str) -> Self:
        """Itself, or an error that names the first unknown IDs."""
        if unknown := self.unknown_in_words(kind):
            raise UnknownIdError(unknown)
        return self

    def unknown_in_words(self, kind: str) -> str | None:
        if not (unknown := self.labels[self.rows == UNKNOWN].tolist()):
            return None
        listed = ", ".join(map(repr, unknown[:3])) + f" and {len(unknown) - 3:,} more" * (len(unknown) > 3)
        return (
            f"Unknown {kind} {listed}: not in the data that the model was fitted on. "
            "IDs are matched as text, so check the spelling and any leading zeros."
        )


def filters(model: Model, only: Any, exclude: Any, users: Asked | None = None) -> tuple[Tensor, Bags | None]:
    """A mask of the items allowed to all and, if `exclude` is a table of pairs, those banned for each user."""
    allowed, banned = np.full(len(model.items), only is None), None
    if is_table(only):
        only = read_ids(only, "item", model.data.columns, model.items.categories)
    if only is not None:
        allowed[model.items.transform(only)] = True
    if is_table(exclude):
        exclude = read_items_or_pairs(exclude, model.data.columns, model.known)
    if isinstance(exclude, pd.DataFrame):
        if users is None:
            raise SettingError("No user is being asked about, so exclude must be a list of items, not of pairs.")
        # By the IDs asked rather than the model's, so that an unknown user's exclusions hold too.
        places = CategoryEncoder.from_categories(users.labels).transform(exclude["user_id"]) - RESERVED
        pairs = torch.from_numpy(np.stack([places, model.items.transform(exclude["item_id"])])[:, places >= 0])
        banned = Bags.from_pairs(pairs[0].contiguous(), pairs[1], len(users.rows)).to(model.device)
    elif exclude is not None:
        allowed[model.items.transform(exclude)] = False
    allowed[:RESERVED] = False
    return torch.from_numpy(allowed).to(model.device), banned
