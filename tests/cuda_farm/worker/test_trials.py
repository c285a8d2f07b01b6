"""What a task does with a program's files, output and failures, alone and in a sweep."""

import json
import os
import shlex
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.cuda_farm.worker.jobs import Job
from tests.rehearsal.workstation import read_until

HOSTILE = ['it\'s "a b"', "$(touch pwned) `id` {other}", "<script>alert(1)</script> é"]
MANY = {"CoresPerTrial": 0.05, "RamPerTrialGiB": 0.01}


def test_what_a_program_writes_comes_back_and_its_folder_is_untouched(tmp_path):
    script = """
    import helper
    Path("plots").mkdir(); Path("plots/loss.png").write_text("beside")
    Path("notes.txt").write_text("changed"); Path("output.log").write_text("its own")
    Path(sys.argv[1], "model.pt").write_text(Path(sys.argv[2], "d.txt").read_text())
    Path("latest").symlink_to("plots"); Path("elsewhere").symlink_to("/etc")
    (CKPT / "state").write_text("1")
    metrics(loss=0.5, nan=float("nan"), label="x")
    print("hello")
    """
    job = Job(tmp_path, script, Command="train.py {output} {data}", DataDir=tmp_path / "shared")
    for name in ("helper.py", "notes.txt"):
        (job.code / name).touch()
    (job.shared / "d.txt").write_text("data")
    job.run()
    folder = job.file("")
    assert {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*.*")} == {
        "plots/loss.png": "beside",
        "notes.txt": "changed",
        "model.pt": "data",
        "metrics.json": '{"loss": 0.5, "nan": NaN, "label": "x"}',
        "output.log": "hello\n",
        "output (1).log": "its own",
    }
    assert job.file("latest/loss.png").exists()
    assert not job.file("elsewhere").exists()
    assert job.file("checkpoint/state").exists()
    assert (job.summary["format"], job.summary["metrics"]) == (1, {"loss": 0.5})
    assert "Left out: label." in job.log
    assert job.trials["main"]["not_finite"] == {"nan": "NaN"}
    assert sorted(os.listdir(job.code)) == ["helper.py", "notes.txt", "train.py"]  # noqa: PTH208
    assert (job.code / "notes.txt").read_text() == ""


def test_each_trial_finds_the_code_as_it_was(tmp_path):
    script = """
    tell(files={str(p): p.is_file() and p.read_text()[:4] for p in Path().rglob("*")})
    Path("a/kept").write_text("mine"); Path("gone").unlink(); os.mkdir("new"); os.rmdir("empty")
    """
    job = Job(tmp_path, script, sweep="grid: {n: [1, 2, 3]}", CoresPerTrial=999)
    for name in ("a", "empty"):
        (job.code / name).mkdir()
    for name in ("a/kept", "gone"):
        (job.code / name).write_text("ours")
    job.run()
    clean = {"a": False, "a/kept": "ours", "gone": "ours", "empty": False, "train.py": "impo"}
    assert [job.facts(name)["files"] for name in job.trials] == [clean] * 3


def test_a_program_may_relink_lock_or_leave_its_folder(tmp_path):
    script = """
    import shutil
    shutil.rmtree("data"); os.symlink(os.environ["DATA_DIR"], "data")
    os.makedirs("../results"); Path("../results/model").write_text(ARGS["--n"])
    os.chmod("../results", 0o555)
    """
    job = Job(
        tmp_path, script, sweep="grid: {n: [1, 2]}", CoresPerTrial=999, DataDir=tmp_path / "d"
    )
    (job.code / "data").mkdir()
    (job.code / "data/README").touch()
    assert job.run().file("results/model", "trial-002").read_text() == "2"
    assert list((tmp_path / "d").iterdir()) == []


def test_an_out_of_memory_error_that_was_handled_is_not_the_reason(tmp_path):
    job = Job(tmp_path, "print('CUDA out of memory. Trying 256'); raise KeyError('x')").run()
    assert job.summary["reason"].endswith("code 1: KeyError: 'x'")


