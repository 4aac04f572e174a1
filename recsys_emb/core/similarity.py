"""The rows of a table that are nearest to some of its own. A row is never its own neighbour."""

from torch import Tensor
from torch.nn.functional import normalize

from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.product import DotTable
from recsys_emb.core.ranking import DenseTerm, Lists, Scores, SparseTerm


def directions_of(vectors: Tensor) -> DotTable:
    return DotTable(normalize(vectors, eps=1e-30))


def nearest_by_cosine(directions: DotTable, rows: Tensor, k: int, allowed: Tensor) -> Lists:
    return nearest_to(directions, directions.table[rows], k, allowed, Bags.singles(rows))


def nearest_to(directions: DotTable, queries: Tensor, k: int, allowed: Tensor, sources: Bags) -> Lists:
    """By cosine with unit `queries`, each made from the rows in its bag of `sources`."""
    lists = Scores(len(directions.table), DenseTerm(queries, directions)).top(k, allowed, sources)
    # A vector of zeros has no direction, so any neighbour would be filler.
    return Lists(lists.items.masked_fill(~queries.any(1, keepdim=True), -1), lists.scores.clamp(-1, 1))


def nearest_by_weight(table: Bags, rows: Tensor, k: int, allowed: Tensor) -> Lists:
    """Only true neighbours: a weight of zero would be filler."""
    singles = Bags.singles(rows)
    return Scores(len(table), sparse=[SparseTerm(singles, table)]).top(k, allowed, singles, floor=0)
