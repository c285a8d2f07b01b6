"""Small projects, each with the command that its owner types. `TOP` is the project's parent."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    command: str
    files: dict[str, str]  # from the project's top
    typed: str = ""  # what follows `cuda-farm run`, if not `--` and the command
    cwd: str = "."
    variables: dict[str, str] = field(default_factory=dict)


SAVES = """
    import argparse, pathlib
    parser = argparse.ArgumentParser()
    parser.add_argument("--train_file"); parser.add_argument("--output_dir", type=pathlib.Path)
    args = parser.parse_args()
    text = open(args.train_file).read()
    print("read", text)
    args.output_dir.mkdir(parents=True, exist_ok=True)
    print("found", sorted(path.name for path in args.output_dir.iterdir()))
    (args.output_dir / "model.pt").write_text(text.upper())
"""
CASES = {
    "a script in a folder": Case(
        "python sub/train.py --config config.txt",
        {
            "sub/train.py": "import helper, sys; print(helper.NAME, open(sys.argv[2]).read())",
            "sub/helper.py": "NAME = 'helper'",
            "sub/config.txt": "the wrong one",
            "config.txt": "the right one",
        },
        typed="sub/train.py -- --config config.txt",
    ),
    "a script above the current folder": Case(
        "python ../train.py",
        {"train.py": "print(open('lr.txt').read()); open('out.txt', 'w')", "exp/lr.txt": "0.1"},
        typed="../train.py",
        cwd="exp",
    ),
    "absolute paths": Case(
        "python train.py --train_file TOP/dataset/train.txt --output_dir=TOP/models",
        {"train.py": SAVES, "../dataset/train.txt": "words"},
    ),
    "an output folder that holds an earlier model": Case(
        "python train.py --train_file TOP/project/a.txt --output_dir TOP/models",
        {"train.py": SAVES, "a.txt": "new", "../models/model.pt": "old", "../models/x.json": "1"},
    ),
    "paths beside the project": Case(
        "python train.py --train_file ../dataset/train.txt --output_dir ../results/a",
        {"train.py": SAVES, "../dataset/train.txt": "words", "../results/other.txt": "1"},
    ),
    "ignored inputs and folders": Case(
        "python train.py data=shards 'extra/*.bin'",
        {
            ".gitignore": "shards/\n*.bin\nsaved/",
            "shards/deep/0.txt": "zero",
            "extra/a.bin": "a",
            "saved/best/old.pt": "old",
            "train.py": """
                import glob, os, sys
                print(open(sys.argv[1][5:] + "/deep/0.txt").read(), glob.glob(sys.argv[2]))
                open("saved/best/new.pt", "w").write("weights")
                os.makedirs("outputs/.hydra"); open("outputs/.hydra/config.yaml", "w").write("a: 1")
                open(".done", "w")
            """,
        },
    ),
    "a variable of the shell": Case(
        "python train.py",
        {"train.py": "import os; print(os.environ.get('AUGMENT'), os.getenv('UNSET', 'default'))"},
        variables={"AUGMENT": "strong and $plain"},
    ),
    "a line for the shell": Case(
        """bash -c 'cat "TOP/in put.txt" | tr a-z A-Z > TOP/loud.txt && cat TOP/loud.txt'""",
        {"README.md": "", "../in put.txt": "quiet\n"},
    ),
    "trainers in the background": Case(
        "bash run.sh",
        {
            "run.sh": "python a.py 1 &\nnohup python a.py 2 > two.txt 2>&1 &\necho started",
            "a.py": """
                import sys, time
                time.sleep(1.5)
                open(f"model{sys.argv[1]}.txt", "w").write("done")
            """,
        },
        typed="run.sh",
    ),
    "a module that changes its own files": Case(
        "python -m lab.train",
        {
            "lab/__init__.py": "",
            "lab/train.py": "open('history.txt', 'a').write('second'); print(__package__)",
            "history.txt": "first",
        },
        typed="-m lab.train",
    ),
    "a failure after some work": Case(
        "python train.py",
        {"train.py": "open('partial.txt', 'w').write('half'); print('epoch 1'); exit(7)"},
    ),
    "a Makefile": Case(
        "make -s model.txt DATA=raw/a.txt",
        {
            "Makefile": "model.txt: $(DATA)\n\tsort $< > $@\n\techo made $@",
            "raw/a.txt": "b\na\n",
            ".gitignore": "raw",
        },
    ),
    "an environment of its own": Case(
        ".venv/bin/python train.py",
        {"train.py": "import importlib.util as u; print(u.find_spec('cuda_farm'))"},
    ),
}
