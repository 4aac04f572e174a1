"""Six words learn from pairs marked +1 (alike) and -1 (unlike). Draws six_words.png; needs the plot extra."""

from itertools import product

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch.nn.functional import cosine_embedding_loss

from recsys_emb import CategoryEncoder, Trainer, WordVectors, plot_cosines, plot_map
from recsys_emb.core import Embedding

WORDS = ["王", "女王", "男", "女", "犬", "猫"]  # king, queen, man, woman, dog, cat
ALIKE = [("王", "女王"), ("男", "女"), ("犬", "猫")]
UNLIKE = [*product(WORDS[:4], WORDS[4:]), ("王", "女"), ("女王", "男")]

encoder = CategoryEncoder.from_categories(WORDS)
left, right = (torch.from_numpy(encoder.transform(side)) for side in zip(*ALIKE, *UNLIKE, strict=True))
marks = torch.tensor([1] * len(ALIKE) + [-1] * len(UNLIKE))
table = Embedding(len(encoder), 8, generator=torch.Generator().manual_seed(0))


def current_vectors():
    return WordVectors(pd.DataFrame(table.weight.detach().cpu()[encoder.transform(WORDS)].numpy(), WORDS))


def loss(table, batch):
    left, right, marks = batch
    return cosine_embedding_loss(table(left), table(right), marks, margin=-0.3)


before = current_vectors()
Trainer(table, loss, learning_rate=0.1).fit([(left, right, marks)], epochs=100)
after = current_vectors()

cosines = after.cosines(WORDS)
print(f"Cosines before:\n{before.cosines(WORDS).round(2)}\nand after:\n{cosines.round(2)}")
assert all(before.cosines(WORDS).loc[pair] < 0.9 < cosines.loc[pair] for pair in ALIKE)
assert all(cosines.loc[pair] < 0 for pair in UNLIKE)

figure = Figure(figsize=(10, 9), layout="constrained")
for (left, right), vectors, when in zip(figure.subplots(2, 2), (before, after), ("before", "after"), strict=True):
    plot_cosines(vectors, ax=left).set_title(f"Cosines {when}")
    plot_map(vectors, ax=right).set_title(f"Map {when}")
figure.savefig("six_words.png")
print("Drew six_words.png.")
