"""Alternating least squares for implicit feedback (Hu, Koren and Volinsky, 2008)."""

import math
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from recsys_emb import checks
from recsys_emb.core.distributed import ONE_PROCESS, ProcessGroup
from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags, safe_divide
from recsys_emb.core.ops.dense import product_at
from recsys_emb.core.ops.solvers import solve_bags
from recsys_emb.core.ops.svd import procrustes_rotation
from recsys_emb.display import progress_bar
from recsys_emb.errors import TrainingError
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.scorers.base import LinearScorer, Scorer, SearchSpace, Settings, Tensors, with_earlier_losses
from recsys_emb.recommend.scorers.context import FitContext, UpdateInfo
from recsys_emb.recommend.scorers.tables import Shapes, VectorScorer, pad_rows

# Of conjugate gradients. In a fit the tolerance halves with each sweep, since early precision would be wasted.
FIRST_TOLERANCE, LAST_TOLERANCE, UPDATE_TOLERANCE, QUERY_TOLERANCE = 0.1, 1e-3, 0.02, 1e-4
REASON_TOLERANCE = 0.02
SWEEP_STEPS, QUERY_STEPS = 32, 200
INIT_SCALE = 0.03  # of the random numbers that a table starts from
NOISE_ROWS_PER_COLUMN = 64  # from which their Gram matrix is taken to be diagonal
CHUNK_ROWS = 2**13
WIDER_FROM = 500_000  # pairs


