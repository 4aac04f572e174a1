"""An LSTM on GloVe vectors, frozen and then fine-tuned. The reviews are made up.

    python examples/glove_lstm.py glove.6B.50d.txt

The test reviews use words that training never saw, so only the pretrained vectors can get them right.
"""

import argparse
from itertools import product

import torch
from torch import nn

from recsys_emb import CategoryEncoder, Trainer, WordVectors
from recsys_emb.core import Embedding, LSTMTower, pad

TRAIN = (
    "bad awful poor boring stupid ugly wrong weak worst sad painful failed worse dangerous angry ridiculous",
    "good great wonderful beautiful best fine happy perfect nice impressive brilliant enjoyed love superb fun strong",
)
TEST = (
    "terrible horrible dull disappointing negative dirty false violent",
    "excellent amazing lovely outstanding fantastic remarkable elegant exciting",
)
FORMS = ["the film was {}", "a {} story", "i thought that the acting was really {}", "{}"]
FROZEN_EPOCHS = 10

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("path", help="a file of English word vectors")
words = " ".join([*TRAIN, *TEST, *FORMS]).replace("{}", "").split()
vectors = WordVectors.load(parser.parse_args().path, only=words)
encoder = CategoryEncoder().fit(words)


def reviews(words_by_label):
    rows = [
        (encoder.transform(form.format(word).split()), label)
        for label, line in enumerate(words_by_label)
        for word, form in product(line.split(), FORMS)
        if word in vectors
    ]
    return pad(row for row, _ in rows).indices, torch.tensor([label for _, label in rows])


torch.manual_seed(0)
table = Embedding.from_pretrained(vectors, freeze=FROZEN_EPOCHS, encoder=encoder)
print(f"{table.embedding_dim} dimensions. {table.coverage}")
tower = LSTMTower(table, 32, dropout=0.2)
model = nn.Sequential(tower, nn.Linear(tower.output_dim, 2))
trainer = Trainer(
    model,
    lambda model, batch: nn.functional.cross_entropy(model(batch[0]), batch[1]),
    dense_learning_rate=0.01,
    fine_tune_factor=0.1,
)
given = [word for word in encoder.categories if word in vectors]


def train_and_report(stage):
    trainer.fit([reviews(TRAIN)] * 3, epochs=FROZEN_EPOCHS)
    indices, labels = (each.to(trainer.device) for each in reviews(TEST))
    accuracy = (model(indices).argmax(1) == labels).float().mean().item()
    moved = abs(table.weight.detach().cpu().numpy()[encoder.transform(given)] - vectors[given]).max()
    print(f"{stage}: {accuracy:.0%} of the test reviews are right, and no given value has moved more than {moved:.3f}.")
    return accuracy, moved


accuracy, moved = train_and_report("Frozen")
assert moved == 0 and accuracy > 0.7
accuracy, moved = train_and_report("Fine-tuned")
assert moved > 0 and accuracy > 0.7
