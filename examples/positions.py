"""Tokens plus positions into a Transformer: without positions it cannot tell who chased whom."""

from itertools import permutations

import torch
from torch import nn

from recsys_emb import CategoryEncoder, Trainer
from recsys_emb.core import Embedding, SinusoidalPositions, masked_pool, pad

ANIMALS = ["犬", "猫", "鳥", "猿"]
PAIRS = list(permutations(ANIMALS, 2))
SENTENCES = [[*lead, a, "が", b, "を", "追う"] for a, b in PAIRS for lead in ([], ["今日", "も"])]
encoder = CategoryEncoder().fit([token for sentence in SENTENCES for token in sentence])
batch = pad([encoder.transform(sentence) for sentence in SENTENCES])
chasers = torch.tensor([ANIMALS.index(a) for a, _ in PAIRS]).repeat_interleave(2)


class Reader(nn.Module):
    """With positions, this is what `recsys_emb.core.TransformerTower` does in one line."""

    def __init__(self, with_positions):
        super().__init__()
        self.tokens = Embedding(len(encoder), 32, padding_idx=0, init="normal")
        self.positions = SinusoidalPositions(16, 32, layer_norm=True) if with_positions else None
        self.transformer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True)
        self.head = nn.Linear(32, len(ANIMALS))

    def forward(self, indices, mask):
        vectors = self.tokens(indices)
        if self.positions is not None:
            vectors = self.positions(vectors, mask)
        # torch wants the padding marked, where our mask marks the tokens.
        return self.head(masked_pool(self.transformer(vectors, src_key_padding_mask=~mask), mask))


def accuracy(with_positions):
    torch.manual_seed(0)
    trainer = Trainer(
        Reader(with_positions),
        lambda model, batch: nn.functional.cross_entropy(model(*batch[0]), batch[1]),
        dense_learning_rate=0.005,
    )
    model = trainer.fit([(batch, chasers)], epochs=150).model.cpu()
    return (model(*batch).argmax(1) == chasers).float().mean().item()


without, given = accuracy(False), accuracy(True)
print(f"Who chases, in {len(SENTENCES)} sentences such as {''.join(SENTENCES[0])}?")
print(f"Without positions {without:.0%} are right, and with them {given:.0%}.")
assert without <= 0.6 and given == 1
