"""The public calls, flags and routes, each with its parameters. Run this to record additions to them."""

import inspect
import json
import re
from pathlib import Path

import typer.main

import recsys_emb
import recsys_emb.core
from recsys_emb.apps.cli.commands import app
from recsys_emb.apps.server.app import application

RECORD = Path(__file__).with_name("interface.json")
REQUIRED = "required"


def calls():
    """A member is public once the docs name it."""
    docs = "".join(page.read_text("utf-8") for page in Path(__file__).parents[2].glob("docs/*.md"))
    named = set(re.findall(r"[`.](\w+)[`(]", docs))
    for module in (recsys_emb, recsys_emb.core):
        for name in module.__all__:
            value = getattr(module, name)
            is_made_for_users = name in ("Evaluation", "RatingEvaluation", "Interactions") or name.endswith("Error")
            yield f"{module.__name__}.{name}", {} if is_made_for_users else _parameters(value)
            for kind in (each for each in getattr(value, "__mro__", ()) if each.__module__.startswith("recsys_emb")):
                for member in named.intersection([*vars(kind), *getattr(kind, "__dataclass_fields__", ())]):
                    found = getattr(value, member, None)
                    yield f"{name}.{member}", _parameters(found) if inspect.isroutine(found) else {}


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        flags = {}
        for place, each in enumerate(command.params):
            spellings = [f"#{place}"] if each.param_type_name == "argument" else each.opts + each.secondary_opts
            flags |= dict.fromkeys(spellings, REQUIRED if each.required else repr(each.default))
        yield f"recsys-emb {name}", flags


def routes():
    description = application(None, None).openapi()
    for path, methods in description["paths"].items():
        for method, route in methods.items():
            yield (
                f"{method.upper()} {path}",
                {each["name"]: _default(each["schema"], each["required"]) for each in route.get("parameters", ())},
            )
    for name, schema in description["components"]["schemas"].items():
        fields = schema["properties"].items()
        yield f"JSON {name}", {field: _default(each, field in schema.get("required", ())) for field, each in fields}


def interface():
    return dict(sorted(dict([*calls(), *commands(), *routes()]).items()))


def breaks(recorded, now):
    """What a program that was written against the `recorded` interface could trip on."""
    for name, parameters in recorded.items():
        if name not in now:
            yield f"{name} is gone"
            continue
        for parameter in {**parameters, **now[name]}:
            before, after = parameters.get(parameter), now[name].get(parameter)
            if (
                after == REQUIRED != before
                or (before is not None and after is None)
                or before not in (None, REQUIRED, after)
            ):
                yield f"{name}: {parameter} was {before}, and is {after}"


def _parameters(function):
    """By name; and one that may be given by position has that too."""
    found = {}
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        is_required = each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        name = f"{each.name} #{place}" if each.kind is each.POSITIONAL_OR_KEYWORD else each.name
        found[name] = REQUIRED if is_required else "any" if each.default is each.empty else repr(each.default)
    return found


def _default(schema, is_required):
    return REQUIRED if is_required else repr(schema.get("default"))


if __name__ == "__main__":
    if RECORD.exists() and (found := list(breaks(json.loads(RECORD.read_text()), interface()))):
        raise SystemExit("\n".join(found))
    RECORD.write_text("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in interface().items()) + "\n}\n")
