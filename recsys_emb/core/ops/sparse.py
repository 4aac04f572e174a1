"""The product of two sparse matrices held as bags: whole rows of it, single cells, or each row's best.

The last two read only the columns that a row touches (Gustavson, 1978), so the width costs them nothing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags, offsets_from_lengths
from recsys_emb.core.ops.dense import empty_heaps, is_worse, replace_worst, sort_heap

PRODUCT_CHUNK_VALUES = 2**22  # limits the torch form of the product, where an entry expands to a row of the table
MIN_SPARSE_WIDTH = 2**14  # narrower rows are always made whole
TOUCH_COST = 4  # of following one cell of the table, in columns of a whole row
TOUCHED_ZERO = np.finfo(np.float32).tiny  # stands for a sum of zero, so that its column is listed only once
_NO_FACTORS = np.zeros(0, np.float32)
_spare_scratch: list[tuple[np.ndarray, np.ndarray]] = []


class SparseTerm(NamedTuple):
    """The product `queries @ table`, rescaled."""

    queries: Bags
    table: Bags
    factors: Tensor | None = None  # by which each column is multiplied. The next two need it
    norm_factors: Tensor | None = None  # each row is divided by the length that it would have with these factors
    row_factors: Tensor | None = None  # by which each row is then multiplied

    def span(self, start: int, stop: int) -> Self:
        by_row = None if self.row_factors is None else self.row_factors[start:stop]
        return self._replace(queries=self.queries.span(start, stop), row_factors=by_row)

    def take(self, rows: Tensor) -> Self:
        by_row = None if self.row_factors is None else self.row_factors[rows]
        return self._replace(queries=self.queries.take(rows), row_factors=by_row)

    def work(self) -> Tensor:
        """By query, the cells of the table that it reads."""
        rows, offsets = self.queries.indices, self.table.offsets
        lengths = offsets[1:].index_select(0, rows) - offsets.index_select(0, rows)
        return offsets_from_lengths(lengths)[self.queries.offsets].diff()

    def touches_few(self, width: int) -> bool:
        """Whether to follow the touched columns, by a kernel, rather than make whole rows."""
        return self.has_kernels(width) and TOUCH_COST * int(self.work().sum()) < len(self.queries) * width

    def has_kernels(self, width: int) -> bool:
        """Whether `sparse_product_at` and `sparse_top_k` are worth compiling, and can run."""
        return width >= MIN_SPARSE_WIDTH and jit.use_kernel(self.queries.weights)

    def matrices(self) -> tuple[Tensor, ...]:
        """The queries and the table, for a kernel. Their types never vary, so that it is compiled only once."""
        queries, table = self.queries, self.table
        return queries.offsets, queries.indices.long(), queries.weights, *csr(table.narrowed())

    def scalings(self) -> list[Any]:
        """The three kinds of factor, for a kernel."""
        return [_NO_FACTORS if each is None else each for each in self[2:]]


def csr(bags: Bags) -> tuple[Tensor, Tensor, Tensor]:
    return bags.offsets, bags.indices, bags.weights


def run_with_scratch(kernel: Callable[..., None], count: int, width: int, *arguments: Any) -> None:
    """As `jit.run`, with two more arguments: `width` zeros, which it must leave so, and room for as many columns.

    They are kept for the next call, since to make them would cost as much as a whole row.
    """

    def call(*given: Any) -> None:
        try:
            zeros, columns = _spare_scratch.pop()
        except IndexError:
            zeros = columns = _NO_FACTORS
        if len(zeros) < width:
            zeros, columns = np.zeros(width, np.float32), np.empty(width + 1, np.int32)
        kernel(*given, zeros[:width], columns)
        _spare_scratch.append((zeros, columns))

    jit.run(call, count, min(64, count // 8 + 1), *arguments)  # so that a few rows are shared among the threads too


def add_sparse_product(out: Tensor, term: SparseTerm) -> None:
    """`out += term`."""
    bags, table, factors, norm_factors, row_factors = term
    if jit.use_kernel(out):
        run_with_scratch(_product_kernel, len(bags), out.shape[1], *term.matrices(), *term.scalings(), out)
        return
    product = out if factors is None else torch.zeros_like(out)
    step = max(1, PRODUCT_CHUNK_VALUES // max(1, int(table.lengths.max())))
    for owners, indices, weights in zip(
        bags.owners.split(step), bags.indices.split(step), bags.weights.split(step), strict=True
    ):
        rows = table.take(indices)
        entry = rows.owners
        product.view(-1).index_add_(0, owners[entry] * out.shape[1] + rows.indices, rows.weights * weights[entry])
    if factors is not None:
        lengths = out.new_zeros(1, 1) if norm_factors is None else (product * norm_factors).norm(dim=1, keepdim=True)
        product *= factors / torch.where(lengths > 0, lengths, 1)
        out += product if row_factors is None else product * row_factors[:, None]


def sparse_product_at(term: SparseTerm, width: int, entries: Bags) -> Tensor:
    """Just these cells of the term, on the CPU. `entries` has a bag of columns for each query."""
    cells, scales = torch.empty_like(entries.weights), torch.empty(len(entries))
    wanted = entries.offsets, entries.indices.long().contiguous()
    run_with_scratch(
        _cells_kernel, len(entries), width, *term.matrices(), *term.scalings()[1:], *wanted, term.work(), cells, scales
    )
    cells *= scales[entries.owners]
    return cells if term.factors is None else cells * term.factors[entries.indices]


def sparse_top_k(term: SparseTerm, k: int, allowed: Tensor, banned: Bags, floor: float) -> tuple[Tensor, Tensor]:
    """As `top_k` of the term's whole rows, on the CPU."""
    columns, best = empty_heaps(len(banned), k, floor)
    filters = allowed, banned.offsets, banned.indices.long().contiguous()
    # Fewer than these are banned or touched, so the first columns that score zero are among them.
    enough = k + int((term.work() + banned.lengths).max()) if floor < 0 and len(banned) else 0
    lowest = _first_allowed(allowed, enough)
    run_with_scratch(
        _top_kernel, len(banned), len(allowed), *term.matrices(), *term.scalings(), *filters, lowest, columns, best
    )
    return columns, best


