"""Says how to get a library that a job couldn't import."""

import json
import re
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from cuda_farm.core.shell import shell_line

# Libraries that aren't installed under the name that they are imported by.
_DISTRIBUTIONS = {
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
    "pygame": "pygame-ce",
    "pynvml": "nvidia-ml-py",
    "rattler": "py-rattler",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


_MISSING = re.compile(r"No module named '?(\w+)'?$", re.MULTILINE)


def environment_advice(reason: str, *, has_image: bool) -> str:
    """For a job that builds its own environment."""
    if not (found := _MISSING.search(reason)):
        return ""
    where = "the image" if has_image else "the project's requirements.txt or pyproject.toml"
    return f"If {found[1]} is a library, add {_DISTRIBUTIONS.get(found[1], found[1])} to {where}."


def install_advice(log_lines: Iterable[str], *, is_users_command: bool) -> str | None:
    """For a local job in a Python of the user's."""
    modules = _MISSING.findall("\n".join(log_lines))
    if not modules:
        return None
    library = _DISTRIBUTIONS.get(modules[-1], modules[-1])
    if is_users_command:  # which doesn't run in this Python
        return (
            f"The command's Python lacks {modules[-1]}. Activate the environment that has it or, "
            f"if its package has that name, run:\n  python -m pip install {library}"
        )
    extra = _extra_with(library)
    command = shell_line([sys.executable, "-m", "pip", "install", *_target(library, extra)])
    if extra:
        return f"{modules[-1]} comes with cuda-farm's {extra} extra. Install it with:\n  {command}"
    return f"This Python lacks {modules[-1]}. If its package has that name, run:\n  {command}"


def _extra_with(library: str) -> str | None:
    def normal(name: str) -> str:
        return re.sub(r"[-_.]+", "-", name).lower()

    found = (
        re.match(r"([\w.-]+).*extra == ['\"]([\w-]+)", requirement)
        for requirement in metadata.requires("cuda-farm") or []
    )
    extras = [match[2] for match in found if match and normal(match[1]) == normal(library)]
    return min(extras, key=lambda extra: extra == "dev", default=None)


def _target(library: str, extra: str | None) -> list[str]:
    """cuda-farm is on no package index, so an extra is installed from where it came from."""
    origin = json.loads(metadata.distribution("cuda-farm").read_text("direct_url.json") or "{}")
    if not extra or not origin:
        return [library]
    if source := origin.get("vcs_info"):
        return [f"cuda-farm[{extra}] @ {source['vcs']}+{origin['url']}@{source['commit_id']}"]
    if not origin["url"].startswith("file:"):
        return [f"cuda-farm[{extra}] @ {origin['url']}"]
    path = Path(url2pathname(urlsplit(origin["url"]).path))
    editable = ["-e"] if origin.get("dir_info", {}).get("editable") else []
    return [*editable, f"{path}[{extra}]"]
