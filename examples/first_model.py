"""A first model of ratings, with every default: the mean, plus the dot product of a user's and an item's vector.

Give it a file of ratings, or it downloads MovieLens small.
"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from recsys_emb import CategoryEncoder, Trainer, load_movielens, read_interactions
from recsys_emb.core import Embedding

torch.manual_seed(0)
source = sys.argv[1] if len(sys.argv) > 1 else load_movielens().ratings
ratings = read_interactions(source).frame.sample(frac=1, random_state=0)
users, items = CategoryEncoder(), CategoryEncoder()
columns = users.fit_transform(ratings.user_id), items.fit_transform(ratings.item_id), ratings.rating.to_numpy("float32")
rows = TensorDataset(*map(torch.tensor, columns))
test, train = rows[: len(rows) // 5], TensorDataset(*rows[len(rows) // 5 :])
mean = train.tensors[2].mean().item()


class DotProduct(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = Embedding(len(users), 32), Embedding(len(items), 32)

    def forward(self, user, item):
        # Without the mean, a user or an item that training never saw would get no stars at all.
        return mean + (self.users(user) * self.items(item)).sum(1)


def squared_error(model, batch):
    user, item, rating = (column.to(trainer.device) for column in batch)
    return (model(user, item) - rating).square().mean()


trainer = Trainer(DotProduct(), squared_error)
trainer.fit(DataLoader(train, 256, shuffle=True))

ours, baseline = squared_error(trainer.model, test).sqrt().item(), (test[2] - mean).square().mean().sqrt().item()
print(f"RMSE on the test ratings: {ours:.3f}. Guessing the mean: {baseline:.3f}.")
assert ours < baseline
