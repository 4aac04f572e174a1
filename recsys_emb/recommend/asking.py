"""A question's raw IDs, as table rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from recsys_emb import ids
from recsys_emb.core.encoder import RESERVED, UNKNOWN, CategoryEncoder
from recsys_emb.errors import DataError, UnknownIdError

FEW = 100  # IDs, which are found sooner one by one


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
        few = values if isinstance(values, list) else [values]
        if 0 < len(few) <= FEW and all(isinstance(each, str | int | np.integer) for each in few):
            rows = np.array(list(dict.fromkeys(map(encoder.row, few))))  # the usual question, so it is quick
            if UNKNOWN not in rows:
                return cls(encoder.categories.take(rows - RESERVED), rows)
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
