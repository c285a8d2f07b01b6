"""What each fork server loads. None of it may depend on a caller's variables or folder."""

import copy
import functools
import importlib
import pkgutil
import queue
import shutil
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from tests.rehearsal.forks import REPOSITORY
from tests.rehearsal.forks.process import Fork
from tests.rehearsal.forks.server import serve_as_child


def command():
    """`cuda-farm`, the runner that it starts for a local job, and `deadline`."""
    from cuda_farm.jobs.local import runner

    own_folder = Path.cwd()
    _ask_versions_once(own_folder)
    _import_all("cuda_farm.cli", "cuda_farm.jobs", "cuda_farm.farm", "cuda_farm.report")
    _load_models("cloudformation", "deadline", "logs", "s3", "sts")
    _poll_output_less_often()
    _parse_once(REPOSITORY.glob("job_bundles/*/template.yaml"))

    def in_each_fork(arguments):
        def fork_runner(words, **options):
            return Fork(address, words[words.index("-c") :], **options)

        if "--local" in arguments:
            serve_as_child(address := str(own_folder / uuid.uuid4().hex))
            runner.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": fork_runner})

    return in_each_fork


def runtime(archive):
    """The worker runtime, from its archive."""
    sys.path.insert(0, archive)
    for name in ("worker.main", "worker.task", "report.closing", "report.outcome"):
        importlib.import_module(f"cuda_farm.{name}")
    _compile_pages_once(Path.cwd())
    _load_models("s3")


def agent():
    """The worker agent, in its own environment. Its attachment scripts are forks of it in turn."""
    for name in ("psutil", "requests", "deadline_worker_agent.startup.entrypoint"):
        importlib.import_module(name)
    _load_models("deadline", "logs", "s3", "sts")
    _poll_output_less_often()


def function():
    """A Lambda function, in ministack's environment."""
    _load_models("s3")


def conda():
    """The rehearsal's conda-queue-env-enter and -exit."""
    for name in ("asyncio", "rattler.networking.middleware", "rattler.shell"):
        importlib.import_module(name)
    importlib.import_module("tests.rehearsal.worker.conda_queue_env")


def share_botocores_work():
    """Each session would otherwise parse the service models and check its own handlers anew."""
    import botocore.hooks
    import botocore.session

    aliaser = botocore.hooks.EventAliaser
    alias_of = functools.cache(functools.partial(aliaser._alias_event_name, aliaser(None)))
    aliaser._alias_event_name = staticmethod(alias_of)
    botocore.hooks.accepts_kwargs = functools.lru_cache(1000)(botocore.hooks.accepts_kwargs)
    create_loader = botocore.session.create_loader

    @functools.cache
    def cache_for(search_path):
        return {}

    def create_sharing_loader(search_path=None):
        loader = create_loader(search_path)
        loader._cache = cache_for(search_path)
        return loader

    botocore.session.create_loader = create_sharing_loader


def _load_models(*services):
    """Making a client sends no request."""
    import boto3

    share_botocores_work()
    session = boto3.Session("unused", "unused", region_name="us-west-2")
    for service in services:
        client = session.client(service)
        client.can_paginate(next(iter(client.meta.method_to_api_mapping)))  # which loads more


def _compile_pages_once(folder):
    import jinja2

    cache = jinja2.FileSystemBytecodeCache(str(folder))
    jinja2.Environment.__init__ = functools.partialmethod(
        jinja2.Environment.__init__, bytecode_cache=cache
    )


def _poll_output_less_often():
    """OpenJD wakes every millisecond while a task is silent, which takes 4% of a core."""
    from openjd.sessions import _subprocess

    class PatientQueue(queue.Queue):
        def get(self, block=True, timeout=None):
            return super().get(block, timeout and max(timeout, 0.025))

    _subprocess.Queue = PatientQueue


def _import_all(*packages):
    for package in map(importlib.import_module, packages):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)


def _parse_once(paths):
    """The deadline client parses a template four times for a job, with the pure Python parser."""
    import yaml

    parse = yaml.safe_load
    texts = [path.read_text("utf-8") for path in paths]
    known = {text: yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) for text in texts}
    yaml.safe_load = lambda text: copy.deepcopy(known[text]) if text in known else parse(text)


def _ask_versions_once(folder):
    """`cdk --version` takes over a second. One fork asks the project's own cdk, for all."""
    from cuda_farm.project import cdk

    ask, own_cdk, kept = cdk.version_of, str(Path(sys.executable).with_name("cdk")), folder / "cdk"

    def version_of(program):
        if program != own_cdk or not shutil.which("node"):
            return ask(program)
        if kept.is_symlink():
            return tuple(map(int, kept.readlink().parts))
        if version := ask(program):
            with suppress(FileExistsError):
                kept.symlink_to(Path(*map(str, version)))  # which no fork can see half written
        return version

    cdk.version_of = version_of
