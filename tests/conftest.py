import gc
import os

import pytest
from hypothesis import settings

from cuda_farm.core.start_up import collect_garbage_rarely
from cuda_farm.project.worker_archive import write_archives
from tests.rehearsal import forks, thrift
from tests.rehearsal.cloud import Cloud
from tests.rehearsal.forks.preloads import share_botocores_work
from tests.rehearsal.processes import QUIET
from tests.rehearsal.workstation import JSII_CACHE, REPOSITORY, Workstation
from tests.time_limits import set_limits

pytest_plugins = [
    "tests.bundle_scripts",
    "tests.default_signals",
    "tests.longest_first",
    "tests.time_limits",
]

# With its fixtures. The longest test takes about two minutes on a busy two-core machine.
LIMIT_SECONDS = 6 * 60
# A slow test's fixture may compile gsplat and nerfstudio.
LIMIT_SECONDS_BY_MARKER = {"gpu": 60 * 60, "slow": 3 * 60 * 60}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """Puts the developer's own AWS account out of reach."""
    collect_garbage_rarely()
    share_botocores_work()
    thrift.turn_on()
    forks.is_enabled = not os.environ.get("REHEARSAL_NO_FORKS")
    if "PYTEST_XDIST_WORKER" not in os.environ:
        write_archives(REPOSITORY)  # so that a test never runs the code from before an edit
    for name in [name for name in os.environ if name.startswith(("AWS_", "CDK_"))]:
        del os.environ[name]
    os.environ.update(
        QUIET | JSII_CACHE,
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION="20",
    )


def pytest_collection_modifyitems(config, items):
    set_limits(config, items, seconds=LIMIT_SECONDS, by_marker=LIMIT_SECONDS_BY_MARKER)


def pytest_collection_finish():
    gc.freeze()  # PyTorch and CDK stay loaded, so no collection needs to visit them


@pytest.fixture(autouse=True)
def _receipts_in_scratch(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "settings"))


@pytest.fixture(scope="session", autouse=True)
def _workers_share_the_runtimes_libraries(tmp_path_factory):
    """The first worker of a test run that needs them installs them."""
    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "runtime"
    shared.mkdir(exist_ok=True)
    os.environ["REHEARSAL_RUNTIME_CACHE"] = str(shared)


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    with Cloud(tmp_path_factory.mktemp("cloud")) as cloud:
        cloud.state.quotas["farms"] = 50  # the tests of a module share the account
        yield cloud


@pytest.fixture
def user(cloud, tmp_path):
    return Workstation(tmp_path / "user", cloud)


@pytest.fixture
def laptop(tmp_path):
    """A workstation with no AWS credentials."""
    return Workstation(tmp_path / "laptop")


@pytest.fixture
def real_packages(monkeypatch):
    """Workers that start from now on reach conda-forge and pip's index."""
    monkeypatch.setenv("REHEARSAL_CONDA_FORGE", "1")
    monkeypatch.delenv("REHEARSAL_RUNTIME_CACHE")
