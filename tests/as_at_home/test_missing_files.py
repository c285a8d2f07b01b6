"""A job that fails on a file which stayed at home says how to send it, and that advice works."""

import re

import pytest

from tests.projects import commit

FILES = {".gitignore": "*.bin\nraw/\nlocal.py", "data/train.bin": "x", "raw/a/b.txt": "x"}
FILES |= {"data/prepare.py": "", "local.py": "", "../shared/words.txt": "x"}


@pytest.mark.long
@pytest.mark.parametrize(
    ("code", "path"),
    [
        ("open('data/train.bin')", "data/train.bin"),
        ("import os; open(os.path.abspath('raw/a/b.txt'))", "raw/a/b.txt"),
        ("import os; assert os.listdir('raw/a'), 'no images in raw/a'", "raw/a"),
        ("import local", "local.py"),
        ("open('../shared/words.txt')", "../shared/words.txt"),
    ],
)
def test_the_advice_works(laptop, tmp_path, code, path):
    commit(tmp_path / "p", FILES | {"t.py": code})
    output = laptop.cuda_farm("run", "t.py", "--local", cwd=tmp_path / "p", expect=1)
    assert re.findall(r"--include (\S+?)[,.]?(?:\s|$)", output)[-1] == path
    laptop.cuda_farm("run", "t.py", "--local", "--include", path, cwd=tmp_path / "p")


def test_another_failure_gets_no_such_advice(laptop, tmp_path):
    commit(tmp_path / "p", FILES | {"t.py": "raise ValueError('raw data/prepare.py data/x.txt')"})
    assert "--include" not in laptop.cuda_farm(
        "run", "t.py", "--local", cwd=tmp_path / "p", expect=1
    )
