"""The command line, and the commands that make and keep a model.

The library is imported only once one of them runs, so that `--help` is quick.
"""

import io
import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Context, Option

import recsys_emb
from recsys_emb import __version__
from recsys_emb.apps.cli import flags
from recsys_emb.apps.cli.embed import embed
from recsys_emb.apps.cli.evaluation import compare, evaluate
from recsys_emb.apps.cli.lists import audience, rank, recommend, search, similar
from recsys_emb.apps.cli.output import (
    check_model_output,
    check_output,
    note,
    print_summary,
    print_text,
)
from recsys_emb.display import format_count
from recsys_emb.environment import require_extra, torchrun_env
from recsys_emb.errors import RecsysError, SettingError
from recsys_emb.io.paths import locked

app = typer.Typer(
    help="From a ratings file to top-k recommendations.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def fit(
    context: Context,
    data: flags.Data,
    output: Annotated[Path, Option("-o", "--output", metavar="MODEL", help="The model file to write.")],
    method: flags.Method = "auto",
    effort: flags.Effort = "normal",
    ranker: flags.Ranker = True,
    rules: flags.SavedRules = None,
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
    align_to: Annotated[
        Path | None, Option(metavar="MODEL", help="Keep the vectors in the space of this earlier model.")
    ] = None,
    like: Annotated[
        Path | None, Option(metavar="MODEL", help="Do not search: keep this model's settings, tables, rules and space.")
    ] = None,
    checkpoint: flags.Checkpoint = None,
    log_level: flags.LogLevel = None,
) -> None:
    """Learn from a file and save the model."""
    is_first = torchrun_env().rank == 0
    if is_first:
        check_model_output(output, *data, items, users)
    if checkpoint is not None and checkpoint.resolve() == output.resolve():
        raise SettingError(f"--checkpoint and -o are both {output}. Give each a name of its own.")
    if checkpoint is None and torchrun_env().processes > 1:
        checkpoint = Path(f"{output}.checkpoints")
    keywords: dict[str, Any] = {
        "items": items,
        "users": users,
        "checkpoint": checkpoint,
        **flags.reading_keywords(context),
    }
    if like is not None:
        flags.refuse_model_flags(context)
        model = flags.load_model(like, custom_objects, device=device, progress=progress)
        model._copies_to_all_ranks = False
        with _replacing_rules(model, rules):
            model.refit(data, **keywords)
    else:
        model = recsys_emb.Recommender(**flags.recommender_keywords(context))
        model._copies_to_all_ranks = False
        if align_to and is_first:
            keywords["align_to"] = flags.load_model(align_to, custom_objects, device=device, distributed=False)
        model.fit(data, **keywords)
    if is_first:
        model.save(output)
        if checkpoint is not None:
            from recsys_emb.io.checkpoints import remove_checkpoints

            remove_checkpoints(checkpoint)
        note(f"{model.summary()}\nSaved {output}")


def serve(
    model: flags.ModelPath,
    host: Annotated[str, Option(help="The address to listen on; 0.0.0.0 for all of them.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any that is free.")] = 8000,
    is_open: Annotated[
        bool, Option("--open", help="With no token, let anyone who can reach the port read users' lists.")
    ] = False,
    device: Annotated[str, Option(help="cpu, cuda or cuda:N. A request is small work, so auto is cpu.")] = "auto",
    custom_objects: flags.CustomObjects = None,
    log_level: flags.LogLevel = None,
) -> None:
    """Answer over HTTP, and take up a new model when the file is replaced.

    With RECSYS_EMB_TOKEN set, a request must have it as a bearer token. Beyond loopback, it needs that or --open.
    """
    require_extra("serve", "Serving")
    from recsys_emb.apps.server.app import serve

    device = "cpu" if device == "auto" else device
    serve(model, host, port, device, is_open, list(flags.custom_objects(custom_objects).values()))


def info(model: flags.ModelPath, as_json: flags.AsJson = False, custom_objects: flags.CustomObjects = None) -> None:
    """What a model was fitted on, and what it is made of."""
    from recsys_emb.io.model_file import read_summary

    if saved := read_summary(model, "Recommender"):  # which spares importing torch
        print_text(json.dumps(saved["facts"], indent=2) if as_json else saved["text"])
    else:
        print_summary(flags.load_model(model, custom_objects, device="cpu").summary(), as_json)


