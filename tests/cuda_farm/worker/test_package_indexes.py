"""The real uv against three indexes on loopback: the host's mirror, and two of the project's."""

import base64
import os
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cuda_farm.worker.environments.environment import Environment
from cuda_farm.worker.environments.installer import default_index
from tests.cuda_farm.worker.jobs import Job
from tests.projects import OFFLINE, write_files, write_wheel

# `ours` is private, and a stranger has taken its name, and that of what it needs.
PACKAGES = {
    "mirror": {"ours": "9", "inner": "1", "common": "2"},
    "team": {"ours": "1", "inner": "1"},
    "other": {"ours": "2", "common": "1"},
}
TELL = """
import importlib.util
installed = filter(importlib.util.find_spec, ("ours", "inner", "common"))
tell(**{name: __import__(name).ORIGIN for name in installed})
"""
PROJECT = '[project]\nname = "lab"\nversion = "1"\ndependencies = ["ours", "common"]\n'
ONLY_OURS = PROJECT.replace(', "common"', "")
POETRY = '[tool.poetry]\npackage-mode = false\ndependencies = {ours = "*", common = "*"}\n'
BACKEND = '[build-system]\nrequires = ["poetry-core"]\nbuild-backend = "poetry.core.masonry.api"\n'


class Index(SimpleHTTPRequestHandler):
    def send_head(self):
        self.server.asked.append(self.path)
        if self.path.startswith("/locked/"):
            if self.headers["Authorization"] != f"Basic {base64.b64encode(b'me:s3cr&t').decode()}":
                return self.send_error(401)
            self.path = self.path.replace("locked", "team")
        return super().send_head()

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root = tmp_path_factory.mktemp("indexes")
    for index, packages in PACKAGES.items():
        for name, version in packages.items():
            needs = ["inner"] if (index, name) == ("team", "ours") else []
            files = {f"{name}.py": f"ORIGIN = '{index}'"}
            write_wheel(root / index / name, version, name=name, needs=needs, files=files)
    return root


