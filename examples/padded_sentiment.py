"""A padded batch of Japanese sentences, classified by the mean of their real tokens. The sentences are made up."""

import torch
from torch import nn

from recsys_emb import CategoryEncoder, Trainer
from recsys_emb.core import Embedding, masked_pool, pad

LABELLED = {
    "この 映画 は とても 面白い": 1,
    "最高": 1,
    "音楽 が 素晴らしい": 1,
    "話 も 役者 も 最高 です": 1,
    "この 映画 は とても つまらない": 0,
    "最悪": 0,
    "音楽 が ひどい": 0,
    "話 も 役者 も 最悪 です": 0,
}
encoder = CategoryEncoder().fit(" ".join(LABELLED).split())


def as_batch(sentences):
    return pad([encoder.transform(sentence.split()) for sentence in sentences])


class Sentiment(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = Embedding(len(encoder), 16, padding_idx=0), nn.Linear(16, 1)

    def forward(self, indices, mask):
        return self.head(masked_pool(self.words(indices), mask, "mean"))[:, 0]


def loss(model, batch):
    padded, labels = batch
    return nn.functional.binary_cross_entropy_with_logits(model(*padded), labels)


batch = as_batch(LABELLED)
print(f"Indices, where 0 is padding:\n{batch.indices}\nMask:\n{batch.mask.int()}")
torch.manual_seed(0)
trainer = Trainer(Sentiment(), loss, learning_rate=0.2, dense_learning_rate=0.02)
model = trainer.fit([(batch, torch.tensor([*LABELLED.values()]).float())], epochs=100).model.cpu()

new = ["役者 が 面白い", "この 続編 の 話 は とても ひどい"]  # 続編 and の are unknown words
chances = model(*as_batch(new)).sigmoid().tolist()
for sentence, chance in zip(new, chances, strict=True):
    print(f"{chance:4.0%} positive: {sentence}")
assert chances[0] > 0.5 > chances[1]
assert torch.allclose(model(*as_batch(new))[0], model(*as_batch(new[:1]))[0], atol=1e-4)  # padded or not
