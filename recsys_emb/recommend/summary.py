"""What a model was fitted on and what it is made of, in plain words."""

import copy
from typing import Any

from recsys_emb.recommend.feedback import LOW_RATING
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.options import Options


class ModelSummary:
    """Print it, or take the same facts from `to_dict()`."""

    def __init__(self, model: Model, options: Options) -> None:
        self._data = model.data
        self._facts: dict[str, Any] = {
            "method": options.method,
            "repeats": options.repeats,
            "seed": options.seed,
            "data": model.data.to_dict(),
            "users": len(model.users.categories),
            "items": len(model.items.categories),
            "pairs": len(model.histories.indices),
            "named_items": None if model.names is None else int((model.names != "").sum()),
            "liked": model.log.liked,
            "parts": {
                part.name: {"weight": 1.0 if weight is None else weight, "settings": part.settings}
                for part, weight in model.blend.weighted
            },
            "validation": model.validation and vars(model.validation),
        }

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._facts)

    def __repr__(self) -> str:
        facts = self._facts
        lines = [
            f"Method: {facts['method']}" + ", with seen items recommended too" * facts["repeats"],
            str(self._data),
            f"Fitted on: {facts['users']:,} users, {facts['items']:,} items, {facts['pairs']:,} distinct pairs",
        ]
        if facts["named_items"] is not None:
            lines.append(f"Names: {facts['named_items']:,} of {facts['items']:,} items have one")
        if facts["liked"] is not None:
            lines.append(
                f"Ratings: {facts['liked']:.4g} or more is a like; a lower one counts for at most {LOW_RATING} "
                "of a like, and for nothing if it is zero or less"
            )
        lines.append("Parts:")
        for name, part in facts["parts"].items():
            settings = ", ".join(f"{key}={value}" for key, value in part["settings"].items())
            lines.append(f"  {name}: weight {part['weight']:.2f}" + f" ({settings})" * bool(settings))
        if validation := facts["validation"]:
            scores = ", ".join(f"{name} {score:.4f}" for name, score in validation["ndcg"].items())
            lines.append(f"Validation, NDCG@{validation['k']} over {validation['users']:,} users: {scores}")
        elif facts["method"] == "auto":
            lines.append("Validation: there is too little data to hold any out, so the weights are fixed")
        return "\n".join(lines)
