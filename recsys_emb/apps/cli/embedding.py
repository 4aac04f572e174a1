"""The command for a table's categorical columns."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import recsys_emb
from recsys_emb import checks
from recsys_emb.apps.cli import flags
from recsys_emb.apps.cli.outputs import check_model, check_results
from recsys_emb.apps.cli.showing import note, show
from recsys_emb.errors import SettingError


def embed(
    table: Annotated[Path, Argument(metavar="TABLE", help="A table with a header.")],
    output: flags.Output = None,
    target: Annotated[str | None, Option(metavar="COL", help="Learn the vectors for this column.")] = None,
    target_type: Annotated[str | None, Option(help="classes or number, where the target leaves a doubt.")] = None,
    columns: Annotated[str | None, Option(metavar="A,B", help="Embed just these; by default, all text.")] = None,
    dim: flags.Dim = None,
    save: Annotated[Path | None, Option(metavar="MODEL", help="Save the embedder.")] = None,
    model: Annotated[Path | None, Option("--model", metavar="MODEL", help="Apply a saved embedder.")] = None,
    seed: flags.Seed = 0,
    device: flags.Device = "auto",
    progress: flags.Progress = None,
    sep: flags.Sep = None,
    encoding: flags.Encoding = None,
    header: Annotated[bool, Option("--header", help="The first row is one, though it looks like data.")] = False,
    raw: flags.Raw = False,
) -> None:
    """Replace a table's categorical columns by vectors."""
    from recsys_emb.apps.cli import embedded_table

    check_results(output, table, model)
    reading = {"sep": sep, "encoding": encoding, "header": header or None}
    names = None if columns is None else [name.strip() for name in re.split("[,，、]", columns) if name.strip()]
    given = {"target_type": target_type, "columns": names, "dim": dim}
    given = {name: value for name, value in given.items() if value is not None}
    if model is not None:
        if given or target or save:
            raise SettingError("A saved embedder is applied as it is. Leave out --model, or the flags for fitting.")
        embedder = recsys_emb.CategoryEmbedder.load(model, device=device)
        show(embedded_table.apply(embedder, table, **reading), output, raw)
        return
    if save is not None:
        check_model(save, table)
        if output is not None and save.resolve() == output.resolve():
            raise SettingError(f"--save and -o are both {save}. Give each a name of its own.")
    state = checks.random_state_seed("seed", seed)
    embedder = recsys_emb.CategoryEmbedder(random_state=state, device=device, progress=progress).set_params(**given)
    results = embedded_table.fit(embedder, table, target, **reading)
    if save is not None:
        embedder.save(save)
        note(f"Saved {save}")
    show(results, output, raw)
