"""The methods. Each is one part, and a model is a blend of them."""

from recsys_emb.recommend.parts.als import Als
from recsys_emb.recommend.parts.base import DensePart, Job, Part, SparsePart, VectorPart
from recsys_emb.recommend.parts.neighbours import Neighbours
from recsys_emb.recommend.parts.popular import Popular
from recsys_emb.recommend.parts.two_tower import TwoTower

PARTS: dict[str, type[Part]] = {part.name: part for part in (Als, TwoTower, Neighbours, Popular)}

__all__ = ["PARTS", "DensePart", "Job", "Part", "Popular", "SparsePart", "VectorPart"]
