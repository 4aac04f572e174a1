"""HTML, for pages and notebooks. Each template lies beside its code, and whatever is put into one stays text."""

from functools import cache
from importlib import resources
from typing import Any

import jinja2

from recsys_emb.terminal import inert


def render(template: str, **facts: Any) -> str:
    """`template` is a path within the package."""
    return _environment().get_template(template).render(facts)


def source(path: str) -> str:
    return resources.files("recsys_emb").joinpath(path).read_text("utf-8")


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FunctionLoader(source),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: inert(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
