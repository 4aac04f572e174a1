"""The commands that judge models."""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

import recsys_emb
from recsys_emb.apps.cli import flags
from recsys_emb.apps.cli.output import (
    check_output,
    note,
    print_summary,
)
from recsys_emb.errors import SettingError
from recsys_emb.io.paths import make_folder, page_path


def evaluate(
    context: Context,
    data: flags.Data,
    k: flags.Length = 10,
    split: Annotated[
        str, Option(help="auto, random, latest (per user), date, last (one per user) or sessions.")
    ] = "auto",
    holdout: Annotated[str | None, Option(help="A fraction or, by date, a date or a period such as 30d.")] = None,
    stars: Annotated[
        bool,
        Option("--stars", help="Judge predicted ratings. Flags for lists, such as -k and --effort, are then errors."),
    ] = False,
    report: Annotated[Path | None, Option(metavar="FILE", help="Also write the result as an .html page.")] = None,
    samples: Annotated[bool, Option("--samples", help="In the report, show four users' IDs and histories.")] = False,
    as_json: flags.AsJson = False,
    method: flags.Method = "auto",
    effort: flags.Effort = "normal",
    ranker: flags.Ranker = True,
    rules: flags.SavedRules = None,
    diversity: flags.Diversity = 0.0,
    novelty: flags.Novelty = 0.0,
    items: flags.Items = None,
    users: flags.Users = None,
    text_models: flags.TextModels = None,
    dim: flags.Dim = None,
    repeats: flags.Repeats = False,
    liked: flags.Liked = None,
    goal: flags.Goal = None,
    negative: flags.Negative = None,
    seed: flags.Seed = 0,
    device: flags.Device = "auto",
    progress: flags.Progress = None,
    user: flags.User = None,
    item: flags.Item = None,
    rating: flags.Rating = None,
    weight: flags.Weight = None,
    time: flags.Time = None,
    event: flags.Event = None,
    session: flags.Session = None,
    time_format: flags.TimeFormat = None,
    sep: flags.Sep = None,
    encoding: flags.Encoding = None,
    header: flags.Header = None,
    layout: flags.Layout = None,
    unrated: flags.Unrated = None,
    penalty: flags.Penalty = None,
    confidence: flags.Confidence = None,
    epochs: flags.Epochs = None,
    learning_rate: flags.LearningRate = None,
    loss: flags.Loss = None,
    tower: flags.Tower = None,
    settings: flags.Settings = None,
    custom_objects: flags.CustomObjects = None,
    log_level: flags.LogLevel = None,
) -> None:
    """Fit on some rows, and compare the lists or predicted ratings with simple rules on the others."""
    if report is not None:
        check_output(page_path(report), *data, items, users)
    if samples and (stars or report is None):
        raise SettingError("--samples is for the report of lists. Give --report FILE, and leave out --stars.")
    model: recsys_emb.Recommender | recsys_emb.RatingModel
    if stars:
        model = recsys_emb.RatingModel(**flags.rating_model_keywords(context))
    else:
        model = recsys_emb.Recommender(**flags.recommender_keywords(context))
    options: dict[str, Any] = {"diversity": diversity, "novelty": novelty, **flags.reading_keywords(context)}
    result = recsys_emb.evaluate(
        data, model=model, k=k, split=split, holdout=holdout, items=items, users=users, seed=seed, **options
    )
    if report is not None:
        title = f"Evaluation of {', '.join(path.name for path in data[:3])}"
        recsys_emb.write_report(result, report, title=title, samples=samples)
        note(f"Wrote {report}")
    print_summary(result, as_json)


def compare(
    context: Context,
    data: flags.Data,
    method: Annotated[
        list[str] | None, Option(help="As for fit; by default auto. Repeat it for each model.", show_default=False)
    ] = None,
    function: Annotated[
        list[str] | None,
        Option(metavar="MODULE:NAME", help="An outside model, as a function (train, users, k). It may be repeated."),
    ] = None,
    windows: Annotated[int, Option(help="How many, one after another.")] = 3,
    holdout: Annotated[
        str | None, Option(help="Each window: a period such as 30d, or a fraction. Or the first date.")
    ] = None,
    k: Annotated[
        list[int] | None, Option("-k", help="The length of the lists; by default 10. It may be repeated.")
    ] = None,
    split: Annotated[str, Option(help="auto, date, latest (per user), last (one per user) or random.")] = "auto",
    only: Annotated[Path | None, Option(metavar="FILE", help="List and count only the items in this file.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Also write the result as an .html page.")] = None,
    splits: Annotated[Path | None, Option(metavar="FOLDER", help="Also write each window's rows, as Parquet.")] = None,
    as_json: flags.AsJson = False,
    effort: flags.Effort = "normal",
    items: flags.Items = None,
    users: flags.Users = None,
    repeats: flags.Repeats = False,
    liked: flags.Liked = None,
    goal: flags.Goal = None,
    negative: flags.Negative = None,
    seed: flags.Seed = 0,
    device: flags.Device = "auto",
    progress: flags.Progress = None,
    user: flags.User = None,
    item: flags.Item = None,
    rating: flags.Rating = None,
    weight: flags.Weight = None,
    time: flags.Time = None,
    event: flags.Event = None,
    session: flags.Session = None,
    time_format: flags.TimeFormat = None,
    sep: flags.Sep = None,
    encoding: flags.Encoding = None,
    header: flags.Header = None,
    layout: flags.Layout = None,
    unrated: flags.Unrated = None,
    custom_objects: flags.CustomObjects = None,
    log_level: flags.LogLevel = None,
) -> None:
    """Judge several models, ours or your own, on the same rolling windows."""
    from recsys_emb.evaluation.compare import MAX_WINDOWS
    from recsys_emb.io.write import write_table

    if report is not None:
        check_output(page_path(report), *data, items, users, only)
    parts = [(number, part) for number in range(1, min(windows, MAX_WINDOWS) + 1) for part in ("train", "test")]
    files = {} if splits is None else {key: make_folder(splits) / "window_{}_{}.parquet".format(*key) for key in parts}
    for file in files.values():
        check_output(file, *data, items, users, only)
    own = flags.custom_objects(custom_objects)
    shared = {name: context.params[name] for name in ("effort", "repeats", "liked", "seed", "device", "progress")}
    shared |= {"goal": goal or None, "negative": negative or None}
    models: dict[str, Any] = {
        name: recsys_emb.Recommender(flags.read_method(name, own), **shared) for name in method or ["auto"]
    }
    models |= flags.import_objects(function or [], "--function")
    options: dict[str, Any] = {"only": only, "items": items, "users": users, **flags.reading_keywords(context)}
    result = recsys_emb.compare(
        data, models, windows=windows, holdout=holdout, k=k or 10, split=split, seed=seed, **options
    )
    for (number, part), file in files.items():
        write_table(getattr(result.splits[number - 1], part), file)
    if report is not None:
        recsys_emb.write_report(result, report, title=f"Comparison on {', '.join(path.name for path in data[:3])}")
    if written := list(filter(None, (splits, report))):
        note(f"Wrote {' and '.join(map(str, written))}")
    print_summary(result, as_json)
