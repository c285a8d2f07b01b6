"""Writes docs/reference/options.md from the commands' and the bundles' own definitions."""

from pathlib import Path

import click
import yaml

from cuda_farm.cli import main
from cuda_farm.jobs.planning.job_file import KEYS
from cuda_farm.spec.fields import Trait
from cuda_farm.spec.run_spec import OPTIONS, PARAMETERS

REPOSITORY = Path(__file__).parents[2]
FILE = REPOSITORY / "docs/reference/options.md"
OPENING = """\
# Options and parameters

`make generate` writes this page from the same definitions as `--help`.
"""
ABOUT_RUN = """\
In Python and in a job file, `--max-hours` is `max_hours`, and the other names are in brackets. A
parameter is the setting's name for `-p` and `deadline bundle submit`. A resume keeps a setting
unless it is marked \N{DAGGER}, and a job file can't hold one that is marked \N{DOUBLE DAGGER}.
"""
# Which any command that has them explains in the same words.
SHARED = ("as_json", "verbose", "config_path", "stack", "farm", "region", "profile")


def reference():
    commands = dict(_commands(main))
    run = _options(commands.pop("run"))
    parts = [OPENING, "## run\n", ABOUT_RUN]
    rows = [_setting(name, row) for name, row in run.items() if name not in SHARED]
    parts += [_table(["Option", "Parameter", "Meaning"], rows), "These have only a parameter:\n"]
    parts.append(_parameters("run_script", lambda name: not _has_option(name)))
    parts += ["## Other commands\n", "Most take these, as `run` does:\n"]
    parts.append(_table(["Option", "Meaning"], [run[name] for name in SHARED]))
    parts.append(_table(["Command", "Meaning"], _other_commands(commands)))
    for path in sorted(REPOSITORY.glob("job_bundles/*/template.yaml")):
        if (bundle := path.parent.name) != "run_script" and _definitions(bundle):
            parts += [f"## {bundle}\n", _parameters(bundle, _is_own(bundle))]
    return "\n".join(parts)


def _commands(group, prefix=""):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from _commands(command, f"{name} ")
        else:
            yield prefix + name, command


def _options(command):
    context = click.Context(command)
    return {
        each.name: (f"`{record[0]}`", record[1])
        for each in command.get_params(context)
        if isinstance(each, click.Option) and "help" not in each.name
        if (record := each.get_help_record(context))
    }


def _setting(keyword, row):
    names, meaning = row
    if not (field := OPTIONS.get(keyword)):
        return f"{names} \N{DAGGER}\N{DOUBLE DAGGER}", "", meaning
    is_regular = any(flag.startswith(f"--{keyword.replace('_', '-')}") for flag in field.flags)
    marks = "\N{DAGGER}" * (Trait.NOT_RESUMED in field.traits)
    marks += "\N{DOUBLE DAGGER}" * (keyword not in KEYS)
    names = " ".join(filter(None, [names, "" if is_regular else f"(`{keyword}`)", marks]))
    return names, f"`{field.parameter.name}`" if field.parameter else "", meaning


def _other_commands(commands):
    for name, command in commands.items():
        usage = " ".join([name, *command.collect_usage_pieces(click.Context(command))[1:]])
        yield f"**`{usage}`**", command.get_short_help_str(limit=200)
        yield from (row for name, row in _options(command).items() if name not in SHARED)


def _has_option(parameter):
    return parameter in PARAMETERS and PARAMETERS[parameter].option


def _is_own(bundle):
    """A shared parameter is listed again only where its default or meaning differs."""
    usual = {name: each.get("default") for name, each in _definitions("run_script").items()}
    own = _definitions(bundle)
    return lambda name: (
        name != "JobName" and (name == "Device" or usual.get(name, ...) != own[name].get("default"))
    )


def _definitions(bundle):
    template = yaml.safe_load((REPOSITORY / "job_bundles" / bundle / "template.yaml").read_bytes())
    return {
        each["name"]: each
        for each in template.get("parameterDefinitions", ())
        if each.get("userInterface", {}).get("control") != "HIDDEN"
    }


def _parameters(bundle, is_wanted):
    rows = []
    for name, each in _definitions(bundle).items():
        default = each.get("default", "")
        choices = ", ".join(f"`{value}`" for value in each.get("allowedValues", ()))
        meaning = each.get("description", "") + (f" One of {choices}." if choices else "")
        if is_wanted(name):
            rows.append((f"`{name}`", "" if default == "" else f"`{default}`", meaning))
    return _table(["Parameter", "Default", "Meaning"], rows)


def _table(headings, rows):
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    lines = [headings, ["---"] * len(headings), *cells]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


if __name__ == "__main__":
    FILE.write_text(reference(), "utf-8")
