"""Programs with planted bottlenecks, under the runtime and beside a fake GPU."""

import re
import textwrap

import pytest

from tests.cuda_farm.worker.jobs import Job

slow = pytest.mark.slow
LOOP = """
def train():
    use_gpu(20000, {percent})
    until = time.monotonic() + 7
    while time.monotonic() < until:
        step()
train()
"""
DATA = """
import torch
class Photos(torch.utils.data.Dataset):
    def __len__(self): return 8
    def __getitem__(self, index):
        sum(range(300_000))  # planted
        return index
def step():
    for batch in torch.utils.data.DataLoader(Photos(), 4{options}):{mark}
        time.sleep(0.005)
"""
# Without a GPU nothing waits in `item`, so a sleep, which has no frame either, takes its place.
ITEM = """
import functools, types
loss = types.SimpleNamespace(item=functools.partial(time.sleep, 0.02))
def step():
    time.sleep(0.005)
    loss.item()  # planted
"""
SAVING = """
import torch
weights = {"w": torch.zeros(2**23)}
def step():
    time.sleep(0.005)
    torch.save(weights, SHARED / "model.pt")  # planted
"""
ENVIRONMENT = """
import gymnasium as gym
class Wind(gym.Wrapper):
    def step(self, action):
        sum(range(500_000))  # planted
        return self.env.reset()[0], 0, False, False, {}
envs = gym.vector.SyncVectorEnv([lambda: Wind(gym.make("CartPole-v1"))] * 2)
envs.reset()
def step():
    envs.step([0, 0]), time.sleep(0.005)
"""
THREADS = """
import torch
torch.set_num_threads(6 * os.cpu_count() + 8)
numbers = torch.ones(2**23)
def step():
    numbers.sin()  # planted
"""
UNKNOWN = """
def step():
    sum(range(500_000))  # planted
"""
IN_PROCESS = DATA.format(options="", mark="")
IN_WORKERS = DATA.replace("  # planted", "").format(options=", num_workers=1", mark="  # planted")


def judged(folder, gpus, script, *, percent):
    script = textwrap.dedent(script) + LOOP.format(percent=percent)
    return Job(folder, script, env=gpus("23034 ok L4")).run()


@pytest.mark.long
@pytest.mark.parametrize(
    ("script", "words"),
    [
        pytest.param(IN_PROCESS, r"`Photos.__getitem__`.*`num_workers=0` on \S+ cores", id="data"),
        pytest.param(IN_WORKERS.replace("300_", "3000_"), "Raise `num_w", id="workers", marks=slow),
        pytest.param(ITEM, "Add up `loss.detach", id="item", marks=slow),
        pytest.param(SAVING, "Save less often", id="saving", marks=slow),
        pytest.param(ENVIRONMENT, "`Wind.step`.*several environments", id="env", marks=slow),
        pytest.param(THREADS, r"\d\d+ threads shared.*set_num_threads", id="threads", marks=slow),
        pytest.param(UNKNOWN, r"planted`\)\. $", id="unknown", marks=slow),
    ],
)
def test_the_verdict_names_the_planted_line_and_its_cure(tmp_path, gpus, script, words):
    job = judged(tmp_path, gpus, script, percent=15)
    found = job.verdicts["bottleneck"]
    (program,) = job.code.glob("*.py")
    line = program.read_text().partition("# planted")[0].count("\n") + 1

    assert re.search(
        rf"It spent \d+% of that time in `\S+`, {program.name}:{line} ", found["evidence"]
    )
    assert re.search(words, f"{found['evidence']} {found['advice']}")
    assert found["evidence"] in job.log
    guesses = [
        job.verdicts[code]["advice"] for code in job.verdicts.keys() & {"cpu_bound", "waiting"}
    ]
    assert any(guesses) != bool(found["advice"])


@pytest.mark.long
def test_a_program_that_keeps_its_gpu_busy_gets_no_advice(tmp_path, gpus):
    script = "use_gpu(20000, 5); time.sleep(0.7); use_gpu(20000, 97); time.sleep(4.5)"
    job = Job(tmp_path, script, env=gpus("23034 ok L4")).run()
    assert [(code, each["advice"]) for code, each in job.verdicts.items()] == [("gpu_busy", "")]
