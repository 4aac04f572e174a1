"""HTML for pages and notebooks, from Jinja2 templates that lie beside their code and escape every value."""

import base64
import hashlib
from collections.abc import Collection
from functools import cache
from importlib import resources
from typing import Any

from recsys_emb.display import escape_controls, format_count, shorten


class Displayed:
    """A mixin for results that notebooks and templates show as HTML: by default, their printed `Label: text` lines."""

    def __html__(self, without: Collection[str] = ()) -> str:
        """The HTML that Jinja2 inserts for this object, less the lines whose labels are in `without`."""
        return render("markup/lines.html", lines=repr(self).split("\n"), without=without)

    def _repr_html_(self) -> str:
        return for_a_notebook(self)


def for_a_notebook(shown: Displayed, heading: str = "") -> str:
    """The object's HTML with its styles, which apply to nothing else in the notebook."""
    return render("markup/notebook.html", shown=shown, heading=heading)


def render(template: str, **variables: Any) -> str:
    """Fill in a template, which is named by its path within the package."""
    return _environment().get_template(template).render(variables)


def render_page(template: str, has_script: bool = True, **variables: Any) -> str:
    """Fill in a whole page, with any script of the same name. Its security policy lets no other script run."""
    script = _read_resource(template.removesuffix(".html") + ".js") if has_script else ""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return render(template, script=script, digest=digest, **variables)


def _read_resource(path: str) -> str:
    return resources.files("recsys_emb").joinpath(path).read_text("utf-8")


@cache
def _environment() -> Any:
    import jinja2  # here, so that the commands start sooner

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read_resource),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: escape_controls(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"written": format, "counted": format_count, "shortened": shorten}
    return environment
