"""JSON Lines. Python's parser is used because the faster ones round long integers and rewrite text as dates."""

import json
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from recsys_emb.errors import DataError
from recsys_emb.files.frames import from_arrow
from recsys_emb.files.limits import check_room, check_width

LINES_AT_ONCE = 2**14


def read_json_lines(path: Path, text: str) -> pd.DataFrame:
    """A column for each key. Rows are labelled by their line numbers."""
    columns: dict[str, list[Any]] = {}
    lines = text.split("\n")
    numbers = [number for number, line in enumerate(lines, 1) if line.strip()]
    for start in range(0, len(numbers), LINES_AT_ONCE):
        records = _records(path, {number: lines[number - 1] for number in numbers[start : start + LINES_AT_ONCE]})
        keys = dict.fromkeys(chain(columns, *records))
        check_width(path, len(keys))
        check_room(path, 16 * len(keys) * (len(numbers) - start))
        for key in keys:
            if key not in columns:
                columns[key] = [None] * start
            columns[key] += [record.get(key) for record in records]
    try:
        typed = {key: _typed(values) for key, values in columns.items()}
        return pd.DataFrame(typed, range(len(numbers))).set_axis(numbers)
    except UnicodeError as error:
        raise DataError(f"{path} has an escape that is half of a character ({error}). Mend it.") from None


def _records(path: Path, lines: dict[int, str]) -> list[dict[str, Any]]:
    """In one call, for speed. Only a fault is looked for line by line."""
    with suppress(ValueError, RecursionError):
        records = json.loads("[" + ",\n".join(lines.values()) + "]")
        if len(records) == len(lines) and set(map(type, records)) == {dict}:
            return records
    return [_record(path, number, line) for number, line in lines.items()]


def _record(path: Path, number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        fault = getattr(error, "msg", error)
    else:
        if isinstance(record, dict):
            return record
        fault = f"it is a {type(record).__name__}"
    raise DataError(
        f'{path}, line {number}: expected one JSON object to a line, such as {{"user_id": 1, "item_id": 2}} ({fault}).'
    )


def _typed(values: list[Any]) -> pd.Series:
    """Values that no one type holds exactly stay as they are."""
    try:
        return from_arrow(pa.table({"values": values}))["values"]
    except (pa.ArrowException, OverflowError):
        return pd.Series(values, dtype=object)
