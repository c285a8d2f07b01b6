"""Which logs rewind with a save, on a simulated clock."""

import pytest

from cuda_farm.core.files import Version
from cuda_farm.worker.checkpoints.appended_logs import AppendedLogs
from cuda_farm.worker.checkpoints.save_files import save_among

LOG = "work/code/history.jsonl"


def lines_kept(events, good_save, *, log=LOG, known=()):
    """Each character is a second: `S` a save, `l` a line of the log, and `.` neither."""
    logs = AppendedLogs({}, {}, dict.fromkeys(known, 0), now=0)
    saves, lines = [], {}
    for second, event in enumerate(events, 1):
        if event == "S":
            saves.append({f"work/code/ckpt-{len(saves)}.pt": Version(9, second * 10**9, 1)})
        if event == "l":
            lines = {log: Version(events[:second].count("l"), second * 10**9, 2)}
        logs.observe(saves[-1] if saves else {}, lines)
    return logs.sizes_at(saves[good_save - 1]).get(log)


@pytest.mark.parametrize(
    ("events", "good_save", "kept"),
    [
        ("......lS......lS......lS......l", 3, 3),
        ("......lS......lS......lS......lS", 3, 3),
        ("......lS......lS", 1, 1),
        ("......Sl......Sl......Sl......Sl", 3, 3),
        ("......Sl......Sl......Sl", 3, 3),
        ("l.....Sl......Sl......Sl......Sl", 3, 4),  # after a header
        ("..S......l.S......l.S......l", 3, 3),  # after a long evaluation
        ("......lS......lS......lS......lS......lS......l", 2, 2),
    ],
)
def test_a_log_that_keeps_step_is_cut_back_to_the_save(events, good_save, kept):
    assert lines_kept(events, good_save) == kept


@pytest.mark.parametrize(
    ("events", "good_save"),
    [
        ("lllllllSlllllllSlllllllSlll", 3),  # a line for each step
        ("lS.l.l.l.l.l.l.l", 1),  # results, after settings that are written once
        ("......lS.......S.......S......l", 3),  # a rare event
        ("......lS......lS......l.l.l.l.l.l", 2),  # another phase of the work
    ],
)
def test_any_other_log_is_left_as_it_is(events, good_save):
    assert lines_kept(events, good_save) is None


def test_an_event_file_is_never_cut():
    assert lines_kept("......lS......lS......l", 2, log="output/events.out.tfevents.1") is None


def test_a_resumed_program_needs_only_one_save():
    assert lines_kept("......lS......l", 1) is None
    assert lines_kept("......lS......l", 1, known=[LOG]) == 1


OWN = ["work/code/out/model.pt", "work/code/out/meta.json", "output/G_100.pth"]
ALONE = ["work/code/a.png", "output/metrics.json", "work/code/out/00001.json", "output/a.csv"]


@pytest.mark.parametrize(
    ("names", "marks", "save"),
    [
        (OWN + ALONE, False, OWN),
        (OWN, True, [OWN[0], OWN[2]]),
        ([*OWN, "checkpoint/a.png"], False, [OWN[0], OWN[2], "checkpoint/a.png"]),
        ([*OWN, "checkpoint/a"], True, ["checkpoint/a"]),
        ([*OWN[:2], *(f"work/code/features/{n}.pt" for n in range(101))], False, OWN[:2]),
    ],
)
def test_which_files_are_a_save(names, marks, save):
    assert list(save_among(dict.fromkeys(names), marks_its_saves=marks)) == save