def test_a_script_gets_its_execute_bit_back(tmp_path):
    job = Job(tmp_path, "", Command="go.sh")
    (job.code / "go.sh").write_text("#!/bin/sh\necho went\n")
    assert "went\n" in job.run().log


def test_text_stays_text_in_arguments_and_in_the_report(tmp_path):
    class Tags(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)

    script = """
    tell(argv=sys.argv[1:])
    metrics(**{"<img>": 1})
    if "<" in ARGS["--v"]: sys.exit(ARGS["--v"])
    """
    job = Job(
        tmp_path,
        script,
        sweep=json.dumps({"grid": {"v": HOSTILE}}),
        Command=shlex.join(["python", "train.py", HOSTILE[0], HOSTILE[2]]),
        JobName=HOSTILE[2],
    ).run()
    for number, value in enumerate(HOSTILE, 1):
        assert job.facts(f"trial-00{number}")["argv"] == [HOSTILE[0], HOSTILE[2], "--v", value]
    page, tags = (job.output / "report.html").read_text(), set()
    Tags().feed(page)
    assert not tags & {"img", "link"}
    assert page.count("<script") == 1  # the page's own, which sorts the table
    assert "http" not in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt; é" in page


def test_a_failed_trial_is_marked_and_the_rest_are_ranked(tmp_path):
    script = """
    x = float(ARGS["--x"])
    metrics(epochs=3, val_loss=1 / x, acc=-x)
    """
    job = Job(tmp_path / "a", script, sweep="grid: {x: [1, 0, 4, 2]}").run()
    rows = [(row["parameters"]["x"], row["status"]) for row in job.summary["trials"]]
    assert rows == [(4, "succeeded"), (2, "succeeded"), (1, "succeeded"), (0, "failed")]
    assert (job.summary["status"], job.summary["metrics"]["val_loss"]) == ("partial", 0.25)
    assert "ZeroDivisionError" in job.trials["trial-002"]["reason"]
    job = Job(tmp_path / "b", script, sweep="grid: {x: [4, 1]}\nmaximize: ACC").run()
    assert job.summary["best"] == "trial-002"


def test_a_job_with_no_success_fails_after_its_report(tmp_path):
    job = Job(tmp_path, "raise KeyError('lr')", sweep="grid: {x: [1, 2]}").run()
    assert job.summary["status"] == "failed"
    assert job.log.splitlines()[-1].startswith("openjd_fail: All 2 trials failed")
    assert "KeyError" in job.file("output.log", "trial-002").read_text()
    assert "KeyError" in (job.output / "report.html").read_text()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"GpuMemoryPerTrialGiB": 30}, "too much for this host's 1 GPU: L4 with 22.5 GiB free"),
        ({"Ranks": 2}, "needs a GPU for each rank, and this host has 1"),
        ({"RamPerTrialGiB": 1e6}, "min_ram_gib"),
        ({"sweep": "grid: 3"}, "must map names to values"),
        ({"Command": "absent-program"}, "absent-program is neither a file in CodeDir nor"),
        ({"Command": "python train.py > log"}, "write: bash -c 'python train.py > log'"),
        ({"Command": "python 'train.py"}, "Check its quotes"),
        ({"Resume": "nowhere"}, "there is no earlier run"),
    ],
)
def test_what_cannot_work_is_refused_before_any_trial(tmp_path, gpus, parameters, message):
    job = Job(tmp_path, "(SHARED / 'ran').touch()", env=gpus("23034 ok L4"), **parameters).run()
    assert message in job.summary["reason"]
    assert not (job.shared / "ran").exists()


