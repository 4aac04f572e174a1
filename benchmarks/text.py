"""Text classification beside TF-IDF with a linear SVM, and word vectors beside gensim."""

import argparse
import statistics
from functools import partial

import numpy as np
import pandas as pd
import torch
from gensim.models import Word2Vec
from reference import FOLDER, SEEDS, splits
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from stopwatch import timed

from recsys_emb import TextClassifier, WordVectors

GLOVE = FOLDER / "data/word-vectors/glove.6B.50d.top10k.txt"


def read(name):
    if name != "shop":
        return splits.texts(name)
    # Many classes: a product's description must give the first three digits of its stock code.
    lines = pd.read_csv(FOLDER / "data/online-retail/transactions.csv.gz", dtype=str)
    products = lines.dropna(subset="Description").drop_duplicates("StockCode")
    products = products.assign(family=products.StockCode.str[:3])
    products = products[products.groupby("family").family.transform("size") >= 30]
    return [part[column].tolist() for part in splits.at_random(products) for column in ("Description", "family")]


def compare(name, variants):
    train, labels, test, truth = read(name)

    def measure(model):
        seconds, _ = timed(lambda: model.fit(train, labels))
        return f1_score(truth, model.predict(test), average="macro"), seconds

    ngrams = {"analyzer": "char", "ngram_range": (1, 3)} if name == "japanese" else {"ngram_range": (1, 2)}
    peer, seconds = measure(make_pipeline(TfidfVectorizer(sublinear_tf=True, **ngrams), LinearSVC(random_state=0)))
    print(f"{name}, {len(set(labels))} classes: TF-IDF and a linear SVM, macro-F1 {peer:.4f} in {seconds:.1f} s")
    for label, options in variants.items():
        scores, times = zip(*(measure(TextClassifier(random_state=seed, **options)) for seed in SEEDS), strict=True)
        mean, each = statistics.mean(scores), ", ".join(f"{score:.4f}" for score in scores)
        print(
            f"  {label}: {mean:.4f} ({each}), {mean / peer:.3f}x the peer; slowest fit {max(times):.1f} s", flush=True
        )


def bag():
    compare("sst2", {"bag": {}})
    compare("japanese", {"bag": {}, "bag without the ja extra": {"tokenizer": "characters"}})
    compare("shop", {"bag": {}})


def glove():
    compare("sst2", {"lstm": {"tower": "lstm"}, "lstm with GloVe": {"tower": "lstm", "vectors": GLOVE}})


def towers():
    compare("sst2", {tower: {"tower": tower} for tower in ("mean", "gru", "transformer")})
    compare("japanese", {tower: {"tower": tower} for tower in ("mean", "lstm", "gru", "transformer")})


def neighbours(vectors, k):
    directions = torch.nn.functional.normalize(torch.from_numpy(vectors))
    return (directions @ directions.T).fill_diagonal_(-2).topk(k).indices


def agreement_with_glove(vectors):
    """The share of a word's 10 nearest that are also its 10 nearest in GloVe, among the words that both have."""
    reference = WordVectors.load(GLOVE, only=list(vectors))
    ours, theirs = (neighbours(each[list(reference)], 10) for each in (vectors, reference))
    return (ours[:, :, None] == theirs[:, None]).any(2).float().mean().item()


def corpora():
    """Each with a judge of its vectors."""
    yield "SST-2's sentences", [text.split() for text in splits.texts("sst2")[0]], agreement_with_glove
    train, test = splits.sequences()
    histories = train.astype(str).groupby("user_id", sort=False).item_id.agg(list)
    pairs = list(zip(histories.str[-1], test.item_id.astype(str), strict=True))

    def next_item_found(vectors):
        """How often a user's held-out last item is among the 10 nearest to the one before."""
        words = list(vectors)
        nearest = dict(zip(words, np.array(words)[neighbours(vectors[words], 10)], strict=True))
        return statistics.mean(after in nearest.get(before, ()) for before, after in pairs)

    yield "Amazon Beauty's purchases", histories.tolist(), next_item_found
    train, test = splits.top_k("gowalla")
    visits, later = (part.astype(str).groupby("user_id").item_id.agg(list) for part in (train, test))

    def later_visits_found(vectors):
        """Recall@20 of the sum of a user's centred vectors, for the first 3,000 users."""
        table, recalls = vectors.to_frame(), []
        table -= table.mean()  # gensim's vectors share a large common part, which would swamp a sum
        table = table.div(np.linalg.norm(table, axis=1), axis=0)
        for user, wanted in later[:3000].items():
            seen = table.index.get_indexer(visits[user])
            scores = table.to_numpy() @ table.to_numpy()[seen[seen >= 0]].sum(0)
            scores[seen[seen >= 0]] = -np.inf
            recalls.append(len(set(table.index[np.argpartition(-scores, 20)[:20]]) & set(wanted)) / len(wanted))
        return statistics.mean(recalls)

    yield "Gowalla's check-ins", visits.tolist(), later_visits_found


def word2vec():
    """Both read the same token lists with gensim's default settings, and count the vocabulary in the time."""
    shared = {"window": 5, "min_count": 5, "epochs": 5}
    for name, sentences, judge in corpora():
        print(f"{name}, {sum(map(len, sentences)):,} tokens")
        for method in ("skip-gram", "cbow"):
            WordVectors.train(sentences[:300], method=method, epochs=1)  # compiles the kernels
            options = {"sg": method == "skip-gram", "workers": torch.get_num_threads(), **shared}
            runs = []
            for seed in SEEDS:
                their_time, model = timed(partial(Word2Vec, sentences, seed=seed, **options))
                our_time, ours = timed(partial(WordVectors.train, sentences, method=method, seed=seed, **shared))
                theirs = WordVectors(pd.DataFrame(model.wv.vectors, model.wv.index_to_key))
                runs.append((their_time, our_time, judge(theirs), judge(ours)))
            their_time, our_time, their_score, our_score = np.mean(runs, 0)
            print(
                f"  {method}: gensim {their_time:.2f} s, ours {our_time:.2f} s, {our_time / their_time:.2f}x its "
                f"time; quality {their_score:.4f} and {our_score:.4f}",
                flush=True,
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (bag, glove, towers, word2vec)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    chosen = parser.parse_args().part
    TextClassifier(epochs=1).fit(["a b", "b c"], [0, 1])  # compiles the kernels
    for name in [chosen] if chosen else parts:
        parts[name]()
