"""The parts. A model is a blend of them, and a named method is one alone."""

from recsys_emb.recommend.scorers.als import ALS
from recsys_emb.recommend.scorers.base import DenseScorer, LinearScorer, Scorer, SparseScorer, VectorScorer
from recsys_emb.recommend.scorers.baselines import Popular, Recent, RepeatPurchase
from recsys_emb.recommend.scorers.content import ContentBased
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.scorers.ease import EASE
from recsys_emb.recommend.scorers.markov import MarkovChain
from recsys_emb.recommend.scorers.sasrec import SASRec
from recsys_emb.recommend.scorers.two_tower import TwoTower
from recsys_emb.recommend.scorers.user_knn import UserKNN

SCORERS: dict[str, type[Scorer]] = {
    scorer.name: scorer
    for scorer in (EASE, ALS, TwoTower, SASRec, MarkovChain, UserKNN, ContentBased, Popular, Recent, RepeatPurchase)
}

__all__ = ["SCORERS", "DenseScorer", "FitContext", "LinearScorer", "Scorer", "SparseScorer", "VectorScorer"]