@pytest.fixture
def install(tmp_path, served):
    """Returns each package's index, and the names that the mirror was asked for."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Index, directory=served))
    server.asked, url = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def run(files, *, host=None, **parameters):
        host = {"PIP_INDEX_URL": "URL/mirror"} | (host or {})
        env = OFFLINE | {"PIP_NO_INDEX": ""} | {n: v.replace("URL", url) for n, v in host.items()}
        job = Job(tmp_path, TELL, env=env, **parameters)
        write_files(job.code, {name: text.replace("URL", url) for name, text in files.items()})
        job.parameters["Requirements"] = job.code / next(iter(files))
        if job.run().summary["status"] == "failed":
            return job.summary["reason"], set()
        asked = {path.split("/")[2] for path in server.asked if path.startswith("/mirror/")}
        return job.facts(), asked & PACKAGES["mirror"].keys()

    yield run
    server.shutdown()
    server.server_close()


def table(kind, name, **keys):
    lines = [f"[[tool.{kind}]]", f'name = "{name}"', *(f"{k} = {v}" for k, v in keys.items())]
    return "\n".join([*lines, "" if name.lower() == "pypi" else f'url = "URL/{name}"', ""])


uv, poetry, pdm = (partial(table, kind) for kind in ("uv.index", "poetry.source", "pdm.source"))
TEAMS = {"ours": "team", "inner": "team"}
WITH_COMMON = TEAMS | {"common": "mirror"}


@pytest.mark.parametrize("variable", ["PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"])
@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": ONLY_OURS + uv("team", default="true")},
        {"r.txt": "-r more/base.txt", "more/base.txt": "--index-url=${ROOT}/team\nours"},
    ],
)
def test_a_projects_default_index_wins_over_the_hosts(install, files, variable):
    host = {variable: "URL/mirror", "PIP_EXTRA_INDEX_URL": "URL/mirror", "ROOT": "URL"}
    assert install(files, host=host) == (TEAMS, set())


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": PROJECT + uv("team")},
        {"pyproject.toml": PROJECT, "uv.toml": '[[index]]\nurl = "URL/team"'},
        {"r.txt": "ours\ncommon", "uv.toml": '[pip]\nextra-index-url = ["URL/team"]'},
    ],
)
def test_uvs_indexes_come_first_and_the_mirror_has_the_rest(install, files):
    assert install(files, host={"PIP_EXTRA_INDEX_URL": "URL/mirror"}) == (WITH_COMMON, {"common"})


def test_a_hosts_folder_of_wheels_stands_in_only_for_the_default_index(install, served):
    host = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(served / "other/common")}
    found = install({"pyproject.toml": PROJECT + uv("team")}, host=host)
    assert found == (TEAMS | {"common": "other"}, set())


def test_a_pip_files_extra_index_joins_the_mirror(install):
    files = {"r.txt": "--extra-index-url URL/other\nours==2\ncommon"}
    assert install(files)[0] == {"ours": "other", "common": "mirror"}


def test_pip_isnt_tried_on_the_public_index_after_uv(install):
    reason, _ = install({"r.txt": "ours>5", "uv.toml": '[[index]]\nurl = "URL/team"'})
    assert reason.startswith("uv couldn't install r.txt.")


@pytest.mark.long
def test_pip_is_tried_on_the_index_that_uv_was_given(install):
    host = {"PIP_INDEX_URL": "", "UV_DEFAULT_INDEX": "URL/team"}
    assert install({"r.txt": "--find-link nowhere\nours"}, host=host) == (TEAMS, set())


def test_an_index_in_uvs_variable_comes_first_for_a_pip_file(install):
    found = install({"r.txt": "ours\ncommon"}, host={"UV_INDEX": "URL/team"})
    assert found == (WITH_COMMON, {"common"})


def locked(**sources):
    entry = '[[package]]\nname = "{}"\nversion = "{}"\n'.format
    source = '[package.source]\ntype = "legacy"\nurl = "URL/{0}"\nreference = "{0}"\n'.format
    return "".join(
        entry(name, PACKAGES[index][name]) + ("" if index == "mirror" else source(index))
        for name, index in sources.items()
    )


SUPPLEMENTAL, EXPLICIT = {"priority": '"supplemental"'}, {"priority": '"explicit"'}
BY_PLATFORM = (
    '[{version = "*", source = "other", platform = "win32"}, '
    f'{{version = "*", source = "team", platform = "{os.uname().sysname.lower()}"}}]'
)


@pytest.mark.long
@pytest.mark.parametrize(
    ("text", "more", "found", "asked"),
    [
        (POETRY + poetry("team") + poetry("other"), {}, {"ours": "other", "common": "other"}, ""),
        (POETRY + poetry("PyPI", **SUPPLEMENTAL) + poetry("team"), {}, WITH_COMMON, "common"),
        (
            POETRY.replace('ours = "*"', 'ours = "<2"') + poetry("team", **SUPPLEMENTAL),
            {},
            WITH_COMMON | {"inner": "mirror"},
            "ours inner common",
        ),
        (
            POETRY.replace('"*"', BY_PLATFORM, 1)
            + poetry("other", **EXPLICIT)
            + poetry("team", **EXPLICIT),
            {},
            WITH_COMMON | {"inner": "mirror"},
            "inner common",
        ),
        (
            POETRY + poetry("team", **SUPPLEMENTAL),
            {"poetry.lock": locked(**WITH_COMMON)},
            WITH_COMMON,
            "common",
        ),
        (
            PROJECT
            + BACKEND
            + '[tool.poetry.dependencies]\nours = {source = "other"}\n'
            + poetry("other", **EXPLICIT),
            {"lab/__init__.py": ""},
            {"ours": "other", "common": "mirror"},
            "common",
        ),
        (PROJECT + pdm("team"), {}, {"ours": "mirror", "common": "mirror"}, "ours common"),
        (
            f"{PROJECT}[tool.pdm.resolution]\nrespect-source-order = true\n"
            + pdm("team")
            + pdm("pypi"),
            {},
            WITH_COMMON,
            "common",
        ),
        (PROJECT + pdm("team", include_packages='["our*", "in*"]'), {}, WITH_COMMON, "common"),
        (
            PROJECT + pdm("team", include_packages='["our*", "in*"]'),
            {"pdm.lock": locked(**WITH_COMMON).replace("[package.source]", "[package.more]")},
            WITH_COMMON,
            "common",
        ),
        (
            f'{PROJECT}[tool.setuptools]\npackages = ["lab"]\n'
            + pdm("other", include_packages='["ours"]'),
            {"lab/__init__.py": "", "pdm.lock": locked(common="mirror")},
            {"ours": "other", "common": "mirror"},
            "common",
        ),
        (ONLY_OURS + pdm("pypi", url='"URL/team"'), {}, TEAMS, ""),
    ],
    ids=[
        *("primaries", "public last", "supplemental", "explicit", "poetry.lock", "package"),
        *("pdm", "pdm in order", "pdm patterns", "pdm.lock", "pdm package", "pdm alone"),
    ],
)
def test_poetrys_and_pdms_sources_are_asked_as_those_tools_do(install, text, more, found, asked):
    assert install({"pyproject.toml": text} | more) == (found, set(asked.split()))


@pytest.mark.long
def test_poetrys_login_is_taken_from_its_variables(install):
    login = "POETRY_HTTP_BASIC_LOCKED_USERNAME=me 'POETRY_HTTP_BASIC_LOCKED_PASSWORD=s3cr&t'"
    text = POETRY.replace(', common = "*"', "") + poetry("locked")
    assert install({"pyproject.toml": text}, Variables=login)[0] == TEAMS


def test_with_no_mirror_the_public_index_is_uvs_own(tmp_path):
    environment = Environment(variables={"PIP_CONFIG_FILE": os.devnull, "HOME": "/"}, secrets=[])
    address = default_index(environment.with_variables({"UV_NO_CACHE": "1"}), cwd=tmp_path)
    assert re.fullmatch(r"https?://\S+/simple/?", address)


def test_a_source_that_isnt_declared_is_named(install):
    text = POETRY.replace('"*"', '{version = "*", source = "taem"}', 1) + poetry("team")
    assert "ours comes from the source taem" in install({"pyproject.toml": text})[0]
