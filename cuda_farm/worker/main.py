"""The runtime's verbs. A job's steps are `run`, `report` and `check`, in that order.

`tool` runs a step that has no trials. A pipeline has a `run` for each step, and then `close`.
"""

import io
import json
import sys
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.core.start_up import collect_garbage_rarely


def main(arguments: list[str]) -> int:
    """Each verb imports only what it needs: `rank` and `janitor` must stay small and quick."""
    collect_garbage_rarely()
    verb, *rest = arguments or [""]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace", line_buffering=True)
    try:
        if verb in ("run", "tool"):
            from cuda_farm.worker.fetch_inputs import fetch_deferred_inputs

            fetch_deferred_inputs(rest)
        match verb, rest:
            case "run", _:
                return _run(rest)
            case "close", [plan_file, output_dir]:
                from cuda_farm.worker.steps.verbs import close

                return close(Path(plan_file), Path(output_dir))
            case "versions", []:
                from cuda_farm.worker.steps.verbs import tell_versions

                return tell_versions()
            case "report", [output_dir]:
                from cuda_farm.core.hidden_names import under_real_names
                from cuda_farm.report.closing import report

                with under_real_names(Path(output_dir)):
                    return report(Path(output_dir))
            case "check", [output_dir]:
                from cuda_farm.report.outcome import check

                return check(Path(output_dir))
            case "tool", [_, script, *words]:
                from cuda_farm.worker.tool import become_tool

                return become_tool(Path(script), words)
            case "rank", []:
                from cuda_farm.worker.execution.rank_entry import become_rank

                return become_rank()
            case "janitor", [task, *folders]:
                from cuda_farm.worker.execution.janitor import clean_up_after

                return clean_up_after(task, folders)
        raise FarmError(
            "Usage: worker.pyz run NAME=VALUE... | report DIR | check DIR | "
            "tool REQUIREMENTS SCRIPT NAME=VALUE..."
        )
    except (FarmError, OSError) as error:
        print(f"openjd_fail: {' '.join(str(error).splitlines())}")
        return 1


def _run(arguments: list[str]) -> int:
    """`arguments` are NAME=VALUE, and then `--` and the bundle's own program, if it has one."""
    from cuda_farm.core.own_program import parameters_in
    from cuda_farm.spec.run_spec import MORE_PARAMETERS
    from cuda_farm.spec.step_parameters import STEP
    from cuda_farm.worker.task import Task

    end = arguments.index("--") if "--" in arguments else len(arguments)
    parameters = parameters_in(arguments[:end])
    if STEP in parameters:
        from cuda_farm.worker.steps.task import StepTask

        return StepTask(parameters).run()
    if file := parameters.get(MORE_PARAMETERS):
        parameters |= json.loads(Path(file).read_bytes())
    return Task(parameters, arguments[end + 1 :]).run()
