"""HTML, for pages and notebooks. Each template lies beside its code, and whatever is put into one stays text."""

import base64
import hashlib
from collections.abc import Collection
from functools import cache
from importlib import resources
from typing import Any

import jinja2

from recsys_emb.display import escape_controls, format_count


class Displayed:
    """A notebook shows it as a template does. Left to itself, that is its printed lines of `Label: text`."""

    def __html__(self, without: Collection[str] = ()) -> str:
        """`without` the lines that have these labels."""
        return render("markup/lines.html", lines=repr(self).split("\n"), without=without)

    def _repr_html_(self) -> str:
        return for_a_notebook(self)


def for_a_notebook(shown: Displayed, heading: str = "") -> str:
    return render("markup/notebook.html", shown=shown, heading=heading)


def render(template: str, **facts: Any) -> str:
    """`template` is a path within the package."""
    return _environment().get_template(template).render(facts)


def render_page(template: str, **facts: Any) -> str:
    """With the script of the same name. The page's policy lets that one run, and no other."""
    script = _source(template.removesuffix(".html") + ".js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return render(template, script=script, digest=digest, **facts)


def _source(path: str) -> str:
    return resources.files("recsys_emb").joinpath(path).read_text("utf-8")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_source),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: escape_controls(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"written": format, "counted": format_count}
    return environment
