"""The commands that ask a model for lists."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from recsys_emb.apps.cli import flags
from recsys_emb.apps.cli.output import (
    check_lists_output,
    note,
    print_chunks,
    write_results,
)
from recsys_emb.display import format_count
from recsys_emb.environment import torchrun_env
from recsys_emb.errors import SettingError

if TYPE_CHECKING:
    import pandas as pd


FEW_USERS = 10


def recommend(
    context: Context,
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
    rules: flags.Rules = None,
    columns: flags.Columns = None,
    diversity: flags.Diversity = 0.0,
    novelty: flags.Novelty = 0.0,
    explain: Annotated[bool, Option("--explain", help="Add the history items that did most for each.")] = False,
    exact: Annotated[bool, Option("--exact", help="Score every item, even of a large catalogue.")] = False,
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
    is_little = bool(basket) or 0 < len(users or ()) <= FEW_USERS
    if is_little:  # it would take longer to start numba, or to build an index, than to do without
        from recsys_emb.core.ops.jit import torch_only

        context.with_resource(torch_only())
    recommender = flags.load_model(model, custom_objects, device=device, progress=progress)
    options: dict[str, Any] = {"k": k, "only": only, "exclude": exclude, "diversity": diversity, "explain": explain}
    options |= {"novelty": novelty, "exact": exact or is_little, **_rules_and_columns(rules, columns)}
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
        env = torchrun_env()
        part = f", as part {env.rank + 1} of {env.processes}" if env.processes > 1 else ""
        note(f"Wrote {format_count(sum(rows_by_source.values()), 'row')} to {output}{part}")
    if not (basket or users or recommender.summary().to_dict()["users"]):
        note("The model has sessions and no users, so it has lists only for baskets. Give --basket.")
    elif not sources:
        note("No item is left by the filters and rules, so the lists are empty. Check their values.")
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
    rules: flags.Rules = None,
    columns: flags.Columns = None,
    output: flags.Output = None,
    raw: flags.Raw = False,
    device: flags.Device = "auto",
    custom_objects: flags.CustomObjects = None,
) -> None:
    """Put search results or other candidates in order for someone. All that the rules allow come back."""
    if bool(items) == (candidates is not None):
        raise SettingError("Say what to rank: give items, or else --candidates FILE.")
    basket_items, events = flags.read_basket(basket, event, rating)
    check_lists_output(output, model, candidates)
    recommender = flags.load_model(model, custom_objects, device=device)
    options = {"user": user, "basket": basket_items, "events": events, **_rules_and_columns(rules, columns)}
    write_results(recommender.rank(candidates or items or [], **options), output, raw)


def search(
    model: flags.ModelPath,
    words: Annotated[list[str], Argument(metavar="WORD...", help="Of an item's name or features, or its ID.")],
    k: flags.Length = 10,
    user: Annotated[str | None, Option(metavar="ID", help="Whose tastes order equally close matches.")] = None,
    columns: flags.Columns = None,
    output: flags.Output = None,
    raw: flags.Raw = False,
    device: flags.Device = "auto",
    custom_objects: flags.CustomObjects = None,
) -> None:
    """Find items by name, ID or features."""
    check_lists_output(output, model)
    recommender = flags.load_model(model, custom_objects, device=device)
    found = recommender.search(" ".join(words), k, user=user, columns=flags.read_names(columns))
    write_results(found, output, raw)
    note(f"{len(found):,} of {format_count(found.attrs['total'], 'matching item')}")


def similar(
    model: flags.ModelPath,
    items: Annotated[list[str], Argument(metavar="ITEM...", help="The items to find the like of.")],
    k: flags.Length = 10,
    only: Annotated[Path | None, Option(metavar="FILE", help="Offer only the items listed in this file.")] = None,
    exclude: Annotated[Path | None, Option(metavar="FILE", help="Leave out the items listed in this file.")] = None,
    rules: flags.Rules = None,
    columns: flags.Columns = None,
    diversity: flags.Diversity = 0.0,
    output: flags.Output = None,
    raw: flags.Raw = False,
    device: flags.Device = "auto",
    custom_objects: flags.CustomObjects = None,
) -> None:
    """The items most like each of these."""
    check_lists_output(output, model, only, exclude)
    recommender = flags.load_model(model, custom_objects, device=device)
    options = {"only": only, "exclude": exclude, "diversity": diversity, **_rules_and_columns(rules, columns)}
    write_results(recommender.similar_items(items, k, **options), output, raw)


def audience(
    model: flags.ModelPath,
    items: Annotated[list[str], Argument(metavar="ITEM...", help="The items to find users for.")],
    k: Annotated[int, Option("-k", help="The most users for each item.")] = 100,
    only: Annotated[Path | None, Option(metavar="FILE", help="Choose only among the users in this file.")] = None,
    exclude: Annotated[Path | None, Option(metavar="FILE", help="Leave out the users in this file.")] = None,
    repeats: Annotated[bool | None, Option(help="Choose those who have had it too; by default, as fitted.")] = None,
    output: flags.Output = None,
    raw: flags.Raw = False,
    device: flags.Device = "auto",
    custom_objects: flags.CustomObjects = None,
) -> None:
    """The users most likely to choose each of these items."""
    check_lists_output(output, model, only, exclude)
    recommender = flags.load_model(model, custom_objects, device=device)
    write_results(recommender.audience(items, k, only=only, exclude=exclude, repeats=repeats), output, raw)


def _rules_and_columns(rules: str | None, columns: str | None) -> dict[str, Any]:
    return {"rules": flags.read_rules(rules), "columns": flags.read_names(columns)}