def update(
    context: Context,
    model: flags.ModelPath,
    data: Annotated[
        list[Path] | None, Argument(metavar="[DATA]...", help="Later rows, in the columns of the fit.")
    ] = None,
    output: flags.NewModel = None,
    items: flags.Items = None,
    users: flags.Users = None,
    rules: flags.SavedRules = None,
    device: flags.Device = "auto",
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
    """Teach a model later rows with no new search, or renew its tables or its rules."""
    from recsys_emb.recommend.summary import describe_updates

    output = output or model
    check_model_output(output, *data or (), items, users)
    with locked(output):
        fitted = _load_either(model, custom_objects, device)
        with _replacing_rules(fitted, rules):
            if data or items or users or rules is None:
                fitted.update(data or None, items=items, users=users, **flags.reading_keywords(context))
        fitted.save(output)
    note("\n".join([*describe_updates(fitted.summary().to_dict()), f"Saved {output}"]))


def forget(
    model: flags.ModelPath,
    ids: Annotated[list[str] | None, Argument(metavar="[USER]...", help="The users to remove.")] = None,
    users: Annotated[
        Path | None, Option(metavar="FILE", help="In their place, a file of users, or of (user, item) pairs.")
    ] = None,
    unknown: Annotated[str, Option(help="For one that the model never had: raise, or ignore.")] = "raise",
    output: flags.NewModel = None,
    device: flags.Device = "auto",
    custom_objects: flags.CustomObjects = None,
    log_level: flags.LogLevel = None,
) -> None:
    """Remove users, or some of their items, from a model, and keep later updates from bringing them back."""
    if bool(ids) == (users is not None):
        raise SettingError("Say whom to forget: give users, or else --users FILE.")
    output = output or model
    check_model_output(output, users)
    with locked(output):
        fitted = _load_either(model, custom_objects, device)
        before = fitted.summary().to_dict()
        fitted.forget(ids or users, unknown=unknown).save(output)
    after = fitted.summary().to_dict()
    gone = {name: before[name] - after[name] for name in ("users", "pairs", "items")}
    note(
        f"Forgot {gone['users']:,} of {format_count(before['users'], 'user')}, {format_count(gone['pairs'], 'pair')}, "
        f"and {format_count(gone['items'], 'item')} that nobody else had\nSaved {output}"
    )


@contextmanager
def _replacing_rules(model: "recsys_emb.Recommender | recsys_emb.RatingModel", text: str | None) -> Iterator[None]:
    """The new rules may need a table that the block brings, and the old ones must not stand in its way."""
    if text is None:
        yield
        return
    if not isinstance(model, recsys_emb.Recommender):
        raise SettingError("--rules are for lists, and this model predicts ratings. Leave them out.")
    rules = flags.read_rules(text)
    model.set_rules(None)
    yield
    model.set_rules(rules)


def _load_either(
    path: Path, custom_objects: list[str] | None, device: str
) -> "recsys_emb.Recommender | recsys_emb.RatingModel":
    from recsys_emb.io.model_file import read_header

    if read_header(path).get("kind") == "RatingModel":
        return recsys_emb.RatingModel.load(path, device=device)
    return flags.load_model(path, custom_objects, device=device)


def export(
    model: flags.ModelPath,
    output: Annotated[Path, Option("-o", "--output", metavar="FOLDER", help="It is made if need be.")],
    raw: Annotated[bool, Option("--raw", help="In .tsv files, do not escape text that looks like a formula.")] = False,
    device: flags.Device = "auto",
    custom_objects: flags.CustomObjects = None,
) -> None:
    """Write IDs and vectors as Parquet, and as TSV for TensorBoard's projector."""
    from recsys_emb.io.write import EXPORT_FILES

    if output.is_dir():
        for name in EXPORT_FILES:
            check_output(output / name, model)
    facts = flags.load_model(model, custom_objects, device=device).export(output, raw=raw)
    note(f"Wrote to {output}: {', '.join(EXPORT_FILES)}")
    share = "" if facts["top_10_share"] is None else f", and give {facts['top_10_share']:.1%} of the model's top 10"
    note(f"The vectors lie in the space {facts['space_id']}{share}")


_LIST_COMMANDS = recommend, rank, search, audience, similar
for command in (fit, *_LIST_COMMANDS, evaluate, compare, serve, update, forget, export, embed, info):
    app.command(cls=flags.StrictCommand)(command)


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"recsys-emb {__version__}")
        raise typer.Exit


@app.callback()
def before_any_command(
    context: Context,
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    if torchrun_env().processes > 1 and context.invoked_subcommand not in ("fit", "recommend"):
        raise SettingError(
            f"Only fit and recommend share out their work. Run {context.invoked_subcommand} without torchrun."
        )


def run(arguments: list[str]) -> int:
    """Run a command line and return its exit status. A user's mistake is one line on standard error, and status 2."""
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
