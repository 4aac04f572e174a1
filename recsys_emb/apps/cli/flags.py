"""The arguments and flags that commands share."""

import ast
import pkgutil
import re
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option
from typer.core import TyperCommand

import recsys_emb
from recsys_emb.apps.cli.output import logging_to_stderr
from recsys_emb.errors import SettingError


def _column_option(text: str) -> Any:
    return Option(help=text, metavar="COL", rich_help_panel="Columns (COL is a name, a position from 0, or none)")


def _reading_option(text: str, metavar: str | None = None) -> Any:
    return Option(help=text, metavar=metavar, rich_help_panel="Reading")


def _setting_option(text: str) -> Any:
    return Option(help=text, rich_help_panel="Settings of one method")


def _start_logging(context: Context, level: str | None) -> None:
    context.with_resource(logging_to_stderr(level))


LogLevel = Annotated[
    str | None,
    Option(metavar="LEVEL", callback=_start_logging, help="Log to standard error: debug, info, warning or error."),
]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A file written by fit.")]
Length = Annotated[int, Option("-k", help="The length of each list.")]
Diversity = Annotated[float, Option(help="From 0 to 1: how hard to re-rank against near-duplicates.")]
Novelty = Annotated[float, Option(help="From 0 to 1: how far to favour less known items.")]
Rules = Annotated[
    str | None,
    Option(metavar="FILE", help="Business rules as JSON, or their text, on top of the model's. none drops those."),
]
SavedRules = Annotated[
    str | None, Option("--rules", metavar="FILE", help="Business rules as JSON, or their text, for the model to keep.")
]
Columns = Annotated[str | None, Option(metavar="A,B", help="Add these columns of the items' table.")]
Only = Annotated[Path | None, Option(metavar="FILE", help="Offer only these items, or (user, item) pairs.")]
Exclude = Annotated[Path | None, Option(metavar="FILE", help="Leave out these items, or (user, item) pairs.")]
Output = Annotated[
    Path | None, Option("-o", "--output", metavar="FILE", help="Write a .csv, .parquet, .jsonl or .xlsx file.")
]
NewModel = Annotated[Path | None, Option("-o", "--output", metavar="MODEL", help="By default, MODEL is replaced.")]
Raw = Annotated[bool, Option("--raw", help="In CSV, do not escape text that looks like a formula.")]
Checkpoint = Annotated[
    Path | None, Option(metavar="FOLDER", help="Keep each epoch here, so that the same command goes on after a crash.")
]
Device = Annotated[str, Option(help="auto (a GPU, for large work), cpu, cuda or cuda:N.")]
AsJson = Annotated[bool, Option("--json", help="The same facts, as JSON.")]

Basket = Annotated[list[str] | None, Option(metavar="ITEM", help="An item of a basket. Repeat it, oldest first.")]
BasketEvents = Annotated[
    list[str] | None, Option("--event", metavar="TYPE", help="What was done: once for the basket, or for each item.")
]
BasketRatings = Annotated[
    list[float] | None, Option("--rating", metavar="NUMBER", help="A rating, once for each item of the basket.")
]

