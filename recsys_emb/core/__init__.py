"""Building blocks for torch models of your own: the encoder, layers, losses and Trainer."""

from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.core.layers import Embedding, EmbeddingBag
from recsys_emb.core.losses import bpr_loss, sampled_softmax_loss
from recsys_emb.core.trainer import Trainer

__all__ = ["CategoryEncoder", "Embedding", "EmbeddingBag", "Trainer", "bpr_loss", "sampled_softmax_loss"]
