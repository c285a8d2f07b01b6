"""Runs the CDK app and the cdk command, each as a process of its own."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from cuda_farm.core.errors import FarmError
from cuda_farm.project.locations import APP, find_project, shipped_project
from cuda_farm.project.missing_imports import check_app
from cuda_farm.project.provenance import Record

# The oldest cdk that reads what our aws-cdk-lib writes. The Makefile installs it.
CDK_VERSION = "2.1149.0"
MIN_NODE_VERSION = (20,)

Version = tuple[int, ...]


@cache  # `up` asks for cdk's twice, and each answer starts Node
def version_of(program: str | None) -> Version | None:
    if program is None:
        return None
    result = subprocess.run([program, "--version"], capture_output=True, check=False)
    match = re.search(rb"(\d+)\.(\d+)\.(\d+)", result.stdout)
    return tuple(map(int, match.groups())) if match else None


def find_program(name: str) -> str | None:
    """Looks beside this Python first, in case its environment isn't activated."""
    return shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)


def cdk_command() -> list[str] | None:
    """The installed cdk if it is new enough, or else one that npx fetches."""
    installed = find_program("cdk")
    if installed and (version_of(installed) or ()) >= tuple(map(int, CDK_VERSION.split("."))):
        return [installed]
    npx = find_program("npx")
    return [npx, "--yes", f"aws-cdk@{CDK_VERSION}"] if npx else None


@contextmanager
def synthesized(context: dict[str, Any]) -> Iterator[Path]:
    """The folder that app.py writes when it is given `context`."""
    if not shutil.which("node"):
        raise FarmError("CDK needs Node.js, and `node` isn't on PATH. Install Node 20 or later.")
    project = find_project()
    settings = project / "cdk.json"
    own_context = json.loads(settings.read_bytes()).get("context", {}) if settings.exists() else {}
    if not Record.read(project).changes_in(*APP):
        project = shipped_project()  # whose app may be newer than the unchanged copy
    with tempfile.TemporaryDirectory(prefix="cuda-farm-") as folder:
        # The variables through which the cdk command drives an app.
        variables = {"CDK_OUTDIR": folder, "CDK_CONTEXT_JSON": json.dumps(own_context | context)}
        app = subprocess.run(
            [sys.executable, project / "app.py"],
            env=os.environ | variables,
            capture_output=True,
            text=True,
            check=False,
        )
        if app.returncode:
            check_app(project)
            raise FarmError(app.stderr.strip())
        yield Path(folder)


def deploy(assembly: Path, *, profile: str | None) -> bool:
    """cdk shows its own progress. Returns whether it succeeded."""
    command = cdk_command()
    if command is None:
        raise FarmError(f"cdk isn't installed. Run: npm install -g aws-cdk@{CDK_VERSION}")
    options = [
        "--require-approval",
        "never",
        "--no-notices",
        *(["--profile", profile] if profile else []),
    ]
    # Run from the assembly, so that no other project's cdk.json is read.
    words = [*command, "deploy", "--app", ".", *options]
    env = {"CDK_DISABLE_CLI_TELEMETRY": "true", **os.environ}
    return subprocess.run(words, cwd=assembly, env=env, check=False).returncode == 0
