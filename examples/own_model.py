"""A torch model of your own on the encoder, layers, losses and Trainer: matrix factorisation with BPR."""

from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from recsys_emb import CategoryEncoder, Trainer, read_interactions
from recsys_emb.core import Embedding, bpr_loss

liked = read_interactions(Path(__file__).resolve().parents[1] / "data" / "ratings.csv").frame.query("rating >= 4")
users, items = CategoryEncoder(), CategoryEncoder()
pairs = TensorDataset(*map(torch.from_numpy, (users.fit_transform(liked.user_id), items.fit_transform(liked.item_id))))
train, held_out = TensorDataset(*pairs[300:]), pairs[:300]


class Factorisation(nn.Module):
    def __init__(self):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.users = Embedding(len(users), 32, generator=generator)
        self.items = Embedding(len(items), 32, generator=generator)

    def forward(self, user, item):
        """Each pair's score, and the scores of the same user with the batch's other items."""
        scores = self.users(user) @ self.items(item).T
        return scores.diagonal(), scores


def share_ranked_below(model):
    wanted, others = model(*(column.to(trainer.device) for column in held_out))
    return (others < wanted[:, None]).float().mean()


trainer = Trainer(Factorisation(), lambda model, batch: bpr_loss(*model(*batch)))
trainer.fit(DataLoader(train, 128, shuffle=True), epochs=100, validate=share_ranked_below, patience=5)

best = max(epoch["score"] for epoch in trainer.history)
print(f"After {len(trainer.history)} epochs, a held-out item outranks {best:.0%} of the others; chance is 50%.")
assert best > 0.6
