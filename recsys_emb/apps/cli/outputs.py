"""Checks that an output can be written and is no input: before the work, not after it."""

from pathlib import Path

from recsys_emb.errors import SettingError


def check_output(output: Path, *inputs: Path | None) -> None:
    from recsys_emb.io.paths import readable, writable

    target = writable(output)
    if target.exists() and any(path and target.samefile(readable(path)) for path in inputs):
        raise SettingError(f"{output} is also an input, and would be lost. Give the output another name.")


def check_model(output: Path, *inputs: Path | None) -> None:
    from recsys_emb.io.paths import model_path

    check_output(output, *inputs)
    model_path(output)


def check_report(output: Path | None, *inputs: Path | None) -> None:
    from recsys_emb.io.paths import page_path

    if output is not None:
        check_output(page_path(output), *inputs)


def check_results(output: Path | None, *inputs: Path | None) -> None:
    from recsys_emb.io.write import output_path

    if output is not None:
        check_output(output_path(output), *inputs)
