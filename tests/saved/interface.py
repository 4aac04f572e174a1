"""The public interface: the calls, commands and routes that the user docs show, each with its documented parameters.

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
PAGES = {
    page.name: re.sub(r"(?m)^\| `recsys_emb.*\n", "", page.read_text("utf-8"))  # less the index of all names
    for page in [*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")]
    if page.name != "architecture.md"
}
RETURNED_ONLY = ("Comparison", "Evaluation", "RatingEvaluation", "Interactions")  # users never build these
REQUIRED, OPTIONAL, RETURNED = "required", "optional", "returned"  # a default that the docs state replaces OPTIONAL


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
            docs = "\n\n".join(page for page in PAGES.values() if re.search(rf"\b{name}\b", _code(page)))
            is_called = name not in RETURNED_ONLY and not name.endswith("Error")
            yield f"{module.__name__}.{name}", _parameters(value, name, docs) if is_called else {}
            for member in _members(value).intersection(re.findall(r"[`.]([a-z]\w*)[`(]", docs)):
                method = getattr(value, member, None)
                yield f"{name}.{member}", _parameters(method, member, docs) if inspect.isroutine(method) else {}


def _members(value):
    ours = [base for base in getattr(value, "__mro__", ()) if base.__module__.startswith("recsys_emb")]
    return {member for base in ours for member in [*vars(base), *getattr(base, "__dataclass_fields__", ())]}


def _parameters(function, name, docs):
    """Those that the docs name. One that can be given by position has that too, as in `k #1`."""
    prose = re.sub(r"(?s)```(python|console).*?```", "", docs)  # an example's arguments are not defaults
    paragraphs = [text for text in prose.split("\n\n") if _has_name(_code(text), name) or "| Default |" in text]
    stated = re.sub(r"[`\"]", "", "\n".join(paragraphs))
    parameters = [
        parameter for parameter in inspect.signature(function).parameters.values() if parameter.name != "self"
    ]
    code, found = _code(docs), {}
    for position, parameter in enumerate(parameters):
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL) or not _has_name(code, parameter.name):
            continue
        key = parameter.name if parameter.kind is parameter.KEYWORD_ONLY else f"{parameter.name} #{position}"
        # As in a signature's `k=10`, or a table's `| max_norm, norm_type | None, 2 |`.
        values = re.findall(rf"\b{parameter.name}=([^,)\s]+)", stated)
        for cell in re.findall(rf"(?m)^\|[^|]*\b{parameter.name}\b[^|]*\| ([^|]+) \|.*\|$", stated):
            values += cell.split(", ")
        found[key] = REQUIRED if parameter.default is parameter.empty else _default(parameter.default, values)
    return found


def _default(default, stated_values):
    """The default, if it is one of the values that the docs give for it."""
    for text in stated_values:
        is_number = type(default) in (int, float) and re.fullmatch(r"[\d.]+(e-?\d+)?", text)
        if text == str(default) or (is_number and float(text) == default):
            return repr(default)
    return OPTIONAL


def _commands():
    page = PAGES["command-line.md"]
    group = typer.main.get_command(commands.app)
    for name, command in {"": group, **group.commands}.items():
        section = page.partition(f"\n## {name}\n")[2].partition("\n## ")[0]
        if name and not section:
            continue
        found = {}
        for position, parameter in enumerate(command.params):
            if parameter.param_type_name == "argument":
                found[f"{parameter.metavar.strip('[].')} #{position}"] = REQUIRED if parameter.required else OPTIONAL
                continue
            for flag in parameter.opts + parameter.secondary_opts:
                if _has_name(_code(page), flag):
                    # As in "`--port` (8000", "10 by default" or "`popular` (the default)".
                    line = "".join(re.findall(rf"`{flag}`(.*)", section)[:1])
                    stated = re.findall(r"^ \(([\w.]+)", line) + re.findall(r"(\w+)`? (?:by|\(the) default", line)
                    found[flag] = REQUIRED if parameter.required else _default(parameter.default, stated)
        yield f"recsys-emb {name}".strip(), found


def _routes():
    code = _code(PAGES["serving.md"])
    app = create_app(None, None)
    description = app.openapi()
    schemas = description["components"]["schemas"]
    paths = description["paths"] | {path: {"get": {}} for path in (app.openapi_url, app.docs_url)}
    for path, methods in paths.items():
        for method, route in methods.items():
            query = [parameter for parameter in route.get("parameters", ()) if parameter["in"] == "query"]
            inputs = {parameter["name"]: parameter["required"] for parameter in query}
            inputs |= _fields(route.get("requestBody"), schemas)
            found = {field: REQUIRED if is_required else OPTIONAL for field, is_required in inputs.items()}
            found |= {f"{field} in the answer": RETURNED for field in _fields(route.get("responses"), schemas)}
            name = f"{method.upper()} {re.sub('{.*?}', '{id}', path)}"
            if _has_name(code, name):
                yield name, {key: value for key, value in found.items() if _has_name(code, key.split()[0])}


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