def _first_allowed(allowed: Tensor, count: int) -> Tensor:
    found = allowed[: 2 * count].nonzero()[:, 0]
    return (found if len(found) >= count else allowed.nonzero()[:, 0])[:count].contiguous()


@jit.helper
def add_rows(
    first: int,
    last: int,
    indices: np.ndarray,
    weights: np.ndarray,
    table_offsets: np.ndarray,
    table_indices: np.ndarray,
    table_weights: np.ndarray,
    product: np.ndarray,
) -> None:
    """Add to `product` the rows of the table that these entries name."""
    for entry in range(first, last):
        row, weight = indices[entry], weights[entry]
        for cell in range(np.uint64(table_offsets[row]), np.uint64(table_offsets[row + 1])):
            product[np.uint64(table_indices[cell])] += weight * table_weights[cell]


@jit.helper
def add_and_list_rows(
    first: int,
    last: int,
    indices: np.ndarray,
    weights: np.ndarray,
    table_offsets: np.ndarray,
    table_indices: np.ndarray,
    table_weights: np.ndarray,
    product: np.ndarray,
    touched: np.ndarray,
) -> int:
    """As `add_rows`, into zeros. It lists in `touched` the columns that are no longer zero, and gives their number."""
    count = 0
    for entry in range(first, last):
        row, weight = indices[entry], weights[entry]
        for cell in range(np.uint64(table_offsets[row]), np.uint64(table_offsets[row + 1])):
            column = np.uint64(table_indices[cell])
            touched[np.uint64(count)] = column
            count += product[column] == 0  # only a new column is kept, with no branch
            total = product[column] + weight * table_weights[cell]
            product[column] = total if total != 0 else TOUCHED_ZERO
    return count


@jit.inline
def _row_scale(square: float, row: int, row_factors: np.ndarray) -> np.float32:
    scale = np.float32(1 / np.sqrt(square) if square > 0 else 1)
    return scale * row_factors[row] if len(row_factors) else scale


@jit.inline
def _whole_square(product: np.ndarray, norm_factors: np.ndarray) -> np.float32:
    square = np.float32(0)
    for column in range(len(norm_factors)):
        value = product[column] * norm_factors[column]
        square += value * value
    return square


