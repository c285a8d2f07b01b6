"""Checks the names of a job file's steps and what each needs, and puts them in order."""

import re
from graphlib import CycleError, TopologicalSorter

from cuda_farm.core.errors import suggestion
from cuda_farm.core.layout import OUTCOME_STEP
from cuda_farm.jobs.planning.job_file import JobFile
from cuda_farm.spec.kinds import NAME

# Each takes one of a template's 50 parameters, and at most 32 steps may depend on another.
MAX_STEPS = 32


def steps_in_order(file: JobFile) -> dict[str, list[str]]:
    """As in the file, but each after those that it needs. Each has all that come before it."""
    _check_names(file)
    needs = {name: step.needs for name, step in file.steps.items()}
    for name, own in needs.items():
        for each in (each for each in own if each not in needs):
            others = [other for other in needs if other != name]
            advice = suggestion(each, others) if others else "Remove it."
            problem = f"the step {name} needs {each}, and there is no such step. {advice}"
            raise file.error(problem, "steps", name, "needs")
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        first, *rest = reversed(error.args[1])
        circle = f"{first} needs {', which needs '.join(rest)}"
        problem = f"{circle}, so none of them could start. Remove one of those."
        raise file.error(problem, "steps", first, "needs") from None
    before: dict[str, list[str]] = {}
    while len(before) < len(needs):
        name = next(n for n, own in needs.items() if n not in before and before.keys() >= {*own})
        before[name] = [n for n in before if any(n in (e, *before[e]) for e in needs[name])]
    return before


def _check_names(file: JobFile) -> None:
    taken = {OUTCOME_STEP.lower(): "the job's own last step"}
    for number, name in enumerate(file.steps, 1):
        problem = ""
        if number > MAX_STEPS:
            problem = (
                f"the file has {len(file.steps):,} steps, and the limit is {MAX_STEPS}. Make one "
                "step with `each` of those that differ only in a value."
            )
        elif not re.fullmatch(NAME, name):
            problem = (
                f"{name!r} can't be a step's name. Start it with a letter, and use up to 50 "
                "letters, digits, _ and -."
            )
        elif name.lower() in taken:  # some disks don't tell their folders apart
            problem = f"the name {name} is taken by {taken[name.lower()]}. Choose another."
        if problem:
            raise file.error(problem, "steps", name)
        taken[name.lower()] = f"the step {name}"
