"""Writes docs/reference.md from the commands' and the bundles' own definitions."""

from pathlib import Path

import click
import yaml

from cuda_farm.cli import main
from cuda_farm.jobs.planning.job_file import KEYS
from cuda_farm.spec import kinds
from cuda_farm.spec.fields import Trait
from cuda_farm.spec.run_spec import FIELDS

REPOSITORY = Path(__file__).parents[2]
FILE = REPOSITORY / "docs/reference.md"
OPENING = """\
# Reference of options and parameters

To look one up in a terminal, run `cuda-farm COMMAND --help`. `make generate` writes this page
from the same definitions. [The command](command.md) explains how they behave, and
[configuration](configuration.md) has the keys of `farm.yaml`.
"""
SETTINGS = """\
Each has a name for the command, for [`run` in Python](python.md), for a
[job file](projects.md#job-files) and for `-p`, where it can be given there. The last column says
what becomes of the [resumed run's](checkpoints.md#resuming) value. A change to one marked * makes
finished trials run again.
"""


def reference():
    commands = dict(_commands(main, "cuda-farm"))
    common = (
        _options(commands["cuda-farm down"]).items() & _options(commands["cuda-farm use"]).items()
    )
    common = sorted(common & _options(commands["cuda-farm up"]).items())
    parts = [OPENING, "## Commands\n", "Those that are about a farm take these too:\n"]
    parts.append(_table(["Option", "Meaning"], common))
    for name, command in commands.items():
        usage = " ".join([name, *command.collect_usage_pieces(click.Context(command))[1:]])
        parts += [f"### {name}\n", f"`{usage}`: {command.get_short_help_str(limit=200)}\n"]
        if own := [row for row in _options(command).items() if row not in common]:
            parts.append(_table(["Option", "Meaning"], own))
    parts += ["## A run's settings\n", SETTINGS]
    parts.append(_table(["Option", "Keyword", "Job file", "Parameter", "On a resume"], _settings()))
    parts += ["## Bundles\n", "Set a parameter with `-p NAME=VALUE`.\n"]
    for path in sorted(REPOSITORY.glob("job_bundles/*/template.yaml")):
        template = yaml.safe_load(path.read_bytes())
        parts += [f"### {path.parent.name}\n", f"{template['description'].strip()}\n"]
        if rows := list(_parameters(template)):
            parts.append(_table(["Parameter", "Default", "Meaning"], rows))
    return "\n".join(parts)


def _commands(group, prefix):
    for name, command in sorted(group.commands.items()):
        if isinstance(command, click.Group):
            yield from _commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def _options(command):
    params = command.get_params(click.Context(command))
    options = (
        each for each in params if isinstance(each, click.Option) and "--help" not in each.opts
    )
    records = (each.get_help_record(click.Context(command)) for each in options)
    return {f"`{names}`": meaning for names, meaning in filter(None, records)}


def _settings():
    keys = {field: key for key, field in KEYS.items()}
    for field in FIELDS.values():
        parameter = field.parameter.name if field.parameter and field.parameter.form else ""
        if field.option or parameter:
            keyword = field.keyword if field.option else ""
            names = ["".join(field.flags[-1:]), keyword, keys.get(field, ""), parameter]
            mark = " *" * (Trait.CHANGES_RESULT in field.traits)
            yield [name and f"`{name}`" for name in names] + [_resumed(field) + mark]


def _resumed(field):
    if field.name in ("args", "command"):
        return "Arguments merge by name"
    if Trait.NOT_RESUMED in field.traits:
        return "Not kept"
    if isinstance(field.kind, kinds.Assignments):
        return "Merged by name"
    return "Added to" if isinstance(field.kind, kinds.Items) and not field.group else "Kept"


def _parameters(template):
    for each in template.get("parameterDefinitions", ()):
        if each.get("userInterface", {}).get("control") != "HIDDEN":
            default = each.get("default", "")
            choices = ", ".join(f"`{value}`" for value in each.get("allowedValues", ()))
            meaning = each.get("description", "") + (f" One of {choices}." if choices else "")
            yield f"`{each['name']}`", "" if default == "" else f"`{default}`", meaning


def _table(headings, rows):
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    lines = [headings, ["---"] * len(headings), *cells]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


if __name__ == "__main__":
    FILE.write_text(reference(), "utf-8")
