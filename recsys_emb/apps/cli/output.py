"""Results go to standard output or a file, and notes to standard error."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from recsys_emb.display import escape_controls, format_count
from recsys_emb.errors import FileError, SettingError

if TYPE_CHECKING:
    import pandas as pd

TERMINAL_ROWS = 1000


def check_output(output: Path, *inputs: Path | None) -> None:
    from recsys_emb.io.paths import readable, writable

    target = writable(output)
    if target.exists() and any(path and target.samefile(readable(path)) for path in inputs):
        raise SettingError(f"{output} is also an input, and would be lost. Give the output another name.")


def check_model(output: Path, *inputs: Path | None) -> None:
    from recsys_emb.io.paths import model_path

    check_output(output, *inputs)
    model_path(output)


def check_report(output: Path | None, *inputs: Path | None) -> None:
    from recsys_emb.io.paths import page_path

    if output is not None:
        check_output(page_path(output), *inputs)


def check_results(output: Path | None, *inputs: Path | None) -> None:
    from recsys_emb.io.write import output_path

    if output is not None:
        check_output(output_path(output), *inputs)


def note(text: object) -> None:
    print(escape_controls(str(text)), file=sys.stderr)


def show(results: "pd.DataFrame", output: Path | None, raw: bool, for_people: Callable = lambda table: table) -> None:
    """A file goes by its extension. With none, it is as `print_runs`."""
    from recsys_emb.io.write import write_table

    if output is None:
        print_runs([results], for_people)
    else:
        write_table(results, output, raw)
        note(f"Wrote {format_count(len(results), 'row')} to {output}")


def print_runs(runs: "Iterable[pd.DataFrame]", for_people: Callable) -> None:
    """A terminal gets the start of the table, as `for_people` makes it, and a pipe all of it as exact CSV."""
    import pandas as pd

    from recsys_emb.io.write import as_csv

    if not sys.stdout.isatty():
        with _delivered():
            sys.stdout.buffer.writelines(as_csv(runs))
        return
    held = []
    for run in runs:
        held.append(run)
        if sum(map(len, held)) > TERMINAL_ROWS:
            break
    results = pd.concat(held, ignore_index=True)
    Console().print(_as_table(for_people(results.head(TERMINAL_ROWS))))
    if len(results) > TERMINAL_ROWS:
        note(f"These are the first {TERMINAL_ROWS:,} rows. Use -o FILE for all of them.")


def with_reasons_by_name(lists: "pd.DataFrame") -> "pd.DataFrame":
    if "because" not in lists:
        return lists
    reasons = lists.get("because_names", lists["because"]).map(lambda items: "\n".join(map(str, items)))
    return lists.drop(columns="because_names", errors="ignore").assign(because=reasons)


def show_facts(facts: Any, as_json: bool) -> None:
    """Anything printable that has `to_dict()`."""
    with _delivered():
        print(json.dumps(facts.to_dict(), indent=2) if as_json else escape_controls(str(facts)))


@contextmanager
def _delivered() -> Iterator[None]:
    """A reader that has had enough, as `head` has, is no fault."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would try again as it exits
        if isinstance(error, BrokenPipeError):
            sys.exit(0)
        raise FileError(f"Cannot write to standard output: {error.strerror}.") from None


def _as_table(results: "pd.DataFrame") -> Table:
    floats = {name: results[name].map("{:.4f}".format, "ignore") for name in results.select_dtypes("floating")}
    columns = (
        Column(Text(escape_controls(name)), justify="right" if name in ("rank", *floats) else "left", overflow="fold")
        for name in results
    )
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in zip(*(floats.get(name, results[name]).astype(object).fillna("") for name in results), strict=True):
        table.add_row(*(Text(escape_controls(str(cell))) for cell in row))
    return table
