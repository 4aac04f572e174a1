"""What an embedding lookup is, and which rows learn from it."""

import torch
from torch.nn.functional import one_hot

from recsys_emb.core import Embedding

table = Embedding(6, 3, generator=torch.Generator().manual_seed(0))
ids = torch.tensor([4, 1, 4])

looked_up = table(ids)
multiplied = one_hot(ids, 6).float() @ table.weight
print(f"Rows {ids.tolist()}, looked up:\n{looked_up.detach()}")
print(f"The same, as one-hot rows times the table:\n{multiplied.detach()}")
assert torch.allclose(looked_up, multiplied)

# Send back a gradient of 1 to the first place, 10 to the second and 100 to the third.
(looked_up * torch.tensor([[1.0], [10.0], [100.0]])).sum().backward()
gradient = table.weight.grad.coalesce()
print(f"Only rows {gradient.indices()[0].tolist()} get a gradient, and row 4 gets 1 + 100:\n{gradient.to_dense()}")
assert gradient.indices()[0].tolist() == [1, 4]
assert gradient.to_dense()[:, 0].tolist() == [0, 10, 0, 0, 101, 0]
