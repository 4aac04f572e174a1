"""The commands that learn from a file."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import recsys_emb
from recsys_emb.apps.cli import flags
from recsys_emb.apps.cli.outputs import check_model, check_report
from recsys_emb.apps.cli.showing import note, show_facts
from recsys_emb.environment import torchrun_env
from recsys_emb.errors import SettingError


def fit(
    context: typer.Context,
    data: flags.Data,
    output: Annotated[Path, Option("-o", "--output", metavar="MODEL", help="The model file to write.")],
    method: flags.Method = "auto",
    effort: flags.Effort = "normal",
    items: flags.Items = None,
    users: flags.Users = None,
    dim: flags.Dim = None,
    repeats: flags.Repeats = False,
    liked: flags.Liked = None,
    seed: flags.Seed = 0,
    device: flags.Device = "auto",
    progress: flags.Progress = None,
    user: flags.User = None,
    item: flags.Item = None,
    rating: flags.Rating = None,
    weight: flags.Weight = None,
    time: flags.Time = None,
    time_format: flags.TimeFormat = None,
    sep: flags.Sep = None,
    encoding: flags.Encoding = None,
    header: flags.Header = None,
    penalty: flags.Penalty = None,
    confidence: flags.Confidence = None,
    epochs: flags.Epochs = None,
    learning_rate: flags.LearningRate = None,
    loss: flags.Loss = None,
    checkpoint: flags.Checkpoint = None,
) -> None:
    """Learn from a file and save the model."""
    if is_first := torchrun_env().rank == 0:
        check_model(output, data, items, users)
    if checkpoint is not None and checkpoint.resolve() == output.resolve():
        raise SettingError(f"--checkpoint and -o are both {output}. Give each a name of its own.")
    if checkpoint is None and torchrun_env().processes > 1:
        checkpoint = Path(f"{output}.checkpoints")
    model = recsys_emb.Recommender(**flags.model_keywords(context.params))
    model.fit(data, items=items, users=users, checkpoint=checkpoint, **flags.reading_keywords(context.params))
    if is_first:
        model.save(output)
        if checkpoint is not None:
            from recsys_emb.io.model_file import remove_checkpoints

            remove_checkpoints(checkpoint)
        note(f"{model.summary()}\nSaved {output}")


def evaluate(
    context: typer.Context,
    data: flags.Data,
    k: flags.Length = 10,
    split: Annotated[str, Option(help="auto, random, latest (per user), date, or last (one per user).")] = "auto",
    holdout: Annotated[str | None, Option(help="A fraction or, by date, a date or a period such as 30d.")] = None,
    stars: Annotated[
        bool,
        Option("--stars", help="Judge predicted ratings. Flags for lists, such as -k and --effort, are then errors."),
    ] = False,
    report: Annotated[Path | None, Option(metavar="FILE", help="Also write the result as an .html page.")] = None,
    as_json: flags.AsJson = False,
    method: flags.Method = "auto",
    effort: flags.Effort = "normal",
    items: flags.Items = None,
    users: flags.Users = None,
    dim: flags.Dim = None,
    repeats: flags.Repeats = False,
    liked: flags.Liked = None,
    seed: flags.Seed = 0,
    device: flags.Device = "auto",
    progress: flags.Progress = None,
    user: flags.User = None,
    item: flags.Item = None,
    rating: flags.Rating = None,
    weight: flags.Weight = None,
    time: flags.Time = None,
    time_format: flags.TimeFormat = None,
    sep: flags.Sep = None,
    encoding: flags.Encoding = None,
    header: flags.Header = None,
    penalty: flags.Penalty = None,
    confidence: flags.Confidence = None,
    epochs: flags.Epochs = None,
    learning_rate: flags.LearningRate = None,
    loss: flags.Loss = None,
) -> None:
    """Fit on some rows, and compare the lists or predicted ratings with simple rules on the others."""
    check_report(report, data, items, users)
    model: Any = (
        recsys_emb.RatingModel(**flags.star_keywords(context))
        if stars
        else recsys_emb.Recommender(**flags.model_keywords(context.params))
    )
    result = recsys_emb.evaluate(
        data,
        model=model,
        k=k,
        split=split,
        holdout=holdout,
        items=items,
        users=users,
        seed=seed,
        **flags.reading_keywords(context.params),
    )
    if report is not None:
        recsys_emb.write_report(result, report, title=f"Evaluation of {data.name}")
        note(f"Wrote {report}")
    show_facts(result, as_json)
