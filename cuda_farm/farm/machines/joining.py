"""The changes that make this machine a worker of its fleet, and those that undo them."""

import grp
import os
import pwd
import shutil
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from cuda_farm.config.names import JOB_USER
from cuda_farm.core.errors import FarmError
from cuda_farm.farm.machines import services
from cuda_farm.farm.machines.changes import Change, deleting, make_folder, run, running, writing
from cuda_farm.farm.machines.credential import Credential, read_credential
from cuda_farm.farm.machines.services import (
    AGENT_PYTHON,
    AGENT_USER,
    CREDENTIAL,
    DATA,
    ENTRY,
    PROGRAMS,
    SETTINGS,
    SHARED_GROUP,
    Worker,
)

REQUIREMENTS = Path(__file__).with_name("agent-requirements.txt")
INSTALLED = PROGRAMS / "installed.txt"
PYTHON = ("python=3.12", "pip")
# What AWS's installer makes. Its configuration is at a fixed place, so a machine has only one.
AGENT_CONFIG = Path("/etc/amazon/deadline")
AGENT_FOLDERS = (AGENT_CONFIG, Path("/var/lib/deadline"), Path("/var/log/amazon/deadline"))
GPU_GROUPS = ("video", "render")
_INSTALL_PYTHON = (
    "import os, sys, pathlib; from cuda_farm.core.conda import install_conda_packages; "
    "install_conda_packages(sys.argv[2:], pathlib.Path(sys.argv[1])); os._exit(0)"
)


def check_machine(credential: Credential) -> None:
    for program, what in (("systemctl", "systemd"), ("sudo", "sudo")):
        if not shutil.which(program):
            raise FarmError(f"AWS's worker agent needs {what}, and this machine has no {program}.")
    if AGENT_CONFIG.exists() and not PROGRAMS.exists():
        raise FarmError(
            f"{AGENT_CONFIG} belongs to a Deadline Cloud agent that cuda-farm didn't install, and "
            "joining would overwrite its settings. Remove that agent first."
        )
    before = (
        read_credential(CREDENTIAL, may_have_expired=True)
        if os.access(CREDENTIAL, os.R_OK)
        else None
    )
    if before and (before.name, before.fleet_id) != (credential.name, credential.fleet_id):
        raise FarmError(
            f"This machine has already joined {before.fleet} as {before.name}. First run: sudo "
            "cuda-farm machine leave"
        )


def changes_to_join(workers: Sequence[Worker], *, python: Path | None) -> list[Change]:
    """Those that are still needed. `python` stands in for conda-forge's."""
    credential = workers[0].credential
    for_agent = partial(writing, mode=0o640, group=AGENT_USER)
    ask = [AGENT_PYTHON, "-I", ENTRY, "credentials", CREDENTIAL]
    changes = [*_programs(python), *_agent_user(credential)]
    changes += for_agent(CREDENTIAL, credential.model_dump_json(), purpose="which jobs can't read")
    aws_config = services.aws_config_text(credential.region, command=ask)
    changes += for_agent(services.AWS_CONFIG, aws_config, purpose="for the agent's AWS profile")
    for worker in workers:
        changes += _job_user(worker)
        changes += writing(worker.unit, worker.unit_text, purpose=f"the service of {worker.name}")
    rule, purpose = services.sudo_rule_text(workers), "so the agent can act as its job users only"
    changes += writing(services.SUDO_RULE, rule, purpose=purpose, mode=0o440)
    profile, purpose = services.profile_text(workers), "which gives each job user its cards"
    changes += writing(services.PROFILE, profile, purpose=purpose)
    for unit in sorted({*_units()} - {worker.unit for worker in workers}):
        changes += _without_service(unit)
    units, started = [worker.unit.name for worker in workers], SETTINGS / "started"
    if not changes and started.exists():
        return []
    refusal = "AWS gave this machine's certificate no credentials, so no service was started."
    return [
        *deleting(started),  # so that a join which is cut short is finished by the next
        *changes,
        Change("Check that AWS accepts the certificate", partial(run, *ask, failure=refusal)),
        running("Read the services", "systemctl", "daemon-reload"),
        running("Start them at boot", "systemctl", "enable", *units),
        running("Start them, once any job has saved", "systemctl", "restart", *units),
        Change(f"Note that in {started}", started.touch),
    ]


