"""The `recsys-emb` command."""

import io
import sys
import warnings

import typer

from recsys_emb.apps.cli.commands import app
from recsys_emb.apps.cli.showing import note
from recsys_emb.errors import RecsysError


def main(arguments: list[str] | None = None) -> None:
    """Whatever the user got wrong is one line on standard error, and exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console's encoding may lack a name's characters
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: note(f"Warning: {message}")
            status = app(arguments or sys.argv[1:] or ["--help"], prog_name="recsys-emb", standalone_mode=False)
    except RecsysError as error:
        message = str(error)
    except typer.TyperException as error:
        message = f"{error.format_message().rstrip('.')}. See --help."
    else:
        sys.exit(status or 0)
    note("Error: " + " ".join(message.splitlines()))
    sys.exit(2)
