"""Speed beside implicit, irspack, LightFM and torch's own layers, in one run.

python benchmarks/speed.py [NAME]..., from those in BENCHMARKS
"""

import os
import statistics
import subprocess
import sys
import tempfile
from functools import cache, partial

import generated
import numpy as np
import scale
import steps
import torch
from peers import Implicit, Irspack, Warp
from reference import SEEDS, splits, without_ranker
from stopwatch import median_wait, peak_memory, race, timed
from threadpoolctl import threadpool_info

from recsys_emb import Recommender
from recsys_emb.core.ops import dense, tiles
from recsys_emb.core.ops.bags import Bags

K = 20
DIMS = (64, 256)
PENALTY, CONFIDENCE = 60, 20
CONVERGED_SWEEPS = 15  # implicit's default
WARP_EPOCHS = 30


@cache
def gowalla():
    return splits.top_k("gowalla")


def their_als(frame, dim, sweeps, seed):
    return Implicit(frame, dim, PENALTY, CONFIDENCE, sweeps, seed)


def irspack_als(frame, dim, sweeps, seed):
    return Irspack(frame, dim, PENALTY, CONFIDENCE, sweeps, seed)


def our_als(frame, dim, sweeps, seed):
    settings = {"penalty": PENALTY, "confidence": CONFIDENCE, "epochs": sweeps}
    return Recommender("als", dim=dim, seed=seed, device="cpu", progress=False, **settings).fit(frame)


def mean_ndcg(fit, dim, sweeps):
    train, test = gowalla()
    return statistics.mean(splits.judge(fit(train, dim, sweeps, seed).recommend(k=K), test)[1] for seed in SEEDS)


def first_sweep_to_reach(goal, fit, dim):
    for sweeps in range(1, CONVERGED_SWEEPS + 1):
        if (ndcg := mean_ndcg(fit, dim, sweeps)) >= goal:
            return sweeps, ndcg
    raise SystemExit(f"{fit.__name__} never reached NDCG {goal:.4f} at {dim} dimensions")


def als():
    train, _ = gowalla()
    for dim in DIMS:
        goal = mean_ndcg(their_als, dim, CONVERGED_SWEEPS)
        sweeps, ndcg = first_sweep_to_reach(goal, our_als, dim)
        fit = partial(our_als, train, dim, sweeps, 0)
        print(f"als, {dim} dimensions, to NDCG {goal:.4f}: ours {sweeps} sweeps, {ndcg:.4f}, {peak_memory(fit):.0f} MB")
        for name, peer in (("implicit", their_als), ("irspack", irspack_als)):
            sweeps, ndcg = first_sweep_to_reach(goal, peer, dim)
            their_fit = partial(peer, train, dim, sweeps, 0)
            theirs, ours, with_users = race(their_fit, fit, lambda fit=fit: fit().user_vectors())
            print(
                f"  {name} {theirs:.2f} s ({sweeps} sweeps, {ndcg:.4f}, {peak_memory(their_fit):.0f} MB), "
                f"ours {ours:.2f} s: {theirs / ours:.1f}x; with every user's vector {theirs / with_users:.1f}x",
                flush=True,
            )


def bare_product(users, items, dim):
    """The same multiply-adds by torch's BLAS, a block at a time into one buffer: with the best height of block."""
    left, right = torch.randn(users, dim), torch.randn(items, dim)

    def in_blocks(height):
        buffer = torch.empty(height, items)
        for block in left.split(height):
            torch.mm(block, right.T, out=buffer[: len(block)])

    return min((partial(in_blocks, height) for height in (128, 256, 1024)), key=lambda each: timed(each)[0])


def product():
    """Our tiled kernels beside torch's product, against a table the size of Gowalla's."""
    for dim in DIMS:
        table = torch.randn(41_000, dim)
        allowed, out = torch.ones(len(table), dtype=torch.bool), torch.empty(384, len(table))
        queries, nothing = torch.randn(16 * len(out), dim), Bags.empty(16 * len(out), table.device)

        def by_torch(select, queries=queries, table=table, out=out):
            for block in queries.split(len(out)):
                select(torch.mm(block, table.T, out=out))

        def by_tiles(queries=queries, table=table, out=out):
            panels = tiles.pack_panels(table)
            for block in queries.split(len(out)):
                tiles.tiled_product(block, panels, out)

        select = partial(dense.top_k, k=K, allowed=allowed, banned=nothing.span(0, len(out)))
        fused = partial(tiles.top_k_of_product, queries, table, K, allowed, nothing)
        theirs, ours, theirs_top, ours_top = race(partial(by_torch, len), by_tiles, partial(by_torch, select), fused)
        print(
            f"product, {dim} dimensions: torch {theirs:.2f} s, tiled {ours:.2f} s: {theirs / ours:.1f}x; "
            f"with the top {K}, torch {theirs_top:.2f} s, fused {ours_top:.2f} s: {theirs_top / ours_top:.1f}x"
        )


