"""Which character parts a file's cells."""

import re
from collections.abc import Collection
from statistics import fmean

from recsys_emb.errors import SettingError
from recsys_emb.files.layout import find_layout, usual_width
from recsys_emb.files.splitting import Splitting

SEPARATORS = ("::", "\t", ";", ",", "|", " ")  # of two that fit equally, the earlier is the less likely in a cell
_SEPARATOR = re.compile(r"::|[\t;|]|,(?! )")  # a comma with a space after it is prose
_DECIMAL = re.compile(r"[+-]?\d+,\d+")
_HEAD = 2**16  # characters


def checked_separator(sep: str) -> str:
    if not isinstance(sep, str) or not sep or set(sep) & set('"\r\n\0'):
        raise SettingError(f"sep must be the text between two cells, such as ',' or '::', not {sep!r}.")
    return "\t" if sep == r"\t" else sep


def find_separator(text: str, given_names: Collection[str], spaces: bool) -> str:
    """The one that gives a header of known names or, failing that, rows of a steady width and clean cells."""
    start = re.match(r"\s*", text).end()  # type: ignore[union-attr]
    head = text[start : text.find("\n", start + _HEAD) + 1 or None]
    fits = {sep: _fit(head, sep, given_names) for sep in SEPARATORS if sep in head and (spaces or sep != " ")}
    return max((sep for sep, fit in fits.items() if any(fit[:2])), key=fits.__getitem__, default=",")


def _fit(head: str, sep: str, given_names: Collection[str]) -> tuple[float, ...]:
    sample = Splitting.at(head, sep).sample()
    layout = find_layout(sample, given_names)
    rows = sample[layout.start :] or sample or [[""]]
    width, share = usual_width(rows)
    named = layout.recognised if layout.recognised > 1 and sep != " " else 0
    steady = width > 1 and share >= (0.9 if len(sample) > 20 else 0.5)
    clean_start = fmean(not _SEPARATOR.search(row[0]) for row in rows)
    clean = fmean(map(_is_clean, rows))
    # In `1 2 3,5` the comma is a decimal mark, and in `Ann Lee,tea` the space is part of a name.
    return named, steady, clean_start, clean, clean > 0.5 and width > 2


def _is_clean(row: list[str]) -> bool:
    """Whether no other separator is left in its cells. Only after the two IDs can a comma be a decimal mark."""
    return not any(map(_SEPARATOR.search, [*row[:2], *(cell for cell in row[2:] if not _DECIMAL.fullmatch(cell))]))
