"""The scorers, one algorithm to a file. A model is a blend of them, or one alone."""

from recsys_emb.recommend.scorers.als import ALS
from recsys_emb.recommend.scorers.base import Scorer
from recsys_emb.recommend.scorers.baselines import Popular, RecentlyPopular
from recsys_emb.recommend.scorers.content import ContentBased
from recsys_emb.recommend.scorers.ease import EASE
from recsys_emb.recommend.scorers.markov import MarkovChain
from recsys_emb.recommend.scorers.repeats import RepeatModel
from recsys_emb.recommend.scorers.sasrec import SASRec
from recsys_emb.recommend.scorers.two_tower import TwoTower
from recsys_emb.recommend.scorers.user_knn import UserKNN

# In the order in which `auto` tries them. The first also settles how ratings and amounts are weighed.
_ALL = (EASE, ALS, TwoTower, SASRec, MarkovChain, UserKNN, ContentBased, RepeatModel, Popular, RecentlyPopular)
SCORERS: dict[str, type[Scorer]] = {scorer.name: scorer for scorer in _ALL}
