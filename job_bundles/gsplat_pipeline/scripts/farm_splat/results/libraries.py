"""Puts the viewer's libraries into its page, which then opens with no network."""

import base64
import hashlib
import html
import json
import os
import re
import threading
from contextlib import suppress
from http.client import HTTPException
from urllib.parse import urljoin
from urllib.request import urlopen

from cuda_farm.core.cache import cache_root

# The address of a node_modules folder, to use in place of the CDN.
MIRROR_VARIABLE = "CUDA_FARM_NODE_MODULES"
MOST_SECONDS = 20
MOST_BYTES = 2**24
_IMPORT_MAP = re.compile(r'<script type="importmap">(.*?)</script>', re.DOTALL)
_ADDRESS = re.compile(r".*/npm/(?P<package>.+)@[\d.]+/(?P<file>.+)")
_RELATIVE_IMPORT = re.compile(r"(?<=from ')\./[^']+")


def with_libraries(page: str) -> str:
    """The files that its import map pins. If any can't be had, the page fetches them itself."""
    before, text, after = _IMPORT_MAP.split(page)
    import_map = json.loads(text)
    files, problem = _collect(import_map["integrity"])
    if problem:
        print(f"viewer.html will need the internet, as its libraries couldn't be had: {problem}")
        return page
    names = {address: name for name, address in import_map["imports"].items()}
    modules = {names.get(a, a): _as_data(a, code) for a, code in files.items() if a.endswith(".js")}
    licences = "".join(f"\n{a}\n\n{terms}\n" for a, terms in files.items() if "LICENSE" in a)
    return (
        f'{before}<template id="licences">{html.escape(licences, quote=False)}</template>\n'
        f'<script type="importmap">{json.dumps({"imports": modules})}</script>{after}'
    )


def _as_data(address: str, code: str) -> str:
    """Base64 can't end a script element. Nothing is relative to a data URL."""
    code = _RELATIVE_IMPORT.sub(lambda found: urljoin(address, found[0]), code)
    return "data:text/javascript;base64," + base64.b64encode(code.encode()).decode()


def _collect(pins: dict[str, str]) -> tuple[dict[str, str], str]:
    """Each file's text, or the problem. A socket's timeout limits neither DNS nor a trickle."""
    files: dict[str, str] = {}
    problem = f"they took over {MOST_SECONDS} seconds."

    def work() -> None:
        nonlocal problem
        for address, pin in pins.items():
            try:
                files[address] = _cached(_source_of(address), pin).decode()
            except (OSError, HTTPException, ValueError) as error:
                problem = f"{_name_of(address)}: {error}"
                return
        problem = ""

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(MOST_SECONDS)
    return files, problem


def _source_of(address: str) -> str:
    mirror = os.environ.get(MIRROR_VARIABLE)
    return f"{mirror.rstrip('/')}/{_name_of(address)}" if mirror else address


def _name_of(address: str) -> str:
    return _ADDRESS.sub(r"\g<package>/\g<file>", address)


def _cached(source: str, pin: str) -> bytes:
    path = cache_root() / "viewer" / hashlib.sha256(pin.encode()).hexdigest()[:16]
    with suppress(OSError):
        if _pin_of(content := path.read_bytes()) == pin:
            return content
    with urlopen(source, timeout=2 * MOST_SECONDS) as response:
        content = bytes(response.read(MOST_BYTES))
    if _pin_of(content) != pin:
        raise ValueError("it has the wrong hash.")
    with suppress(OSError):  # a full or read-only cache costs only another download
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return content


def _pin_of(content: bytes) -> str:
    return "sha384-" + base64.b64encode(hashlib.sha384(content).digest()).decode()
