"""Downloads what a job's tasks have uploaded."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import click
from deadline.job_attachments.asset_manifests import HashAlgorithm, hash_file
from deadline.job_attachments.download import OutputDownloader
from deadline.job_attachments.models import JobAttachmentS3Settings, ManifestPathGroup

from cuda_farm.jobs.display import Display
from cuda_farm.jobs.output_folders import RUNS
from cuda_farm.jobs.queue import Queue, Record


@dataclass(frozen=True)
class Outputs:
    folder: Path
    files: int


def remember_submission(job_id: str) -> None:
    _receipt(job_id).parent.mkdir(parents=True, exist_ok=True)
    _receipt(job_id).touch()


def _receipt(job_id: str) -> Path:
    return Path(click.get_app_dir("cuda-farm"), "submitted", job_id)


def download_outputs(
    queue: Queue, job: Record, display: Display, *, folder: Path | None = None
) -> list[Outputs]:
    """Nothing is overwritten: a file that differs from the job's gets a numbered copy beside it.

    Only a job submitted from this machine chooses where its files go. The paths in any other
    belong to someone else's.
    """
    declared = list(_output_folders(job))
    if not declared:
        return []
    if folder is None and not _receipt(job["jobId"]).exists():
        folder = RUNS / job["jobId"]
    settings = queue.describe()["jobAttachmentSettings"]
    downloader = OutputDownloader(
        s3_settings=JobAttachmentS3Settings(settings["s3BucketName"], settings["rootPrefix"]),
        farm_id=queue.ids["farmId"],
        queue_id=queue.ids["queueId"],
        job_id=job["jobId"],
        session=queue.role_session,
    )
    outputs, missing = [], {}
    for number, (root, relative) in enumerate(declared, 1):
        destination = Path(root, relative)
        if folder:
            own_place = f"{number}-{relative.name or 'output'}" if len(declared) > 1 else ""
            destination = (folder / own_place).absolute()
        uploaded = downloader.paths_by_root.get(root, ManifestPathGroup())
        count, missing[str(destination)] = _select(uploaded, relative, destination)
        outputs += [Outputs(destination, count)] if count else []
    downloader.paths_by_root = {
        path: group for path, group in missing.items() if group.get_all_paths()
    }
    if downloader.paths_by_root:
        downloader.download(on_downloading_files=display.transfer("Downloading"))
    return outputs


def _output_folders(job: Record) -> Iterator[tuple[str, PurePosixPath]]:
    """Each root and an output folder under it, less those that lie inside another."""
    for manifest in job.get("attachments", {}).get("manifests", []):
        listed = manifest.get("outputRelativeDirectories", [])
        folders = {PurePosixPath(text.replace("\\", "/")) for text in listed}
        for relative in sorted(folders):
            if not folders & set(relative.parents):
                yield manifest["rootPath"], relative


def _select(
    uploaded: ManifestPathGroup, relative: PurePosixPath, destination: Path
) -> tuple[int, ManifestPathGroup]:
    """How many files lie under `relative`, and those of them that `destination` lacks."""
    count, missing = 0, ManifestPathGroup()
    for algorithm, files in uploaded.files_by_hash_alg.items():
        for file in files:
            if not PurePosixPath(file.path).is_relative_to(relative):
                continue
            count += 1
            path = PurePosixPath(file.path).relative_to(relative).as_posix()
            if not _has_content(destination / path, file.hash, algorithm):
                moved = type(file)(path=path, hash=file.hash, size=file.size, mtime=file.mtime)
                missing.files_by_hash_alg.setdefault(algorithm, []).append(moved)
                missing.total_bytes += file.size
    return count, missing


def _has_content(path: Path, digest: str, algorithm: HashAlgorithm) -> bool:
    return path.is_file() and hash_file(str(path), algorithm) == digest