def test_cards_of_different_sizes_are_each_filled(tmp_path, gpus):
    script = """
    (SHARED / f"{card()}-{os.getpid()}").touch()
    while len(list(SHARED.iterdir())) < 12: time.sleep(0.05)
    tell(preallocate=os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"])
    """
    env = gpus("12288 ok Small", "49140 ok Big")
    sweep = f"grid: {{n: {list(range(13))}}}"
    job = Job(tmp_path, script, env=env, sweep=sweep, GpuMemoryPerTrialGiB=4.5, **MANY).run()
    assert "takes 12 at a time" in job.log
    first = [job.trials[f"trial-{n:03}"]["gpus"] for n in range(1, 13)]
    assert (first.count(["Small"]), first.count(["Big"])) == (2, 10)
    assert job.facts("trial-013") == {"preallocate": "false"}


def test_a_trial_that_runs_out_of_gpu_memory_gets_more(tmp_path, gpus):
    script = """
    before = (CKPT / "rooms").read_text() if (CKPT / "rooms").exists() else ""
    (OUT / "draft").write_text(f"{before} {os.environ['CUDA_FARM_GPU_MIB']}")
    (OUT / "draft").replace(CKPT / "rooms")
    if int(ARGS["--mib"]) > int(os.environ["CUDA_FARM_GPU_MIB"]):
        sys.exit("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
    """
    env, sweep = gpus("8000 ok Small", "20000 ok Big"), "grid: {mib: [100, 10000, 30000]}"
    job = Job(tmp_path, script, env=env, sweep=sweep, GpuMemoryPerTrialGiB=3, **MANY).run()
    rooms = [job.file("checkpoint/rooms", f"trial-00{n}").read_text().split() for n in (1, 2, 3)]
    assert rooms == [["3072"], ["3072", "6144", "12288"], ["3072", "6144", "12288", "20000"]]
    assert [row["status"] for row in job.summary["trials"]] == ["succeeded"] * 2 + ["failed"]
    assert "--gpu-memory" in job.trials["trial-003"]["reason"]


def test_a_killed_trial_runs_once_more_alone(tmp_path):
    script = "if ARGS['--n'] == '1': os.kill(os.getpid(), 9)"
    job = Job(tmp_path, script, sweep="grid: {n: [1, 2]}", **MANY).run()
    assert job.trials["trial-001"]["attempts"] == 2
    assert "want of RAM" in job.trials["trial-001"]["reason"]


def test_a_flood_of_output_is_whole_in_the_file_and_thinned_in_the_log(tmp_path):
    script = r"""
    for n in range(5000): print(f"\r{n}%", end="")
    print()
    print("\n".join(map(str, range(100_000))))
    sys.stdout.buffer.write(b"\xff\x1b[31mlast")
    """
    job = Job(tmp_path, script).run()
    lines = job.file("output.log").read_text().splitlines()
    assert lines[-100_002:] == ["4999%", *map(str, range(100_000)), "\ufffdlast"]
    assert len(lines) < 100_005
    assert len(job.log.splitlines()) < 10_000
    assert "lines only in output.log)" in job.log
    assert "\n99999\n\ufffdlast\n" in job.log


def test_gpu_memory_that_a_person_holds_is_not_free(tmp_path, gpus):
    env = gpus("12288 ok RTX 3060") | {"CUDA_FARM_MACHINE": "ada"}
    (held := Path(env["FAKE_NVML"], f"0-{os.getpid()}")).write_text("9000 50")
    script = """
        (SHARED / f"start-{ARGS['--n']}").touch(); await_file("go")
    """
    options = {"GpuMemoryPerTrialGiB": 4.5, "CoresPerTrial": 0.1}
    job = Job(tmp_path, script, env=env, sweep="grid: {n: [1, 2]}", **options)
    process = job.start()
    read_until(process, "Someone else is using the GPU memory")
    assert not list(job.shared.glob("start-*"))
    held.unlink()
    job.await_file("start-1"), job.await_file("start-2")
    (job.shared / "go").touch()
    job.wait(process)
    assert job.report().summary["status"] == "succeeded"