def top_k():
    train, _ = gowalla()
    for dim in DIMS:
        peer, model = their_als(train, dim, 4, 0), our_als(train, dim, 4, 0)
        calls = partial(peer.top, K), partial(peer.top, K, blas_threads=1), partial(model.recommend, k=K)
        *theirs, ours, product = race(*calls, bare_product(*peer.seen.shape, dim))
        print(
            f"top-{K} for all users, {dim} dimensions: implicit {min(theirs):.2f} s, ours {ours:.2f} s: "
            f"{min(theirs) / ours:.1f}x; the bare product {product:.2f} s: {product / ours:.0%} of its rate; "
            f"peak memory {peak_memory(calls[0]):.0f} MB and {peak_memory(calls[2]):.0f} MB"
        )


def warp_curve(seed):
    """After each epoch, the seconds of fitting so far and the NDCG. The early ones, which are far off, go unjudged."""
    train, test = gowalla()
    seconds, peer = timed(partial(Warp, train, seed))
    for epoch in range(1, WARP_EPOCHS + 1):
        seconds += timed(partial(peer.epoch, torch.get_num_threads()))[0]
        yield seconds, splits.judge(peer.recommend(K), test)[1] if epoch > WARP_EPOCHS // 2 else 0


def our_two_tower(frame, dim, epochs, seed):
    """With every public setting given, there is no search."""
    settings = {"epochs": epochs, "learning_rate": 0.028, "loss": "softmax"}  # the usual ones at 64 dimensions
    return Recommender("two-tower", dim=dim, seed=seed, device="cpu", progress=False, **settings).fit(frame)


def two_tower():
    train, _ = gowalla()
    seconds, curve = np.mean([list(warp_curve(seed)) for seed in SEEDS], axis=0).T
    first = int(np.argmax(curve >= curve[-1]))
    epochs, ndcg = first_sweep_to_reach(curve[-1], our_two_tower, 64)
    (ours,) = race(fit := partial(our_two_tower, train, 64, epochs, 0))
    print(
        f"two-tower, 64 dimensions, to NDCG@{K} {curve[-1]:.4f}: LightFM {seconds[first]:.1f} s ({first + 1} epochs; "
        f"{curve[WARP_EPOCHS // 2]:.4f} after {WARP_EPOCHS // 2 + 1}), "
        f"ours {ours:.1f} s ({epochs} epochs, {ndcg:.4f}): "
        f"{seconds[first] / ours:.1f}x; peak memory {peak_memory(lambda: Warp(train, 0).epoch(1)):.0f} MB "
        f"and {peak_memory(fit):.0f} MB"
    )


def searched_two_tower():
    train, test = gowalla()
    runs = [
        timed(partial(Recommender("two-tower", seed=seed, device="cpu", progress=False).fit, train)) for seed in SEEDS
    ]
    recall, ndcg = np.mean([splits.judge(model.recommend(k=K), test) for _, model in runs], axis=0)
    slowest = max(seconds for seconds, _ in runs)
    print(f"two-tower, default settings: Recall@{K} {recall:.4f}, NDCG@{K} {ndcg:.4f}, slowest fit {slowest:.0f} s")


def step():
    for size in (1024, 4096):
        steps.compare("cpu", size)


