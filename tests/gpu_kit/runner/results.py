"""The results so far. Every change is written at once, so that no crash can lose them."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from .case import NOT_RUN, PASSED, SKIPPED, Result

FILE = "results.json"
ALL_PASSED, SOME_FAILED, SOME_REMAIN, SOME_SKIPPED = 0, 1, 3, 4
MOST_NOTE_CHARACTERS = 160


class Results:
    """`state` is where they last between slices, and `out` gets a copy with the table."""

    def __init__(self, cases, *, state, out):
        self._cases, self._state, self._out = cases, state, out
        self._results = _read(state) if state.exists() else {}
        out.mkdir(parents=True, exist_ok=True)

    def __getitem__(self, case_id):
        return self._results.get(case_id, Result(status=NOT_RUN))

    def __setitem__(self, case_id, result):
        self._results[case_id] = result
        self.write()

    def adopt(self, path):
        """Takes over another machine's results, and sets this one up again if anything needs it."""
        theirs = _read(path)
        done = {name for name, result in theirs.items() if result.status == PASSED}
        done -= {case.needs for case in self._cases if case.id not in done}
        for case in self._cases:
            is_valid_here = case.id in (done if case.is_setup else theirs)
            if is_valid_here and case.id not in self._results:
                self._results[case.id] = theirs[case.id]

    def forget_unpassed(self, cases):
        for case in cases:
            if self[case.id].status != PASSED:
                self._results.pop(case.id, None)

    def exit_code(self, cases):
        statuses = {self[case.id].status for case in cases}
        if statuses - {PASSED, SKIPPED, NOT_RUN}:
            return SOME_FAILED
        if NOT_RUN in statuses:
            return SOME_REMAIN
        return SOME_SKIPPED if SKIPPED in statuses else ALL_PASSED

    def table(self):
        rows = [(case, self[case.id]) for case in self._cases]
        machines = dict.fromkeys(result.machine for _, result in rows if result.machine)
        lines = [f"Machine: {machine}" for machine in machines]
        lines += ["", "| Kind | Case | Result | Seconds | Note |", "|---|---|---|---|---|"]
        for case, result in rows:
            seconds = f"{result.seconds:.1f}" if result.seconds else ""
            note = result.note[:MOST_NOTE_CHARACTERS]
            cells = (case.kind, short_name(case), result.status, seconds, note)
            lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
        lines.append("")
        for kind in dict.fromkeys(case.kind for case in self._cases):
            counts = Counter(result.status for case, result in rows if case.kind == kind)
            total, passed = counts.total(), counts.pop(PASSED, 0)
            others = "".join(f", {count} {status}" for status, count in counts.items())
            lines.append(f"- {kind}: {passed} of {total} passed{others}")
        return "\n".join(lines) + "\n"

    def write(self):
        state = json.dumps({name: asdict(each) for name, each in self._results.items()}, indent=1)
        logs = (f"===== {name}: {each.status}\n{each.log}" for name, each in self._results.items())
        _replace(self._state, state)
        _replace(self._out / FILE, state)
        _replace(self._out / "results.md", self.table())
        _replace(self._out / "log.txt", "\n".join(logs))


def short_name(case):
    path, _, test = case.id.partition("::")
    return f"{Path(path).parent.name}: {test.removeprefix('test_')}".removeprefix("cases: ")


def _read(path):
    return {name: Result(**each) for name, each in json.loads(path.read_text("utf-8")).items()}


def _replace(path, text):
    draft = path.with_name(f"{path.name}.draft")
    draft.write_text(text, "utf-8")
    draft.replace(path)
