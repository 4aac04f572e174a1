"""The commands that renew a saved model, or hand its vectors on."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import recsys_emb
from recsys_emb.apps.cli import flags
from recsys_emb.apps.cli.outputs import check_model, check_output
from recsys_emb.apps.cli.showing import note
from recsys_emb.display import format_count
from recsys_emb.errors import SettingError

Renewed = Annotated[Path | None, Option("-o", "--output", metavar="MODEL", help="By default, MODEL is replaced.")]


def update(
    context: Context,
    model: flags.ModelPath,
    data: Annotated[Path | None, Argument(metavar="[DATA]", help="Later rows, in the columns of the fit.")] = None,
    output: Renewed = None,
    items: flags.Items = None,
    users: flags.Users = None,
    device: flags.Device = "auto",
    user: flags.User = None,
    item: flags.Item = None,
    rating: flags.Rating = None,
    weight: flags.Weight = None,
    time: flags.Time = None,
    time_format: flags.TimeFormat = None,
    sep: flags.Sep = None,
    encoding: flags.Encoding = None,
    header: flags.Header = None,
) -> None:
    """Teach a model later rows, with no new search."""
    from recsys_emb.recommend.summary import upkeep_in_words

    check_model(output := output or model, data, items, users)
    recommender = recsys_emb.Recommender.load(model, device=device)
    recommender.update(data, items=items, users=users, **flags.reading_keywords(context.params)).save(output)
    note("\n".join([*upkeep_in_words(recommender.summary().to_dict()), f"Saved {output}"]))


def forget(
    model: flags.ModelPath,
    ids: Annotated[list[str] | None, Argument(metavar="[USER]...", help="The users to remove.")] = None,
    users: Annotated[Path | None, Option(metavar="FILE", help="In their place, a file that lists them.")] = None,
    output: Renewed = None,
) -> None:
    """Remove users' IDs, histories and features from a model."""
    if bool(ids) == (users is not None):
        raise SettingError("Say whom to forget: give users, or else --users FILE.")
    check_model(output := output or model, users)
    recommender = recsys_emb.Recommender.load(model, device="cpu")
    before = recommender.summary().to_dict()["users"]
    recommender.forget(ids or users).save(output)
    note(
        f"Forgot {before - recommender.summary().to_dict()['users']:,} of {format_count(before, 'user')}\nSaved {output}"
    )


def export(
    model: flags.ModelPath,
    output: Annotated[Path, Option("-o", "--output", metavar="FOLDER", help="It is made if need be.")],
    raw: Annotated[bool, Option("--raw", help="In .tsv files, do not escape text that looks like a formula.")] = False,
    device: flags.Device = "auto",
) -> None:
    """Write IDs and vectors as Parquet, and as TSV for TensorBoard's projector."""
    from recsys_emb.io.write import EXPORT_FILES

    for name in EXPORT_FILES if output.is_dir() else ():
        check_output(output / name, model)
    recsys_emb.Recommender.load(model, device=device).export(output, raw=raw)
    note(f"Wrote to {output}: {', '.join(EXPORT_FILES)}")
