"""The public interface: the calls, commands and routes of the manual's reference, each with its parameters.

Run this to record it in interface.json. An entry may be lost or changed only along with an upgrade step in
CHANGELOG.md: a bullet under "Unreleased" and "Upgrading" with its name, and that of any parameter, in backticks.
"""

import inspect
import json
import re
from pathlib import Path

import typer.main

import recsys_emb
import recsys_emb.core
from recsys_emb.apps.cli import commands
from recsys_emb.apps.server.app import create_app

ROOT = Path(__file__).resolve().parents[2]
RECORD, CHANGELOG = Path(__file__).with_name("interface.json"), ROOT / "CHANGELOG.md"
RETURNED_ONLY = ("Comparison", "Evaluation", "RatingEvaluation", "Interactions")  # users never build these
INTERNAL = re.compile(  # what has a docstring, but is left out of the reference
    r".*\.(_.*|without|set_freeze|describe_.*|looks_ahead|subject|events)|Checkpoint\..*"
    r"|Scorer\.(ignored_reweighting|is_frozen|is_pretrained|losses|reweighting_power)"
)
REQUIRED, OPTIONAL, RETURNED = "required", "optional", "returned"  # OPTIONAL stands for a default that is not plain


def interface():
    return dict(sorted([*_calls(), *_commands(), *_routes()], key=lambda entry: entry[0]))


def breaks(recorded, current, changelog):
    """A message for each change that could break a user's program, and that has no upgrade step."""
    steps = _upgrade_steps(changelog)
    for name, parameter, change in _changes(recorded, current):
        words = [re.sub(r"^recsys_emb\.(core\.)?", "", name), *parameter.split()[:1]]
        if not any(all(_has_name(step, word) for word in words) for step in steps):
            yield f"{name}: {change}. Undo that, or name `{'` and `'.join(words)}` in an upgrade step."


def record(current):
    """Write the record, unless that would hide a break."""
    recorded = json.loads(RECORD.read_text("utf-8")) if RECORD.exists() else {}
    if messages := list(breaks(recorded, current, read_changelog())):
        raise SystemExit("\n".join(messages))
    lines = [f"{json.dumps(name)}: {json.dumps(parameters)}" for name, parameters in current.items()]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def read_changelog():
    return CHANGELOG.read_text("utf-8") if CHANGELOG.exists() else ""


def _changes(recorded, current):
    for name, parameters in recorded.items():
        if name not in current:
            yield name, "", "it is gone from the code or the docs"
            continue
        by_keyword = {parameter.split(" #")[0]: default for parameter, default in current[name].items()}
        for parameter in parameters | current[name]:
            before, after = parameters.get(parameter), (by_keyword | current[name]).get(parameter)
            is_lost = before is not None and after is None
            is_newly_required = after == REQUIRED and before != REQUIRED
            has_another_default = before not in (None, REQUIRED, OPTIONAL, after)
            if is_lost or is_newly_required or has_another_default:
                yield name, parameter, f"{parameter} was {before or 'absent'}, and is {after or 'absent'}"


def _upgrade_steps(changelog):
    """The code in each bullet or paragraph under the "Upgrading" of the topmost section, if that is unreleased."""
    sections = re.split(r"(?m)^## ", changelog)[1:]
    if not sections or not sections[0].startswith("Unreleased"):
        return []
    upgrading = "".join(part for part in re.split(r"(?m)^### ", sections[0]) if part.startswith("Upgrading"))
    return [_code(step) for step in re.split(r"\n[-*] |\n\n", upgrading)]


def _code(text):
    """What the text has in backticks or in fenced blocks."""
    return "\n".join(code for _, code in re.findall(r"(?s)(```|`)(.+?)\1", text))


def _has_name(code, name):
    """Whether the whole name is there: `Recommender.fit` does not name `Recommender`, nor `--users` `--user`."""
    return bool(re.search(rf"(?<![\w/-]){re.escape(name)}(?![\w./-])", code))


def _calls():
    for module in (recsys_emb, recsys_emb.core):
        for name in module.__all__:
            value = getattr(module, name)
            is_called = name not in RETURNED_ONLY and not name.endswith("Error")
            yield f"{module.__name__}.{name}", _parameters(value) if is_called else {}
            for member in _members(value):
                method = getattr(value, member, None)
                yield f"{name}.{member}", _parameters(method) if inspect.isroutine(method) else {}


def _members(value):
    """Those with a docstring, and those under its class's Attributes."""
    found = set()
    for base in getattr(value, "__mro__", ()):
        if base.__module__.startswith("recsys_emb"):
            documented = (name for name, member in vars(base).items() if _is_documented(member))
            found.update(name for name in documented if not INTERNAL.fullmatch(f"{value.__name__}.{name}"))
    attributes = (inspect.getdoc(value) or "").partition("Attributes:")[2].partition("\n\n")[0]
    return found.union(re.findall(r"\w+", " ".join(re.findall(r"(?m)^    ([\w, ]+): ", attributes))))


def _is_documented(member):
    text = (member.__doc__ or "") if inspect.isroutine(member) else ""
    return (isinstance(member, property) and bool(member.__doc__)) or any(
        each in text for each in ("Args:", "Returns:")
    )


def _parameters(function):
    """One that can be given by position has that too, as in `k #1`."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    found = {}
    for position, parameter in enumerate(parameters):
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL) and parameter.name[0] != "_":
            key = parameter.name if parameter.kind is parameter.KEYWORD_ONLY else f"{parameter.name} #{position}"
            found[key] = REQUIRED if parameter.default is parameter.empty else _default(parameter.default)
    return found


def _default(default):
    return repr(default) if isinstance(default, str | int | float | tuple | None) else OPTIONAL


def _commands():
    group = typer.main.get_command(commands.app)
    for name, command in {"": group, **group.commands}.items():
        found = {}
        for position, parameter in enumerate(command.params):
            if parameter.param_type_name == "argument":
                found[f"{parameter.metavar.strip('[].')} #{position}"] = REQUIRED if parameter.required else OPTIONAL
                continue
            for flag in parameter.opts + parameter.secondary_opts:
                found[flag] = REQUIRED if parameter.required else _default(parameter.default)
        yield f"recsys-emb {name}".strip(), found


def _routes():
    app = create_app(None, None, 100)
    description = app.openapi()
    schemas = description["components"]["schemas"]
    paths = description["paths"] | {path: {"get": {}} for path in (app.openapi_url, app.docs_url, "/metrics")}
    for path, methods in paths.items():
        for method, route in methods.items():
            query = [parameter for parameter in route.get("parameters", ()) if parameter["in"] == "query"]
            inputs = {parameter["name"]: parameter["required"] for parameter in query}
            inputs |= _fields(route.get("requestBody"), schemas)
            found = {field: REQUIRED if is_required else OPTIONAL for field, is_required in inputs.items()}
            found |= {f"{field} in the answer": RETURNED for field in _fields(route.get("responses"), schemas)}
            yield f"{method.upper()} {re.sub('{.*?}', '{id}', path)}", found


def _fields(part, schemas):
    """For each JSON field that a part of the OpenAPI description refers to, at any depth, whether it is required."""
    fields = {}
    for name in re.findall(r"#/components/schemas/(\w+)", json.dumps(part)):
        schema = schemas[name]
        fields |= {field: field in schema.get("required", ()) for field in schema["properties"]}
        fields |= _fields(schema, schemas)
    return fields


if __name__ == "__main__":
    record(interface())
