"""Reads the manual's pages, and runs their examples.

A block marked `console local` or `console farm` is run, after the files that its page shows have
been written. A file's block starts with its name as a comment. More words may follow:

    new          the farm isn't deployed yet
    interrupted  the worker gets a spot notice once the training has begun
    video        the folder has walk.mov

To see what a page's commands really print: python -m tests.manual.pages docs/PAGE.md
"""

import re
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

from tests.farms import deploy
from tests.projects import OFFLINE, write_files
from tests.rehearsal.cloud import Cloud
from tests.rehearsal.workstation import REPOSITORY, Workstation, read_until

README = REPOSITORY / "README.md"
GUIDES = [page for page in sorted(REPOSITORY.glob("docs/*.md")) if page.name != "tested.md"]
PAGES = [README, *sorted(REPOSITORY.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(.*)\n((?s:.*?))^```$", re.MULTILINE)
RUN = ("console local", "console farm")
FARM = "fleets: {cuda: {market: spot, usd_per_hour: 1.10}}"
TRAINING_HAS_BEGUN = "will continue after an interruption"
# In the output that a page shows, `...` stands for anything, and numbers, IDs and paths may differ.
_VARIES = r"(/home/me\S*|(?<=local-)\w+|(?<=job-)\w+|\d[\d.,]*(?: (?:KiB|bytes?|B))?|\.\.\.| +)"


def needs_a_farm(page):
    return "```console farm" in page.read_text()


def files_in(markdown):
    return {n: text for _, block in BLOCK.findall(markdown) for n, text in _file_in(block).items()}


def _file_in(block):
    named = re.match(r"# ([\w/.]+\.\w+)\n", block)
    return {named[1]: block} if named else {}


def first_missing(shown, output):
    lines = iter(output.splitlines())
    for line in filter(str.strip, shown):
        if line != "..." and not any(re.fullmatch(_pattern(line), x.strip()) for x in lines):
            return line
    return None


def run_examples(page, user, cloud=None):
    """Yields each command, the lines that the page shows for it, and what it printed."""
    (folder := user.home / "lab").mkdir()
    is_new = "```console farm new" in page.read_text()
    farm = deploy(cloud, FARM) if cloud and not is_new else None
    for kind, text in BLOCK.findall(page.read_text()):
        write_files(folder, _file_in(text))
        if kind.endswith(" video"):
            from tests.job_bundles.gsplat_pipeline.captures import write_capture  # slow to import

            write_capture(folder / "walk.mov")
        for session in re.split(r"(?m)^\$ ", text)[1:] if kind.startswith(RUN) else ():
            command, *shown = session.splitlines()
            words, interrupted = _words(command, page), kind.endswith(" interrupted") and farm
            output, give_up_at = _run(user, words, folder, interrupted), time.monotonic() + 120
            # A reader would wait until the job has started.
            while " stack " in command and first_missing(shown, output):
                assert time.monotonic() < give_up_at, output
                time.sleep(2)
                output = _run(user, words, folder)
            yield command, shown, output


def _run(user, words, folder, interrupted_farm=None):
    with user.running(*words, cwd=folder, env=OFFLINE) as process:
        output = ""
        if interrupted_farm:
            output = read_until(process, TRAINING_HAS_BEGUN)
            interrupted_farm.latest_job().host.give_spot_notice()
        return output + process.stdout.read()


def _words(command, page):
    """Without a shell the command starts as a fork. The quickstart keeps the real executable."""
    is_plain = re.fullmatch(r"cuda-farm [\w ./=,:-]+", command) and page.name != "quickstart.md"
    return command.split() if is_plain else ["bash", "-c", command]


def _pattern(shown):
    pieces = re.split(_VARIES, shown.strip())
    return "".join(
        re.escape(piece) if n % 2 == 0 else r"\s+" if piece.isspace() else ".*"
        for n, piece in enumerate(pieces)
    )


def main(page):
    with (
        tempfile.TemporaryDirectory() as folder,
        Cloud(Path(folder)) if needs_a_farm(page) else nullcontext() as cloud,
    ):
        user = Workstation(Path(folder, "user"), cloud)
        for command, shown, output in run_examples(page, user, cloud):
            print(f"$ {command}\n{output.replace(str(user.home), '/home/me')}", end="", flush=True)
            if line := first_missing(shown, output):
                print(f"THE PAGE SHOWS: {line}")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        main(Path(name))
