"""A hook for MkDocs, which writes each command's help into the manual."""

import html
from itertools import groupby

import typer

from proattention.cli import _app

PLACE = "<!-- commands -->"


def on_page_markdown(markdown, **_):
    if PLACE not in markdown:
        return markdown
    commands = typer.main.get_command(_app).commands
    return markdown.replace(PLACE, "\n\n".join(map(described, commands.values())))


def described(command):
    summary, _, examples = command.help.partition("\n\n")
    parts = [f"## {command.name}", summary, f"```text\n{examples}\n```"]
    for title, group in groupby(command.params, lambda each: each.rich_help_panel):
        rows = (f"| `{spelling(each)}` | {html.escape(each.help, quote=False)} |" for each in group)
        parts.append("\n".join([f"| {title or 'Argument'} | Meaning |", "|---|---|", *rows]))
    return "\n\n".join(parts)


def spelling(parameter):
    flags = [each for each in (*parameter.opts, *parameter.secondary_opts) if each[0] == "-"]
    return f"{', '.join(flags)} {parameter.metavar or ''}".strip()
