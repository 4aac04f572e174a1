"""What a RatingModel was fitted on, in plain words."""

import copy
from typing import Any

from recsys_emb.display import escape_controls, format_count
from recsys_emb.io.interactions import DataSummary
from recsys_emb.markup import Displayed
from recsys_emb.recommend.side_summary import tables_in_words


class RatingSummary(Displayed):
    """Print it, or take the same facts from `to_dict()`."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self._facts = facts

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._facts)

    def __repr__(self) -> str:
        facts, scale = self._facts, self._facts["ratings"]
        lines = [
            str(DataSummary(**facts["data"])),
            f"Fitted on: {format_count(facts['pairs'], 'distinct pair')}, at {facts['dim']} dimensions",
            f"Ratings: {scale['lowest']:g} to {scale['highest']:g}, with a mean of {scale['mean']:.4g}",
        ]
        return escape_controls("\n".join([*lines, *tables_in_words(facts["tables"])]))
