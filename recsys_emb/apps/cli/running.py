"""Running a command line, and reporting what went wrong."""

import io
import sys
import warnings

import typer

from recsys_emb.apps.cli.commands import app
from recsys_emb.apps.cli.showing import note
from recsys_emb.errors import RecsysError


def run(arguments: list[str]) -> int:
    """Whatever the user got wrong is one line on standard error, and exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console's encoding may lack a name's characters
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: note(f"Warning: {message}")
            return app(arguments, prog_name="recsys-emb", standalone_mode=False) or 0
    except RecsysError as error:
        message = str(error)
    except typer.TyperException as error:
        message = f"{error.format_message().rstrip('.')}. See --help."
    except MemoryError:
        message = "The memory ran out. Lower --dim or -k, or use fewer rows."
    note("Error: " + " ".join(message.splitlines()))
    return 2