def changes_to_leave() -> list[Change]:
    if not PROGRAMS.exists():
        return []
    changes = [change for unit in _units() for change in _without_service(unit)]
    changes += [running("Read the services", "systemctl", "daemon-reload")] if changes else []
    changes += [*deleting(services.SUDO_RULE), *deleting(services.PROFILE)]
    users = [each.pw_name for each in pwd.getpwall() if each.pw_name.startswith(f"{JOB_USER}-")]
    agent = [AGENT_USER] if _has_user(AGENT_USER) else []
    changes += [running("Remove the agent's user", "userdel", "--remove", name) for name in agent]
    changes += [running("Remove a job user", "userdel", name) for name in users]
    groups = [SHARED_GROUP] if _has_group(SHARED_GROUP) else []
    changes += [running("Remove their group", "groupdel", name) for name in groups]
    return changes + [
        c for path in (*AGENT_FOLDERS, SETTINGS, DATA, PROGRAMS) for c in deleting(path)
    ]


def _programs(python: Path | None) -> Iterator[Change]:
    """With a Python of its own, since cuda-farm's may be in someone's home folder."""
    pins = REQUIREMENTS.read_text()
    if not (INSTALLED.exists() and INSTALLED.read_text() == pins):
        source = f"with {python}" if python else "with a Python from conda-forge"
        yield Change(
            f"Install AWS's worker agent in {PROGRAMS}, {source}", partial(_install, python)
        )
    yield from writing(
        ENTRY, Path(__file__).with_name(ENTRY.name).read_text(), purpose="its starter"
    )


def _install(python: Path | None) -> None:
    make_folder(PROGRAMS / "bin")
    if python is None:
        python = PROGRAMS / "python/bin/python3"
        run(sys.executable, "-c", _INSTALL_PYTHON, PROGRAMS / "python", *PYTHON)
    run(python, "-I", "-m", "venv", "--clear", AGENT_PYTHON.parents[1])
    options = ("--quiet", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:")
    run(AGENT_PYTHON, "-I", "-m", "pip", "install", *options, "-r", REQUIREMENTS)
    for link in (PROGRAMS / "bin/python", PROGRAMS / "bin/python3"):
        link.unlink(missing_ok=True)
        link.symlink_to(python.resolve())
    INSTALLED.write_text(REQUIREMENTS.read_text())
    INSTALLED.chmod(0o644)


def _agent_user(credential: Credential) -> Iterator[Change]:
    folders = ", ".join(map(str, AGENT_FOLDERS))
    if not (_has_user(AGENT_USER) and CREDENTIAL.exists()):
        yield running(
            f"Have AWS's installer make the user {AGENT_USER} and {folders}",
            AGENT_PYTHON.with_name("install-deadline-worker"),
            *("--farm-id", credential.farm_id, "--fleet-id", credential.fleet_id),
            *("--region", credential.region, "--user", AGENT_USER, "--group", SHARED_GROUP),
            *("--session-root-dir", AGENT_FOLDERS[1] / "sessions"),
            *("--no-install-service", "--telemetry-opt-out", "-y"),
        )


def _job_user(worker: Worker) -> Iterator[Change]:
    user, folder = worker.user, worker.folder
    if not _has_user(user):
        groups = ",".join([SHARED_GROUP, *filter(_has_group, GPU_GROUPS)])
        options = ["--system", "--user-group", "--no-create-home", "--groups", groups]
        options += ["--home-dir", f"{folder}/home", "--shell", "/bin/bash"]
        yield running("Add a user for jobs", "useradd", *options, user)
    if not (_has_group(user) and AGENT_USER in grp.getgrnam(user).gr_mem):
        yield running("Let the agent share files with it", "usermod", "-a", "-G", user, AGENT_USER)

    def make_folders() -> None:
        make_folder(folder / "home", owner=user, mode=0o700)
        make_folder(folder / "tmp", owner="root", mode=0o1777)
        make_folder(folder / "logs", owner=AGENT_USER, mode=0o750)
        for name in ("state", "state/queues"):
            make_folder(folder / name, owner=AGENT_USER, group=user, mode=0o750)
        make_folder(folder / "state/credentials", owner=AGENT_USER, mode=0o700)
        make_folder(folder / "sessions", owner=AGENT_USER, group=user, mode=0o755)

    if not (folder / "sessions").exists():
        yield Change(f"Make {folder}, for its jobs' files and caches", make_folders)


def _units() -> list[Path]:
    return sorted(services.UNITS.glob(f"{services.UNIT_PREFIX}*.service"))


def _without_service(unit: Path) -> list[Change]:
    return [running("Stop a service", "systemctl", "disable", "--now", unit.name), *deleting(unit)]


def _has_user(name: str) -> bool:
    return any(each.pw_name == name for each in pwd.getpwall())


def _has_group(name: str) -> bool:
    return any(each.gr_name == name for each in grp.getgrall())
