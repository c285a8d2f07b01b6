"""A container registry on loopback, and a small image made from this machine's own programs."""

import base64
import http.client
import io
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tarfile
from contextlib import ExitStack, suppress
from importlib import metadata
from pathlib import Path

from tests.rehearsal.loopback import LoopbackServer
from tests.rehearsal.processes import wait_for

LOGIN = ("robot", "s3cret-s3cret")
_UNNEEDED = re.compile(
    r"/(tests?|site-packages|config-[^/]*|__pycache__|idlelib|tkinter|ensurepip|lib2to3|pydoc_data"
    r"|_(test|tk|ssl|sqlite|curses|codecs_|decimal|hashlib|ctypes_test)[^/]*|readline[^/]*)$"
)


class Registry:
    """crane's, behind a door that notes requests and wants LOGIN for anything under `private/`."""

    def __init__(self, crane, folder):
        self._crane, self._folder = crane, folder
        self.requests, self.on_layer = [], lambda: None

    def __enter__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self._stack, self._direct = ExitStack(), f"127.0.0.1:{self._port}"
        serve = [self._crane, "registry", "serve", "--address", self._direct]
        server = self._stack.enter_context(subprocess.Popen(serve, stderr=subprocess.DEVNULL))
        self._stack.callback(server.kill)
        wait_for(self._is_up, what="the registry")
        self.host = self._stack.enter_context(LoopbackServer(self._respond)).url.partition("//")[2]
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def push_python(self, name):
        """It has sh, Python, MPI and the variable ORIGIN. Returns its digest."""
        write_python_layer(layer := self._folder / "layer.tar.gz")
        self.crane("append", "--oci-empty-base", "-f", layer, "-t", f"{self._direct}/{name}")
        variables = ("PATH=/usr/local/bin:/usr/bin:/bin", "ORIGIN=image", "LR=image")
        return self.vary(
            name, name, "--set-platform=linux/amd64", *(f"--env={v}" for v in variables)
        )

    def vary(self, source, name, *changes):
        result = self.crane(
            "mutate", f"{self._direct}/{source}", "-t", f"{self._direct}/{name}", *changes
        )
        return result.partition("@")[2]

    def push_index(self, name, of):
        self.crane("index", "append", "-m", f"{self._direct}/{of}", "-t", f"{self._direct}/{name}")

    def crane(self, *arguments):
        return subprocess.check_output(
            [self._crane, *arguments], text=True, stderr=subprocess.DEVNULL
        ).strip()

    def _is_up(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._port)):
            return True

    def _respond(self, request):
        self.requests.append(request.target)
        expected = f"Basic {base64.b64encode(':'.join(LOGIN).encode()).decode()}"
        is_guarded = request.target == "/v2/" or request.target.startswith("/v2/private/")
        if is_guarded and request.headers.get("Authorization") != expected:
            body = b'{"errors": [{"code": "UNAUTHORIZED", "message": "authentication required"}]}'
            return 401, {"WWW-Authenticate": 'Basic realm="registry"'}, body
        connection = http.client.HTTPConnection("127.0.0.1", self._port)
        connection.request(
            "GET", request.target, headers={"Accept": request.headers.get("Accept", "*/*")}
        )
        reply = connection.getresponse()
        body = reply.read()
        if len(body) > 2**20:
            self.on_layer()
        names = ("Content-Type", "Docker-Content-Digest")
        return reply.status, {n: reply.headers[n] for n in names if n in reply.headers}, body


def write_python_layer(path):
    library = Path(sysconfig.get_path("stdlib"))
    files = {f"bin/{name}": Path(shutil.which(name)) for name in ("sh", "cat")}
    files["usr/local/bin/python3"] = Path(sys.executable).resolve()
    for file in (each for name in ("mpich", "mpi4py") for each in metadata.files(name)):
        source = Path(file.locate()).resolve()
        if source.is_file() and not re.search(
            r"\.(h|pyc|mod|pxd|pyi)$|libmpi(fort|cxx|_abi)", source.name
        ):
            files[f"usr/local/{source.relative_to(Path(sys.prefix).resolve())}"] = source
    extensions = [p for p in library.glob("lib-dynload/*.so") if not _UNNEEDED.search(str(p))]
    programs = [*extensions, *(p for p in files.values() if ".so" in p.name or "bin" in p.parts)]
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    needed = {
        name for name in re.findall(r"/.+(?= \(0x)", listing) if not name.startswith(sys.prefix)
    }
    # Python's own library goes where the loader looks, and not under the home folder.
    files |= {f"lib/{Path(n).name}" if "libpython" in n else n[1:]: Path(n) for n in needed}
    with tarfile.open(path, "w:gz", compresslevel=1, dereference=True) as layer:
        own = f"usr/local/lib/{library.name}"
        layer.add(library, own, filter=lambda item: None if _UNNEEDED.search(item.name) else item)
        for name, source in files.items():
            layer.add(source, name)
        layer.addfile(tarfile.TarInfo("etc/in-the-image"), io.BytesIO())
        link = tarfile.TarInfo(f"{own}/dist-packages")  # where Debian's Python looks
        link.type, link.linkname = tarfile.SYMTYPE, "site-packages"
        layer.addfile(link)
