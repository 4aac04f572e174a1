"""The users x items matrix, with long histories and popular items scaled down so that they do not rule."""

from torch import Tensor
from torch.nn.functional import pad

from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.spectrum import Earlier, leading_patterns


def balanced(histories: Bags, item_count: int, item_power: float, user_power: float) -> tuple[Bags, Tensor]:
    """The matrix, at the overall size that it had, and what each item was multiplied by."""
    by_item = (histories.indices.bincount(histories.weights, item_count).float() + 1) ** -item_power
    by_user = (histories.lengths + 1.0) ** -user_power
    weights = histories.weights * by_item[histories.indices] * by_user[histories.owners]
    return Bags(histories.offsets, histories.indices, weights * (histories.weights.norm() / weights.norm())), by_item


def item_patterns(histories: Bags, item_count: int, count: int, seed: int, earlier: Earlier | None = None) -> Tensor:
    """Each item's place among the strongest patterns of that matrix; `count` of them, even if it has fewer."""
    matrix, _ = balanced(histories, item_count, 0.3, 0.3)
    _, patterns = leading_patterns(matrix, matrix.transpose(item_count), count, seed, earlier)
    return pad(patterns, (0, count - patterns.shape[1]))