def lists():
    """Each named method, then the blend, and then its ranker."""
    for name in ("movielens", "gowalla"):
        train, _ = splits.top_k(name)
        peer, model = their_als(train, 64, 4, 0), Recommender(device="cpu", progress=False).fit(train)
        rows = np.random.default_rng(0).permutation(len(peer.users))[:500]
        users = peer.users[rows].tolist()
        one = median_wait(lambda row, peer=peer: peer.model.recommend(row, peer.seen[row]), rows)
        print(
            f"{name}: implicit has one list in {one:.2f} ms, and all in {timed(partial(peer.recommend, 10))[0]:.2f} s"
        )
        models = {
            "als": our_als(train, 64, 4, 0),
            "neighbours": Recommender("neighbours", effort="quick", device="cpu", progress=False).fit(train),
            "two-tower": our_two_tower(train, 64, 4, 0),
            " + ".join(model.summary().to_dict()["parts"]): without_ranker(model),
        }
        if model.summary().to_dict()["ranker"]:
            models["with its ranker"], items = model, model.catalogue().index
            found = [
                model.recommend(user, repeats=True).item_id.isin(model.rank(items, user=user).item_id[:10])
                for user in users
            ]
            print(f"  the ranker's lists have {np.mean(found):.2%} of its best ten of the whole catalogue")
        for label, each in models.items():
            each.recommend(users, explain=True)  # loads the kernels
            one = median_wait(each.recommend, users)
            plain, explained = race(
                each.recommend, partial(each.recommend, explain=True), rounds=3 if name == "movielens" else 1
            )
            print(
                f"  {label}: one list {one:.2f} ms; all {plain:.2f} s; with reasons {explained / plain:.1f}x that",
                flush=True,
            )


def python(*arguments, **environment):
    subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True, check=True)


def start():
    """Whole commands on MovieLens small. A first fit has an empty cache of kernels."""
    folder, command = splits.DATA / "movielens-small", partial(python, "-m", "recsys_emb")
    with tempfile.TemporaryDirectory() as name:
        path, pairs = f"{name}/model", []
        for number in range(3):
            line = "fit", folder / "ratings.csv", "--effort=quick", "-o", path
            pairs.append([timed(partial(command, *line, NUMBA_CACHE_DIR=f"{name}/{number}"))[0] for _ in range(2)])
        first, second = np.median(pairs, axis=0)
        print(f"the first quick fit {first:.1f} s, the second {second:.1f} s: {first / second:.2f}x")
        command("fit", folder / "ratings.csv", "--items", folder / "movies.csv", "-o", path)
        lines = ["--help"], ["info", path], ["recommend", path, "1"]
        importing, *ours = race(partial(python, "-c", "import torch"), *(partial(command, *line) for line in lines))
        print(f"importing torch {importing:.2f} s")
        for line, seconds in zip(lines, ours, strict=True):
            print(f"{line[0]} {seconds:.2f} s: {seconds / importing:.2f}x")


def candidates():
    """Ranking 100 candidates beside a list from the whole catalogue, for a blend of a dense and a sparse scorer."""
    frame = generated.ratings(6_000_000, 300_000, 2_000_000).drop(columns="rating")
    method = [("als", {"weight": 0.6, "epochs": 1}), ("follows", {"weight": 0.4})]
    model = Recommender(method, dim=64, progress=False).fit(frame)
    items, users = model.catalogue().index, frame.user_id[:200]
    chosen = items.to_series().sample(100, random_state=0).tolist()
    calls = {
        "a list": lambda user: model.recommend(user, exact=True),
        "rank": lambda user: model.rank(chosen, user=user),
        "a list with only=": lambda user: model.recommend(user, only=chosen),
    }
    medians = {name: statistics.median(timed(partial(call, user))[0] for user in users) for name, call in calls.items()}
    for name, seconds in medians.items():
        print(f"{len(items):,} items, {name}: {1000 * seconds:.1f} ms, {seconds / medians['a list']:.2f}x a list")


BENCHMARKS = {
    "als": als,
    "top-k": top_k,
    "product": product,
    "two-tower": two_tower,
    "searched-two-tower": searched_two_tower,
    "step": step,
    "lists": lists,
    "candidates": candidates,
    "start": start,
    "growth": scale.growth,
    "extremes": scale.extremes,
}

if __name__ == "__main__":
    kernels = {library.get("architecture") for library in threadpool_info() if library["user_api"] == "blas"}
    print(f"{torch.get_num_threads()} threads; the peer's BLAS kernels: {', '.join(map(str, kernels))}")
    for method in ("auto", "sequence"):  # compiles our kernels, which happens once after installing
        Recommender(method, progress=False).fit(generated.ratings(3000, 200, 500)).recommend(explain=True)
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
