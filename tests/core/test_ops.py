"""The kernels and the plain torch path, each against a slow and obvious answer."""

import ast
import importlib
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numba
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from recsys_emb.core.ops import dense, jit, solvers
from recsys_emb.core.ops.bags import Bags, group_by_key
from recsys_emb.core.ops.dense import top_k
from recsys_emb.core.ops.pruning import prune_rows, pruned_product
from recsys_emb.core.ops.row_updates import RowGradient, adagrad_rows, coalesce
from recsys_emb.core.ops.solvers import Ridge, solve_bags
from recsys_emb.core.ops.sparse import SparseTerm, add_sparse_product, sparse_top_k
from recsys_emb.core.ops.svd import randomized_svd
from recsys_emb.core.ops.tiles import pack_panels, tiled_product, top_k_of_product
from recsys_emb.core.ranking import DenseTerm, Scores


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def sparse_matrix(height, width, density=0.2):
    matrix = (torch.rand(height, width) + 0.1) * (torch.rand(height, width) < density)
    matrix[height // 2] = 0
    owners, indices = matrix.nonzero().T
    return matrix, Bags.from_pairs(owners.contiguous(), indices, height, matrix[owners, indices])


def as_dense(bags, width):
    return torch.zeros(len(bags), width).index_put_((bags.owners.cpu(), bags.indices.cpu()), bags.weights.cpu())


@pytest.mark.parametrize(("height", "width", "dim"), [(1, 1, 1), (6, 64, 8), (7, 65, 15), (401, 130, 129)])
@pytest.mark.parametrize("threads", [1, 2])
def test_tiled_product(height, width, dim, threads, set_threads):
    set_threads(threads)
    queries, table, out = torch.randn(height, dim), torch.randn(width, dim), torch.full((height, width), torch.nan)
    tiled_product(queries, pack_panels(table), out)
    assert_close(out, queries @ table.T, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("height", [0, 1, dense.ROWS_PER_THREAD, 3 * dense.ROWS_PER_THREAD + 1])
def test_a_batch_of_any_size_gets_the_product(device, height, monkeypatch):
    monkeypatch.setattr(dense, "MIN_TILED_SCORES", 0)
    queries, table = torch.randn(height, 37), torch.randn(150, 37)
    cells = Bags.from_matrix(torch.arange(150).expand(height, -1)).to(device)
    scores = Scores(150, DenseTerm(queries.to(device), table.to(device))).at(cells)
    assert_close(scores.cpu(), (queries @ table.T).flatten(), atol=1e-4, rtol=1e-4)


def test_the_product_for_processors_with_narrow_vectors(cache):
    code = (
        "import torch; from recsys_emb.core.ops.tiles import *; assert LANES == 16;"
        "a, b, out = torch.randn(13, 9), torch.randn(41, 9), torch.empty(13, 41);"
        "tiled_product(a, pack_panels(b), out); torch.testing.assert_close(out, a @ b.T);"
        "found = top_k_of_product(a, b, 5, torch.ones(41, dtype=bool), Bags.empty(13, 'cpu'))[1];"
        "torch.testing.assert_close(found, (a @ b.T).topk(5).values)"
    )
    # Compiling is most of the time, so the kernels are kept between runs, as the ordinary ones are.
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(cache.mkdir("generic_kernels"))}
    subprocess.run([sys.executable, "-c", code], env=os.environ | settings, check=True)


@pytest.mark.parametrize("k", [1, 5, 200])
@pytest.mark.parametrize("floor", [-np.inf, 0])
def test_top_k_equals_a_stable_sort(device, k, floor):
    scores = torch.randint(-4, 5, (40, 200)) * torch.tensor([1.0, -1.0]).repeat(100)  # many ties, and both zeros
    allowed, (banned, bags) = torch.rand(200) < 0.8, sparse_matrix(40, 200)
    columns, best = top_k(scores.clone().to(device), k, allowed.to(device), bags.to(device), floor)
    for row, line in enumerate(scores.tolist()):
        candidates = [c for c in range(200) if allowed[c] and not banned[row, c] and line[c] > floor]
        expected = sorted(candidates, key=lambda column, line=line: -line[column])[:k]
        assert columns[row].tolist() == expected + [-1] * (k - len(expected))
        assert best[row, : len(expected)].tolist() == [line[column] for column in expected]


@pytest.mark.parametrize("given", [0, 1, 2])
def test_sparse_product(device, given):
    (left, bags), (right, table) = sparse_matrix(50, 30), sparse_matrix(30, 70)
    out, (factors, norm_factors) = torch.ones(50, 70, device=device), torch.rand(2, 70)
    by_column = [each.to(device) for each in (factors, norm_factors)[:given]]
    add_sparse_product(out, SparseTerm(bags.to(device), table.to(device), *by_column))
    product = left @ right
    lengths = (product * norm_factors).norm(dim=1, keepdim=True).clamp(min=1e-30)
    assert_close(out.cpu(), 1 + [product, product * factors, product * factors / lengths][given])


def test_ridge_matches_a_direct_solve(device):
    (matrix, bags), targets, prior = sparse_matrix(80, 30), torch.randn(80, 3), torch.randn(30, 3)
    penalties = torch.tensor([0.5, 2, 50])
    solved = Ridge(bags.to(device), 30).solve(targets.to(device), penalties.to(device), 40, prior.to(device))
    systems = matrix.T @ matrix + penalties[:, None, None] * torch.eye(30)
    assert_close(
        solved.cpu(), torch.linalg.solve(systems, (matrix.T @ targets + penalties * prior).T).T, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("k", [1, 7, 60, 500])
def test_pruning_keeps_the_largest_by_size_and_of_equals_the_first(device, k):
    cells, floors = torch.randint(-20, 20, (9, 200)) / 4, torch.tensor([0, 0, 0, 1, 2, 3, 4.75, 5, 9])
    kept = prune_rows(cells.to(device), torch.full((9,), k, device=device), floors.to(device)).to("cpu")
    for row, line in enumerate(cells.tolist()):
        largest = sorted(range(200), key=lambda column, line=line: -abs(line[column]))[:k]
        found = kept.span(row, row + 1)
        expected = {column: line[column] for column in largest if abs(line[column]) > floors[row]}
        assert dict(zip(found.indices.tolist(), found.weights.tolist(), strict=True)) == expected


@pytest.mark.parametrize(("rank", "tolerance"), [(100, 1e-4), (12, 0.02)])
def test_singular_vectors_match_a_direct_decomposition(device, rank, tolerance):
    matrix, bags = sparse_matrix(80, 30)
    values, vectors = randomized_svd(bags.to(device), bags.transpose(30).to(device), rank, seed=0)
    assert_close(values.cpu().flip(0)[:5], torch.linalg.svdvals(matrix)[:5] ** 2, rtol=tolerance, atol=0)
    assert_close(vectors.square().sum(0), values, rtol=1e-3, atol=1e-4)


def test_least_squares_matches_a_direct_solve(device, monkeypatch):
    monkeypatch.setattr(solvers, "SOLVE_CHUNK_VALUES", 100)
    (matrix, bags), table = sparse_matrix(300, 40), torch.randn(40, 11) / 8
    confidences = 20 * matrix
    systems = torch.eye(11) + torch.einsum("ui,ia,ib->uab", (confidences - 1) * (matrix > 0), table, table)
    bags = Bags(bags.offsets, bags.indices, bags.weights * 20).to(device)
    solved, gains = solve_bags(bags, table.to(device), tolerance=1e-6, steps=50)
    assert_close(solved.cpu(), torch.linalg.solve(systems, confidences @ table), atol=1e-4, rtol=1e-4)
    assert_close(gains.cpu(), (solved.cpu() * (confidences @ table)).sum(1), atol=1e-3, rtol=1e-4)


def test_products_go_through_a_table_in_blocks_whatever_the_order_of_a_bag():
    table, vectors = torch.randn(4 * solvers.CACHED_VALUES // 64, 64), torch.randn(2, 64)
    indices = torch.stack([torch.arange(len(table)), torch.randperm(len(table)), torch.arange(len(table))])
    bags = Bags.from_matrix(indices)
    bags = Bags(bags.offsets, bags.indices, 3 * bags.weights)
    found = solvers._weighted_products(bags, torch.tensor([1, 2]), table, vectors)
    assert_close(found, 2 * vectors @ table.T @ table, rtol=1e-3, atol=0.1)


def test_no_loop_over_a_vector_both_sums_and_writes():
    """How such a sum rounds depends on where the arrays lie in memory, so a seed would not repeat. See `jit.py`."""
    sums = []
    for path in Path(jit.__file__).parent.glob("*.py"):
        for loop in ast.walk(ast.parse(path.read_text("utf-8"))):
            if not isinstance(loop, ast.For) or any(isinstance(line, ast.For | ast.While) for line in loop.body):
                continue
            added = [
                line for line in loop.body if isinstance(line, ast.AugAssign) and isinstance(line.value, ast.BinOp)
            ]
            if any(isinstance(line.target, ast.Name) and isinstance(line.value.op, ast.Mult) for line in added):
                cells = [node for node in ast.walk(loop) if isinstance(node, ast.Subscript)]
                sums.append((path.name, loop.lineno, any(isinstance(cell.ctx, ast.Store) for cell in cells)))
    assert sums and [(name, line) for name, line, writes in sums if writes] == []


def test_posterior_matches_a_direct_solve_and_draws_have_its_covariance(device, monkeypatch):
    monkeypatch.setattr(solvers, "POSTERIOR_CHUNK_VALUES", 25 * 7)
    monkeypatch.setattr(solvers, "RUN_LENGTH", 3)
    (matrix, bags), table, wanted = sparse_matrix(30, 40), torch.randn(40, 5), torch.randn(30, 40)
    priors, precisions, noise = torch.randn(30, 5), torch.rand(5) + 0.5, torch.randn(30, 5)
    given = bags, wanted[bags.owners, bags.indices], table, priors, precisions, noise
    means, draws = (each.cpu() for each in solvers.sample_posterior(*(each.to(device) for each in given)))
    systems = precisions.diag() + torch.einsum("ui,ia,ib->uab", matrix, table, table)
    assert_close(means, torch.linalg.solve(systems, matrix * wanted @ table + priors * precisions), atol=1e-4, rtol=0)
    whitened = torch.linalg.cholesky(systems).mT @ (draws - means)[:, :, None]
    assert_close(whitened[:, :, 0], noise, atol=1e-4, rtol=0)


def test_grouping_is_stable(device, monkeypatch):
    monkeypatch.setattr("recsys_emb.core.ops.bags.MIN_COUNTED_KEYS", 0)
    offsets, order = group_by_key(torch.tensor([2, 0, 2, 0, 3], device=device), 5)
    assert (offsets.tolist(), order.tolist()) == ([0, 2, 2, 4, 5, 5], [1, 3, 0, 2, 4])


def test_bags_behave_as_their_matrix(device):
    matrix, bags = sparse_matrix(9, 12, density=0.5)
    bags, rows = bags.to(device), torch.tensor([8, 4, 0, 8])
    assert torch.equal(as_dense(bags.take(rows.to(device)), 12), matrix[rows])
    assert torch.equal(as_dense(bags.span(3, 20), 12), matrix[3:])
    assert torch.equal(as_dense(bags.transpose(12), 9), matrix.T)
    heavy, light = bags.where(bags.weights > 0.6), bags.where(bags.weights <= 0.6)
    assert torch.equal(as_dense(heavy, 12), matrix * (matrix > 0.6))
    assert torch.equal(as_dense(heavy.joined(light), 12), matrix)


def test_coalescing_sums_repeated_rows(device):
    rows, values = torch.randint(50, (300,)) * 2**20, torch.randn(300, 3)
    pieces = [RowGradient(rows[part].to(device), values[part].to(device)) for part in (slice(100), slice(100, None))]
    found, sums = (each.cpu() for each in coalesce(pieces))
    is_first = found.diff(prepend=found[:1] - 1) != 0
    assert sorted(found[is_first].tolist()) == rows.unique().tolist()
    assert_close(sums, (found[:, None] == rows).float() @ values * is_first[:, None])


def test_row_wise_adagrad(device):
    table, sums = torch.zeros(3, 2, device=device), torch.tensor([1.0, 1.0, 3.5], device=device)
    gradient = RowGradient(torch.tensor([2], device=device), torch.tensor([[3.0, 4.0]], device=device))
    adagrad_rows(table, sums, gradient, rate=2.0, epsilon=0.0)
    assert sums.tolist() == [1, 1, 16]
    assert table.tolist() == [[0, 0], [0, 0], [-1.5, -2]]


@pytest.mark.parametrize("has_openmp", [True, False])
def test_threads_cover_the_range_once_and_pass_errors_on(set_threads, has_openmp, monkeypatch):
    if not has_openmp:
        monkeypatch.setattr(jit, "_openmp", lambda: None)
    set_threads(3)
    visits = np.zeros(1000)
    jit.run(lambda start, stop: np.add.at(visits, np.arange(start, stop), 1), 1000, 7)
    assert (visits == 1).all()
    with pytest.raises(ZeroDivisionError):
        jit.run(lambda start, stop: 1 / (start - 700), 1000, 7)


def whole_number_product(height, inner, width, density):
    """Its sums are exact, and many of them tie or cancel."""
    (left, bags), (right, table) = sparse_matrix(height, inner), sparse_matrix(inner, width, density)
    for matrix, each in ((left, bags), (right, table)):
        each.weights.copy_(torch.randint(-2, 3, each.weights.shape))
        matrix[each.owners, each.indices] = each.weights
    return left @ right, bags, table


@pytest.mark.parametrize("density", [0.02, 0.5])
@pytest.mark.parametrize("k", [1, 4, 30, 500])
def test_a_pruned_product_is_the_whole_one_pruned(device, k, density):
    product, bags, table = whole_number_product(60, 40, 300, density)
    kept = pruned_product(bags.to(device), table.to(device), 300, k)
    order = (-product.abs()).argsort(stable=True)[:, :k]
    expected = torch.zeros_like(product).scatter(1, order, product.gather(1, order))
    assert torch.equal(as_dense(kept, 300), expected) and len(kept.indices) == expected.count_nonzero()


@pytest.mark.parametrize("share", [0.05, 0.9])
@pytest.mark.parametrize("floor", [-np.inf, 0])
@pytest.mark.parametrize("k", [1, 20, 300])
def test_the_best_of_the_touched_columns_are_the_best_of_the_row(k, floor, share):
    product, bags, table = whole_number_product(60, 40, 300, 0.02)
    filters, factors = (torch.rand(300) < share, sparse_matrix(60, 300)[1]), torch.randint(3, (300,)).float()
    found = sparse_top_k(SparseTerm(bags, table, factors), k, *filters, floor)
    assert all(map(torch.equal, found, top_k(product * factors, k, *filters, floor)))


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache is elsewhere")
@pytest.mark.parametrize("has_home", [True, False])
def test_kernels_work_from_a_read_only_install_and_are_cached_where_they_can_be(has_home, tmp_path, monkeypatch):
    (blocked := tmp_path / "__pycache__").touch()  # which stops even root from making the folder
    (tmp_path / "doubling.py").write_text("from recsys_emb.core.ops import jit\ndouble = jit.kernel(lambda x: 2 * x)")
    monkeypatch.setenv("XDG_CACHE_HOME", str((tmp_path if has_home else blocked) / "cache"))
    monkeypatch.syspath_prepend(tmp_path)
    hits = []
    for _ in range(2):
        monkeypatch.delitem(sys.modules, "doubling", raising=False)
        double = importlib.import_module("doubling").double
        assert double(21) == 42
        hits.append(sum(double.compiled.stats.cache_hits.values()))
    assert hits == [0, has_home]


@pytest.mark.parametrize(
    ("width", "k", "floor"), [(333, 7, -np.inf), (128, 128, -np.inf), (70, 20, 1.0), (1, 1, -np.inf)]
)
def test_ranking_within_the_product_gives_the_same_lists(width, k, floor, set_threads):
    set_threads(2)
    count, random = dense.ROWS_PER_THREAD + 5, torch.Generator().manual_seed(0)
    left, table = (torch.randint(-2, 3, (rows, 3), generator=random).float() for rows in (count, width))  # many ties
    owners, items = (torch.randint(most, (9 * count,), generator=random) for most in (count, width))
    filters = torch.rand(width, generator=random) < 0.8, Bags.from_pairs(owners, items, count)
    found = top_k_of_product(left, table, k, *filters, floor)
    assert all(map(torch.equal, found, top_k(left @ table.T, k, *filters, floor)))


def test_a_kernel_runs_though_its_cache_is_damaged_or_the_disk_is_full(tmp_path, monkeypatch):
    def double(number):
        return 2 * number

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert jit.kernel(double)(2) == 4
    for pattern in ("*.nbc", "*.nbi"):
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(file.read_bytes()[:40])
        assert jit.kernel(double)(2) == 4
        mended = jit.kernel(double)
        assert mended(2) == 4 and mended.compiled.stats.cache_hits
    monkeypatch.setattr(os, "replace", Mock(side_effect=OSError(28, "No space left on device")))
    assert jit.kernel(double)(2.5) == 5
