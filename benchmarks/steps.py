"""A training step on a table of a million rows: the Trainer's, beside a plain loop of torch's."""

from functools import partial

import torch
from stopwatch import race
from torch import nn

from recsys_emb import Trainer
from recsys_emb.core import Embedding

ROWS, DIM = 1_000_000, 64


def loss(table, triples):
    """One lookup of anchors, wanted rows and rivals."""
    anchors, wanted, rivals = table(triples)
    return -nn.functional.logsigmoid((anchors * (wanted - rivals)).sum(1)).mean()


def their_step(device):
    table = nn.Embedding(ROWS, DIM, sparse=True, device=device)
    optimizer = torch.optim.SparseAdam(table.parameters())

    def step(batch):
        optimizer.zero_grad()
        loss(table, batch).backward()
        optimizer.step()

    return step


def our_step(device, optimizer):
    return Trainer(Embedding(ROWS, DIM), loss, optimizer=optimizer, device=device).step


def compare(device, size, steps=200):
    """Every batch is drawn afresh from the whole table, and lies on the device."""
    batches = torch.randint(ROWS, (steps, 3, size), device=device)

    def run(step):
        for batch in batches:
            step(batch)

    runs = [
        partial(run, step)
        for step in (their_step(device), our_step(device, "adagrad"), our_step(device, "sparse-adam"))
    ]
    for each in runs:
        each()
    theirs, adagrad, adam = (seconds * 1000 / steps for seconds in race(*runs))
    print(
        f"step of {size:,} triples on {ROWS:,} x {DIM}: torch with SparseAdam {theirs:.2f} ms; "
        f"ours {adagrad:.2f} ms: {theirs / adagrad:.1f}x; ours with sparse-adam {adam:.2f} ms: {theirs / adam:.1f}x"
    )
