"""The command `embed`: reading a table, and putting vectors in place of its categorical columns.

The library is imported only once it runs, so that `--help` is quick.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

import recsys_emb
from recsys_emb import checks
from recsys_emb.apps.cli import flags
from recsys_emb.apps.cli.output import check_model_output, check_table_output, note, write_results
from recsys_emb.errors import DataError, SettingError

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from recsys_emb.tabular.embedder import CategoryEmbedder


class Roles(NamedTuple):
    """The columns that say how to learn, each under the name of its flag."""

    target: str | None
    groups: str | None
    weight: str | None
    time: str | None


def _for_target(help: str, metavar: str | None = "COL") -> Any:
    return Option(metavar=metavar, help=help, rich_help_panel="Learning for a target")


def embed(
    table: Annotated[Path, Argument(metavar="TABLE", help="A table with a header.")],
    output: flags.Output = None,
    target: Annotated[str | None, _for_target("Learn the vectors for this column.")] = None,
    target_type: Annotated[str | None, _for_target("classes or number, where the target leaves a doubt.", None)] = None,
    groups: Annotated[str | None, _for_target("A customer or the like, whose rows are held out together.")] = None,
    time: Annotated[str | None, _for_target("Judge on later rows, by this column.")] = None,
    cv: Annotated[int | None, _for_target("The number of inner folds.", None)] = None,
    validation: Annotated[Path | None, _for_target("A like table, which decides when to stop.", "FILE")] = None,
    weight: Annotated[str | None, _for_target("How much each row counts.")] = None,
    class_weight: Annotated[str | None, _for_target("balanced, or factors such as yes=3,no=1.", "TEXT")] = None,
    columns: Annotated[str | None, Option(metavar="A,B", help="Embed just these; by default, all text.")] = None,
    text_models: flags.TextModels = None,
    dim: flags.Dim = None,
    save: Annotated[Path | None, Option(metavar="MODEL", help="Save the embedder.")] = None,
    model: Annotated[Path | None, Option("--model", metavar="MODEL", help="Apply a saved embedder.")] = None,
    seed: flags.Seed = 0,
    device: flags.Device = "auto",
    progress: flags.Progress = None,
    sep: flags.Sep = None,
    encoding: flags.Encoding = None,
    header: Annotated[bool, Option("--header", help="The first row is one, though it looks like data.")] = False,
    decimal: Annotated[
        str | None, Option(metavar="MARK", help="The decimal mark, . or , where it is in doubt.")
    ] = None,
    raw: flags.Raw = False,
    excel: Annotated[bool, Option("--excel", help="Mark CSV as UTF-8, so that Excel shows Japanese.")] = False,
) -> None:
    """Replace a table's categorical columns by vectors."""
    check_table_output(output, table, model, validation)
    if excel and output is not None and output.suffix.lower() not in (".csv", ".xlsx"):
        raise SettingError(f"--excel is for CSV, and {output} is not that. End its name with .csv.")
    if decimal is not None:
        checks.one_of("--decimal", decimal, (".", ","))
    reading = {"sep": sep, "encoding": encoding, "header": header or None, "decimal": decimal}
    roles = Roles(target, groups, weight, time)
    for_target = {"target_type": target_type, "cv": cv, "class_weight": class_weight}
    given: dict[str, Any] = {
        "columns": flags.read_names(columns),
        "text_models": flags.read_text_models(text_models, {}),
        "dim": dim,
    }
    given = {name: value for name, value in (given | for_target).items() if value is not None}
    if model is not None:
        if given or any(roles) or validation or save:
            raise SettingError("A saved embedder is applied as it is. Leave out --model, or the flags for fitting.")
        embedder = recsys_emb.CategoryEmbedder.load(model, device=device)
        write_results(_apply(embedder, table, reading), output, raw, bom=excel)
        return
    for name, value in (for_target | roles._asdict() | {"validation": validation}).items():
        if target is None and value is not None:
            raise SettingError(f"--{name.replace('_', '-')} is for learning a target. Name one with --target.")
    if save is not None:
        check_model_output(save, table, validation)
        if output is not None and save.resolve() == output.resolve():
            raise SettingError(f"--save and -o are both {save}. Give each a name of its own.")
    seed = checks.random_state_seed("seed", seed)
    embedder = recsys_emb.CategoryEmbedder(random_state=seed, device=device, progress=progress).set_params(**given)
    results = _fit(embedder.set_output(transform="pandas"), table, roles, validation, reading)
    if save is not None:
        embedder.save(save)
        note(f"Saved {save}")
    write_results(results, output, raw, bom=excel)


def _fit(
    embedder: "CategoryEmbedder", path: Path, roles: Roles, validation: Path | None, reading: Mapping[str, Any]
) -> "pd.DataFrame":
    """Fit the embedder and return the embedded table."""
    import pandas as pd

    from recsys_emb.io.side_tables import read_features
    from recsys_emb.tabular.config import find_column, format_names

    named = [*(embedder.columns or ()), *(embedder.text_models or ())]
    if roles.target in named:
        raise SettingError(f"{roles.target!r} is the target, so it cannot be embedded. Take it out of --columns.")
    table = read_features(path, [*named, *filter(None, roles)], [*named, *filter(None, [roles.groups])], **reading)
    for flag, name in roles._asdict().items():
        if name is not None:
            find_column(name, list(table), f"--{flag}")
    features = table.drop(
        columns=[name for name in {roles.target, roles.groups, roles.weight} if name and name not in named]
    )
    if roles.target is None:
        vectors = embedder.fit_transform(features)
    else:
        validation_set = {}
        if validation is not None:
            text = [name for name in features if not pd.api.types.is_numeric_dtype(features[name])]
            held_out = read_features(validation, [*features, roles.target], text, **reading)
            held_out = held_out[_has_target(held_out, roles.target, validation)]
            validation_set = {"X_val": held_out, "y_val": held_out[roles.target]}
        known = _has_target(table, roles.target, path)
        vectors = _fit_for_target(embedder, features[known], table[known], roles, validation_set)
        if not known.all():
            vectors = pd.concat([vectors, embedder.transform(features[~known])]).sort_index()
            note(f"Rows with no target: {(~known).sum():,}. They are embedded, but were not learned from.")
    passed = features.drop(columns=list(embedder.dims_), errors="ignore")
    if integers := [name for name in passed if pd.api.types.is_integer_dtype(passed[name])]:
        note(
            f"Left as numbers: {format_names(integers)}. If some are codes, name all the columns to embed in --columns."
        )
    return _replace_columns(table, vectors, embedder)