Data = Annotated[list[Path], Argument(metavar="DATA...", help="Ratings, purchases or plays: files, or a folder.")]
Method = Annotated[
    str, Option(help="auto, or a scorer such as two-tower, sequence, als, neighbours or popular. A,B blends several.")
]
CustomObjects = Annotated[
    list[str] | None,
    Option(metavar="MODULE:NAME", help="Import a scorer, tower or loss of your own. It may be repeated."),
]
Effort = Annotated[str, Option(help="How much the search tries: quick, normal or thorough.")]
Ranker = Annotated[bool, Option(help="Let auto put a small network after its blend, where that clearly helps.")]
Items = Annotated[Path | None, Option(metavar="FILE", help="A table of item IDs, names and features.")]
Users = Annotated[Path | None, Option(metavar="FILE", help="A table of user IDs and features.")]
TextModels = Annotated[
    list[str] | None,
    Option(
        "--text-model",
        metavar="COL=MODEL",
        help="Embed a column with this sentence-transformers model. It may be repeated.",
    ),
]
Dim = Annotated[int | None, Option(help="The width of the vectors.")]
Repeats = Annotated[bool, Option("--repeats", help="Recommend seen items too.")]
Liked = Annotated[float | None, Option(help="The least rating that is a like; by default the mean.")]
Goal = Annotated[list[str] | None, Option(metavar="TYPE", help="A type of event that is success. It may be repeated.")]
Negative = Annotated[list[str] | None, Option(metavar="TYPE", help="A type of event that is a no. Likewise.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Progress = Annotated[bool | None, Option(help="Show progress bars; by default, in a terminal.")]

User = Annotated[str | None, _column_option("Who.")]
Item = Annotated[str | None, _column_option("What.")]
Rating = Annotated[str | None, _column_option("An opinion, such as stars.")]
Weight = Annotated[str | None, _column_option("An amount, such as a quantity.")]
Time = Annotated[str | None, _column_option("When.")]
Event = Annotated[str | None, _column_option("What happened, such as view or purchase.")]
Session = Annotated[str | None, _column_option("The ID of a visit or an order.")]
TimeFormat = Annotated[str | None, _reading_option("Such as %d/%m/%Y.", "FORMAT")]
Sep = Annotated[str | None, _reading_option("The text between cells.", "TEXT")]
Encoding = Annotated[str | None, _reading_option("Such as euc-jp.", "NAME")]
Header = Annotated[bool | None, _reading_option("Whether the table has a row of names; by default, it is found.")]
Layout = Annotated[str | None, _reading_option("rows (one event to each), baskets, lists or wide.", "NAME")]
Unrated = Annotated[str | None, _reading_option("The rating that means 'seen, but not rated', or none.", "NUMBER")]

_NONE_WORDS = ("none", "false")  # for a column or a mark that is not wanted

Penalty = Annotated[float | None, _setting_option("als, neighbours.")]
Confidence = Annotated[float | None, _setting_option("als.")]
Epochs = Annotated[int | None, _setting_option("als, two-tower, sequence.")]
LearningRate = Annotated[float | None, _setting_option("two-tower, sequence.")]
Loss = Annotated[str | None, _setting_option("two-tower, sequence: softmax, bpr or one of --custom-objects.")]
Tower = Annotated[str | None, _setting_option("two-tower, sequence: one of --custom-objects.")]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME=VALUE",
        help="Any other that a summary shows. It may be repeated.",
        rich_help_panel="Settings of one method",
    ),
]

_TAKEN_ONCE = ("only", "exclude", "rules", "columns", "items", "users", "candidates")
_SHARED_FLAGS = ("dim", "seed", "device", "progress")  # of Recommender and RatingModel
_LIST_FLAGS = (
    "method",
    "effort",
    "ranker",
    "repeats",
    "liked",
    "goal",
    "negative",
    "penalty",
    "confidence",
    "epochs",
    "learning_rate",
    "loss",
    "tower",
)


class StrictCommand(TyperCommand):
    """It refuses a second file where one is taken. The first would be dropped, though it may list who wants no mail."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for parameter in given:
            if parameter.name in _TAKEN_ONCE and given.count(parameter) > 1:
                raise SettingError(f"{parameter.opts[0]} is given more than once. Put all of it in one.")
        return super().parse_args(ctx, args)


def recommender_keywords(context: Context) -> dict[str, Any]:
    """The arguments of `Recommender`, from a command's flags."""
    given, own = context.params, custom_objects(context.params["custom_objects"])
    keywords = {name: given[name] for name in (*_SHARED_FLAGS, *_LIST_FLAGS) if given[name] not in (None, (), [])}
    keywords["method"] = read_method(given["method"], own)
    keywords["rules"] = read_rules(given["rules"])
    keywords["text_models"] = read_text_models(given["text_models"], own)
    keywords |= {name: own[given[name]] for name in ("tower", "loss") if given[name] in own}
    for setting in given["settings"] or ():
        name, has_value, value = setting.partition("=")
        if not has_value or name in keywords:
            raise SettingError(f"--set takes NAME=VALUE, for a setting that no other flag gives, not {setting!r}.")
        keywords[name] = _parse_value(value)
    return keywords


def read_method(text: str, own: dict[str, Any]) -> Any:
    """One scorer or a list. `own` are the `custom_objects`."""
    parts = [own.get(name.strip(), name.strip()) for name in text.split(",")]
    for part in parts:
        if isinstance(part, str) and ":" in part:
            raise SettingError(f"To use code of your own, give --custom-objects {part} too.")
    return parts if len(parts) > 1 else parts[0]


def read_rules(text: str | None) -> Any:
    """As `rules=` takes them."""
    from recsys_emb.recommend.rule_syntax import checked_rules, parse_json

    if text is None:
        return None
    if text.lower() in _NONE_WORDS:
        return False
    return checked_rules(parse_json(text, "--rules") if text.lstrip().startswith("{") else Path(text))


