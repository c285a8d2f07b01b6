"""A project that prepares data, trains three seeds and compares them, as at home."""

import json
import re

from tests.projects import commit

FILES = {
    ".gitignore": "raw/\nruns/\n",
    "raw/numbers.txt": "1 2 3",
    "prepare.py": """
        from pathlib import Path
        Path("data").mkdir(exist_ok=True)
        total = sum(map(int, open("raw/numbers.txt").read().split()))
        Path("data/total.txt").write_text(str(total))
        print("prepared")
    """,
    "train.py": """
        import argparse, json, os, pathlib, time
        parser = argparse.ArgumentParser()
        parser.add_argument("--seed", type=int)
        seed, total = parser.parse_args().seed, int(open("data/total.txt").read())
        state = pathlib.Path("checkpoint.pt")
        first = int(state.read_text()) if state.exists() else 0
        print("seed", seed, "starts at", first)
        for epoch in range(first, 3):
            state.write_text(str(epoch + 1))
            while epoch == 1 and os.path.exists(os.environ.get("PAUSE", "")):
                print("paused"); time.sleep(0.5)
        open("model.pt", "w").write(str(seed * total))
        open(f"only-{seed}.txt", "w").write("mine")
        json.dump({"val_loss": 1 / seed}, open("metrics.json", "w"))
    """,
    "compare.py": """
        import glob, pathlib, sys
        models = sorted(pathlib.Path(sys.argv[1]).glob("*/model.pt"))
        open("table.txt", "w").write(" ".join(path.read_text() for path in models))
        print("sees", *sorted(glob.glob("only-*") + glob.glob("*.pt") + glob.glob("data/*")))
    """,
    "job.yaml": """
        steps:
          prepare:
            command: python prepare.py
            gpus: 0
            deps: [prepare.py, raw]
          train:
            needs: prepare
            each: {seed: 1..3}
            command: python train.py --seed {seed}
            deps: train.py
          compare:
            needs: train
            gpus: 0
            command: python compare.py {steps.train}
    """,
}


class Lab:
    """Each run gets an output folder of its own, outside the project."""

    def __init__(self, user, *options, files=FILES):
        self.user, self.folder, self._options = user, user.home / "lab", options
        self.outputs = []
        commit(self.folder, files)

    def cuda_farm(self, *arguments, **options):
        return self.user.cuda_farm(*arguments, cwd=self.folder, **options)

    def run(self, *arguments, what=("job.yaml",), **options):
        self.outputs.append(self.user.home / f"out-{len(self.outputs)}")
        words = ("run", *what, *self._options, "--output", self.out, *arguments)
        return self.cuda_farm(*words, **options)

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    @property
    def out(self):
        return self.outputs[-1]

    @property
    def summary(self):
        return json.loads((self.out / "summary.json").read_text())

    @property
    def outcomes(self):
        return {s["name"]: "reused" if s["reused"] else s["status"] for s in self.summary["steps"]}

    def file(self, step, name, trial="main"):
        return (self.out / "steps" / step / "trials" / trial / name).read_text()


def id_in(output):
    return re.search(r"(job-[0-9a-f]{32}|local-[0-9a-f]{12})", output)[1]
