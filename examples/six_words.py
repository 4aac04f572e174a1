"""Six words learn from pairs marked +1 (alike) and -1 (unlike). Draws six_words.png; needs the plot extra."""

from itertools import product

import pandas as pd
import torch
from matplotlib import font_manager, rc_context
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from torch.nn.functional import cosine_embedding_loss

from recsys_emb import CategoryEncoder, Trainer, WordVectors
from recsys_emb.core import Embedding

ENGLISH = {"王": "king", "女王": "queen", "男": "man", "女": "woman", "犬": "dog", "猫": "cat"}
WORDS = list(ENGLISH)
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

JAPANESE_FONTS = {
    "Hiragino Sans",
    "Yu Gothic",
    "Meiryo",
    "Noto Sans CJK JP",
    "Noto Sans JP",
    "IPAexGothic",
    "IPAGothic",
}
fonts = sorted(JAPANESE_FONTS.intersection(font_manager.get_font_names()))
labels = WORDS if fonts else list(ENGLISH.values())
if not fonts:
    print("The labels are in English, for want of a Japanese font such as Noto Sans CJK JP.")

with rc_context({"font.family": ["DejaVu Sans", *fonts]}):
    figure = Figure(figsize=(10, 9), layout="constrained")
    for (heat, plane), vectors, when in zip(figure.subplots(2, 2), (before, after), ("before", "after"), strict=True):
        figure.colorbar(heat.imshow(vectors.cosines(WORDS), cmap="RdBu_r", vmin=-1, vmax=1))
        heat.set(xticks=range(6), yticks=range(6), xticklabels=labels, yticklabels=labels, title=f"Cosines {when}")
        points = PCA(2).fit_transform(torch.nn.functional.normalize(torch.from_numpy(vectors[WORDS])))
        plane.scatter(*points.T, c=["C0", "C0", "C1", "C1", "C2", "C2"])
        plane.set(xlim=(-1.3, 1.3), ylim=(-1.3, 1.3), aspect="equal", title=f"Map {when}")
        for place, (label, point) in enumerate(zip(labels, points, strict=True)):
            plane.annotate(label, point, (0, -16 if place % 2 else 8), textcoords="offset points", ha="center")
    figure.savefig("six_words.png")
print("Drew six_words.png.")
