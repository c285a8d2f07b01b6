"""Which logs rewind with a save, on a simulated clock."""

import pytest

from cuda_farm.core.files import Version
from cuda_farm.worker.checkpoints.appended_logs import AppendedLogs
from cuda_farm.worker.checkpoints.save_files import SaveFiles

LOG = "work/code/history.jsonl"


def lines_kept(events, good_save, *, log=LOG, known=(), save="ckpt-#.pt"):
    """Each character is a second: `S` a save, `l` a line of the log, and `.` neither."""
    logs = AppendedLogs({}, {}, dict.fromkeys(known, 0), now=0)
    saves, lines = [], {}
    for second, event in enumerate(events, 1):
        if event == "S":
            saves.append(
                {f"work/code/{save}".replace("#", str(len(saves))): Version(9, second * 10**9, 1)}
            )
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


OWN = ["work/code/out/resnet50.pt", "work/code/out/resnet50.json", "output/G_100.pth"]
ALONE = ["work/code/a.png", "output/metrics.json", "work/code/out/00001.json", "output/a.csv"]
ALONE += ["work/code/emb/0007.pt", "work/code/data/.done", "work/code/out/results.db-wal"]
LETTERS = [a + b for a in "ghijkl" for b in "ghijkl"]
PAIRS = [f"work/code/logs/{net}_{step}00.pth" for net in "GD" for step in range(1, 99)]


@pytest.mark.parametrize(
    ("names", "marks", "save"),
    [
        (OWN + ALONE, False, OWN),
        (OWN, True, [OWN[0], OWN[2]]),
        ([*OWN, "checkpoint/a.png"], False, [OWN[0], OWN[2], "checkpoint/a.png"]),
        ([*OWN, "checkpoint/a"], True, ["checkpoint/a"]),
        ([*OWN, *(f"work/code/data/{n}.npz" for n in range(120))], False, OWN),
        ([*OWN, *(f"work/code/models/{name}.json" for name in LETTERS)], False, OWN),
        (PAIRS, False, PAIRS),
    ],
)
def test_which_files_are_a_save(names, marks, save):
    files = dict.fromkeys(names, Version(9, 1, 1))
    assert list(SaveFiles().among(files, marks_its_saves=marks)) == save


def test_a_small_file_is_part_of_a_save_once_it_has_been_written_with_one():
    chooser, model = SaveFiles(), {"work/code/ckpt.pt": Version(9, 100 * 10**9, 1)}

    def save_with(name, *, at):
        files = model | {name: Version(1, at * 10**9, 2)}
        return list(chooser.among(files, marks_its_saves=False))[1:]

    assert save_with("work/code/eval.json", at=160) == []
    assert save_with("work/code/meta.json", at=101) == ["work/code/meta.json"]
    assert save_with("work/code/meta.json", at=700) == ["work/code/meta.json"]


def test_a_log_is_not_rewound_with_a_mere_status_file():
    assert lines_kept("......lS......lS......l", 2, save="status.json") is None
