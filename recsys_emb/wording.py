"""Numbers as messages and pages say them."""


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "row"), counted(1200, "cold item")
    ('1 row', '1,200 cold items')
    """
    return f"{count:,} {noun}{'s' * (int(count) != 1)}"


def span(least: int, most: int) -> str:
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"
