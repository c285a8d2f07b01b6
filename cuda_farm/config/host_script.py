"""The script that a service-managed worker runs as root when it starts."""

import base64
import gzip
import re

MAX_CHARACTERS = 15_000
# These workers come with vm.overcommit_memory=2 and no swap. Every fork is then charged in full,
# so a data loader's workers fail with RAM to spare. A failing script would stop the worker.
ALLOW_OVERCOMMIT = "sysctl -w vm.overcommit_memory=0 || true\n"
DEFAULT_SCRIPT = f"#!/bin/bash\n{ALLOW_OVERCOMMIT}"

_SHELL_SHEBANG = re.compile(r"#! ?(/usr)?/bin/(env )?(ba)?sh( .*)?\n")


def deployed_script(own_script: str | None, *, overcommit: bool) -> str | None:
    """Runs the user's script, after the kernel setting if the service's limit has room for both."""
    if not own_script:
        return DEFAULT_SCRIPT if overcommit else None
    for first_line in (ALLOW_OVERCOMMIT, "") if overcommit else ("",):
        for script in (_in_plain_text(own_script, first_line), _packed(own_script, first_line)):
            if script and len(script) <= MAX_CHARACTERS:
                return script
    return None


def _in_plain_text(script: str, first_line: str) -> str | None:
    # The worker agent takes `{{` and `}}` for OpenJD's, and stops.
    if "{{" in script or "}}" in script:
        return None
    if shebang := _SHELL_SHEBANG.match(script):
        return shebang[0] + first_line + script[shebang.end() :]
    is_for_another_interpreter = script.startswith("#!")
    return None if first_line and is_for_another_interpreter else first_line + script


def _packed(script: str, first_line: str) -> str:
    encoded = base64.b64encode(gzip.compress(script.encode(), mtime=0)).decode()
    unpack = f'f=$(mktemp) && echo {encoded} | base64 -d | gzip -d >"$f"'
    return f'#!/bin/bash\n{first_line}{unpack} && chmod +x "$f" && "$f"\n'
