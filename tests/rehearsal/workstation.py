"""A user's machine: a copy of the project, a home folder of its own, and the real clients."""

import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.rehearsal import forks, thrift
from tests.rehearsal.aws import ADMIN
from tests.rehearsal.processes import QUIET, TEST_MARKER

REPOSITORY = Path(__file__).parents[2]
FORKED = [str(Path(sys.executable).with_name(name)) for name in ("cuda-farm", "deadline")]
# In a user namespace, root's folders seem to be a stranger's, and jsii refuses its usual place.
JSII_CACHE = {"JSII_RUNTIME_PACKAGE_CACHE_ROOT": str(Path(sys.prefix, "jsii-cache"))}


class Workstation:
    """With no `cloud`, it has no credentials. The user's own are never in reach."""

    def __init__(self, folder, cloud=None):
        self.home, self.project = folder / "home", folder / "my farm"
        self.home.mkdir(parents=True)
        for name in ("stacks", "job_bundles", "conda_recipes"):
            shutil.copytree(REPOSITORY / name, self.project / name)
        shutil.copy(REPOSITORY / "app.py", self.project)
        settings = json.loads((REPOSITORY / "cdk.json").read_text())
        (self.project / "cdk.json").write_text(json.dumps(settings | {"notices": False}))
        self.environment = (
            QUIET
            | JSII_CACHE
            | thrift.inherited()
            | {
                "HOME": str(self.home),
                "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            }
        )
        if cloud:
            self.environment |= cloud.environment | credential_variables(ADMIN)

    def configure(self, text):
        (self.project / "farm.yaml").write_text(text)

    def start(self, *command, env=None, **options):
        """Variables in `env` are added, or removed if they are None."""
        given = self.environment | {TEST_MARKER: os.environ.get(TEST_MARKER)} | (env or {})
        variables = {name: value for name, value in given.items() if value is not None}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        defaults = streams | {"stderr": subprocess.STDOUT, "cwd": self.project, "text": True}
        words, options = list(map(str, command)), defaults | options | {"env": variables}
        if (script := shutil.which(words[0], path=variables["PATH"])) in FORKED:
            words = [sys.executable, script, *words[1:]]
            return forks.popen(words, preload=("command",), **options)
        return subprocess.Popen(words, **options)

    def run(self, *command, expect=0, input=None, timeout=240, **options):
        """Returns all that the command printed."""
        with self.start(*command, stdin=subprocess.PIPE, **options) as process:
            try:
                output, _ = process.communicate(input, timeout=timeout)
            except subprocess.TimeoutExpired:
                process.kill()
                raise
        if process.returncode != expect:
            raise AssertionError(f"{command} exited with {process.returncode}:\n{output}")
        return output

    @contextmanager
    def running(self, *command, **options):
        """Like `start`, but a test that fails doesn't wait for the command."""
        with self.start(*command, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def json_of(self, *arguments):
        with self.running("cuda-farm", *arguments, "--json", stderr=None) as process:
            return json.load(process.stdout)

    def cuda_farm(self, *arguments, **options):
        return self.run("cuda-farm", *arguments, **options)

    def deploy(self, *arguments, **options):
        return self.run("cdk", "deploy", "--require-approval", "never", *arguments, **options)

    def destroy(self, *arguments):
        return self.run("cdk", "destroy", "--force", *arguments)


def read_until(process, text):
    """Returns what a started command printed, up to the line that holds `text`."""
    timer = threading.Timer(90, process.kill)
    timer.start()
    seen = ""
    try:
        for line in process.stdout:
            seen += line
            if text in line:
                return seen
    finally:
        timer.cancel()
    raise AssertionError(f"{text!r} never came:\n{seen}")


def credential_variables(credentials):
    return {
        "AWS_ACCESS_KEY_ID": credentials["accessKeyId"],
        "AWS_SECRET_ACCESS_KEY": credentials["secretAccessKey"],
        "AWS_SESSION_TOKEN": credentials.get("sessionToken"),
    }
