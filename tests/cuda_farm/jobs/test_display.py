import io

from rich.console import Console

from cuda_farm.cli.terminal import TerminalDisplay
from cuda_farm.jobs.events import StepProgress

CURSOR_UP = "\x1b[1A"


def test_bars_that_start_again_do_not_erase_the_lines_above_them():
    screen = io.StringIO()
    display = TerminalDisplay(Console(file=screen, force_terminal=True, _environ={"TERM": "xterm"}))
    display.steps([StepProgress(name="Train", status="RUNNING", done=0, total=1)])
    with display.live():
        pass
    display.say("Submitted")
    with display.live():
        display.say("first line")
    between = screen.getvalue().partition("Submitted")[2].partition("Train")[0]
    assert CURSOR_UP not in between
