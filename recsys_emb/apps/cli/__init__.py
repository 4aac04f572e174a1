"""The `recsys-emb` command."""

import sys

from recsys_emb.apps.cli.stopping import stopping_quietly


def main(arguments: list[str] | None = None) -> None:
    with stopping_quietly():
        from recsys_emb.apps.cli.running import run  # only now, so that an early Ctrl-C is quiet too

        sys.exit(run(arguments or sys.argv[1:] or ["--help"]))
