"""The commands. The library is imported only once one of them runs, so that `--help` is quick."""

import io
import re
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Context, Option

import recsys_emb
from recsys_emb import __version__, checks
from recsys_emb.apps.cli import flags
from recsys_emb.apps.cli.output import (
    check_lists_output,
    check_model_output,
    check_output,
    check_table_output,
    note,
    print_chunks,
    print_summary,
    write_results,
)
from recsys_emb.display import format_count
from recsys_emb.environment import require_extra, torchrun_env
from recsys_emb.errors import RecsysError, SettingError
from recsys_emb.io.paths import locked, page_path

if TYPE_CHECKING:
    import pandas as pd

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
    items: flags.Items = None,
    users: flags.Users = None,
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
    checkpoint: flags.Checkpoint = None,
) -> None:
    """Learn from a file and save the model."""
    is_first = torchrun_env().rank == 0
    if is_first:
        check_model_output(output, *data, items, users)
    if checkpoint is not None and checkpoint.resolve() == output.resolve():
        raise SettingError(f"--checkpoint and -o are both {output}. Give each a name of its own.")
    if checkpoint is None and torchrun_env().processes > 1:
        checkpoint = Path(f"{output}.checkpoints")
    model = recsys_emb.Recommender(**flags.recommender_keywords(context))
    earlier = _load(align_to, custom_objects, device=device, distributed=False) if align_to and is_first else None
    model.fit(
        data, items=items, users=users, align_to=earlier, checkpoint=checkpoint, **flags.reading_keywords(context)
    )
    if is_first:
        model.save(output)
        if checkpoint is not None:
            from recsys_emb.io.checkpoints import remove_checkpoints

            remove_checkpoints(checkpoint)
        note(f"{model.summary()}\nSaved {output}")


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
    items: flags.Items = None,
    users: flags.Users = None,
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
    reading = flags.reading_keywords(context)
    result = recsys_emb.evaluate(
        data, model=model, k=k, split=split, holdout=holdout, items=items, users=users, seed=seed, **reading
    )
    if report is not None:
        title = f"Evaluation of {', '.join(path.name for path in data[:3])}"
        recsys_emb.write_report(result, report, title=title, samples=samples)
        note(f"Wrote {report}")
    print_summary(result, as_json)


def recommend(
    model: flags.ModelPath,
    users: Annotated[list[str] | None, Argument(metavar="[USER]...", help="By default, every user.")] = None,
    k: flags.Length = 10,
    basket: flags.Basket = None,
    event: flags.BasketEvents = None,
    rating: flags.BasketRatings = None,
    lookalikes: Annotated[bool, Option(help="Offer items that are named much like one in the basket.")] = True,
    only: flags.Only = None,
    exclude: flags.Exclude = None,
    repeats: Annotated[bool | None, Option(help="Offer seen items too; by default, as fitted.")] = None,
    diversity: flags.Diversity = 0.0,
    explain: Annotated[bool, Option("--explain", help="Add the history items that did most for each.")] = False,
    unknown: Annotated[str, Option(help="For an unknown user: popular, or raise.")] = "popular",
    output: flags.Output = None,
    raw: flags.Raw = False,
    device: flags.Device = "auto",
    progress: flags.Progress = None,
    custom_objects: flags.CustomObjects = None,
) -> None:
    """Top-k lists for users, or for one basket, which may be one user's."""
    items, events = flags.read_basket(basket, event, rating)
    if basket and len(users or ()) > 1:
        raise SettingError("A basket is one user's. With --basket, give one USER or none.")
    if not lookalikes and not basket:
        raise SettingError("--no-lookalikes is about the items of a basket. Give those with --basket.")
    if torchrun_env().processes > 1 and (basket or output is None):
        raise SettingError("Under torchrun, each process writes lists for its share of the users. Give -o FOLDER.")
    check_lists_output(output if torchrun_env().processes == 1 else None, model, only, exclude)
    if output is None and sys.stdout.isatty():
        progress = False  # a bar would be drawn over the table
    recommender = _load(model, custom_objects, device=device, progress=progress)
    options: dict[str, Any] = {"k": k, "only": only, "exclude": exclude, "diversity": diversity, "explain": explain}
    user_options = {"users": users or None, "repeats": repeats, "unknown": unknown, **options}
    sources: set[str] = set()

    def record_sources(lists: "pd.DataFrame") -> "pd.DataFrame":
        sources.update(lists["source"].unique())
        return lists

    if basket:
        options |= {"user": users[0] if users else None, "events": events, "repeats": repeats, "lookalikes": lookalikes}
        if users and unknown != "popular":
            recommender.recommend(users, 1, unknown=unknown)  # which raises for one whom the model lacks
        write_results(record_sources(recommender.recommend_for(items, **options)), output, raw, has_reasons=explain)
    elif output is None:
        print_chunks(map(record_sources, recommender.iter_recommendations(**user_options)), raw, explain)
    else:
        rows_by_source = recommender.write_recommendations(output, raw=raw, **user_options)
        sources.update(rows_by_source)
        note(f"Wrote {format_count(sum(rows_by_source.values()), 'row')} to {output}")
    if not (basket or users or recommender.summary().to_dict()["users"]):
        note("The model has sessions and no users, so it has lists only for baskets. Give --basket.")
    if "popular" in sources:
        note("Rows whose source is 'popular' are not personal: the model knows nothing of that user or basket.")


