import io
from pathlib import Path

import pytest
from tqdm import tqdm

from cuda_farm.worker.execution.program_log import ProgramLog


def test_lines_that_a_full_disk_loses_are_counted(capsys):
    ProgramLog(io.BytesIO(b"one\ntwo\n"), Path("/dev/full"), label="", secrets=[]).finish()
    assert "The disk was full, so output.log lacks 2 lines." in capsys.readouterr().out


def test_a_secret_is_hidden_though_part_of_it_is_coloured(tmp_path):
    pipe = io.BytesIO(b"c0ffee-\x1b[1;36m1234\x1b[0m-c0ffee\n")
    ProgramLog(pipe, tmp_path / "log", label="", secrets=["c0ffee-1234-c0ffee"]).finish()
    assert (tmp_path / "log").read_text() == "[secret]\n"


class Pipe(io.RawIOBase):
    """Gives its reader `at_once` writes at a time, as a real one does by chance."""

    def __init__(self, at_once):
        self.writes, self.at_once = [], at_once

    def write(self, text):
        self.writes += [text.encode()] if text else []

    def read(self, _):
        chunk, self.writes = self.writes[: self.at_once], self.writes[self.at_once :]
        return b"".join(chunk)


@pytest.mark.parametrize("at_once", [1, 2, 5, 10_000])
@pytest.mark.parametrize("depth", [1, 2])
def test_a_nested_progress_bar_doesnt_flood_the_log(tmp_path, at_once, depth):
    pipe, heard = Pipe(at_once), []
    every_step = {"file": pipe, "mininterval": 0, "miniters": 1}
    for epoch in tqdm(range(2), "Epoch", **every_step):
        for _ in tqdm(range(200), "Batch", position=depth, leave=False, **every_step):
            pass
        tqdm.write(f"loss {epoch}", file=pipe)
    ProgramLog(pipe, tmp_path / "log", label="", secrets=[], listener=heard.append).finish()
    lines = (tmp_path / "log").read_text().splitlines()
    assert [line for line in lines if "loss" in line] == ["loss 0", "loss 1"]
    assert lines[-1].startswith("Epoch: 100%")
    assert len(lines) < 15
    assert "| 137/200" in "".join(heard)
