"""Users' text as labels: in a font that has its letters, and never read as mathematics."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from rich.cells import cell_len, set_cell_size

from recsys_emb.display import escape_controls

JAPANESE_FONTS = (
    *("Hiragino Sans", "Hiragino Kaku Gothic ProN", "Yu Gothic", "Meiryo", "BIZ UDGothic", "MS Gothic"),
    *("Noto Sans CJK JP", "Noto Sans JP", "Source Han Sans JP", "IPAexGothic", "IPAPGothic", "IPAGothic"),
    *("TakaoPGothic", "VL PGothic"),
)
WIDEST_LABEL = 32  # a Japanese letter counts as two


class Lettering(NamedTuple):
    labels: list[str]
    style: dict[str, Any]  # for matplotlib's `Text`


def lettering(texts: Iterable[Any]) -> Lettering:
    """A letter that no font has becomes a box, with one warning in place of matplotlib's one for each."""
    from matplotlib import rcParams

    labels = [_shortened(escape_controls(" ".join(str(text).split()))) for text in texts]
    families = list(rcParams["font.family"])
    if missing := _missing("".join(labels), families):
        families += _japanese_font()
        missing = _missing(missing, families)
    if missing:
        warnings.warn(
            f"No font has letters such as {missing[:3]!r}, so they are drawn as boxes. For Japanese, install Noto Sans "
            "CJK JP (on Debian, Ubuntu or Colab: apt install fonts-noto-cjk) and start Python again. For another "
            "script, add its font to matplotlib's rcParams['font.family'].",
            stacklevel=3,
        )
    boxes = dict.fromkeys(map(ord, missing), "□")
    return Lettering([label.translate(boxes) for label in labels], {"fontfamily": families, "parse_math": False})


def _shortened(label: str) -> str:
    return label if cell_len(label) <= WIDEST_LABEL else set_cell_size(label, WIDEST_LABEL - 1).rstrip() + "…"


def _missing(letters: str, families: list[str]) -> str:
    from matplotlib.font_manager import FontProperties, findfont, get_font

    fonts = [get_font(findfont(FontProperties(family=[family]))) for family in families]
    return "".join(each for each in dict.fromkeys(letters) if not any(font.get_char_index(ord(each)) for font in fonts))


@cache
def _japanese_font() -> list[str]:
    """One name, or none."""
    from matplotlib.font_manager import findSystemFonts, fontManager

    # matplotlib lists the fonts once for good, so it does not know of one that was installed after that.
    for path in set(findSystemFonts()).difference(font.fname for font in fontManager.ttflist):
        with suppress(OSError, RuntimeError, ValueError):
            fontManager.addfont(path)
    return [name for name in JAPANESE_FONTS if name in fontManager.get_font_names()][:1]
