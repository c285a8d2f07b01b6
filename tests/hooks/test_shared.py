"""What all hooks share: finding the right save, stopping in order, and saying what happened."""

import json
import shutil
import signal

import pytest

from cuda_farm.core.layout import FAILED_CHECKPOINT, IGNORED_CHECKPOINT
from cuda_farm.worker.hooks.saves import comparable
from tests.cuda_farm.worker.jobs import Job
from tests.hooks.trainings import (
    SCRIPTS,
    Start,
    finish,
    interrupt,
    model_of,
    stored_hook_saves,
    weights,
)

ONE = """
    import random, toy
    random.seed(1)
    steps, rate = int(ARGS.get("--steps", 150)), float(ARGS.get("--rate", 1))
    print("weights", hash(toy.fit(steps, rate=rate)))
"""
FOLDS = """
    import random, toy
    def train(fold):
        random.seed(fold)
        Path(f"fold-{fold}.txt").write_text(str(toy.fit(40, name=f"fold {fold}")))
"""
ALL_FOLDS = FOLDS + "    for fold in range(3): train(fold)"
SKIPS_FINISHED_FOLDS = (
    FOLDS
    + """
    for fold in range(3):
        if not Path(f"fold-{fold}.txt").exists(): train(fold)
"""
)
IN_A_SHELL = "sh -c 'for f in 0 1 2; do [ -f fold-$f.txt ] || %s; touch fold-$f.txt; done'"


def toy_job(folder, script=ONE, **parameters):
    job = Job(folder, script, **{"CheckpointSeconds": 0.3} | parameters)
    shutil.copy(SCRIPTS / "toy.py", job.code)
    return job


@pytest.mark.long
def test_a_script_that_never_saves_continues_after_a_notice_and_a_kill(tmp_path):
    job = toy_job(tmp_path / "a")
    first = interrupt(job, "SIGTERM", after_steps=10)
    second = interrupt(job, "SIGKILL of everything", after_steps=10)
    last = finish(job)

    assert f"Toy continues from step {first.steps()[-1]}." in second.log
    assert last.steps()[0] > second.steps()[0]
    assert weights(last.log) == weights(finish(toy_job(tmp_path / "b")).log)
    assert [path.name for path in job.file("").iterdir() if path.suffix != ".log"] == []
    trial = job.trials["main"]
    assert trial["resumed"]
    assert [(r["cause"], r["continued"]) for r in trial["restarts"]] == [
        ("it was interrupted", True),
        ("it was killed", True),
    ]
    assert trial["restarts"][0]["seconds_lost"] < 2


def programs_of(job):
    return [p for p in job.processes() if p.info["cmdline"][1:2] == ["train.py"]]


@pytest.mark.long
@pytest.mark.parametrize(
    ("script", "command"),
    [
        (ALL_FOLDS, "python train.py"),
        (SKIPS_FINISHED_FOLDS, "python train.py"),
        (FOLDS + "    train(int(sys.argv[1]))", IN_A_SHELL % "python train.py $f"),
        (FOLDS + "    train(int(os.environ['FOLD']))", IN_A_SHELL % "FOLD=$f python train.py"),
    ],
    ids=["loop", "loop that skips", "shell, argument", "shell, variable"],
)
def test_a_script_with_folds_continues_in_the_right_one(tmp_path, script, command):
    job = toy_job(tmp_path, script, Command=command)
    first = interrupt(job, "SIGTERM", after_steps=45)
    last = finish(job)
    assert first.steps() + last.steps() == [*range(1, 41)] * 3
    assert [job.file(f"fold-{n}.txt").read_text() for n in range(3)] == [
        str(model_of(n)) for n in range(3)
    ]
    assert [restart["continued"] for restart in job.trials["main"]["restarts"]] == [True]


UNSEEDED = """
    import random, numpy, toy
    with (SHARED / "splits").open("a") as file:
        print(os.environ["CUDA_FARM_TRIAL"], random.random(), numpy.random.rand(), file=file)
    toy.fit(60)
"""


def splits_of(job):
    return (job.shared / "splits").read_text().splitlines()


@pytest.mark.long
def test_a_script_with_no_seed_draws_its_split_again_and_each_run_its_own(tmp_path):
    script = UNSEEDED.replace("numpy, toy", "numpy, toy, torch").replace(
        "rand(),", "rand(), torch.rand(1).item(),"
    )
    job = toy_job(tmp_path, script, Command="sh -c 'for n in 1 2 3; do python train.py; done'")
    interrupt(job, "SIGTERM", after_steps=65)
    finish(job)
    first, second, *again, third = splits_of(job)
    assert again == [first, second]
    assert len({first, second, third}) == 3


