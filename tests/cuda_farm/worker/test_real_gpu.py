"""The runtime on a real card, with PyTorch's CUDA build. `make test-gpu` runs these."""

import ctypes.util
import importlib.util
import shutil

import pytest

from cuda_farm.worker.execution.gpus import Gpus
from tests.cuda_farm.worker.jobs import Job

pytestmark = pytest.mark.gpu

MATMULS = """
import torch
a = torch.randn(8192, 8192, device="cuda")
end = time.time() + 8
while time.time() < end:
    (a @ a).sum().item()
"""
TINY_STEPS = """
import torch
a, end = torch.ones(8, device="cuda"), time.time() + 8
while time.time() < end:
    (a + sum(range(20000))).sum().item()
"""


@pytest.fixture(scope="module", autouse=True)
def card():
    if not (cards := Gpus(None).cards):
        pytest.skip("this machine has no NVIDIA GPU")
    if not pytest.importorskip("torch").version.cuda:
        pytest.skip("this PyTorch is a CPU build")
    return cards[0]


@pytest.fixture
def one_card(card):
    return {"CUDA_VISIBLE_DEVICES": card.uuid}


@pytest.mark.parametrize(
    ("script", "verdict"),
    [(MATMULS, "gpu_busy"), (TINY_STEPS, "cpu_bound"), ("time.sleep(2)", "gpu_never_used")],
    ids=["busy", "starved", "unused"],
)
def test_the_verdict_matches_the_work(tmp_path, one_card, script, verdict):
    job = Job(tmp_path, script, env=one_card).run()
    print(job.log)
    assert job.summary["verdict"][0]["code"] == verdict
    assert ("sum(range(20000))" in job.log.partition("Verdict:")[2]) == (script == TINY_STEPS)


def test_a_card_is_filled_and_a_trial_that_overflows_it_gets_more_room(tmp_path, card, one_card):
    script = f"""
    import torch
    (SHARED / os.environ["CUDA_FARM_TRIAL"]).touch()
    share = float(ARGS["--share"])
    if share > 0.5:
        await_file("held")
    held = torch.empty(int(share * {card.free_mib} * 2**20), dtype=torch.uint8, device="cuda")
    (SHARED / "held").touch()
    await_file("trial-003")
    time.sleep(4)
    tell(uuid=f"GPU-{{torch.cuda.get_device_properties(0).uuid}}")
    """
    sweep = "grid: {share: [0.2, 0.21, 0.85]}"
    need = card.free_mib / 1024 / 3.2
    job = Job(tmp_path, script, env=one_card, sweep=sweep, GpuMemoryPerTrialGiB=need)
    job.parameters["CoresPerTrial"] = 0.25
    print(job.run().log)
    assert "takes 3 at a time" in job.log
    assert {trial["status"] for trial in job.trials.values()} == {"succeeded"}
    assert [job.trials[f"trial-00{n}"]["attempts"] for n in (1, 2, 3)] == [1, 1, 2]
    assert job.trials["trial-001"]["peak_gpu_mib"] == pytest.approx(0.2 * card.free_mib, abs=1000)
    assert job.facts("trial-003") == {"uuid": card.uuid}


@pytest.mark.parametrize(
    ("library", "script"),
    [
        ("torch", "import torch; torch.empty(2**40, dtype=torch.uint8, device='cuda')"),
        ("cupy", "import cupy; cupy.empty(2**40, dtype='u1')"),
        ("jax", "import jax.numpy as j; j.ones(2**36).block_until_ready()"),
    ],
    ids=["torch", "cupy", "jax"],
)
def test_each_librarys_out_of_memory_error_is_recognized(tmp_path, one_card, library, script):
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} isn't installed")
    job = Job(tmp_path, script, env=one_card).run()
    assert "ran out of GPU memory" in job.summary["reason"], job.log


def test_mujoco_renders_on_the_card_with_no_display(tmp_path, one_card):
    if not importlib.util.find_spec("mujoco"):
        pytest.skip("mujoco isn't installed")
    if not ctypes.util.find_library("EGL"):
        pytest.skip("libEGL isn't installed")
    script = """
    import mujoco
    from OpenGL import GL
    context = mujoco.GLContext(64, 64)
    context.make_current()
    tell(vendor=GL.glGetString(GL.GL_VENDOR).decode())
    context.free()
    """
    job = Job(tmp_path, script, env=one_card).run()
    assert job.summary["status"] == "succeeded", job.log
    assert "NVIDIA" in job.facts()["vendor"]


def test_more_ranks_than_cards_is_refused_unless_the_job_is_cpu_only(tmp_path, one_card):
    if not shutil.which("mpiexec"):
        pytest.skip("mpiexec isn't installed")
    script = "import torch, mpi4py; sys.exit(torch.cuda.is_available())"
    job = Job(tmp_path / "gpu", script, env=one_card, Ranks=2).run()
    assert "needs a GPU for each rank" in job.summary["reason"]
    job = Job(tmp_path / "cpu", script, env=one_card, Ranks=2, Device="cpu").run()
    assert job.summary["status"] == "succeeded", job.log


def test_torch_compile_finds_its_compiler_and_an_index_names_the_right_card(
    tmp_path, card, one_card
):
    script = """
    import torch
    total = torch.compile(lambda x: (x * 2).sum())(torch.ones(1000, device="cuda")).item()
    tell(total=total, uuid=f"GPU-{torch.cuda.get_device_properties(0).uuid}")
    """
    assert Job(tmp_path, script, env=one_card).run().facts() == {"total": 2000, "uuid": card.uuid}


def test_trials_that_are_forked_after_their_imports_use_the_card(tmp_path, one_card):
    job = Job(tmp_path, "", env=one_card, sweep="grid: {n: [1, 2, 3, 4]}")
    script = 'import torch\nprint("drew", torch.rand(1, device="cuda").item())\n'
    (job.code / "train.py").write_text(script)
    print(job.run().log)
    assert "Importing torch once" in job.log
    assert "sharing them failed" not in job.log
    assert len({job.file("output.log", name).read_text() for name in job.trials}) == 4
    assert {trial["status"] for trial in job.trials.values()} == {"succeeded"}