class ALS(VectorScorer, LinearScorer):
    """A user's vector is the least-squares fit to their history, so it is worked out on demand, not stored.

    Every solve is in a basis that whitens the fixed table: there (its Gram matrix + penalty), the term that
    all rows share, is the identity. Conjugate gradients then need no dim x dim product, and few steps.

    A pair's confidence is divided by (its user's count x its item's count) to the power `balance`.
    """

    name = "als"
    description = "tastes found by matrix factorisation"
    main_settings = ("penalty", "confidence", "epochs")
    setting_checks: ClassVar = {
        "penalty": checks.positive_number,
        "confidence": checks.positive_number,
        "epochs": checks.whole_number,
        "balance": checks.non_negative_number,
        "dim": checks.vector_width,
    }
    is_shardable = True
    vector_copies = (2, 3)
    quantized = ("table",)
    item_tensors = ("table", "scales", "given")

    @classmethod
    def defaults(cls, histories: Histories, given: Settings, context: FitContext) -> Settings:
        # The penalty erases every singular value under about penalty / confidence. In tiny data that would be
        # all of them, so it is held below the strength of the commonest item.
        confidence = given.get("confidence", 20.0)
        commonest = int(context.item_counts(histories).max())
        penalty = confidence * min(3, max(1, round(commonest**0.5)) / 2)
        pairs = context.group.total(len(histories.indices))
        dim = context.dim or int(context.effort.size * (128 if pairs < WIDER_FROM else 256))
        # A confidence that the user gives means what it does in the paper.
        balance = 0.0 if "confidence" in context.user_settings.get(cls.name, ()) else 0.3
        settings = {"dim": dim, "penalty": penalty, "confidence": confidence, "balance": balance, "epochs": 6}
        if pretrained := context.pretrained.get(cls.name):
            settings |= {"dim": pretrained.weight.shape[1], "freeze": context.freeze or False}
        return settings

    @classmethod
    def learn(cls, histories: Histories, settings: Settings, context: FitContext, start: Scorer | None) -> Tensors:
        if start is not None and "dim" in start.changed_settings(settings):
            start = None
        pretrained = context.pretrained.get(cls.name)
        sweeps = range(settings["epochs"])
        # The noise stays under an earlier table, to revive any direction that the earlier penalty had erased.
        table = _noise(context.item_count, settings, context)
        if start is not None:
            table.add_(start.tensors["table"], alpha=1 / INIT_SCALE)
            sweeps = sweeps[len(sweeps) // 2 :]
        elif pretrained:
            table.add_(pretrained.weight.to(context.device), alpha=1 / INIT_SCALE)
        frozen = None
        if pretrained:
            # `freeze` is True for every sweep, or else the number of sweeps.
            until = settings["epochs"] if settings["freeze"] is True else settings["freeze"]
            frozen = _FrozenRows(
                pretrained.weight.to(context.device), pretrained.found.to(context.device), until - sweeps[0]
            )
        tolerances = [max(LAST_TOLERANCE, FIRST_TOLERANCE * 0.5**sweep) for sweep in sweeps]
        is_noise = start is None and not pretrained and len(table) >= NOISE_ROWS_PER_COLUMN * settings["dim"]
        return with_earlier_losses(start, _alternate(table, histories, settings, context, tolerances, frozen, is_noise))

    def relearn(self, histories: Histories, info: UpdateInfo, context: FitContext) -> Tensors:
        earlier = pad_rows(self.table, context.item_count)
        table = earlier / INIT_SCALE
        table[info.new_items] = _noise(int(info.new_items.sum()), self.settings, context)
        sweeps = math.ceil(info.cost_share * self.settings["epochs"])
        frozen = None
        if self.is_pretrained:
            given = pad_rows(self.tensors["given"], context.item_count)
            frozen = _FrozenRows(earlier, given, sweeps if self.is_frozen else 0)
        tensors = _alternate(table, histories, self.settings, context, [UPDATE_TOLERANCE] * sweeps, frozen)
        if not self.is_frozen:
            # A rotation changes no score, so nothing else would keep the space from turning.
            rotation = procrustes_rotation(normalize(tensors["table"]), normalize(earlier))
            tensors["table"] = tensors["table"] @ rotation
            tensors["whitener"] = rotation.T @ tensors["whitener"]
        return tensors

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        confidence, dim = self.settings["confidence"], self.settings["dim"]
        penalties = [confidence * ratio for ratio in (0.375, 0.75, 1.5, 3, 5, 8, 14)]
        return {
            "confidence": sorted({confidence, 2.0, 4.0, 9.0, 20.0, 50.0, 120.0}, reverse=True),
            "balance": (0.0, 0.3, 0.5),
            "penalty": sorted({self.settings["penalty"], *penalties}, reverse=True),
            "dim": [dim] if self.is_pretrained else sorted({dim, 16, 32, 64, 128, 256}),
        }

    def refit_cost(self, histories: Histories, change: Settings) -> float:
        dim, rows = change.get("dim", self.settings["dim"]), len(histories) + self.item_count
        sweeps = self.settings["epochs"] / (1 if "dim" in change else 2)
        return sweeps * dim * (120 * len(histories.indices) + 2 * dim * rows)

    def queries(self, histories: Histories) -> Tensor:
        bags = _confidences(histories, self.settings, self.tensors["scales"])
        whitened, whitener = self._whitened
        solutions, _ = solve_bags(bags, whitened, QUERY_TOLERANCE, QUERY_STEPS)
        return solutions @ whitener.T

    def contributions(self, histories: Histories, targets: Tensor) -> Tensor:
        """The score of y is y · A⁻¹ Σ c y', over the history's rows y'. So each adds c y' · A⁻¹ y."""
        whitened, _ = self._whitened
        bags = _confidences(histories, self.settings, self.tensors["scales"])
        columns = []
        for target in targets.T:
            solutions, _ = solve_bags(bags, whitened, REASON_TOLERANCE, QUERY_STEPS, whitened[target])
            columns.append(product_at(solutions, whitened, bags))
        return torch.stack(columns, 1) * bags.weights[:, None]

    def tensor_shapes(self) -> Shapes:
        return super().tensor_shapes() | {"whitener": (self.settings["dim"], self.settings["dim"])}

    @cached_property
    def _whitened(self) -> tuple[Tensor, Tensor]:
        """The table in the whitened basis, and the whitener."""
        # Copies, since BLAS rounds by layout and alignment, and a loaded model must give the same scores.
        whitener = self.tensors["whitener"].clone(memory_format=torch.contiguous_format)
        whitened = jit.aligned(torch.empty_like(self.table, memory_format=torch.contiguous_format))
        for rows, out in zip(self.table.split(CHUNK_ROWS), whitened.split(CHUNK_ROWS), strict=True):
            torch.mm(rows.clone(), whitener, out=out)
        return whitened, whitener


class _FrozenRows(NamedTuple):
    """The rows of `table` that are in the `mask` stand still for so many `sweeps`."""

    table: Tensor
    mask: Tensor
    sweeps: int

    def restore(self, solved: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
        """The table with those rows put back, and its basis, which is the identity."""
        table = torch.where(self.mask[:, None], self.table, solved @ basis.float().T)
        return table, torch.eye(len(basis), dtype=basis.dtype, device=basis.device)


def _alternate(
    solved: Tensor,
    histories: Histories,
    settings: Settings,
    context: FitContext,
    tolerances: list[float],
    frozen: _FrozenRows | None,
    is_noise: bool = False,
) -> dict[str, Tensor]:
    """Solve for the users and then the items, once for each tolerance, from the item table `solved` x INIT_SCALE.

    Of several processes, each solves for its own users alone and keeps their vectors. The items are solved jointly.
    """
    group, scales = context.group, _item_scales(histories, settings, context)
    by_user = _confidences(histories, settings, scales)
    by_item = by_user.transpose(context.item_count)
    # The true table is `solved @ basis.T`. It is not formed between half-steps, which saves a product.
    basis = torch.eye(settings["dim"], dtype=torch.float64, device=context.device) * INIT_SCALE
    if frozen and frozen.sweeps > 0:
        solved, basis = frozen.restore(solved, basis)
    losses, buffer = [], jit.aligned(solved.new_empty(max(len(by_user), len(by_item)), settings["dim"]))
    with progress_bar("als", len(tolerances), context.progress) as advance:
        for sweep, tolerance in enumerate(tolerances):
            # The fixed table's rows are divided among the `holders`: each process has every item, but only its users.
            for bags, holders in ((by_user, ONE_PROCESS), (by_item, group)):
                if is_noise:  # whose columns are as good as uncorrelated, so that it need only be scaled
                    squared_norm = (INIT_SCALE * solved.norm()).double() ** 2
                    scale = (squared_norm / settings["dim"] + settings["penalty"]).rsqrt()
                    whitened, whitener, is_noise = solved.mul_(INIT_SCALE * scale), basis * scale / INIT_SCALE, False
                else:
                    whitener, squared_norm = _whitener(solved, basis, settings["penalty"], holders, group)
                    whitened = torch.mm(solved, (basis.T @ whitener).float(), out=buffer[: len(solved)])
                del solved  # before the next is made
                solved, loss_drops = solve_bags(bags, whitened, tolerance, SWEEP_STEPS, group=holders)
                basis = whitener
                if bags is by_user:  # as a share of the loss that vectors of zeros have
                    drop, total = group.all_reduce_(torch.stack([loss_drops.sum(), bags.weights.sum()]))
                    losses.append(1 + safe_divide(settings["penalty"] * squared_norm - drop, total))
            if frozen and sweep < frozen.sweeps:
                solved, basis = frozen.restore(solved, basis)
            advance("")
    whitener, _ = _whitener(solved, basis, settings["penalty"], ONE_PROCESS, group)
    del buffer, whitened
    table = torch.mm(solved, basis.float().T, out=jit.aligned(torch.empty_like(solved)))
    tensors = {"table": table, "whitener": whitener.float(), "scales": scales}
    tensors["losses"] = torch.stack(losses).float()
    if frozen:
        tensors["given"] = frozen.mask
    return tensors


def _noise(count: int, settings: Settings, context: FitContext) -> Tensor:
    """Uniform from -0.5 to 0.5. A random byte is enough for each number, and is drawn far sooner."""
    noise = jit.empty(count, settings["dim"])
    draws = np.random.default_rng(context.seed).bit_generator.random_raw(noise.numel() // 8 + 1).view(np.int8)
    return noise.copy_(torch.from_numpy(draws[: noise.numel()]).view_as(noise)).add_(0.5).div_(256).to(context.device)


def _item_scales(histories: Histories, settings: Settings, context: FitContext) -> Tensor:
    """Each item's factor on confidence, at a size that leaves the total confidence as it was."""
    scales = (context.item_counts(histories) + 1.0) ** -settings["balance"]
    scaled = _confidences(histories, {**settings, "confidence": 1}, scales)
    before, after = context.group.all_reduce_(torch.stack([histories.weights.sum(), scaled.weights.sum()]))
    return scales * (before / after).nan_to_num(1)


def _confidences(histories: Histories, settings: Settings, scales: Tensor) -> Bags:
    weights = histories.weights * scales.index_select(0, histories.indices) * settings["confidence"]
    if settings["balance"]:
        weights *= histories.by_entry((histories.lengths + 1.0) ** -settings["balance"])
    return Bags(histories.offsets, histories.indices, weights)


def _whitener(
    solved: Tensor, basis: Tensor, penalty: float, holders: ProcessGroup, group: ProcessGroup
) -> tuple[Tensor, Tensor]:
    """W such that Wᵀ (YᵀY + penalty) W is the identity, where Y is `solved @ basis.T`; and Y's sum of squares."""
    gram = basis @ holders.all_reduce_(_gram(solved)).double() @ basis.T
    if not gram.isfinite().all():
        raise TrainingError("als diverged. Raise penalty, or lower confidence.")
    # Not Cholesky, which fails when a small penalty meets the rounding of a table of low rank.
    # The whole `group` takes the first rank's, since on another machine they might have other signs.
    values, vectors = group.broadcast(tuple(torch.linalg.eigh(gram)), gram.device)
    return vectors * (values.clamp(min=0) + (1e-6 * values[-1]).clamp(min=penalty)).rsqrt(), values.sum()


def _gram(table: Tensor) -> Tensor:
    """`table.T @ table`. It is symmetric, so the lower left quarter is only copied."""
    half = table.shape[1] // 2
    top, right = table[:, :half].T @ table, table[:, half:]
    return torch.cat([top, torch.cat([top[:, half:].T, right.T @ right], 1)])
