"""The users x items matrix, with long histories and popular items scaled down so that they do not rule."""

from torch import Tensor

from recsys_emb.core.ops.bags import Bags


def balanced(histories: Bags, item_count: int, item_power: float, user_power: float) -> tuple[Bags, Tensor]:
    """The matrix, at the overall size that it had, and what each item was multiplied by."""
    by_item = (histories.indices.bincount(histories.weights, item_count).float() + 1) ** -item_power
    by_user = (histories.lengths + 1.0) ** -user_power
    weights = histories.weights * by_item[histories.indices] * by_user[histories.owners]
    return Bags(histories.offsets, histories.indices, weights * (histories.weights.norm() / weights.norm())), by_item
