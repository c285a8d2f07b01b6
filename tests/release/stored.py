"""Unpacks what `record.py` kept of a release, as if it had been made in another folder."""

import hashlib
import json
import tarfile
from pathlib import Path

from tests.release.record import RECORDED_IN

RELEASES = ("d348f9a", "76af267")


def unpack(folder, release="d348f9a"):
    with tarfile.open(Path(__file__).with_name(release) / "stored.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        archive.extractall(folder)
    return folder


def install_receipt(folder, run, workstation):
    """A receipt is found by the hash of its run's path, and holds the paths of its inputs."""

    def name(root):
        return hashlib.sha256(bytes(root / run)).hexdigest()

    text = (folder / "settings/cuda-farm/receipts" / name(RECORDED_IN)).read_text()
    receipts = workstation.home / ".config/cuda-farm/receipts"
    receipts.mkdir(parents=True, exist_ok=True)
    (receipts / name(folder)).write_text(text.replace(str(RECORDED_IN), str(folder)))


def summary_of(run):
    return json.loads((run / "summary.json").read_text())
