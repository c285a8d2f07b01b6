"""Downloads what a job's tasks have uploaded."""

import itertools
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from deadline.job_attachments.asset_manifests import HashAlgorithm, hash_file
from deadline.job_attachments.download import OutputDownloader
from deadline.job_attachments.models import JobAttachmentS3Settings, ManifestPathGroup

from cuda_farm.jobs import receipts
from cuda_farm.jobs.display import Display
from cuda_farm.jobs.output_folders import RUNS, Outputs
from cuda_farm.jobs.queue import Queue, Record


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
    if folder is None and not receipts.is_remembered(job["jobId"]):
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
    for place, group in downloader.paths_by_root.items():
        for path in (Path(place, name) for name in group.get_all_paths()):
            if path.exists():
                display.say(f"Keeping your {path}. The job's goes beside it, with a number.")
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
    """Whether the file, or a numbered copy from an earlier download, is the job's."""
    copies = (path.with_stem(f"{path.stem} ({number})") for number in itertools.count(1))
    present = itertools.takewhile(Path.is_file, itertools.chain([path], copies))
    return any(hash_file(str(file), algorithm) == digest for file in present)
