"""Training a `Ranker` on the held-out rows, and keeping it only if it helps users whom it did not learn from."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from recsys_emb.core.devices import seeded
from recsys_emb.core.ops.bags import Bags
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.ranker import RankedScores, Ranker, RankerInputs, calibration_inputs, corrections, logits
from recsys_emb.recommend.scorers.base import Tensors
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.scorers.repeats import standardization
from recsys_emb.recommend.search.learning_to_rank import list_losses, train
from recsys_emb.recommend.search.tuner import is_significant
from recsys_emb.recommend.search.validation import CandidatePool, K, ValidationSet
from recsys_emb.recommend.statistics import Statistics
from recsys_emb.validation.metrics import ndcg

MIN_USERS = 300  # with a hit among their candidates
FOLDS, HIDDEN, STEPS, BATCH_USERS, LEARNING_RATE = 3, 32, 300, 96, 0.01
PENALTY, SHIFT_PENALTY = 1.0, 0.1
SLOPE, KNEE = 1.6, 5.0  # where the logit starts from: SLOPE x asinh(KNEE x the score ÷ a usual one of a top list)
SLOPE_RATE = 5.0  # how much faster than the network it learns
STANDARD_ERRORS = 1.65  # by which its gain must exceed zero, since it costs time in every request
MIN_CALIBRATION_SLOPE = 0.1
SAMPLE_USERS = 1000  # who are enough to standardise the inputs by


class RankerTrial(NamedTuple):
    ranker: Ranker | None  # None if it is left out
    gain: float | None  # in NDCG, relative to the blend's; None if there was too little to learn from


def try_ranker(
    blend: Blend, histories: Histories, validation: ValidationSet, statistics: Statistics, context: FitContext
) -> RankerTrial:
    """One network is trained without each fold of the users, and judged on that fold. The ranker is their mean."""
    if len(histories) < MIN_USERS:
        return RankerTrial(None, None)
    scores = blend.scores(histories)
    inputs = RankerInputs.count([], 1.0, statistics.default_period, statistics)
    items = inputs.candidates(scores, K, validation.allowed, validation.banned)
    pool = CandidatePool(items, histories, validation, keeps_all=True)
    has_hit = pool.gains.any(1)
    if has_hit.sum() < MIN_USERS:
        return RankerTrial(None, None)

    candidates = Bags.from_matrix(pool.items)
    by_part = blend.part_scores(scores, candidates)
    totals = torch.stack(list(by_part.values())).sum(0).view_as(pool.items)
    usual = totals.masked_fill(pool.is_void, 0).topk(min(K, totals.shape[1])).values.mean(1).median()
    inputs = replace(inputs, parts=list(by_part), scale=KNEE / max(float(usual), 1e-6))
    rows = inputs.rows(histories, candidates, by_part).unflatten(0, pool.items.shape)
    is_cold = inputs.cold[pool.items]

    folds = torch.arange(len(rows), device=rows.device) % FOLDS
    networks, held_out = [], torch.zeros_like(totals)
    for fold in range(FOLDS):
        users, own = (has_hit & (folds != fold)).nonzero()[:, 0], folds == fold
        networks.append(_train(rows, is_cold, pool, users, context.seed + fold, context))
        held_out[own] = logits(rows[..., 0][own], rows[own], is_cold[own], networks[-1])
    gain = _relative_gain(pool.ndcg(held_out), pool.ndcg(totals))
    if not is_clear_gain(gain, _log_ranks(totals, pool) - _log_ranks(held_out, pool)):
        return RankerTrial(None, gain)
    real = rows[~pool.is_void]
    calibration = _calibrate(calibration_inputs(held_out[~pool.is_void], real), pool.gains[~pool.is_void] > 0)
    tensors = _mean_network(networks) | {"bounds": torch.stack(real.aminmax(dim=0)), "calibration": calibration}
    return RankerTrial(Ranker(inputs, tensors), gain)


def ranker_gain(blend: Blend, histories: Histories, validation: ValidationSet) -> float:
    """How much better the lists are with the blend's ranker than without, as a share of NDCG."""
    assert blend.ranker is not None
    scores = blend.scores(histories)
    ranked = RankedScores(blend.ranker, histories, scores, blend.part_scores).top(
        K, validation.allowed, validation.banned
    )
    return _relative_gain(ndcg(validation.hits(ranked.items), validation.relevant_counts, K), validation.ndcg(scores))


