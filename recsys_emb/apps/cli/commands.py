"""The commands and their flags. The library is imported only once one of them runs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import recsys_emb
from recsys_emb.apps.cli.showing import inert, note, show
from recsys_emb.errors import SettingError

if TYPE_CHECKING:
    from recsys_emb.recommend.recommender import Recommender

app = typer.Typer(
    help="From a ratings file to top-k recommendations.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _reading(text: str, metavar: str = "COL") -> Any:
    return Option(help=text, metavar=metavar, rich_help_panel="Reading (COL is a name, a position from 0, or none)")


def _setting(text: str) -> Any:
    return Option(help=text, rich_help_panel="Settings of one method")


ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A file written by fit.")]
Length = Annotated[int, Option("-k", help="The length of each list.")]
Only = Annotated[Path | None, Option(metavar="FILE", help="Offer only the items listed in this file.")]
Exclude = Annotated[Path | None, Option(metavar="FILE", help="Leave out these items, or (user, item) pairs.")]
Output = Annotated[
    Path | None,
    Option("-o", "--output", metavar="FILE", help="Write a .csv, .parquet, .jsonl or .xlsx file."),
]
Raw = Annotated[bool, Option("--raw", help="In a .csv file, do not escape text that looks like a formula.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]


@app.command()
def fit(
    data: Annotated[Path, Argument(metavar="DATA", help="Ratings, purchases or plays, one to a row.")],
    output: Annotated[Path, Option("-o", "--output", metavar="MODEL", help="The model file to write.")],
    method: Annotated[str, Option(help="auto, two-tower, als, neighbours or popular.")] = "auto",
    items: Annotated[Path | None, Option(metavar="FILE", help="A table of item IDs and names.")] = None,
    dim: Annotated[int | None, Option(help="The width of the vectors.")] = None,
    repeats: Annotated[bool, Option("--repeats", help="Recommend seen items too.")] = False,
    liked: Annotated[float | None, Option(help="The least rating that is a like; by default the mean.")] = None,
    seed: Annotated[int, Option(help="The same seed gives the same model.")] = 0,
    device: Device = "auto",
    progress: Annotated[bool | None, Option(help="Show progress bars; by default, in a terminal.")] = None,
    user: Annotated[str | None, _reading("Who.")] = None,
    item: Annotated[str | None, _reading("What.")] = None,
    rating: Annotated[str | None, _reading("An opinion, such as stars.")] = None,
    weight: Annotated[str | None, _reading("An amount, such as a quantity.")] = None,
    time: Annotated[str | None, _reading("When.")] = None,
    time_format: Annotated[str | None, _reading("Such as %d/%m/%Y.", "FORMAT")] = None,
    sep: Annotated[str | None, _reading("The text between cells.", "TEXT")] = None,
    encoding: Annotated[str | None, _reading("Such as euc-jp.", "NAME")] = None,
    penalty: Annotated[float | None, _setting("als, neighbours.")] = None,
    confidence: Annotated[float | None, _setting("als.")] = None,
    epochs: Annotated[int | None, _setting("als, two-tower.")] = None,
    learning_rate: Annotated[float | None, _setting("two-tower.")] = None,
    loss: Annotated[str | None, _setting("two-tower: softmax or bpr.")] = None,
) -> None:
    """Learn from a file and save the model."""
    _check_output(output, data, items)
    settings = {
        "penalty": penalty,
        "confidence": confidence,
        "epochs": epochs,
        "learning_rate": learning_rate,
        "loss": loss,
    }
    given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
    model = recsys_emb.Recommender(
        method, dim=dim, repeats=repeats, liked=liked, seed=seed, device=device, progress=progress, **given
    )
    roles = {"user": user, "item": item, "rating": rating, "weight": weight, "time": time}
    columns = {role: _column(text) for role, text in roles.items()}
    model.fit(data, items=items, time_format=time_format, sep=sep, encoding=encoding, **columns).save(output)
    note(f"{model.summary()}\nSaved {output}")


@app.command()
def recommend(
    model: ModelPath,
    users: Annotated[list[str] | None, Argument(metavar="[USER]...", help="By default, every user.")] = None,
    k: Length = 10,
    basket: Annotated[
        list[str] | None, Option(metavar="ITEM", help="In place of users, an item of a basket. Repeat it.")
    ] = None,
    only: Only = None,
    exclude: Exclude = None,
    repeats: Annotated[bool | None, Option(help="Offer seen items too; by default, as fitted.")] = None,
    unknown: Annotated[str, Option(help="For an unknown user: popular, or raise.")] = "popular",
    output: Output = None,
    raw: Raw = False,
    device: Device = "auto",
) -> None:
    """Top-k lists for users, or for one anonymous basket."""
    if basket and users:
        raise SettingError("Give users or --basket, not both.")
    recommender = _load(model, device, output, only, exclude)
    if basket:
        results = recommender.recommend_for(basket, k, only=only, exclude=exclude)
    else:
        results = recommender.recommend(users or None, k, repeats=repeats, unknown=unknown, only=only, exclude=exclude)
    show(results, output, raw)
    if (results["source"] == "popular").any():
        note("Rows whose source is 'popular' are not personal: the model knows nothing of that user or basket.")


@app.command()
def similar(
    model: ModelPath,
    items: Annotated[list[str], Argument(metavar="ITEM...", help="The items to find the like of.")],
    k: Length = 10,
    only: Only = None,
    exclude: Annotated[Path | None, Option(metavar="FILE", help="Leave out the items listed in this file.")] = None,
    output: Output = None,
    raw: Raw = False,
    device: Device = "auto",
) -> None:
    """The items most like each of these."""
    recommender = _load(model, device, output, only, exclude)
    show(recommender.similar_items(items, k, only=only, exclude=exclude), output, raw)


@app.command()
def info(model: ModelPath, as_json: Annotated[bool, Option("--json", help="The same facts, as JSON.")] = False) -> None:
    """What a model was fitted on, and what it is made of."""
    summary = recsys_emb.Recommender.load(model, device="cpu").summary()
    print(json.dumps(summary.to_dict(), indent=2) if as_json else inert(str(summary)))


def _column(text: str | None) -> str | int | None:
    if text is not None and text.lower() in ("none", "false"):
        return False
    return int(text) if text is not None and text.isdecimal() else text


def _check_output(output: Path, *inputs: Path | None) -> None:
    """Before the work, not after it."""
    from recsys_emb.files.paths import readable, writable

    target = writable(output)
    if target.exists() and any(path and target.samefile(readable(path)) for path in inputs):
        raise SettingError(f"{output} is also an input, and would be lost. Give -o another name.")


def _load(model: Path, device: str, output: Path | None, *inputs: Path | None) -> "Recommender":
    from recsys_emb.files.output import output_path

    if output is not None:
        _check_output(output_path(output), model, *inputs)
    return recsys_emb.Recommender.load(model, device=device)