@jit.helper
def _touched_square(product: np.ndarray, touched: np.ndarray, count: int, norm_factors: np.ndarray) -> np.float32:
    square = np.float32(0)
    for position in range(count if len(norm_factors) else 0):
        column = np.uint64(touched[position])
        value = product[column] * norm_factors[column]
        square += value * value
    return square


@jit.kernel
def _product_kernel(
    start: int,
    stop: int,
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    table_offsets: np.ndarray,
    table_indices: np.ndarray,
    table_weights: np.ndarray,
    factors: np.ndarray,
    norm_factors: np.ndarray,
    row_factors: np.ndarray,
    out: np.ndarray,
    scratch: np.ndarray,
    touched: np.ndarray,
) -> None:
    for bag in range(start, stop):
        target = out[bag]
        product = scratch if len(factors) else target
        add_rows(offsets[bag], offsets[bag + 1], indices, weights, table_offsets, table_indices, table_weights, product)
        scale = _row_scale(_whole_square(scratch, norm_factors), bag, row_factors)
        for column in range(len(factors)):
            target[column] += scale * factors[column] * scratch[column]
            scratch[column] = 0


@jit.kernel
def _cells_kernel(
    start: int,
    stop: int,
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    table_offsets: np.ndarray,
    table_indices: np.ndarray,
    table_weights: np.ndarray,
    norm_factors: np.ndarray,
    row_factors: np.ndarray,
    wanted_offsets: np.ndarray,
    wanted: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
    scales: np.ndarray,
    product: np.ndarray,
    touched: np.ndarray,
) -> None:
    for bag in range(start, stop):
        first, last, count = offsets[bag], offsets[bag + 1], 0
        is_whole = TOUCH_COST * work[bag] >= len(product)
        if is_whole:
            add_rows(first, last, indices, weights, table_offsets, table_indices, table_weights, product)
            square = _whole_square(product, norm_factors)
        else:
            count = add_and_list_rows(
                first, last, indices, weights, table_offsets, table_indices, table_weights, product, touched
            )
            square = _touched_square(product, touched, count, norm_factors)
        scales[bag] = _row_scale(square, bag, row_factors)
        for entry in range(wanted_offsets[bag], wanted_offsets[bag + 1]):
            value = product[wanted[entry]]
            out[entry] = value if value != TOUCHED_ZERO else 0
        for position in range(count):
            product[np.uint64(touched[position])] = 0
        for column in range(len(product) if is_whole else 0):
            product[column] = 0


@jit.kernel
def _top_kernel(
    start: int,
    stop: int,
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    table_offsets: np.ndarray,
    table_indices: np.ndarray,
    table_weights: np.ndarray,
    factors: np.ndarray,
    norm_factors: np.ndarray,
    row_factors: np.ndarray,
    allowed: np.ndarray,
    banned_offsets: np.ndarray,
    banned: np.ndarray,
    lowest: np.ndarray,
    columns: np.ndarray,
    best: np.ndarray,
    product: np.ndarray,
    touched: np.ndarray,
) -> None:
    k, zero = best.shape[1], np.float32(0)
    for bag in range(start, stop):
        first, last, heap, heap_columns = offsets[bag], offsets[bag + 1], best[bag], columns[bag]
        count = add_and_list_rows(
            first, last, indices, weights, table_offsets, table_indices, table_weights, product, touched
        )
        scale = _row_scale(_touched_square(product, touched, count, norm_factors), bag, row_factors)
        for entry in range(banned_offsets[bag], banned_offsets[bag + 1]):
            product[banned[entry]] = np.inf
        for position in range(count):
            column = np.int64(touched[position])
            value = product[column] if product[column] != TOUCHED_ZERO else zero
            score = (scale * factors[column] if len(factors) else scale) * value
            if value < np.inf and is_worse(heap[0], heap_columns[0], score, column) and allowed[column]:
                replace_worst(heap, heap_columns, k, score, column)
        for column in lowest:  # the others score zero
            if not is_worse(heap[0], heap_columns[0], zero, column):
                break
            if product[column] == 0:
                replace_worst(heap, heap_columns, k, zero, column)
        sort_heap(heap, heap_columns)
        for position in range(count):
            product[np.uint64(touched[position])] = 0
        for entry in range(banned_offsets[bag], banned_offsets[bag + 1]):
            product[banned[entry]] = 0