def read_text_models(given: list[str] | None, own: dict[str, Any]) -> dict[str, Any] | None:
    """`own` are the `custom_objects`."""
    return {column: own.get(name, name) for column, name in read_pairs(given or [], "--text-model").items()} or None


def read_pairs(given: list[str], flag: str) -> dict[str, str]:
    pairs = {}
    for text in given:
        name, _, value = text.rpartition("=")
        if not name or not value or name in pairs:
            raise SettingError(f"{flag} takes NAME=VALUE, once for each name, not {text!r}.")
        pairs[name] = value
    return pairs


def read_names(text: str | None) -> list[str] | None:
    """Of columns."""
    return None if text is None else [name.strip() for name in re.split("[,，、]", text) if name.strip()]


def load_model(path: Path, names: list[str] | None, **options: Any) -> "recsys_emb.Recommender":
    """`names` are those of `--custom-objects`."""
    return recsys_emb.Recommender.load(path, custom_objects=custom_objects(names).values(), **options)


def custom_objects(names: list[str] | None) -> dict[str, Any]:
    """Import what `--custom-objects` names, from the working folder too. Each is keyed by all the names it has."""
    if not names:
        return {}
    from recsys_emb.recommend.methods import by_name

    found = import_objects(names, "--custom-objects")
    return by_name(found.values()) | found | {name.rpartition(":")[2]: value for name, value in found.items()}


def import_objects(names: list[str], flag: str) -> dict[str, Any]:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return {name: pkgutil.resolve_name(name) for name in names}
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingError(f"Cannot import {flag}: {error}. Give MODULE:NAME, as in my_file:MyScorer.") from None


def rating_model_keywords(context: Context) -> dict[str, Any]:
    """The arguments of `RatingModel`, from a command's flags. A flag that only lists can use is an error."""
    for_lists = "k", "settings", "custom_objects", "rules", "text_models", "diversity", "novelty", *_LIST_FLAGS
    if flag := _first_given(context, for_lists):
        raise SettingError(f"{flag} is for lists, and means nothing with --stars. Leave it out.")
    return {name: context.params[name] for name in _SHARED_FLAGS}


def refuse_model_flags(context: Context) -> None:
    """With `--like`."""
    if flag := _first_given(context, ("dim", "seed", "settings", "text_models", "align_to", *_LIST_FLAGS)):
        raise SettingError(f"With --like, the model's own settings and space stand. Leave out {flag}.")


def _first_given(context: Context, names: tuple[str, ...]) -> str | None:
    """The first of these flags that has another value than its default."""
    for parameter in context.command.params:
        if parameter.name in names and context.params[parameter.name] not in (parameter.default, (), []):
            return parameter.opts[0]
    return None


def reading_keywords(context: Context) -> dict[str, Any]:
    """The arguments of `read_interactions`, from a command's flags."""
    roles = ("user", "item", "rating", "weight", "time", "event", "session")
    columns = {role: _parse_column(context.params[role]) for role in roles}
    others = {name: context.params[name] for name in ("time_format", "sep", "encoding", "header", "layout")}
    keywords = columns | others | {"unrated": _parse_unrated(context.params["unrated"])}
    return {name: value for name, value in keywords.items() if value is not None}


def read_basket(items: list[str] | None, events: list[str] | None, ratings: list[float] | None) -> tuple[Any, Any]:
    """The basket and its `events`, from `--basket`, `--event` and `--rating`."""
    if not items:
        if events or ratings:
            raise SettingError("--event and --rating are about the items of a basket. Give those with --basket.")
        return None, None
    types = events[0] if events and len(events) == 1 else events or None
    if not ratings:
        return items, types
    if len(ratings) != len(items) or len(set(items)) < len(items):
        raise SettingError("Give --rating once for each --basket, and each item once.")
    return dict(zip(items, ratings, strict=True)), types


def _parse_value(text: str) -> object:
    """As Python would read it, which is how a summary prints it; or else as text."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _parse_unrated(text: str | None) -> float | None:
    if text is None:
        return None
    if text.lower() in _NONE_WORDS:
        return False
    try:
        return float(text)
    except ValueError:
        raise SettingError(f"--unrated must be a number, or none, not {text!r}.") from None


def _parse_column(text: str | None) -> str | int | None:
    """A column's name or position, False to ignore it, or None to have it found."""
    if text is None:
        return None
    if text.lower() in _NONE_WORDS:
        return False
    return int(text) if text.isdecimal() else text