def _has_target(table: "pd.DataFrame", target: str, path: Path) -> "pd.Series":
    if target not in table:
        raise DataError(f"{path} lacks the target {target!r}.")
    if table[target].isna().all():
        raise DataError(f"{path}: the target {target!r} is blank in every row.")
    return table[target].notna()


def _fit_for_target(
    embedder: "CategoryEmbedder",
    features: "pd.DataFrame",
    table: "pd.DataFrame",
    roles: Roles,
    validation_set: Mapping[str, Any],
) -> "pd.DataFrame":
    y, folds = _as_measures(table[roles.target]), embedder.cv
    if isinstance(embedder.class_weight, str) and embedder.class_weight != "balanced":
        embedder.set_params(class_weight=_read_class_weights(embedder.class_weight, y))
    if roles.time is not None:
        embedder.set_params(cv=_splits_in_time(_as_measures(table[roles.time]), folds))
    if validation_set:
        validation_set = {**validation_set, "y_val": _as_measures(validation_set["y_val"])}
    weights, groups = (None if name is None else table[name] for name in (roles.weight, roles.groups))
    vectors = embedder.fit_transform(
        features, y, None if weights is None else _as_measures(weights), groups, **validation_set
    )
    embedder.set_params(cv=folds)  # row numbers mean nothing in a saved embedder
    note(f"Learned for {roles.target!r}, as {'classes' if embedder.target_type_ == 'classes' else 'a number'}.")
    return vectors


def _as_measures(column: "pd.Series") -> "pd.Series":
    """As dates or numbers, if it holds them as text: a target may well be written as ¥1,280."""
    from recsys_emb.io.measures import USUAL_UNITS, find_written_form, parse_written, table_of

    table = table_of(column.to_frame())
    form = find_written_form(table, table.column(0))
    if form is None or form.unit not in USUAL_UNITS:
        return column
    return parse_written(table, table.column(0), form)[0].set_axis(column.index).rename(column.name)


def _read_class_weights(text: str, y: "pd.Series") -> dict[Any, float]:
    classes = {str(value): value for value in y.unique().tolist()}
    pairs = flags.read_pairs(flags.read_names(text) or [], "--class-weight")
    try:
        return {classes.get(name, name): float(factor) for name, factor in pairs.items()}
    except ValueError:
        raise SettingError(f"--class-weight takes balanced, or numbers as in yes=3,no=1, not {text!r}.") from None


def _splits_in_time(times: "pd.Series", count: Any) -> "list[tuple[np.ndarray, np.ndarray]]":
    from sklearn.model_selection import TimeSeriesSplit

    from recsys_emb.features.cells import measure_of
    from recsys_emb.tabular.training import MEMBERS
    from recsys_emb.validation.folds import MAX_SPLITS

    if not measure_of(times) or times.isna().any():
        raise DataError(f"--time takes a column that has a date or a number in every row, and {times.name!r} does not.")
    count = checks.whole_number("cv", MEMBERS if count is None else count, least=2, most=MAX_SPLITS)
    if len(times) <= count:
        raise DataError(f"There are too few rows for {count} folds in time. Lower --cv.")
    order = times.argsort(kind="stable").to_numpy()
    return [(order[train], order[test]) for train, test in TimeSeriesSplit(count).split(order)]


def _apply(embedder: "CategoryEmbedder", path: Path, reading: Mapping[str, Any]) -> "pd.DataFrame":
    from recsys_emb.io.side_tables import read_features
    from recsys_emb.tabular.config import format_names

    types = embedder._model.schema.types
    table = read_features(path, types.names, [*types.categorical, *types.forms], **reading)
    if missing := [name for name in types.names if name not in table]:
        raise DataError(f"The table lacks {format_names(missing)}, which the embedder was fitted on.")
    return _replace_columns(table, embedder.set_output(transform="pandas").transform(table), embedder)


def _replace_columns(table: "pd.DataFrame", vectors: "pd.DataFrame", embedder: "CategoryEmbedder") -> "pd.DataFrame":
    """The table with vectors for its embedded columns and after its dates, and plain numbers for those with units."""
    import pandas as pd

    types, dims, pieces = embedder._model.schema.types, embedder.dims_, []
    note("Embedded: " + (", ".join(f"{name!r} in {width}" for name, width in dims.items()) or "nothing") + ".")
    for name in table:
        if name in types.forms and types.measures[name] == "number":
            pieces.append(vectors[name])
        elif name not in dims or name in types.date_parts:
            pieces.append(table[name])
        for each in (name, *types.parts_of(name)):
            pieces += [vectors[f"{each}_{axis}"].astype("float32") for axis in range(dims.get(each, 0))]
    result = pd.concat(pieces, axis=1)
    if duplicates := result.columns[result.columns.duplicated()].tolist():
        raise DataError(f"The table already has a column {duplicates[0]!r}. Rename it.")
    return result
