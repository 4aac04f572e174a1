"""A scorer of your own: item-kNN, which is searched, blended, explained, updated and saved like the others."""

import tempfile
from pathlib import Path

import torch

from recsys_emb import Recommender, Scorer
from recsys_emb.testing import check_scorer

DATA = Path(__file__).resolve().parents[1] / "data"


class ItemKNN(Scorer):
    """items that share users with those in the history"""

    @classmethod
    def defaults(cls, histories, given, context):
        return {"shrinkage": 10}

    @classmethod
    def learn(cls, histories, settings, context, start):
        matrix = histories.to_dense(context.item_count)  # users x items, which suits a small catalogue
        norms = matrix.norm(dim=0)
        cosines = matrix.T @ matrix / (torch.outer(norms, norms) + settings["shrinkage"])
        return {"cosines": cosines.fill_diagonal_(0)}

    def score(self, histories, candidates):
        cosines = self.tensors["cosines"]
        return (histories.to_dense(len(cosines)) @ cosines).gather(1, candidates)

    def search_space(self, histories, context):
        return {"shrinkage": [1, 10, 100]}


if __name__ == "__main__":
    check_scorer(ItemKNN)
    model = Recommender([ItemKNN, "als", "popular"], effort="quick").fit(DATA / "ratings.csv")
    print(model.summary(), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "shop.model"))
        model = Recommender.load(Path(folder, "shop.model"), custom_objects=[ItemKNN])
    print(model.recommend(1, k=3, explain=True))
