import pytest

from cuda_farm.config.hardware import CHIPS
from cuda_farm.report.verdict import SMALLER_CHIPS, judge

GIB = 2**30


def findings(*, percent, peak_mib=20000, total_mib=23034, trials=1, **changes):
    card = {"index": 0, "name": "L4", "total_mib": total_mib, "free_mib": total_mib, "used": True}
    usage = {
        "cores": 8,
        "ram_bytes": 32 * GIB,
        "seconds": 600,
        "mean_cores": 1,
        "busiest_process_cores": 1,
        "peak_ram_bytes": GIB,
        "most_at_once": 1,
        "trial_ram_bytes": GIB,
        "trial_gpu_mib": peak_mib,
        "gpus": [card | {"mean_percent": percent, "peak_mib": peak_mib}],
        "problem": "",
    }
    found = judge(usage | changes, trials=trials)
    return {each.code: f"{each.headline} {each.evidence} {each.advice}" for each in found}


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"percent": 95}, {"gpu_busy": "95%"}),
        ({"percent": 10, "mean_cores": 7.8}, {"cpu_bound": "min_vcpus to 16"}),
        ({"percent": 10}, {"cpu_bound": "num_workers"}),
        ({"percent": 10, "busiest_process_cores": 0.2}, {"waiting": "--data"}),
        ({"percent": 10, "seconds": 2}, {"too_short": "2.0 s"}),
        ({"percent": 95, "peak_ram_bytes": 31 * GIB}, {"gpu_busy": "", "ram_full": "min_ram_gib"}),
        (
            {"percent": 20, "peak_mib": 3840},
            {"cpu_bound": "", "smaller_gpu": "[t4]", "more_trials_fit": "4 such trials"},
        ),
        (
            {"percent": 20, "peak_mib": 1000, "total_mib": 15360},
            {"cpu_bound": "", "more_trials_fit": "GPU memory allows 12, and cores fewer"},
        ),
        (
            {"percent": 99, "peak_mib": 3840},
            {"gpu_busy": "", "more_trials_fit": "--trial-gpu-memory 4.5. The GPU is already"},
        ),
        ({"percent": 99, "peak_mib": 3840, "trials": 9, "most_at_once": 4}, {"gpu_busy": ""}),
    ],
)
def test_the_verdict_names_the_setting_to_change(usage, expected):
    found = findings(**usage)
    assert list(found) == list(expected)
    for code, words in expected.items():
        assert words in found[code]


def idle_in(**samples_by_cause):
    place = {"function": "Photos.__getitem__", "file": "data.py", "line": 40, "code": ""}
    places = [place | {"cause": name, "samples": n} for name, n in samples_by_cause.items()]
    return {"samples": 100, "places": places, "threads": 9}


def test_stacks_replace_the_guess_only_where_the_gpu_waited_and_they_show_why():
    found = findings(percent=30, idle=idle_in(loading=71))
    assert "num_workers" not in found["cpu_bound"]
    assert (
        "71% of that time in `Photos.__getitem__`, data.py:40, with `num_workers=0` on 8 cores"
    ) in found["bottleneck"]
    assert list(findings(percent=85, idle=idle_in(loading=71))) == ["gpu_busy"]
    assert list(findings(percent=30, idle=idle_in(saving=5))) == ["cpu_bound"]


def test_the_smaller_chips_are_ones_that_a_fleet_can_have():
    for name, mib in SMALLER_CHIPS:
        assert mib / 1024 == pytest.approx(0.94 * CHIPS[name].memory_gib, rel=0.01)
