import contextlib
import csv
import gzip
import io
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys_emb import DataError, Recommender, RecsysError, WordVectors, read_interactions
from recsys_emb.evaluation.holdout import encode_events, split_rows
from recsys_emb.io.write import FORMATS, write_table

ODD_IDS = ["007", "7", "none of them", "#1", "1e5", "１２", "-0", "=1", '"', "a,b;c|d::e", "a\n \nb", str(2**63)]
# A file keeps no space round a cell, and no difference between its kinds of line end.
letters = st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\ufeff") | st.sampled_from(' \t\n",;|:')
ids = st.sampled_from(ODD_IDS) | st.integers(-(2**63), 2**63 - 1).map(str) | st.text(letters).map(str.strip).filter(len)
pairs = st.lists(st.tuples(ids, ids), min_size=1, max_size=12)
events = st.lists(st.tuples(*[st.integers(0, 7)] * 4), min_size=1, max_size=40)
splices = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 6), st.binary(max_size=4)), min_size=1, max_size=3)


def as_read(path, **options):
    return list(read_interactions(path, **options).frame.astype(str).itertuples(index=False, name=None))


def as_frame(events):
    frame = pd.DataFrame(events, columns=["user_id", "item_id", "rating", "timestamp"])
    return frame.assign(rating=frame.rating + 1, timestamp=pd.to_datetime(frame.timestamp, unit="D"))


def mutated(content, splices):
    for share, cut, added in splices:
        start = int(share * len(content))
        content = content[:start] + added + content[start + cut :]
    return content


@given(pairs, st.sampled_from(FORMATS))
def test_a_table_that_we_write_is_read_with_every_id(tmp_path, rows, suffix):
    write_table(pd.DataFrame(rows, columns=["user_id", "item_id"]), tmp_path / f"a{suffix}", raw=True)
    assert as_read(tmp_path / f"a{suffix}", encoding="utf-8") == rows


@given(
    pairs,
    st.sampled_from(",;\t| "),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(["utf-8-sig", "utf-16"]),
    st.sampled_from(["", "Sales\n\n"]),
)
def test_a_table_in_any_dialect_is_read_with_every_id(write, rows, sep, quoting, line_end, encoding, title):
    writer = csv.writer(text := io.StringIO(), delimiter=sep, quoting=quoting, lineterminator=line_end)
    writer.writerows([("user_id", "item_id"), *rows])
    assert as_read(write(title + text.getvalue(), encoding=encoding)) == rows


@given(splices)
def test_a_mutated_table_is_refused_or_has_all_its_rows_counted(write, splices):
    rows = "".join(f'{row},"tea {row}",4.5,2024-03-{row}\n' for row in range(13, 20))
    with contextlib.suppress(RecsysError):
        read = read_interactions(write(mutated(f"user,item,rating,date\n{rows}".encode(), splices)))
        summary = read.summary()
        assert len(read) == summary.rows_kept == summary.rows_read - sum(summary.dropped.values())


@given(st.sampled_from(["a.vec", "a.bin", "a.bin.gz"]), splices, st.booleans())
def test_a_mutated_file_of_word_vectors_is_refused_or_gives_finite_vectors(tmp_path, name, splices, packed):
    (path := tmp_path / name).unlink(missing_ok=True)  # the last example's
    WordVectors({"tea": [0.5, 1.0], "抹茶": [2.0, -1.0], "pot": [0.0, 3.0]}).save(path)
    content = mutated(path.read_bytes(), splices)
    path.write_bytes(gzip.compress(content) if packed else content)
    with contextlib.suppress(RecsysError), warnings.catch_warnings(action="ignore", category=UserWarning):
        assert np.isfinite(WordVectors.load(path).to_frame().to_numpy()).all()


@pytest.fixture(scope="module")
def ranked(clubs):
    """A blend, and its score for every pair, from the best to the worst."""
    rows = clubs[clubs.user_id < 24]
    model = Recommender(dim=4).fit(rows)
    every = pd.DataFrame({"user_id": range(25)}).merge(rows[["item_id"]].drop_duplicates(), how="cross")
    every = every.assign(score=model.score(every), count=every.item_id.map(rows.item_id.value_counts()))
    every["seen"] = pd.MultiIndex.from_frame(every[list(rows)]).isin(pd.MultiIndex.from_frame(rows))
    return model, every.sort_values(["score", "count", "item_id"], ascending=[False, False, True])


@given(
    users=st.lists(st.integers(0, 24), unique=True, max_size=5),
    k=st.integers(1, 45),
    only=st.none() | st.lists(st.integers(0, 45)),
    banned=st.lists(st.tuples(st.integers(0, 24), st.integers(0, 45))),
    by_user=st.booleans(),
    repeats=st.booleans(),
)
def test_top_k_equals_a_full_sort_under_any_filters(ranked, users, k, only, banned, by_user, repeats):
    (model, every), items = ranked, [item for _, item in banned]
    exclude = pd.DataFrame(banned, columns=["user_id", "item_id"]) if by_user else items
    allowed = [
        [row.user_id, row.item_id, row.score]
        for row in every.itertuples()
        if (repeats or not row.seen)
        and (only is None or row.item_id in only)
        and ((row.user_id, row.item_id) not in banned if by_user else row.item_id not in items)
    ]
    expected = [row for user in users for row in [each for each in allowed if each[0] == user][:k]]
    found = model.recommend(users, k, only=only, exclude=exclude, repeats=repeats)
    assert found[["user_id", "item_id"]].to_numpy().tolist() == [row[:2] for row in expected]
    assert found.score.tolist() == pytest.approx([row[2] for row in expected], abs=1e-6)


@settings(max_examples=20)
@given(events, st.lists(ids, min_size=8, max_size=8), st.sampled_from(["auto", "als", "neighbours"]), st.booleans())
def test_saving_and_loading_change_nothing(tmp_path, events, names, method, repeats):
    frame = as_frame(events).assign(item_id=lambda frame: frame.item_id.map(names.__getitem__))
    model = Recommender(method, dim=3, repeats=repeats).fit(frame)
    model.save(tmp_path / "first")
    (loaded := Recommender.load(tmp_path / "first")).save(tmp_path / "second")
    assert loaded.recommend(explain=True).equals(model.recommend(explain=True))
    assert repr(loaded.summary()) == repr(model.summary())
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


@given(events, st.sampled_from(["auto", "random", "latest", "date", "last"]), st.booleans(), st.integers(0, 9))
def test_a_split_loses_no_row(events, split, repeats, seed):
    frame = as_frame(events)
    with contextlib.suppress(DataError):
        data = read_interactions(frame)
        chosen = split_rows(data, encode_events(data.events), split, None, repeats, seed)
        frame, train, test = chosen.data.frame, chosen.training.frame, chosen.test
        assert pd.concat([train, test]).sort_index().equals(frame) and len(train)
        if chosen.name == "date":
            assert train.timestamp.max() < test.timestamp.min()
        else:
            assert set(train.user_id) == set(frame.user_id)
        if chosen.name == "random" and not repeats:
            assert train.merge(test, on=["user_id", "item_id"]).empty
