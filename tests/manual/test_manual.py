"""A block marked `console local` is run, after the files that its page shows have been written.

A file's block starts with its name as a comment. In the output that a page shows, `...` stands
for anything, and numbers, IDs and paths may differ.
"""

import re
import shlex

import click
import pytest

from cuda_farm.cli import main
from tests.manual.reference import FILE, REPOSITORY, reference
from tests.projects import OFFLINE, write_files

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(.*)\n((?s:.*?))^```$", re.MULTILINE)
VARIES = r"(/home/me\S*|(?<=local-)\w+|\d[\d.,]*(?: (?:KiB|bytes?|B))?|\.\.\.| +)"


def prose_of(page):
    return BLOCK.sub("", page.read_text())


def anchors_in(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def pattern_of(shown):
    pieces = re.split(VARIES, shown.strip())
    return "".join(
        re.escape(piece) if n % 2 == 0 else r"\s+" if piece.isspace() else ".*"
        for n, piece in enumerate(pieces)
    )


def words_of(command, page):
    """Without a shell the command starts as a fork. The quickstart keeps the real executable."""
    is_plain = re.fullmatch(r"cuda-farm [\w ./=,:-]+", command) and page.name != "quickstart.md"
    return command.split() if is_plain else ["bash", "-c", command]


def test_the_reference_is_current():
    assert FILE.read_text() == reference(), "Run `make generate`."


def test_every_link_leads_somewhere_and_the_readme_to_every_page():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in prose_of(PAGES[0])] == []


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


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console local" in page.read_text()], ids=lambda p: p.name
)
def test_the_local_commands_print_what_the_page_shows(page, laptop):
    (folder := laptop.home / "lab").mkdir()
    for kind, text in BLOCK.findall(page.read_text()):
        if named := re.match(r"# ([\w/.]+\.\w+)\n", text):
            write_files(folder, {named[1]: text})
        for session in re.split(r"(?m)^\$ ", text)[1:] if kind == "console local" else ():
            command, *shown = session.splitlines()
            output = laptop.run(*words_of(command, page), cwd=folder, env=OFFLINE)
            lines = iter(output.splitlines())
            for line in filter(str.strip, shown):
                is_there = line == "..." or any(
                    re.fullmatch(pattern_of(line), x.strip()) for x in lines
                )
                assert is_there, f"{command} didn't print {line!r}:\n{output}"