def rank(
    model: flags.ModelPath,
    items: Annotated[list[str] | None, Argument(metavar="[ITEM]...", help="The candidates.")] = None,
    candidates: Annotated[
        Path | None, Option(metavar="FILE", help="In their place, a file of items, or of (user, item) pairs.")
    ] = None,
    user: Annotated[str | None, Option(metavar="ID", help="Whom to order them for.")] = None,
    basket: flags.Basket = None,
    event: flags.BasketEvents = None,
    rating: flags.BasketRatings = None,
    output: flags.Output = None,
    raw: flags.Raw = False,
    device: flags.Device = "auto",
    custom_objects: flags.CustomObjects = None,
) -> None:
    """Put search results or other candidates in order for someone. Every one comes back."""
    if bool(items) == (candidates is not None):
        raise SettingError("Say what to rank: give items, or else --candidates FILE.")
    basket_items, events = flags.read_basket(basket, event, rating)
    check_lists_output(output, model, candidates)
    recommender = _load(model, custom_objects, device=device)
    write_results(
        recommender.rank(candidates or items or [], user=user, basket=basket_items, events=events), output, raw
    )


def similar(
    model: flags.ModelPath,
    items: Annotated[list[str], Argument(metavar="ITEM...", help="The items to find the like of.")],
    k: flags.Length = 10,
    only: Annotated[Path | None, Option(metavar="FILE", help="Offer only the items listed in this file.")] = None,
    exclude: Annotated[Path | None, Option(metavar="FILE", help="Leave out the items listed in this file.")] = None,
    diversity: flags.Diversity = 0.0,
    output: flags.Output = None,
    raw: flags.Raw = False,
    device: flags.Device = "auto",
    custom_objects: flags.CustomObjects = None,
) -> None:
    """The items most like each of these."""
    check_lists_output(output, model, only, exclude)
    recommender = _load(model, custom_objects, device=device)
    write_results(recommender.similar_items(items, k, only=only, exclude=exclude, diversity=diversity), output, raw)


def serve(
    model: flags.ModelPath,
    host: Annotated[str, Option(help="The address to listen on; 0.0.0.0 for all of them.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any that is free.")] = 8000,
    is_open: Annotated[
        bool, Option("--open", help="With no token, let anyone who can reach the port read users' lists.")
    ] = False,
    device: flags.Device = "auto",
    custom_objects: flags.CustomObjects = None,
) -> None:
    """Answer over HTTP, and take up a new model when the file is replaced.

    With RECSYS_EMB_TOKEN set, a request must have it as a bearer token. Beyond loopback, it needs that or --open.
    """
    require_extra("serve", "Serving")
    from recsys_emb.apps.server.app import serve

    serve(model, host, port, device, note, is_open, list(flags.custom_objects(custom_objects).values()))


def info(model: flags.ModelPath, as_json: flags.AsJson = False, custom_objects: flags.CustomObjects = None) -> None:
    """What a model was fitted on, and what it is made of."""
    print_summary(_load(model, custom_objects, device="cpu").summary(), as_json)


def update(
    context: Context,
    model: flags.ModelPath,
    data: Annotated[
        list[Path] | None, Argument(metavar="[DATA]...", help="Later rows, in the columns of the fit.")
    ] = None,
    output: flags.NewModel = None,
    items: flags.Items = None,
    users: flags.Users = None,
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
) -> None:
    """Teach a model later rows, with no new search."""
    from recsys_emb.recommend.summary import describe_updates

    output = output or model
    check_model_output(output, *data or (), items, users)
    with locked(output):
        fitted = _load_either(model, custom_objects, device)
        fitted.update(data or None, items=items, users=users, **flags.reading_keywords(context)).save(output)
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


def _load(path: Path, custom_objects: list[str] | None, **options: Any) -> "recsys_emb.Recommender":
    return recsys_emb.Recommender.load(path, custom_objects=flags.custom_objects(custom_objects).values(), **options)


def _load_either(
    path: Path, custom_objects: list[str] | None, device: str
) -> "recsys_emb.Recommender | recsys_emb.RatingModel":
    from recsys_emb.io.model_file import read_header

    if read_header(path).get("kind") == "RatingModel":
        return recsys_emb.RatingModel.load(path, device=device)
    return _load(path, custom_objects, device=device)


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
    facts = _load(model, custom_objects, device=device).export(output, raw=raw)
    note(f"Wrote to {output}: {', '.join(EXPORT_FILES)}")
    share = "" if facts["top_10_share"] is None else f", and give {facts['top_10_share']:.1%} of the model's top 10"
    note(f"The vectors lie in the space {facts['space_id']}{share}")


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
    from recsys_emb.apps.cli.embed import apply_embedder, fit_embedder

    check_table_output(output, table, model)
    reading = {"sep": sep, "encoding": encoding, "header": header or None}
    names = None if columns is None else [name.strip() for name in re.split("[,，、]", columns) if name.strip()]
    given = {"target_type": target_type, "columns": names, "dim": dim}
    given = {name: value for name, value in given.items() if value is not None}
    if model is not None:
        if given or target or save:
            raise SettingError("A saved embedder is applied as it is. Leave out --model, or the flags for fitting.")
        embedder = recsys_emb.CategoryEmbedder.load(model, device=device)
        write_results(apply_embedder(embedder, table, **reading), output, raw)
        return
    if save is not None:
        check_model_output(save, table)
        if output is not None and save.resolve() == output.resolve():
            raise SettingError(f"--save and -o are both {save}. Give each a name of its own.")
    seed = checks.random_state_seed("seed", seed)
    embedder = recsys_emb.CategoryEmbedder(random_state=seed, device=device, progress=progress).set_params(**given)
    results = fit_embedder(embedder, table, target, **reading)
    if save is not None:
        embedder.save(save)
        note(f"Saved {save}")
    write_results(results, output, raw)


for command in (fit, recommend, rank, evaluate, similar, serve, update, forget, export, embed, info):
    app.command()(command)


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
