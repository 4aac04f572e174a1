"""The parts. A model is a blend of them, and a named method is one alone."""

from recsys_emb.recommend.parts.again import Again
from recsys_emb.recommend.parts.als import Als
from recsys_emb.recommend.parts.base import DensePart, LinearPart, Part, VectorPart
from recsys_emb.recommend.parts.features import SharedFeatures
from recsys_emb.recommend.parts.follows import Follows
from recsys_emb.recommend.parts.job import Job
from recsys_emb.recommend.parts.neighbours import Neighbours
from recsys_emb.recommend.parts.popular import Popular, Recent
from recsys_emb.recommend.parts.sequence import Sequence
from recsys_emb.recommend.parts.similar_users import SimilarUsers
from recsys_emb.recommend.parts.sparse import SparsePart
from recsys_emb.recommend.parts.two_tower import TwoTower

PARTS: dict[str, type[Part]] = {
    part.name: part
    for part in (Neighbours, Als, TwoTower, Sequence, Follows, SimilarUsers, SharedFeatures, Popular, Recent, Again)
}

__all__ = ["PARTS", "DensePart", "Job", "LinearPart", "Part", "SparsePart", "VectorPart"]
