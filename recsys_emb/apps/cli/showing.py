"""Results go to standard output or a file, and notes to standard error."""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

if TYPE_CHECKING:
    import pandas as pd

TERMINAL_ROWS = 1000


def inert(text: str) -> str:
    r"""Text from a file, with whatever could steer a terminal spelled out.

    >>> print(inert("a\x1b[2Jb"))
    a\x1b[2Jb
    """
    return re.sub("[\0-\t\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: ascii(found[0])[1:-1], text)


def note(text: object) -> None:
    print(inert(str(text)), file=sys.stderr)


def show(results: "pd.DataFrame", output: Path | None, raw: bool, for_people: Callable = lambda table: table) -> None:
    """A terminal gets a table, as `for_people` makes it, and a pipe exact CSV; a file goes by its extension."""
    from recsys_emb.files.output import as_csv, write_table

    if output is not None:
        write_table(results, output, raw)
        note(f"Wrote {len(results):,} rows to {output}")
    elif sys.stdout.isatty():
        Console().print(_as_table(for_people(results.head(TERMINAL_ROWS))))
        if len(results) > TERMINAL_ROWS:
            note(f"These are the first {TERMINAL_ROWS:,} of {len(results):,} rows. Use -o FILE for all of them.")
    else:
        sys.stdout.buffer.write(as_csv(results))
        sys.stdout.buffer.flush()


def with_reasons_by_name(lists: "pd.DataFrame") -> "pd.DataFrame":
    if "because" not in lists:
        return lists
    reasons = lists.get("because_names", lists["because"]).map(lambda items: "\n".join(map(str, items)))
    return lists.drop(columns="because_names", errors="ignore").assign(because=reasons)


def show_facts(facts: Any, as_json: bool) -> None:
    """Anything printable that has `to_dict()`."""
    print(json.dumps(facts.to_dict(), indent=2) if as_json else inert(str(facts)))


def _as_table(results: "pd.DataFrame") -> Table:
    floats = {name: results[name].map("{:.4f}".format, "ignore") for name in results.select_dtypes("floating")}
    columns = (
        Column(Text(inert(name)), justify="right" if name in ("rank", *floats) else "left", overflow="fold")
        for name in results
    )
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in zip(*(floats.get(name, results[name]).astype(object).fillna("") for name in results), strict=True):
        table.add_row(*(Text(inert(str(cell))) for cell in row))
    return table