@pytest.mark.long
def test_so_do_trials_that_are_forked(tmp_path):
    job = toy_job(tmp_path, UNSEEDED, sweep="grid: {n: [1, 2, 3, 4]}", CoresPerTrial=0.1)
    (job.code / "train.py").write_text("import numpy\n" + (job.code / "train.py").read_text())
    with Start(job) as first:
        first.until(lambda: first.steps().count(3) == 4, "all trials")
        first.strike("SIGTERM")
    assert "Importing numpy once" in finish(job.resumed()).log
    assert sorted(splits_of(job)[:4]) == sorted(splits_of(job)[4:])
    assert len({line.split()[2] for line in splits_of(job)}) == 4


@pytest.mark.long
def test_more_steps_continue_and_another_rate_starts_clean(tmp_path):
    job = toy_job(tmp_path)
    first = interrupt(job, "SIGTERM", after_steps=5)
    job.resumed(Command="python train.py --steps 160")
    assert interrupt(job, "SIGTERM", after_steps=5).steps()[0] == first.steps()[-1] + 1

    last = finish(job.resumed(Command="python train.py --steps 30 --rate 2"))
    assert "as its save doesn't fit: rate has changed from 1.0 to 2.0." in last.log
    assert last.steps() == [*range(1, 31)]
    assert len(list(job.file(IGNORED_CHECKPOINT).glob("auto-resume/*/model"))) == 1
    trial = job.trials["main"]
    assert [restart["continued"] for restart in trial["restarts"]] == [True, False]
    assert (trial["resumed"], trial["restarts"][1]["ignored_its_save"]) == (False, True)


def test_the_name_of_a_model_or_a_dataset_is_compared_and_that_of_a_run_is_not():
    settings = dict.fromkeys(("model_name", "dataset_name", "env_id", "run_name", "run_id"), "a")
    assert list(comparable(settings)) == ["model_name", "dataset_name", "env_id"]


@pytest.mark.long
def test_a_save_that_no_training_asks_for_is_kept_and_not_called_resumed(tmp_path):
    job = toy_job(tmp_path)
    interrupt(job, "SIGTERM", after_steps=5)
    (job.code / "train.py").write_text("import toy; toy.fit(3)")
    assert "as no save is its own" in finish(job).log
    assert len(list(job.file(IGNORED_CHECKPOINT).glob("auto-resume/*/model"))) == 1
    assert [restart["continued"] for restart in job.trials["main"]["restarts"]] == [False]


@pytest.mark.long
def test_a_save_that_fails_to_load_is_set_aside_and_the_script_runs_again(tmp_path):
    job = toy_job(tmp_path, Command="python train.py --steps 60")
    interrupt(job, "SIGTERM", after_steps=5)
    toy = job.code / "toy.py"
    toy.write_text(toy.read_text().replace('save.folder / "model"', 'save.folder / "renamed"'))
    last = finish(job)
    assert "It failed while its framework loaded the save." in last.log
    assert last.steps() == [*range(1, 61)]
    assert [restart["continued"] for restart in job.trials["main"]["restarts"]] == [False, False]


@pytest.mark.long
def test_a_failure_that_is_not_the_saves_fault_leaves_it_to_resume(tmp_path):
    job = toy_job(tmp_path, Command="python train.py --steps 60")
    first = interrupt(job, "SIGTERM", after_steps=5)
    toy = job.code / "toy.py"
    good = toy.read_text()
    toy.write_text(good.replace("device=device):", "device=device) and typo or typo:"))
    assert "That got no further" in job.run().log
    toy.write_text(good)
    assert first.steps() + finish(job.resumed()).steps() == [*range(1, 61)]


@pytest.mark.long
def test_a_script_that_refuses_its_own_folder_continues_and_gets_its_files_back(tmp_path):
    script = """
    import toy
    os.mkdir("out")
    if not (SHARED / "began").exists(): Path("out/best.pt").write_text("early")
    (SHARED / "began").touch()
    toy.fit(80)
    """
    job = toy_job(tmp_path, script)
    first = interrupt(job, "SIGTERM", after_steps=5)
    assert first.steps() + finish(job).steps() == [*range(1, 81)]
    assert job.file("out/best.pt").read_text() == "early"
    assert not job.file(FAILED_CHECKPOINT).exists()


@pytest.mark.long
def test_the_files_that_were_there_at_a_save_are_there_when_it_continues(tmp_path):
    script = """
    import threading, toy
    def replace_the_best():
        await_file("saved")
        Path("best-2.pt").write_text("later"); Path("best-1.pt").unlink()
    if (SHARED / "saved").exists(): tell(found=sorted(map(str, Path().glob("best-*")))); sys.exit()
    Path("best-1.pt").write_text("first"); time.sleep(2)
    toy.fit(3)
    replace_the_best(); time.sleep(600)
    """
    job = toy_job(tmp_path, script)
    with Start(job) as start:
        start.until(lambda: stored_hook_saves(job), "the hook's save")
        (job.shared / "saved").touch()
        states = job.output / ".cuda-farm"
        start.until(
            lambda: any("best-2" in p.read_text() for p in states.glob("*/trials/[!.]*")), "a sync"
        )
        start.strike("SIGKILL of everything")
    assert job.resumed().run().facts() == {"found": ["best-1.pt", "best-2.pt"]}


