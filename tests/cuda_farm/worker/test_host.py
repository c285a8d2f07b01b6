"""Fitting a program to its host, and the verdict on how it used it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cuda_farm.core import limits
from cuda_farm.worker.execution import tuning
from tests.cuda_farm.worker.jobs import Job

TELLS = "tell(**os.environ)"
UUID = "GPU-0000000{}-0000-4000-8000-000000000000"


@pytest.mark.parametrize(
    ("files", "cores", "ram", "free"),
    [
        (
            {
                "proc/self/cgroup": "0::/pod/job",
                "sys/fs/cgroup/pod/cpu.max": "250000 100000",
                "sys/fs/cgroup/pod/job/cpu.max": "max 100000",
                "sys/fs/cgroup/pod/job/memory.max": "1000",
                "sys/fs/cgroup/pod/job/memory.stat": "anon 300\nfile 600",
            },
            *(2.5, 1000, 700),
        ),
        (
            {
                "proc/self/cgroup": "4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "400000",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "2000",
            },
            *(4, 2000, 2000),
        ),
        (
            {
                "proc/self/cgroup": "0::/",
                "sys/fs/cgroup/cpu.max": "9900000 100000",
                "sys/fs/cgroup/memory.max": "5",
            },
            *(8, 5, 5),
        ),
    ],
    ids=["version 2", "version 1 in a container", "affinity"],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, files, cores, ram, free):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    for cpu in range(8):
        files[f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"] = f"{cpu % 4},9"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    found = limits.Limits.here(tmp_path)
    assert (found.cores, found.ram_bytes, found.free_ram_bytes) == (cores, ram, free)
    assert found.cpus == [0, 4, 1, 5, 2, 6, 3, 7]


def test_threads_follow_the_affinity_unless_the_user_chose(tmp_path):
    one_cpu = {min(os.sched_getaffinity(0))}
    job = Job(tmp_path / "a", TELLS).run(preexec_fn=lambda: os.sched_setaffinity(0, one_cpu))
    assert {job.facts()[name] for name in tuning.THREAD_VARIABLES} == {"1"}
    job = Job(tmp_path / "b", TELLS, Variables="OMP_NUM_THREADS=7 NUMBA_NUM_THREADS=3").run()
    counts = [job.facts()[f"{name}_NUM_THREADS"] for name in ("OMP", "MKL", "NUMBA")]
    assert counts == ["7", "7", "3"]


def test_trials_divide_the_cores(tmp_path):
    cores = int(limits.Limits.here().cores)
    job = Job(tmp_path, TELLS, sweep="grid: {n: [1, 2]}").run()
    assert job.facts("trial-001")["OMP_NUM_THREADS"] == str(max(1, cores // 2))


def test_temporary_files_stay_out_of_ram_and_go_with_the_task(tmp_path):
    if not tuning._is_in_ram(Path("/dev/shm")):
        pytest.skip("/dev/shm isn't a tmpfs here")
    facts = Job(tmp_path, TELLS, env={"TMPDIR": "/dev/shm"}).run().facts()
    for name in ("TMPDIR", "TORCHINDUCTOR_CACHE_DIR"):
        assert not facts[name].startswith("/dev/shm")
    assert not Path(facts["TMPDIR"]).exists()


@pytest.mark.parametrize(
    ("env", "parameters", "cards"),
    [
        ({}, {}, [0, 1, 2]),
        ({"CUDA_VISIBLE_DEVICES": "2,0"}, {}, [2, 0]),
        ({}, {"Variables": "CUDA_VISIBLE_DEVICES=GPU-00000001"}, [1]),
        ({}, {"Device": "cpu"}, []),
    ],
)
def test_gpus_are_assigned_by_their_places_on_the_bus(tmp_path, gpus, env, parameters, cards):
    env = env | gpus(*["23034 ok L4"] * 3)
    facts = Job(tmp_path, TELLS, env=env, **parameters).run().facts()
    assert facts["CUDA_VISIBLE_DEVICES"] == ",".join(map(str, cards))
    assert facts["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"


def test_where_a_card_is_lost_the_others_go_by_uuid(tmp_path, gpus):
    env = gpus("23034 lost L4", "23034 ok L4")
    assert Job(tmp_path, TELLS, env=env).run().facts()["CUDA_VISIBLE_DEVICES"] == UUID.format(1)


@pytest.mark.long
def test_egl_is_chosen_only_where_the_driver_has_it(tmp_path, gpus):
    env = gpus("23034 ok L4", "23034 ok L4") | {"CUDA_VISIBLE_DEVICES": "1"}
    probe = [sys.executable, "-c", "import ctypes; ctypes.CDLL('libEGL_nvidia.so.0')"]
    if subprocess.run(probe, capture_output=True, check=False).returncode:
        assert "MUJOCO_GL" not in Job(tmp_path / "a", TELLS, env=env).run().facts()
    for name in ("libEGL.so.1", "libEGL_nvidia.so.0"):  # any library will do
        (tmp_path / name).symlink_to(Path(env["LD_LIBRARY_PATH"], "libnvidia-ml.so.1"))
    env["LD_LIBRARY_PATH"] += f":{tmp_path}"
    facts = Job(tmp_path / "b", TELLS, env=env).run().facts()
    assert (facts["MUJOCO_GL"], facts["MUJOCO_EGL_DEVICE_ID"]) == ("egl", "1")
    facts = Job(tmp_path / "c", TELLS, env=env, Variables="MUJOCO_GL=osmesa").run().facts()
    assert (facts["MUJOCO_GL"], facts.get("PYOPENGL_PLATFORM")) == ("osmesa", None)


def test_an_unused_gpu_ends_the_log_and_the_report(tmp_path, gpus):
    job = Job(tmp_path, "time.sleep(0.8)", env=gpus("23034 ok L4")).run()
    assert list(job.verdicts) == ["gpu_never_used"]
    assert job.log.splitlines()[-3] == "Verdict: The GPU was never used."
    assert "--gpus 0" in (job.output / "report.html").read_text().partition("<h2>Verdict")[2]


def test_readings_come_through_nvml(tmp_path, gpus):
    env = gpus("46068 ok L40S", "46068 ok L40S")
    Path(env["FAKE_NVML"], f"0-{os.getpid()}").write_text("1000 0")  # someone else's
    job = Job(tmp_path, "use_gpu(3000, 90); time.sleep(1)", env=env).run()
    assert job.trials["main"]["peak_gpu_mib"] == 3000
    assert "busy 90% of the time" in job.verdicts["gpu_busy"]["evidence"]
    assert job.verdicts["gpus_idle"]["headline"] == "Only 1 of 2 GPUs had work."
    assert (job.output / "report.html").read_text().count("<polyline") == 6 + 4  # with the keys


@pytest.mark.parametrize(
    ("cards", "evidence"),
    [(["23034 mute L4"], "offers no readings"), (["1 lost L4"], "identify"), (None, "Not Loaded")],
)
def test_a_failed_measurement_never_fails_the_job(tmp_path, gpus, cards, evidence):
    env = gpus(*cards or [])
    if cards is None:
        Path(env["FAKE_NVML"], "cards").unlink()
    job = Job(tmp_path, "time.sleep(0.6)", env=env, GpuMemoryPerTrialGiB=2).run()
    assert job.summary["status"] == "succeeded"
    assert evidence in job.verdicts["unmeasured"]["evidence"]
