"""Downloads what a job's tasks have uploaded."""

import itertools
from collections.abc import Container, Iterator
from pathlib import Path, PurePosixPath

from deadline.job_attachments.asset_manifests import BaseManifestPath, HashAlgorithm, hash_file
from deadline.job_attachments.download import OutputDownloader
from deadline.job_attachments.models import JobAttachmentS3Settings, ManifestPathGroup

from cuda_farm.core.files import numbered
from cuda_farm.core.hidden_names import real_name
from cuda_farm.farm.queue import Queue, Record
from cuda_farm.jobs.events import (
    Emit,
    transfer_callback,
)
from cuda_farm.jobs.history import receipts
from cuda_farm.jobs.history.fetched import kept_notice
from cuda_farm.jobs.history.output_folders import RUNS, Outputs


class Uploads:
    """The service delivers a task's outputs only if the task succeeds."""

    def __init__(self, queue: Queue, job: Record, folder: Path | None) -> None:
        # By the folder on this machine, and then by the path in it.
        self.files: dict[Path, dict[str, tuple[BaseManifestPath, HashAlgorithm]]] = {}
        if not (places := download_places(job, folder)):
            return
        settings = queue.describe()["jobAttachmentSettings"]
        self._downloader = OutputDownloader(
            s3_settings=JobAttachmentS3Settings(settings["s3BucketName"], settings["rootPrefix"]),
            farm_id=queue.ids["farmId"],
            queue_id=queue.ids["queueId"],
            job_id=job["jobId"],
            session=queue.role_session,
        )
        for (root, relative), destination in places.items():
            uploaded = self._downloader.paths_by_root.get(root, ManifestPathGroup())
            self.files[destination] = {
                real_name(PurePosixPath(file.path).relative_to(relative).as_posix()): (file, kind)
                for kind, files in uploaded.files_by_hash_alg.items()
                for file in files
                if PurePosixPath(file.path).is_relative_to(relative)
            }

    def is_here(self, destination: Path, name: str) -> bool:
        """Whether the file, or a numbered copy from an earlier download, is the job's."""
        file, algorithm = self.files[destination][name]
        present = itertools.takewhile(Path.is_file, numbered(destination / name))
        return any(hash_file(str(path), algorithm) == file.hash for path in present)

    def download(self, emit: Emit, *, only: Container[Path] | None = None) -> list[Outputs]:
        """Nothing is overwritten: a file that differs gets a numbered copy beside it."""
        missing: dict[str, ManifestPathGroup] = {}
        for place, files in self.files.items():
            for name, (file, algorithm) in files.items():
                if (only is not None and place / name not in only) or self.is_here(place, name):
                    continue
                group = missing.setdefault(str(place), ManifestPathGroup())
                moved = type(file)(path=name, hash=file.hash, size=file.size, mtime=file.mtime)
                group.files_by_hash_alg.setdefault(algorithm, []).append(moved)
                group.total_bytes += file.size
                if (place / name).exists():
                    emit(kept_notice(place / name))
        if missing:
            self._downloader.paths_by_root = missing
            self._downloader.download(on_downloading_files=transfer_callback(emit, "Downloading"))
        return [Outputs(place, len(files)) for place, files in self.files.items() if files]


def download_places(job: Record, folder: Path | None) -> dict[tuple[str, PurePosixPath], Path]:
    """Where each of the job's output folders goes on this machine.

    Only a job submitted from this machine chooses that. The paths in any other are someone else's.
    """
    declared = list(_output_folders(job))
    if folder is None and not receipts.is_remembered(job["jobId"]):
        folder = RUNS / job["jobId"]
    places = {}
    for number, (root, relative) in enumerate(declared, 1):
        own_place = f"{number}-{relative.name or 'output'}" if len(declared) > 1 else ""
        places[root, relative] = (folder / own_place).absolute() if folder else Path(root, relative)
    return places


def _output_folders(job: Record) -> Iterator[tuple[str, PurePosixPath]]:
    """Each root and an output folder under it, less those that lie inside another."""
    for manifest in job.get("attachments", {}).get("manifests", []):
        listed = manifest.get("outputRelativeDirectories", [])
        folders = {PurePosixPath(text.replace("\\", "/")) for text in listed}
        for relative in sorted(folders):
            if not folders & set(relative.parents):
                yield manifest["rootPath"], relative
