"""The manual's links lead somewhere, and its commands print what it shows."""

import re
import shlex
from contextlib import nullcontext

import click
import pytest

from cuda_farm.cli import main
from tests.manual.pages import (
    BLOCK,
    GUIDES,
    PAGES,
    README,
    RUN,
    first_missing,
    needs_a_farm,
    run_examples,
)
from tests.manual.reference import FILE, REPOSITORY, reference
from tests.rehearsal.cloud import Cloud
from tests.rehearsal.workstation import Workstation

LONG = ("deploying.md", "machines.md", "overnight.md", "pipelines.md", "rl.md", "splats.md")


def prose_of(page):
    return BLOCK.sub("", page.read_text())


def anchors_in(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_is_current():
    assert FILE.read_text() == reference(), "Run `make generate`."


def test_every_link_leads_somewhere_and_the_readme_to_every_page():
    broken = []
    for page in [*PAGES, REPOSITORY / "CHANGELOG.md"]:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []
    names = [str(page.relative_to(REPOSITORY)) for page in PAGES[1:]]
    assert [name for name in names if name not in prose_of(README)] == []


def test_every_command_that_is_shown_has_those_options():
    for page in PAGES:
        blocks = (
            text for kind, text in BLOCK.findall(page.read_text()) if re.match("sh|con", kind)
        )
        for line in re.findall(r"(?m)^(?:\$ )?(?:sudo )?cuda-farm (.*)", "".join(blocks)):
            command, words = main, shlex.split(line, comments=True)
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            known = {
                name for each in command.get_params(click.Context(command)) for name in each.opts
            }
            own = words[: words.index("--")] if "--" in words else words
            typed = {word.partition("=")[0] for word in own if re.match(r"-\S+(=|$)", word)}
            assert typed <= known, f"{page.name}: {line}"


def test_each_guide_opens_with_an_example_that_is_run():
    openings = {page.name: page.read_text().partition("\n## ")[0] for page in [README, *GUIDES]}
    kinds = {name: [kind for kind, _ in BLOCK.findall(text)] for name, text in openings.items()}
    assert [name for name in kinds if not any(k.startswith(RUN) for k in kinds[name])] == []


def test_a_line_that_was_not_printed_is_noticed():
    assert first_missing(["took 3 s", "...", "Succeeded."], "took 12 s\nmore\nSucceeded.") is None
    assert first_missing(["Succeeded.", "took 3 s"], "took 3 s\nSucceeded.") == "took 3 s"


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.long] * (page.name in LONG))
        for page in [README, *GUIDES]
    ],
)
def test_the_examples_print_what_the_page_shows(page, tmp_path):
    with Cloud(tmp_path) if needs_a_farm(page) else nullcontext() as cloud:
        user = Workstation(tmp_path / "user", cloud)
        for command, shown, output in run_examples(page, user, cloud):
            line = first_missing(shown, output)
            assert line is None, f"{command} didn't print {line!r}:\n{output}"
