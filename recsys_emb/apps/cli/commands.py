"""The commands. The library is imported only once one of them runs."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import recsys_emb
from recsys_emb import checks
from recsys_emb.apps.cli import flags, upkeep
from recsys_emb.apps.cli.outputs import check_model, check_results
from recsys_emb.apps.cli.showing import note, print_runs, show, show_facts, with_reasons_by_name
from recsys_emb.errors import SettingError
from recsys_emb.launch import launch

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer(
    help="From a ratings file to top-k recommendations.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def refuse_to_repeat_work(context: typer.Context) -> None:
    if launch().processes > 1 and context.invoked_subcommand not in ("fit", "recommend"):
        raise SettingError(
            f"Only fit and recommend share out their work. Run {context.invoked_subcommand} without torchrun."
        )


@app.command()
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
    if is_first := launch().rank == 0:
        check_model(output, data, items, users)
    if checkpoint is not None and checkpoint.resolve() == output.resolve():
        raise SettingError(f"--checkpoint and -o are both {output}. Give each a name of its own.")
    if checkpoint is None and launch().processes > 1:
        checkpoint = Path(f"{output}.checkpoints")
    model = recsys_emb.Recommender(**flags.model_keywords(context.params))
    model.fit(data, items=items, users=users, checkpoint=checkpoint, **flags.reading_keywords(context.params))
    if is_first:
        model.save(output)
        if checkpoint is not None:
            from recsys_emb.files.checkpoint import remove_checkpoints

            remove_checkpoints(checkpoint)
        note(f"{model.summary()}\nSaved {output}")


@app.command()
def evaluate(
    context: typer.Context,
    data: flags.Data,
    k: flags.Length = 10,
    split: Annotated[str, Option(help="auto, random, latest (per user), date, or last (one per user).")] = "auto",
    holdout: Annotated[str | None, Option(help="A fraction or, by date, a date or a period such as 30d.")] = None,
    stars: Annotated[bool, Option("--stars", help="Judge predicted ratings, in place of lists.")] = False,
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
    show_facts(result, as_json)


@app.command()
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
    if launch().processes > 1 and (basket or output is None):
        raise SettingError("Under torchrun, each process writes lists for its share of the users. Give -o FOLDER.")
    check_results(output if launch().processes == 1 else None, model, only, exclude)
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
        note(f"Wrote {sum(counts.values()):,} rows to {output}")
    if "popular" in sources:
        note("Rows whose source is 'popular' are not personal: the model knows nothing of that user or basket.")


@app.command()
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


for command in (upkeep.update, upkeep.forget, upkeep.export):
    app.command()(command)


@app.command()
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
    from recsys_emb.apps.cli import embedding

    check_results(output, table, model)
    reading = {"sep": sep, "encoding": encoding, "header": header or None}
    names = None if columns is None else [name.strip() for name in re.split("[,，、]", columns) if name.strip()]
    given = {"target_type": target_type, "columns": names, "dim": dim}
    given = {name: value for name, value in given.items() if value is not None}
    if model is not None:
        if given or target or save:
            raise SettingError("A saved embedder is applied as it is. Leave out --model, or the flags for fitting.")
        embedder = recsys_emb.CategoryEmbedder.load(model, device=device)
        show(embedding.apply(embedder, table, **reading), output, raw)
        return
    if save is not None:
        check_model(save, table)
        if output is not None and save.resolve() == output.resolve():
            raise SettingError(f"--save and -o are both {save}. Give each a name of its own.")
    state = checks.state_number("seed", seed)
    embedder = recsys_emb.CategoryEmbedder(random_state=state, device=device, progress=progress).set_params(**given)
    results = embedding.fit(embedder, table, target, **reading)
    if save is not None:
        embedder.save(save)
        note(f"Saved {save}")
    show(results, output, raw)


@app.command()
def info(model: flags.ModelPath, as_json: flags.AsJson = False) -> None:
    """What a model was fitted on, and what it is made of."""
    show_facts(recsys_emb.Recommender.load(model, device="cpu").summary(), as_json)