def _relative_gain(after: np.ndarray, before: np.ndarray) -> float:
    return float((after - before).sum() / max(before.sum(), 1e-30))


def is_clear_gain(gain: float, rises: np.ndarray) -> bool:
    """NDCG must have gained, and the users' hits must have risen by more than luck."""
    return gain > 0 and is_significant(rises, STANDARD_ERRORS)


def _log_ranks(scores: Tensor, pool: CandidatePool) -> np.ndarray:
    """By user, how far down their hits are. It sees every move, so it tells gain from luck sooner than NDCG does."""
    ranks = scores.masked_fill(pool.is_void, -torch.inf).argsort(descending=True).argsort()
    return (pool.gains * (ranks + 3).log()).sum(1).cpu().numpy()


def _train(
    rows: Tensor, is_cold: Tensor, pool: CandidatePool, users: Tensor, seed: int, context: FitContext
) -> Tensors:
    sample = users[:SAMPLE_USERS]
    mean, scale = standardization(rows[sample][~pool.is_void[sample]])
    with seeded([seed], context.device):
        network = nn.ModuleDict({"hidden": nn.Linear(rows.shape[2], HIDDEN), "output": nn.Linear(HIDDEN, 1, False)})
    nn.init.zeros_(network.get_parameter("output.weight"))  # so that it starts as the blend
    network.register_parameter("log_slope", nn.Parameter(torch.zeros(1)))

    def for_raw_rows(weights: Tensors) -> dict[str, Tensor]:
        """It learns as if its inputs were standardised, and that is cheaper to do to the weights than to the rows."""
        scaled = weights["hidden.weight"] * scale
        slope = SLOPE * (SLOPE_RATE * weights["log_slope"]).exp()
        return {
            **weights,
            "hidden.weight": scaled,
            "hidden.bias": weights["hidden.bias"] - scaled @ mean,
            "slope": slope,
        }

    def loss(model: nn.Module, batch: Tensor) -> Tensor:
        weights, shown, is_void = dict(model.named_parameters()), rows.index_select(0, batch), pool.is_void[batch]
        raw = for_raw_rows(weights)
        correction = corrections(shown, is_cold[batch], raw)
        ranking = raw["slope"] * shown[..., 0] + correction
        size = weights["hidden.weight"].square().sum() + weights["output.weight"].square().sum()
        # A shift of a whole list would change nothing here, but would move its warm items against cold ones.
        shifts = (correction * ranking.detach().masked_fill(is_void, -1e4).softmax(1)).sum(1)
        losses = list_losses(ranking, is_void, pool.gains[batch]) + SHIFT_PENALTY * shifts.square()
        return losses.mean() + PENALTY * size / len(users)

    train(network, loss, users, int(STEPS * context.effort.size), BATCH_USERS, LEARNING_RATE, seed)
    return for_raw_rows(network.state_dict())


def _mean_network(networks: list[Tensors]) -> dict[str, Tensor]:
    """One wider network, whose output is the mean of theirs."""
    return {
        "hidden.weight": torch.cat([each["hidden.weight"] for each in networks]),
        "hidden.bias": torch.cat([each["hidden.bias"] for each in networks]),
        "output.weight": torch.cat([each["output.weight"] for each in networks], 1) / len(networks),
        "slope": torch.stack([each["slope"] for each in networks]).mean(0),
    }


def _calibrate(inputs: Tensor, is_hit: Tensor) -> Tensor:
    """The intercept and the coefficients of a logistic regression. That of the logit stays above zero."""
    design, labels = pad(inputs.double().cpu(), (1, 0), value=1), is_hit.double().cpu()
    numbers = design.new_zeros(design.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([numbers], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = binary_cross_entropy_with_logits(design @ numbers, labels) + numbers[1:].square().sum() / len(labels)
        value.backward()
        return value

    optimizer.step(loss)
    fitted = numbers.detach()
    fitted[1].clamp_(min=MIN_CALIBRATION_SLOPE)
    return fitted.to(inputs)
