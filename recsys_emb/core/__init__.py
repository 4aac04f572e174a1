"""Building blocks for torch models of your own: the encoder, layers, towers, losses and Trainer."""

from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.core.initializers import suggest_dim
from recsys_emb.core.layers import Embedding, EmbeddingBag
from recsys_emb.core.losses import bpr_loss, sampled_softmax_loss
from recsys_emb.core.padding import masked_pool, pad
from recsys_emb.core.positions import LearnedPositions, SinusoidalPositions
from recsys_emb.core.sequence_towers import GRUTower, LSTMTower, PoolingTower, TransformerTower
from recsys_emb.core.towers import BagTower, EmbeddingTower, FeatureTower
from recsys_emb.core.trainer import Trainer

__all__ = [
    "BagTower",
    "CategoryEncoder",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingTower",
    "FeatureTower",
    "GRUTower",
    "LSTMTower",
    "LearnedPositions",
    "PoolingTower",
    "SinusoidalPositions",
    "Trainer",
    "TransformerTower",
    "bpr_loss",
    "masked_pool",
    "pad",
    "sampled_softmax_loss",
    "suggest_dim",
]
