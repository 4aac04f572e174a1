"""What people see: text that is safe to print, counts in words, warnings and progress bars."""

import re
import sys
import unicodedata
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def escape_controls(text: str) -> str:
    r"""Replace the characters that could control a terminal by their escape sequences.

    >>> print(escape_controls("a\x1b[2Jb"))
    a\x1b[2Jb
    """
    return re.sub("[\0-\t\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: ascii(found[0])[1:-1], text)


def text_width(text: str) -> int:
    """In the widths of a Latin letter, of which a kanji takes two."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def shorten(text: str, width: int) -> str:
    """Cut a long name in the middle. Products often share their first words, and differ in their last.

    >>> shorten("Organic green tea, 100 g", 16), shorten("北海道産の緑茶 100g", 13)
    ('Organic…, 100 g', '北海道…100g')
    """
    if text_width(text[: width + 1]) <= width:
        return text
    head, tail = text[: width // 2], text[-width:]
    while text_width(head) > width // 2:
        head = head[:-1]
    while text_width(tail) > width - 1 - width // 2:
        tail = tail[1:]
    return f"{head.rstrip()}…{tail.lstrip()}"


def format_count(count: int, noun: str) -> str:
    """A count with its noun, in the singular or the plural.

    >>> format_count(1, "row"), format_count(1200, "cold item")
    ('1 row', '1,200 cold items')
    """
    return f"{count:,} {noun}" if int(count) == 1 else f"{count:,} {noun}s"


def format_range(least: int, most: int) -> str:
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def warn(message: str) -> None:
    """Give a warning that points at the user's own line, however deep in the package it arises."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "recsys_emb":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


@contextmanager
def progress_bar(label: str, total: int, show: bool | None) -> Iterator[Callable[[str], None]]:
    """Yield a function that advances the bar and sets its note. By default, only a terminal or notebook shows it."""
    if show is not None and not show:
        yield lambda note: None
        return
    # Here, so that a command which shows none starts sooner.
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    if not (show or console.is_terminal or console.is_jupyter):
        yield lambda note: None
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[note]}", markup=False),
    )
    with Progress(*columns, console=console, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total, note="")
        yield lambda note: bar.update(task, advance=1, note=note)
