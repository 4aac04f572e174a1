"""Checking where a command will write, and writing: results to standard output or a file, notes to standard error."""

import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recsys_emb.display import escape_controls, format_count
from recsys_emb.errors import FileError, SettingError

if TYPE_CHECKING:
    import pandas as pd

TERMINAL_ROWS = 1000  # the most that a terminal is shown
LOG_LEVELS = ("debug", "info", "warning", "error")


def check_output(output: Path, *inputs: Path | None) -> None:
    """Refuse, before any work, an output that cannot be written or that is one of the inputs."""
    from recsys_emb.io.write import check_not_an_input

    check_not_an_input(output, list(filter(None, inputs)))


def check_model_output(output: Path, *inputs: Path | None) -> None:
    from recsys_emb.io.model_file import model_path

    check_output(output, *inputs)
    model_path(output)


def check_table_output(output: Path | None, *inputs: Path | None) -> None:
    from recsys_emb.io.write import output_path

    if output is not None:
        check_output(output_path(output), *inputs)


def check_lists_output(output: Path | None, *inputs: Path | None) -> None:
    from recsys_emb.io.write import lists_path

    if output is not None:
        lists_path(output, list(filter(None, inputs)))


def note(text: object) -> None:
    print(escape_controls(str(text)), file=sys.stderr)


class _LogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_controls(super().format(record))


@contextmanager
def logging_to_stderr(level: str | None) -> Iterator[None]:
    """With no `level`, the log has warnings, and which model a server has taken up."""
    if level is not None and level.lower() not in LOG_LEVELS:
        raise SettingError(f"--log-level must be one of {', '.join(LOG_LEVELS)}, not {level!r}.")
    library, server = logging.getLogger("recsys_emb"), logging.getLogger("recsys_emb.apps.server")
    handler, levels = logging.StreamHandler(), {library: library.level, server: server.level}
    handler.setFormatter(_LogFormatter("%(asctime)s %(levelname)s %(message)s"))
    library.setLevel((level or "warning").upper())
    server.setLevel((level or "info").upper())
    library.addHandler(handler)
    try:
        yield
    finally:
        library.removeHandler(handler)
        for logger, earlier in levels.items():
            logger.setLevel(earlier)


def write_results(
    results: "pd.DataFrame", output: Path | None, raw: bool, has_reasons: bool = False, bom: bool = False
) -> None:
    """Write a file, in the format of its extension, or else print the table."""
    from recsys_emb.io.write import write_table

    if output is None:
        print_chunks([results], raw, has_reasons, bom)
    else:
        write_table(results, output, raw, bom)
        note(f"Wrote {format_count(len(results), 'row')} to {output}")


def print_chunks(chunks: "Iterable[pd.DataFrame]", raw: bool, has_reasons: bool, bom: bool = False) -> None:
    """Print a table that comes in chunks. A pipe gets all of it as CSV, and a terminal its first rows."""
    import pandas as pd

    from recsys_emb.io.write import as_csv

    if not sys.stdout.isatty():
        with _writing_stdout():
            sys.stdout.buffer.writelines(as_csv(chunks, raw, bom))
        return
    first_chunks = []
    for chunk in chunks:
        first_chunks.append(chunk)
        if sum(map(len, first_chunks)) > TERMINAL_ROWS:
            break
    results = pd.concat(first_chunks, ignore_index=True)
    shown = results.head(TERMINAL_ROWS)
    _print_table(_reasons_by_name(shown) if has_reasons else shown)
    if len(results) > TERMINAL_ROWS:
        note(f"These are the first {TERMINAL_ROWS:,} rows. Use -o FILE for all of them.")


def print_summary(summary: Any, as_json: bool) -> None:
    """Print a model's summary or an evaluation, as text or as the JSON of its `to_dict()`."""
    print_text(json.dumps(summary.to_dict(), indent=2) if as_json else str(summary))


def print_text(text: str) -> None:
    with _writing_stdout():
        print(escape_controls(text))


@contextmanager
def _writing_stdout() -> Iterator[None]:
    """Exit quietly if the reader closes the pipe, as `head` does. Any other failure to write is a `FileError`."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would try again as it exits
        if isinstance(error, BrokenPipeError):
            sys.exit(0)
        raise FileError(f"Cannot write to standard output: {error.strerror}.") from None


def _reasons_by_name(lists: "pd.DataFrame") -> "pd.DataFrame":
    """The lists with one column of reasons, each on a line of its own and by name if the items have names."""
    reasons = lists.get("because_names", lists["because"]).map(lambda items: "\n".join(map(str, items)))
    return lists.drop(columns="because_names", errors="ignore").assign(because=reasons)


def _print_table(results: "pd.DataFrame") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    floats = {name: results[name].map("{:.4f}".format, "ignore") for name in results.select_dtypes("floating")}
    table = Table(box=box.SIMPLE_HEAD)
    for name in results:
        is_number = name == "rank" or name in floats
        table.add_column(Text(escape_controls(name)), justify="right" if is_number else "left", overflow="fold")
    for row in zip(*(floats.get(name, results[name]).astype(object).fillna("") for name in results), strict=True):
        table.add_row(*(Text(escape_controls(str(cell))) for cell in row))
    Console().print(table)
