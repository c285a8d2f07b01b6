"""The order of the kit's cases, most important first, and the time that each may take."""

from tests.gpu_kit.runner.case import Case

KERNELS = "tests/gpu_kit/cases/kernels.py::test_gsplats_kernels_compile"
BENCHMARKS, ON_CPU = "tests/gpu_kit/cases/benchmarks.py", "tests/gpu_kit/cases/on_cpu.py"
SPLATS = "/gsplat_pipeline/"
# Parts of IDs. What every job relies on comes first, and the slow compilation after the quick
# cases that matter as much. A case that none of these names takes the place of the empty one.
ORDER = [
    "/gpu_test/",
    "test_the_verdict_matches_the_work",
    "test_a_card_is_filled",
    "is_recognized[torch",
    "/rl_training/",
    KERNELS,
    SPLATS,
    "",
    BENCHMARKS,
    ON_CPU,
]


def ordered_cases(ids):
    return [_case(each) for each in sorted(ids, key=_place)]


def _place(case_id):
    return ORDER.index(next((part for part in ORDER if part and part in case_id), ""))


def _case(case_id):
    if case_id == KERNELS:
        return Case(id=case_id, kind="Setup", limit_seconds=3600, usual_seconds=60, is_setup=True)
    if case_id.startswith(BENCHMARKS):
        needs = KERNELS if "test_splats" in case_id else ""
        return Case(id=case_id, kind="Benchmark", limit_seconds=300, usual_seconds=120, needs=needs)
    return Case(
        id=case_id,
        kind="CPU check" if case_id.startswith(ON_CPU) else "GPU test",
        limit_seconds=200,
        usual_seconds=30,
        needs=KERNELS if SPLATS in case_id else "",
    )
