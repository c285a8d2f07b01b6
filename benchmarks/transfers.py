"""Storing and restoring a large save, against boto3's managed transfer, over TLS."""

import multiprocessing
import os
import shutil
import statistics
import tempfile
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import boto3
from boto3.s3.transfer import TransferConfig

from cuda_farm.core.hashes import hash_of
from cuda_farm.store.run import Run
from cuda_farm.store.s3_store import S3Store
from cuda_farm.store.snapshot import FileEntry
from cuda_farm.store.trial_writer import TrialWriter

ROUNDS, MIB = 3, 2048
NAME = "checkpoint/last.pt"
Action = Callable[[Path, Path], object]


def new_writer() -> tuple[Run, TrialWriter]:
    run = Run.create(
        S3Store.of_queue("benchmark", "Root"), {"run": uuid.uuid4().hex, "command": ""}
    )
    return run, TrialWriter(run, "main")


def store(writer: TrialWriter, path: Path) -> FileEntry:
    entry = FileEntry(hash=hash_of(path), size=path.stat().st_size, mtime_ns=1)
    writer.commit({"files": {NAME: entry}, "saved": [NAME], "save": {}}, {entry["hash"]: path})
    return entry


def ours(path: Path, back: Path) -> None:
    run, writer = new_writer()
    writer.fetch({NAME: store(writer, path)}, lambda _: back)
    run.store.delete_all(run.store.all_keys())


def boto3s(path: Path, back: Path) -> None:
    s3, config = boto3.client("s3"), TransferConfig(preferred_transfer_client="classic")
    s3.upload_file(str(path), "benchmark", "peer", Config=config)
    s3.download_file("benchmark", "peer", str(back), Config=config)
    s3.delete_object(Bucket="benchmark", Key="peer")


def cost(action: Action, path: Path) -> tuple[float, float, float]:
    """CPU seconds, seconds, and this process's peak MB."""
    cpu, started = time.process_time(), time.perf_counter()
    action(path, back := path.with_name("back"))
    spent = time.process_time() - cpu, time.perf_counter() - started
    back.unlink()
    return *spent, int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 977


def compare(folder: Path) -> None:
    with (path := folder / "save").open("wb") as file:
        file.writelines(os.urandom(2**20) for _ in range(MIB))
    actions: dict[str, Action] = {"boto3": boto3s, "ours": ours, "a plain copy": shutil.copyfile}
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        rounds = [
            [pool.submit(cost, a, path).result() for a in actions.values()] for _ in range(ROUNDS)
        ]
    medians = [
        list(map(statistics.median, zip(*each, strict=True))) for each in zip(*rounds, strict=True)
    ]
    for name, (cpu, seconds, peak) in zip(actions, medians, strict=True):
        print(
            f"{name}: {cpu:.1f} s of CPU, {cpu / medians[0][0]:.2f}x; {seconds:.1f} s, "
            f"{seconds / medians[0][1]:.2f}x; {peak:.0f} MB"
        )


def frozen_backbone(folder: Path) -> None:
    """As large as BERT, and only its last layer learns."""
    import torch

    layers = [torch.nn.TransformerEncoderLayer(768, 12, 3072) for _ in range(12)]
    model = torch.nn.Sequential(*layers).requires_grad_(False)
    optimizer = torch.optim.AdamW(layers[-1].requires_grad_().parameters())
    (run, writer), stored = new_writer(), [0]
    for epoch in (1, 2):
        model(torch.randn(4, 768)).square().sum().backward()
        optimizer.step()
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
        torch.save(state, path := folder / f"epoch-{epoch}.pt")
        size = store(writer, path)["size"]
        stored.append(sum(each.size for each in run.objects("main").store.listing().values()))
    print(
        f"A second save of {size / 2**20:.0f} MiB sent {(stored[2] - stored[1]) / size:.0%} of it"
    )


def main() -> None:
    # Here, so that the measured processes don't import them.
    from benchmarks.runtime import s3_variables
    from benchmarks.tls_door import tls_door
    from tests.rehearsal.cloud import Cloud

    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as name,
        Cloud(folder := Path(name)) as cloud,
        tls_door(cloud.aws.url, folder) as through_tls,
    ):
        os.environ.update(s3_variables(cloud) | through_tls)
        frozen_backbone(folder)
        compare(folder)


if __name__ == "__main__":
    main()
