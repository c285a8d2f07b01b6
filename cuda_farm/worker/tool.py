"""Runs a bundle's script that needs no conda packages, in the runtime's own environment.

The bootstrap has added the script's pinned libraries to that, so it runs on any Linux worker.
"""

import os
import runpy
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from cuda_farm.core.console import say
from cuda_farm.core.errors import FarmError, Unreachable
from cuda_farm.core.own_program import parameters_in


def become_tool(script: Path, arguments: list[str]) -> NoReturn:
    """The script's `main` gets the NAME=VALUE arguments."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a handler would wait for native code
    sys.dont_write_bytecode = True  # the bundle may be the user's own folder
    sys.path.insert(0, str(script.parent))
    code = 1
    try:
        main: Callable[[dict[str, str]], None] = runpy.run_path(str(script))["main"]
        main(parameters_in(arguments))
        code = 0
    except (FarmError, Unreachable, OSError) as error:
        say(f"openjd_fail: {' '.join(str(error).split())}")
    except Exception:
        say(traceback.format_exc())
    os._exit(code)  # rattler's threads can crash an interpreter that is shutting down
