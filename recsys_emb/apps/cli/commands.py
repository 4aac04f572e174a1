"""The commands, in the order of `--help`. The library is imported only once one of them runs."""

from typing import Annotated

import typer

from recsys_emb import __version__
from recsys_emb.apps.cli.answering import info, recommend, serve, similar
from recsys_emb.apps.cli.embedding import embed
from recsys_emb.apps.cli.learning import evaluate, fit
from recsys_emb.apps.cli.upkeep import export, forget, update
from recsys_emb.environment import torchrun_env
from recsys_emb.errors import SettingError

app = typer.Typer(
    help="From a ratings file to top-k recommendations.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (fit, recommend, evaluate, similar, serve, update, forget, export, embed, info):
    app.command()(command)


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"recsys-emb {__version__}")
        raise typer.Exit


@app.callback()
def before_any_command(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    if torchrun_env().processes > 1 and context.invoked_subcommand not in ("fit", "recommend"):
        raise SettingError(
            f"Only fit and recommend share out their work. Run {context.invoked_subcommand} without torchrun."
        )
