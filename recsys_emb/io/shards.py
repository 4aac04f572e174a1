"""Reading one shard of a log in Parquet files: the rows of those users whose ID hashes to it.

A process reads every file, one column at a time, and keeps only its own rows. So the files may be divided in any way.
"""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys_emb import ids
from recsys_emb.errors import DataError, option
from recsys_emb.io import limits
from recsys_emb.io.columns import ROLE_COLUMNS, find_id_columns
from recsys_emb.io.event_rows import FileSchema
from recsys_emb.io.files import is_files, list_files
from recsys_emb.io.interactions import Interactions, check_unrated, from_parsed, parse_log
from recsys_emb.io.sources import PARQUET_START, PARQUET_SUFFIXES, join_files, parquet_table, with_partitions
from recsys_emb.io.summary import DataSummary


class ParquetLog(NamedTuple):
    """Files, with the size of each, and the keywords of `read_interactions`."""

    origin: str
    sizes: dict[Path, int]
    rows: int
    keywords: Mapping[str, Any]

    @classmethod
    def find(cls, source: Any, keywords: Mapping[str, Any]) -> "ParquetLog | None":
        """None unless the source is Parquet files with a row for each event."""
        if not is_files(source) or keywords.get("layout") not in (None, "rows"):
            return None
        named = source if isinstance(source, list | tuple) else [source]
        files = [file.absolute() for file in list_files(named)]
        if not all(map(_is_parquet, files)):
            return None
        origin = os.fspath(named[0]) if len(named) == 1 else "The files"
        rows = sum(len(parquet_table(file, ())) for file in files)
        return cls(origin, {file: file.stat().st_size for file in files}, rows, keywords)


class CannotShard(Exception):
    """Raised, with the reason, where the log must be read whole."""


def read_shard(log: ParquetLog, shard: int, count: int) -> tuple[Interactions, np.ndarray]:
    """The rows of one of `count` shards, and the position of each of its `events` among the rows of all files."""
    if any(not _is_parquet(file) or file.stat().st_size != size for file, size in log.sizes.items()):
        raise CannotShard(f"process {shard} does not find the same files")
    limits.check_size(f"Each process's share of {log.origin}", sum(log.sizes.values()) // count)
    given = {role: log.keywords.get(role) for role in ROLE_COLUMNS}
    names = [column for column in given.values() if isinstance(column, str)]
    tables, positions, start = {}, [], 0
    for file in log.sizes:
        table = parquet_table(file, names)
        own = np.zeros(0, np.int64)
        if len(table):
            places = find_id_columns(with_partitions(table, file), given)
            if places.get("user", table.width) >= table.width:
                raise CannotShard(f"no users are found in {file.name}")
            own = np.flatnonzero(_hash_ids(table.read([places["user"]], None)[0]) % count == shard)
        tables[file] = table.take(own)
        positions.append(start + own)
        start += len(table)
    table = join_files(log.origin, tables)
    if not len(table):
        raise CannotShard("it has too few users")
    options = {name: log.keywords.get(name) for name in ("sep", "encoding", "header")}
    options |= {"layout": "rows", "unrated": check_unrated(log.keywords.get("unrated"))}
    rows = parse_log(table, given, options, log.keywords.get("time_format"))
    if rows.summary.rows_read != len(table):
        raise CannotShard("its rows hold lists of items")
    if rows.summary.anonymous:  # which may belong to someone who logs in later, and is in another shard
        raise CannotShard("some rows have a session but no user")
    del table, tables
    pa.default_memory_pool().release_unused()
    return from_parsed(rows), np.concatenate(positions)[rows.events.index]


def join_schemas(origin: str, schemas: Sequence[FileSchema], summaries: Sequence[DataSummary]) -> FileSchema:
    """Each shard is a fair sample, so they are nearly always read alike. If not, they cannot be one log."""
    first = schemas[0]
    for schema, summary in zip(schemas, summaries, strict=True):
        for role in ROLE_COLUMNS:
            if summary.columns.get(role) != summaries[0].columns.get(role):
                raise DataError(f"{origin}: the processes differ on the column of the {role}. Give {option(role)}.")
        if schema.time_style != first.time_style:
            raise DataError(f"{origin}: the processes differ on how times are written. Give {option('time_format')}.")
    marks = {schema.given["unrated"] for schema in schemas} - {None}
    # A shard that found no mark for "not rated" agrees, so long as it has no such rating.
    lowest = min((summary.ranges["rating"][0] for summary in summaries if "rating" in summary.ranges), default=np.inf)
    if first.given["unrated"] is False or not marks:
        return first
    if len(marks) > 1 or (any(schema.given["unrated"] is None for schema in schemas) and lowest <= min(marks)):
        raise DataError(f"{origin}: the processes differ on which rating means 'not rated'. Give {option('unrated')}.")
    return replace(first, given=first.given | {"unrated": marks.pop()})


def join_summaries(summaries: Sequence[DataSummary]) -> DataSummary:
    totals: dict[str, Any] = {}
    for name in ("rows_read", "rows_kept", "returns"):
        totals[name] = sum(getattr(summary, name) for summary in summaries)
    for name in ("dropped", "gaps", "event_types"):
        totals[name] = dict(sum((Counter(getattr(summary, name)) for summary in summaries), Counter()))
    totals["event_types"] = dict(sorted(totals["event_types"].items(), key=lambda entry: (-entry[1], entry[0])))
    ranges = {}
    for name in summaries[0].ranges:
        ends = [end for summary in summaries for end in summary.ranges[name]]
        ranges[name] = [min(ends), max(ends)]
    return replace(summaries[0], ranges=ranges, **totals)


def _is_parquet(file: Path) -> bool:
    try:
        if not file.is_file():  # a pipe can be read only once
            return False
        with file.open("rb") as stream:
            return stream.read(len(PARQUET_START)) == PARQUET_START or file.suffix.lower() in PARQUET_SUFFIXES
    except OSError:
        return False


def _hash_ids(cells: pd.Series) -> np.ndarray:
    """A number for each ID, which is the same however a file writes it: as 7, 7.0, "7" or "007"."""
    if pd.api.types.is_signed_integer_dtype(cells):
        return pd.util.hash_array(cells.to_numpy(np.int64, na_value=0))
    codes, distinct = ids.factorize(cells)
    text = ids.without_zeros(ids.normalize(distinct).astype(str))
    is_number = np.asarray(text.str.fullmatch(r"-?[0-9]{1,19}"), bool)
    hashes = pd.util.hash_array(text.to_numpy(object), categorize=False)
    numbers = np.array([int(cell) % 2**64 for cell in text[is_number]], np.uint64)
    hashes[is_number] = pd.util.hash_array(numbers)
    return np.append(hashes, np.uint64(0))[codes]  # a blank has the code -1
