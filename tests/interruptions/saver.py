"""A trainer that checks what it was restored with, and then saves in one style until stopped.

Usage: saver.py STYLE PAUSE [FOLDER]. It saves in FOLDER, or else in CHECKPOINT_DIR.
It appends what it found, and each finished save, to $SHARED/events.
"""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

FOLDER = Path(os.environ.get("CHECKPOINT_DIR", "."))
CHUNKS, CHUNK_BYTES = 3, 1000
THREE = ("model.pt", "optimizer.pt", "scheduler.pt")
SHARDS = tuple(f"shard-{n}.bin" for n in range(4))


def write(path, step, seconds=0.03):
    with path.open("wb", buffering=0) as file:
        for _ in range(CHUNKS):
            file.write(f"{step:<{CHUNK_BYTES}}".encode())
            time.sleep(seconds / CHUNKS)


def write_all(folder, names, step, *, seconds=0.03, gap=0.1):
    folder.mkdir(exist_ok=True)
    for name in names:
        time.sleep(0 if name == names[0] else gap)
        write(folder / name, step, seconds)


def numbered():
    return sorted(FOLDER.glob("checkpoint-*"), key=lambda path: int(path.name.partition("-")[2]))


def in_place(step):
    write(FOLDER / THREE[0], step, 0.15)


def renamed(step):
    write(FOLDER / "draft", step, 0.15)
    (FOLDER / "draft").replace(FOLDER / THREE[0])


def with_gaps(step):
    # Once it has saved, its pauses outlast any that the runtime would wait out by time alone.
    write_all(FOLDER, THREE, step, gap=1.2 if step % 4 == 3 else 0.1)


def rotated(step):
    write_all(FOLDER / f"checkpoint-{step}", THREE, step)
    for old in numbered()[:-2]:
        shutil.rmtree(old)


def linked(step):
    write_all(FOLDER / f"checkpoint-{step}", THREE[:2], step)
    (FOLDER / "link").symlink_to(f"checkpoint-{step}")
    (FOLDER / "link").replace(FOLDER / "latest")
    for old in numbered()[:-1]:
        shutil.rmtree(old)


def sharded(step):
    write_all(FOLDER / f"checkpoint-{step}", SHARDS, step, seconds=0.25, gap=0.05)


def marked(step):
    write_all(FOLDER, THREE[:: 1 if step % 2 else -1], step, gap=0.3)
    Path(os.environ["CHECKPOINT_COMPLETE"]).touch()


# How each saves, the folder that it loads from, and the files that must be there.
STYLES = {
    "one file in place": (in_place, lambda: FOLDER, THREE[:1]),
    "write and rename": (renamed, lambda: FOLDER, THREE[:1]),
    "several files with gaps": (with_gaps, lambda: FOLDER, THREE),
    "numbered folders": (rotated, lambda: numbered()[-1], THREE),
    "a latest link": (linked, lambda: FOLDER / "latest", THREE[:2]),
    "slow shards": (sharded, lambda: numbered()[-1], SHARDS),
    "in a signal handler": (with_gaps, lambda: FOLDER, THREE),
    "marked as complete": (marked, lambda: FOLDER, THREE),
}
# About how long each takes over its first save.
FIRST_SAVE_SECONDS = dict(
    zip(STYLES, (0.15, 0.15, 0.29, 0.29, 0.16, 1.15, 0.29, 0.69), strict=True)
)


def tell(**event):
    with Path(os.environ["SHARED"], "events").open("a") as file:
        print(json.dumps(event | {"at": time.time()}), file=file)


def restored_step(folder, names):
    """None if the save is torn."""
    contents = [(folder / name).read_text() if (folder / name).exists() else "" for name in names]
    words = " ".join(contents).split()
    return int(words[0]) if len(words) == CHUNKS * len(names) and len(set(words)) == 1 else None


def main(style, pause, own_folder=""):
    global FOLDER
    (FOLDER := Path(own_folder or FOLDER)).mkdir(exist_ok=True)
    save, folder, names = STYLES[style]
    step = restored_step(folder(), names) if any(FOLDER.iterdir()) else 0
    tell(found=step)
    if step is None:
        sys.exit("The checkpoint is torn.")
    is_saving = is_stopping = False

    def save_and_exit(*_):
        nonlocal is_stopping
        is_stopping = True
        if not is_saving:
            write_all(FOLDER, THREE, step + 1)
            tell(saved=step + 1)
            sys.exit(0)

    if style == "in a signal handler":
        signal.signal(signal.SIGTERM, save_and_exit)
    while not is_stopping:
        time.sleep(float(pause))
        is_saving, step = True, step + 1
        if step == 1:
            tell(first_save="begins")
        save(step)
        tell(saved=step)
        is_saving = False


if __name__ == "__main__":
    main(*sys.argv[1:])
