"""A tower and a loss of your own, in the place of those of `two-tower`."""

from pathlib import Path

import torch
from torch import nn

from recsys_emb import Recommender

DATA = Path(__file__).resolve().parents[1] / "data"


class AttentionTower(nn.Module):
    """A mean of the history's vectors, which learns the items that say most about a user."""

    def __init__(self, table):
        super().__init__()
        self.table = table
        self.attention = nn.Linear(table.embedding_dim, 1)

    def forward(self, indices, mask, weights):
        vectors = self.table(indices)
        logits = self.attention(vectors)[..., 0] + weights.log()
        shares = logits.masked_fill(~mask, -torch.inf).softmax(1)
        return (shares[..., None] * vectors).sum(1)


def hinge_loss(positives, negatives):
    """For each positive, by how much it fails to beat its negatives by a margin."""
    return (3 + negatives - positives[:, None]).relu().mean(1)


if __name__ == "__main__":
    model = Recommender("two-tower", tower=AttentionTower, loss=hinge_loss, effort="quick").fit(DATA / "ratings.csv")
    print(model.summary(), end="\n\n")
    print(model.recommend(1, k=3))
