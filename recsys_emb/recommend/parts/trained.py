"""What the parts that the Trainer fits have in common."""

from functools import partial
from typing import Any, ClassVar

from recsys_emb import checks
from recsys_emb.core.losses import LOSSES
from recsys_emb.recommend.parts.base import Ladders, Settings, VectorPart, rungs
from recsys_emb.recommend.parts.job import Job

FROZEN_EPOCHS = 2


class TrainedPart(VectorPart):
    """Its rows and queries are of unit length."""

    leverage = 0.3  # a list's cosines lie close together, so a small factor moves an item far
    public_settings: ClassVar = {
        "epochs": checks.whole_number,
        "learning_rate": checks.positive_number,
        "loss": partial(checks.one_of, choices=LOSSES),
    }

    @classmethod
    def usual_settings(cls, given: Settings, job: Job, usual_dim: int = 128) -> dict[str, Any]:
        vectors = job.vectors_for(cls.name)
        dim = vectors.table.shape[1] if vectors else given.get("dim", job.dim or usual_dim)
        rate = round(0.02 * (128 / dim) ** 0.5, 3)  # so that a step turns a row as far at any width
        freeze = {"freeze": FROZEN_EPOCHS if vectors.freeze is None else vectors.freeze} if vectors else {}
        return {"dim": dim, "learning_rate": rate, "loss": given.get("loss", "softmax"), **freeze}

    def ladders_around(self, own: Ladders, job: Job) -> Ladders:
        """Those of the usual settings, and its `own` in their place among them."""
        dim, rate = self.settings["dim"], self.settings["learning_rate"]
        searches_freeze = job.vectors is not None and job.vectors.part == self.name and job.vectors.freeze is None
        return {
            **({"freeze": (False, FROZEN_EPOCHS, True)} if searches_freeze else {}),
            **own,
            "learning_rate": (2 * rate, rate, rate / 2, rate / 4),
            "dim": [dim] if self.is_pretrained else rungs(dim, 32, 64, 128, 256),
            "loss": tuple(LOSSES),
        }
