"""What a summary says of the `items` and `users` tables."""

from collections.abc import Iterator, Mapping
from typing import Any

from recsys_emb.display import format_count


def table_facts(warm: int, matched: int, cold: int, verdicts: Mapping[str, float] | None) -> dict[str, Any]:
    share = matched / max(1, warm)
    return {"in_data": warm, "matched": matched, "matched_share": share, "cold": cold, "columns": verdicts}


def tables_in_words(tables: Mapping[str, Any]) -> Iterator[str]:
    for role, table in tables.items():
        yield (
            f"Table of {role}: it has {table['matched']:,} of the {table['in_data']:,} {role} in the data "
            f"({table['matched_share']:.1%})" + f", and {format_count(table['cold'], 'cold one')}" * (table["cold"] > 0)
        )
        if table["columns"] is None:
            yield "  Only its names are used: features are for the methods auto, two-tower and sequence"
            continue
        used = [label for label, scale in table["columns"].items() if scale]
        unused = [label for label in table["columns"] if label not in used]
        if used:
            yield f"  Features: {', '.join(used)}"
        if unused:
            yield f"  No better than chance: {', '.join(unused)}"
        if not table["columns"]:
            yield f"  No two {role} have a feature in common, so it says nothing of them"
