"""Any interleaving of writers, looks, restarts and resumes gives each point once."""

import itertools
import json
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from cuda_farm.report.metrics import MetricReader
from tests.cuda_farm.report.reading import files_in

STEPS_AN_EPOCH = 4


@dataclass
class Logger:
    kind: str
    on_resume: str  # it appends, wipes its file, opens another, or writes all that it knows again
    has_epochs: bool
    folder: Path = None
    starts: int = 0
    kept: list = field(default_factory=list)  # the values that no resume has done again

    @property
    def path(self):
        number = self.starts if self.on_resume == "opens" else 0
        name = "events.out.tfevents.1" if self.kind == "events" else f"a.{self.kind}"
        return self.folder / f"version_{number}" / name

    def write(self, done, value):
        step = done % STEPS_AN_EPOCH if self.has_epochs else done
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            if self.kind == "events":
                summary = Summary(value=[Summary.Value(tag="loss", simple_value=value)])
                RecordWriter(file).write(Event(step=step, summary=summary).SerializeToString())
            elif self.kind == "csv":
                file.write(b"step,loss\n" * (not file.tell()) + b"%d,%d\n" % (step, value))
            else:
                file.write(json.dumps({"step": step, "loss": value}).encode() + b"\n")

    def resume(self, done):
        del self.kept[done:]
        self.starts += 1
        if self.on_resume in ("wipes", "rewrites"):
            self.path.unlink(missing_ok=True)
        for each in enumerate(self.kept) if self.on_resume == "rewrites" else ():
            self.write(*each)


LOGGERS = st.builds(
    Logger,
    st.sampled_from(["csv", "jsonl", "events"]),
    st.sampled_from(["appends", "wipes", "opens", "rewrites"]),
    st.booleans(),
)
# For each start: the steps that it takes, each with whether it is looked at, and how many are lost.
STARTS = st.lists(
    st.tuples(st.lists(st.booleans(), min_size=1, max_size=12), st.integers(0, 12)),
    min_size=1,
    max_size=4,
)


def saved_step(done, lost, loggers, *, at_least, first_length):
    """Steps that start again don't tell their epoch, so work is lost only within the last one.

    All of that is lost only if the first start has shown how long an epoch is.
    """
    if any(each.has_epochs for each in loggers):
        lost = max(0, min(lost, done % STEPS_AN_EPOCH - (first_length <= STEPS_AN_EPOCH)))
    return max(done - lost, at_least)


@pytest.mark.long
@settings(max_examples=300)
@given(st.lists(LOGGERS, min_size=1, max_size=3), STARTS)
def test_each_point_comes_back_once(loggers, starts):
    values, before, done = itertools.count(1), None, 0
    loggers = [Logger(loggers[0].kind, each.on_resume, each.has_epochs) for each in loggers]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        are_folds = len({logger.has_epochs for logger in loggers}) == 1  # which count alike
        for number, logger in enumerate(loggers):
            logger.folder = folder / (f"fold_{number}" if are_folds else "abc"[number])
        for number, (looks, lost) in enumerate(starts):
            reader = MetricReader({})
            if number:
                before = json.loads(json.dumps(reader.resume(files_in(folder), before)))
                for logger in loggers:
                    logger.resume(done)
            began = done
            for is_looked_at in looks:
                for logger in loggers:
                    logger.kept.append(value := next(values))
                    logger.write(done, value)
                    os.utime(logger.path, (value, value))
                done += 1
                if is_looked_at:
                    reader.read(files_in(folder), is_whole=False)
            done = saved_step(
                done, lost, loggers, at_least=max(began, 1), first_length=len(starts[0][0])
            )
        reader.read(files_in(folder), is_whole=True)
    found = [each.curve for each in reader.series().values() if not each.parts]
    assert sorted(v for curve in found for v in curve.values) == sorted(
        value for logger in loggers for value in logger.kept
    )
    assert all(list(curve.steps) == sorted(curve.steps) for curve in found)
