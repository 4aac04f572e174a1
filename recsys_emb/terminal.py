"""Text from users' files, made safe to print."""

import re


def inert(text: str) -> str:
    r"""With whatever could steer a terminal spelled out.

    >>> print(inert("a\x1b[2Jb"))
    a\x1b[2Jb
    """
    return re.sub("[\0-\t\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: ascii(found[0])[1:-1], text)
