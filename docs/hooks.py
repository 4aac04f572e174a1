"""For MkDocs: the reference of the command line, and a Griffe extension that lets it read our docstrings."""

import re

import griffe
import typer.main

from recsys_emb.apps.cli.commands import app

COMMANDS_MARK = "<!-- The build adds each command's flags here. -->"


def on_page_markdown(markdown, **_):
    commands = typer.main.get_command(app).commands
    return markdown.replace(COMMANDS_MARK, "\n".join(map(describe_command, commands.values())))


def describe_command(command):
    lines = [f"## {command.name}", "", command.help, "", "| Argument | Meaning | Default |", "| --- | --- | --- |"]
    for parameter in command.params:
        is_argument = parameter.param_type_name == "argument"
        names = [parameter.metavar] if is_argument else parameter.opts + parameter.secondary_opts
        default = "" if parameter.default is None or parameter.default is False else f"`{parameter.default}`"
        cells = ", ".join(f"`{name}`" for name in names), parameter.help or "", default
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*lines, ""])


class Docstrings(griffe.Extension):
    """Ours describe several parameters on one line, and end with a doctest that has no heading."""

    def on_instance(self, *, obj, **_):
        if obj.docstring is None:
            return
        text, prompt, example = obj.docstring.value.partition(">>> ")
        # With no plain space in them, several names are taken for one.
        text = re.sub(r"(?m)^    [\w*]+(, [\w*]+)+: ", lambda names: names[0].replace(", ", ",\u00a0"), text)
        obj.docstring.value = f"{text}```pycon\n{prompt}{example}\n```" if prompt else text
