"""How a text is split into rows and cells: the form that the fast parser is given, and a slow walk for messages."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from recsys_emb.files.layout import sample_of
from recsys_emb.files.limits import LONGEST_LINE

_UNIT = "\x1f"  # stands in for a separator that is not one byte
_QUOTED = r'(?:"[^"]*")+'


@dataclass(frozen=True)
class Splitting:
    """Its `text` has the file's lines, less the spaces and separators that a strict parser would trip on."""

    text: str
    sep: str
    quote: str

    @classmethod
    def at(cls, text: str, sep: str) -> "Splitting":
        # Files parted by :: have no quoting, and some parted by tabs have none: there a title may start with a quote.
        unquoted = len(sep) > 1 or (sep == "\t" and '\n"' not in text and re.search(r'\t"[^"\t\n]+" *[^"\s]', text))
        if sep == " " and (text.startswith(" ") or "\n " in text or "  " in text or " \n" in text):
            text = re.sub(rf"((?<![^ \n]){_QUOTED})|(?m:^ +| +$)|( ) +", r"\1\2", text)
        elif len(sep.encode()) > 1:
            text, sep = text.replace(sep, _UNIT), _UNIT
        return cls(_tidied(text, sep, not unquoted), sep, "" if unquoted else '"')

    def records(self, first_line: int = 1, strict: bool = False) -> Iterator[tuple[int, list[str] | None]]:
        """Each row that is not an empty line, with its line number. They end with None at one that is misquoted."""
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        lines = islice((match.group() for match in re.finditer(r".*\n", self.text)), first_line - 1, None)
        quoting: Any = csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE
        reader, line = csv.reader(lines, delimiter=self.sep, quoting=quoting, strict=strict), first_line
        try:
            for cells in reader:
                if cells:
                    yield line, [cell.strip() for cell in cells]
                line = first_line + reader.line_num
        except csv.Error:
            yield line, None

    def sample(self) -> list[list[str]]:
        return sample_of(cells for _, cells in self.records() if cells)

    def line_of(self, row: int) -> int | None:
        return next((line for line, _ in islice(self.records(), row, None)), None)


def _tidied(text: str, sep: str, has_quoting: bool) -> str:
    """Without spaces round a quoted cell or at the end of a line. A row of nothing but separators is an empty line."""
    mark, spaces = rf"\x{ord(sep):02x}", " \t".replace(sep, "")
    signs = [sign for space in spaces for sign in (f"{space}\n", f'{space}"', f'"{space}')]
    if not (any(sign in text for sign in signs) or text.startswith(sep) or re.search(rf"\n[ \t{mark}]+\n", text)):
        return text
    pattern, kept = rf"(?m)^[ \t{mark}]+$|[{spaces}]+$", ""
    if has_quoting:
        pattern, kept = rf"(?m)(^|{mark})[{spaces}]*({_QUOTED})[{spaces}]*|{pattern}", r"\1\2"
    return pc.replace_substring_regex(pa.array([text], pa.large_string()), pattern, kept)[0].as_py()  # re is slower