@pytest.mark.long
def test_the_scripts_own_handler_runs_after_the_save(tmp_path):
    script = """
    import toy
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("own handler")))
    toy.fit(80)
    """
    job = toy_job(tmp_path, script)
    first = interrupt(job, "SIGTERM", after_steps=5)
    assert first.log.count("own handler") == 1
    assert first.steps() + finish(job).steps() == [*range(1, 81)]


@pytest.mark.long
def test_anyones_sigterm_makes_it_save_and_the_run_has_not_finished(tmp_path):
    job = toy_job(tmp_path, Command="python train.py --steps 80")
    with Start(job) as first:
        first.until(first.steps, "a step")
        programs_of(job)[0].send_signal(signal.SIGTERM)
        assert first.wait() == 0
    assert "a SIGTERM that cuda-farm didn't send" in job.report().summary["reason"]
    assert first.steps() + finish(job.resumed()).steps() == [*range(1, 81)]


def test_a_pool_that_is_started_while_it_trains_can_still_be_ended(tmp_path):
    script = """
    import multiprocessing
    from cuda_farm_hooks.training import Training
    with Training("Toy") as training:
        training.begin(settings={}, limits={}, size=1)
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
        worker.start(); time.sleep(0.3); worker.terminate(); worker.join(20)
    tell(code=worker.exitcode)
    """
    assert Job(tmp_path, script).run().facts() == {"code": -signal.SIGTERM}


@pytest.mark.long
def test_a_save_that_fails_ends_the_saving_and_not_the_training(tmp_path):
    job = toy_job(tmp_path)
    toy = job.code / "toy.py"
    toy.write_text(toy.read_text().replace('(folder / "model").write', '(folder / "a/b").write'))
    log = finish(job).log
    assert log.count("Auto-resume stops saving Toy, as a save failed with FileNotFoundError") == 1


@pytest.mark.long
def test_each_trial_of_a_sweep_continues_from_its_own_save(tmp_path):
    script = """
    import random, toy
    random.seed(seed := int(ARGS["--seed"])); Path("result.txt").write_text(str(toy.fit(100)))
    """
    job = toy_job(tmp_path, script, sweep="grid: {seed: [1, 2]}", CoresPerTrial=0.1)
    with Start(job) as first:
        first.until(lambda: first.steps().count(3) == 2, "both trials")
        first.strike("SIGTERM")
    assert len(first.steps() + finish(job.resumed()).steps()) == 200
    results = [job.file("result.txt", f"trial-00{n}").read_text() for n in (1, 2)]
    assert results == [str(model_of(seed, 100)) for seed in (1, 2)]


def test_a_program_keeps_its_sitecustomize_and_imports_nothing_for_the_hooks(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("MINE = True")
    code = (
        "import sys; before = sorted(sys.modules); import json, signal, sitecustomize;"
        "signal.signal(15, print); assert signal.getsignal(15) is print;"
        "print(json.dumps([sitecustomize.MINE, [m for m in before if 'hooks' in m], before]))"
    )
    variables = f"PYTHONPATH={tmp_path}/site"
    job = Job(tmp_path, "", Command=f'python -c "{code}"', Variables=variables).run()
    is_mine, ours, loaded = json.loads(job.file("output.log").read_text())
    assert is_mine
    at_start = ["", "outside_deps", "protocol", "stack_dumps", "start_up"]
    assert [name.partition(".")[2] for name in ours] == at_start
    assert not {"json", "signal", "torch", "typing"} & set(loaded)


@pytest.mark.parametrize(("is_on", "is_hooked"), [("true", True), ("false", False)])
def test_no_auto_resume_leaves_a_framework_untouched(tmp_path, is_on, is_hooked):
    job = Job(tmp_path, "import keras; tell(loaded=list(sys.modules))", AutoResume=is_on)
    (job.code / "keras.py").write_text("")
    assert ("cuda_farm_hooks.for_keras" in job.run().facts()["loaded"]) == is_hooked


def test_another_watcher_of_imports_neither_loops_nor_hooks_twice(tmp_path):
    script = """
    import cuda_farm_hooks.for_keras as hook
    installs = []
    hook.install = installs.append
    class Asker:
        def find_spec(self, name, path=None, target=None):
            others = [finder for finder in sys.meta_path if finder is not self]
            return next(filter(None, (f.find_spec(name, path) for f in others)), None)
    sys.meta_path.insert(1, Asker())
    import keras
    tell(installs=len(installs), loader=type(keras.__loader__).__name__)
    """
    job = Job(tmp_path, script)
    (job.code / "keras.py").write_text("")
    assert job.run().facts() == {"installs": 1, "loader": "SourceFileLoader"}
