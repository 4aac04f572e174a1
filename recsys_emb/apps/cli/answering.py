"""The commands that ask a saved model."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import recsys_emb
from recsys_emb.apps.cli import flags
from recsys_emb.apps.cli.outputs import check_results
from recsys_emb.apps.cli.showing import note, print_runs, show, show_facts, with_reasons_by_name
from recsys_emb.display import format_count
from recsys_emb.environment import require_extra, torchrun_env
from recsys_emb.errors import SettingError

if TYPE_CHECKING:
    import pandas as pd


def recommend(
    model: flags.ModelPath,
    users: Annotated[list[str] | None, Argument(metavar="[USER]...", help="By default, every user.")] = None,
    k: flags.Length = 10,
    basket: Annotated[
        list[str] | None, Option(metavar="ITEM", help="In place of users, an item of a basket. Repeat it.")
    ] = None,
    only: flags.Only = None,
    exclude: flags.Exclude = None,
    repeats: Annotated[bool | None, Option(help="Offer seen items too; by default, as fitted.")] = None,
    diversity: Annotated[float, Option(help="From 0 to 1: how hard to re-rank against near-duplicates.")] = 0.0,
    explain: Annotated[bool, Option("--explain", help="Add the history items that did most for each.")] = False,
    unknown: Annotated[str, Option(help="For an unknown user: popular, or raise.")] = "popular",
    output: flags.Output = None,
    raw: flags.Raw = False,
    device: flags.Device = "auto",
    progress: flags.Progress = None,
) -> None:
    """Top-k lists for users, or for one anonymous basket."""
    if basket and users:
        raise SettingError("Give users or --basket, not both.")
    if torchrun_env().processes > 1 and (basket or output is None):
        raise SettingError("Under torchrun, each process writes lists for its share of the users. Give -o FOLDER.")
    check_results(output if torchrun_env().processes == 1 else None, model, only, exclude)
    # A bar would be drawn over a table in the same terminal.
    progress = False if output is None and sys.stdout.isatty() else progress
    recommender = recsys_emb.Recommender.load(model, device=device, progress=progress)
    wanted: dict[str, Any] = {"k": k, "only": only, "exclude": exclude, "diversity": diversity, "explain": explain}
    for_users, sources = {"users": users or None, "repeats": repeats, "unknown": unknown, **wanted}, set[str]()

    def noted(run: "pd.DataFrame") -> "pd.DataFrame":
        sources.update(run["source"].unique())
        return run

    if basket:
        show(noted(recommender.recommend_for(basket, **wanted)), output, raw, with_reasons_by_name)
    elif output is None:
        print_runs(map(noted, recommender.iter_recommendations(**for_users)), with_reasons_by_name)
    else:
        sources.update(counts := recommender.write_recommendations(output, raw=raw, **for_users))
        note(f"Wrote {format_count(sum(counts.values()), 'row')} to {output}")
    if "popular" in sources:
        note("Rows whose source is 'popular' are not personal: the model knows nothing of that user or basket.")


def similar(
    model: flags.ModelPath,
    items: Annotated[list[str], Argument(metavar="ITEM...", help="The items to find the like of.")],
    k: flags.Length = 10,
    only: flags.Only = None,
    exclude: Annotated[Path | None, Option(metavar="FILE", help="Leave out the items listed in this file.")] = None,
    output: flags.Output = None,
    raw: flags.Raw = False,
    device: flags.Device = "auto",
) -> None:
    """The items most like each of these."""
    check_results(output, model, only, exclude)
    recommender = recsys_emb.Recommender.load(model, device=device)
    show(recommender.similar_items(items, k, only=only, exclude=exclude), output, raw)


def serve(
    model: flags.ModelPath,
    host: Annotated[str, Option(help="The address to listen on; 0.0.0.0 for all of them.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any that is free.")] = 8000,
    device: flags.Device = "auto",
) -> None:
    """Answer over HTTP, and take up a new model when the file is replaced.

    With RECSYS_EMB_TOKEN set, a request must have it as a bearer token.
    """
    require_extra("serve", "Serving")
    from recsys_emb.apps.server import listening

    listening.serve(model, host, port, device, note)


def info(model: flags.ModelPath, as_json: flags.AsJson = False) -> None:
    """What a model was fitted on, and what it is made of."""
    show_facts(recsys_emb.Recommender.load(model, device="cpu").summary(), as_json)
