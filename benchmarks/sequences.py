"""The next item: each user's last is held out, and the whole catalogue is ranked for it.

python benchmarks/sequences.py [sequence] [quick] [normal] [thorough] [thorough-attributes] [--folder FOLDER]
"""

import argparse
import statistics
from functools import partial
from pathlib import Path
from typing import NamedTuple

from peers import Implicit
from reference import SAMPLE, SEEDS, splits
from stopwatch import timed

from recsys_emb import Recommender

K = 10


class Way(NamedTuple):
    keywords: dict
    goal: tuple[float, float] | None = None  # the hit rate and NDCG to reach on Amazon Beauty
    attributes: bool = False


WAYS = {
    "sequence": Way({"method": "sequence"}, (0.085, 0.050)),
    "quick": Way({"effort": "quick"}),
    "normal": Way({}, (0.102, 0.065)),
    "thorough": Way({"effort": "thorough"}, (0.115, 0.072)),
    "thorough-attributes": Way({"effort": "thorough"}, (0.115, 0.072), attributes=True),
}


def ours(way, train, test, items):
    """For each seed: the hit rate, the NDCG and the seconds of the fit."""
    for seed in SEEDS:
        model = Recommender(**way.keywords, seed=seed, progress=False)
        seconds, _ = timed(partial(model.fit, train, items=items if way.attributes else None))
        scores = splits.judge(model.recommend(k=K), test, K)
        parts = model.summary().to_dict()["parts"]
        weights = {name: round(part["weight"], 2) for name, part in parts.items()}
        network = parts.get("sequence", {}).get("settings", "")
        print(f"  seed {seed}: {scores}, {seconds:.0f} s, {weights} {network}", flush=True)
        yield *scores, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ways", nargs="*", default=list(WAYS))
    parser.add_argument("--folder", type=Path, default=splits.DATA / "amazon-beauty", help="one of the same form")
    options = parser.parse_args()
    (train, test), items = splits.sequences(options.folder), splits.cold_items(options.folder)[2]
    Recommender(progress=False).fit(SAMPLE / "ratings.csv").recommend()  # loads the kernels
    peer_seconds, peer = timed(partial(Implicit, train, dim=256, confidence=50, penalty=150, liked=None))
    print(f"implicit, which knows no order: {splits.judge(peer.recommend(K, False), test, K)}, {peer_seconds:.1f} s")
    for name in options.ways:
        hits, ndcgs, seconds = zip(*ours(WAYS[name], train, test, items), strict=True)
        print(
            f"{name}: hit rate {statistics.mean(hits):.4f}, NDCG {statistics.mean(ndcgs):.4f}, goal {WAYS[name].goal}; "
            f"slowest fit {max(seconds):.0f} s, {max(seconds) / peer_seconds:.1f}x implicit's",
            flush=True,
        )


if __name__ == "__main__":
    main()
