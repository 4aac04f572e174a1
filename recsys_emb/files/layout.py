"""Finding, from a file's first rows, where its table starts and whether it has a header."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from recsys_emb.files.vocabulary import ALL_USUAL_NAMES, spelling

SAMPLE_ROWS = 200
_NUMBER_OR_DATE = re.compile(r"[+-]?\d[\d.,:/ TZ+年月日-]*")


@dataclass(frozen=True)
class Layout:
    header: list[str] | None
    start: int  # the first row of data
    recognised: int  # how many cells of the header are names that we know


def find_layout(rows: Sequence[Sequence[str]], given_names: Collection[str]) -> Layout:
    """A row is skipped only on evidence: it is a title, a header, or above a header that has known names."""
    known = ALL_USUAL_NAMES | {spelling(name) for name in given_names}
    filled = [[cell for cell in row if cell] for row in rows]
    recognised = [len(known.intersection(map(spelling, cells)) - {""}) for cells in filled]
    data_rows = 0
    for position, cells in enumerate(filled):
        if recognised[position] >= 2 and not all(map(is_number_or_date, cells)):
            return Layout(list(rows[position]), position + 1, recognised[position])
        data_rows += len(cells) > 1
        if data_rows > 10:
            break
    wide = 2 * sum(len(cells) > 1 for cells in filled) >= sum(map(bool, filled))
    for position, cells in enumerate(filled):
        if not cells or (wide and len(cells) == 1 and not is_number_or_date(cells[0])):
            continue
        if not any(map(is_number_or_date, cells)) and (recognised[position] or _heads_numbers(rows[position:])):
            return Layout(list(rows[position]), position + 1, recognised[position])
        return Layout(None, position, 0)
    return Layout(None, len(rows), 0)


def _heads_numbers(rows: Sequence[Sequence[str]]) -> bool:
    """Whether a word of the first row stands over a column of nothing but numbers or dates."""
    for column, word in enumerate(rows[0]):
        below = [row[column] for row in rows[1:] if column < len(row) and row[column]]
        if word and not word[0].isdigit() and below and all(map(is_number_or_date, below)):
            return True
    return False


def is_number_or_date(cell: str) -> bool:
    return _NUMBER_OR_DATE.fullmatch(cell) is not None
