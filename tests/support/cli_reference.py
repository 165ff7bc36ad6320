"""Writes docs/cli.md from the commands' own help: `python -m tests.support.cli_reference`."""

import inspect

import click

from agentguard.cli.main import main
from tests.support.docs import PAGES

REGENERATE = "python -m tests.support.cli_reference"

_MARKER = f"<!-- The rest is written from the commands' help by `{REGENERATE}`. -->\n"


def page():
    """The page's own introduction, then a section for each command."""
    introduction = PAGES["cli.md"].read_text(encoding="utf-8").partition(_MARKER)[0]
    root = click.Context(main, info_name="agentguard")
    return "\n".join([introduction + _MARKER, *map(_section, _commands_under(root))])


def _commands_under(parent):
    if isinstance(parent.command, click.Group):
        for name in parent.command.list_commands(parent):
            context = click.Context(parent.command.get_command(parent, name), parent, name)
            yield context
            yield from _commands_under(context)


def _section(context):
    command, path = context.command, _path(context)
    options = [each for each in command.params if isinstance(each, click.Option)]
    arguments = [each.make_metavar(context) for each in command.params if each not in options]
    parts = [f"## {path}"]
    if arguments:
        parts.append(f"```text\n{path} {' '.join(arguments)}\n```")
    parts.append(inspect.cleandoc(command.help).replace("\b\n", ""))
    if options:
        rows = [_row(option, context) for option in options if not option.hidden]
        parts.append("\n".join(["| Option | Meaning |", "|---|---|", *rows]))
    return "\n\n".join(parts) + "\n"


def _path(context):
    return f"{_path(context.parent)} {context.info_name}" if context.parent else context.info_name


def _row(option, context):
    spelling, meaning = option.get_help_record(context)
    cells = [f"`{spelling}`", " ".join(meaning.split())]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGES["cli.md"].write_text(page(), encoding="utf-8")
