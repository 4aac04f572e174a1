"""Each validation user's best candidates, pooled from all parts. On these, a blend is judged in milliseconds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.member import Member
from recsys_emb.recommend.search.judge import Judge, K
from recsys_emb.validation.metrics import ndcg

FROM_EACH_PART = 40


class Shortlist:
    def __init__(self, members: Sequence[Member], histories: Histories, judge: Judge) -> None:
        tops = [judge.top(Blend([member]).scores(histories), FROM_EACH_PART) for member in members]
        items = torch.cat(tops, 1).sort().values
        hits = judge.hits(items)
        # Users with no hit score zero under any blend. One stays, so that there is always someone to score.
        users = torch.from_numpy(np.union1d(np.flatnonzero(hits.any(1)), [0])).to(items.device)
        items = items[users]
        self._histories = histories.take(users)
        self._items = Bags.from_matrix(items.clamp(min=0))
        self._void = (items < 0) | (items.diff(prepend=items[:, :1] - 1) == 0)  # empty, or a repeat
        self._hits = torch.from_numpy(hits).to(items.device)[users] & ~self._void
        self._relevant = judge.relevant.lengths[users].cpu().numpy()

    def scores(self, member: Member) -> Tensor:
        """(user, candidate), at a weight of 1, which a member that has a `cold_weight` gets for cold items too."""
        cold = float(member.cold_weight > 0)
        return (
            Blend([replace(member, weight=1.0, cold_weight=cold)])
            .scores(self._histories)
            .at(self._items)
            .view_as(self._void)
        )

    def ndcg(self, scores: Tensor) -> np.ndarray:
        best = scores.masked_fill(self._void, -torch.inf).topk(min(K, scores.shape[1])).indices
        return ndcg(self._hits.gather(1, best).cpu().numpy(), self._relevant, K)
