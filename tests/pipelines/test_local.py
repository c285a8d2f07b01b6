"""A job file's steps on this machine: passing files, reuse, failures and looking at them."""

import json
import re
import shutil

import pytest

from tests.pipelines.lab import Lab, id_in
from tests.projects import write_files
from tests.rehearsal.processes import wait_for
from tests.rehearsal.workstation import read_until

ALL_RAN = {"prepare": "succeeded", "train": "succeeded", "compare": "succeeded"}
ALL_REUSED = dict.fromkeys(ALL_RAN, "reused")


@pytest.fixture
def lab(laptop):
    return Lab(laptop, "--local")


def lab_of(laptop, job, **files):
    return Lab(laptop, "--local", files={"job.yaml": job, **files})


@pytest.mark.long
def test_steps_pass_files_and_only_what_an_edit_reaches_runs_again(lab):
    lab.run()
    assert (lab.outcomes, lab.file("compare", "table.txt")) == (ALL_RAN, "6 12 18")
    # The seeds' own files are in the project, and none of their models stands for all.
    assert "sees checkpoint.pt data/total.txt only-1.txt only-2.txt only-3.txt" in lab.file(
        "compare", "output.log"
    )
    step = json.loads((lab.out / "steps/train/summary.json").read_text())
    assert (step["best"], step["status"]) == ("trial-003", "succeeded")
    assert 'href="steps/train/report.html"' in (lab.out / "report.html").read_text()
    assert not (lab.folder / "data").exists()
    first = id_in(lab.cuda_farm("status", "--local"))

    assert f"train: reused (from {first}, 3 trials)" in lab.run()
    assert (lab.outcomes, lab.file("train", "model.pt", "trial-002")) == (ALL_REUSED, "12")

    lab.edit("compare.py", '" ".join', '",".join')
    plan = lab.cuda_farm("run", "job.yaml", "--local", "--dry-run")
    assert f"Step train: reused from {first}.\nStep compare: runs.\n" in plan
    lab.run()
    assert lab.outcomes == ALL_REUSED | {"compare": "succeeded"}
    assert lab.file("compare", "table.txt") == "6,12,18"

    lab.edit("raw/numbers.txt", "1 2 3", "3 2 1")  # which has the same total
    assert f"Reused from {first}, which had the same code and inputs." in lab.run()
    assert lab.outcomes == ALL_REUSED | {"prepare": "succeeded"}

    assert f"Reusing 3 trials of {first}." in lab.run("--each", "seed=1..4")
    assert lab.file("compare", "table.txt") == "6,12,18,24"

    lab.run("--force")
    assert lab.outcomes == ALL_RAN


@pytest.mark.long
def test_show_logs_get_and_data_know_the_steps(lab, laptop):
    lab.run()
    shown = lab.cuda_farm("show", "job")
    assert [line.split()[:2] for line in shown.splitlines() if line.startswith("train ")] == [
        ["train", "succeeded"]
    ]
    assert "trial-003 *" in lab.cuda_farm("show", "job", "--step", "train")
    assert "Did you mean train?" in lab.cuda_farm("show", "job", "--step", "trian", expect=1)
    log = lab.cuda_farm("logs", "job", "--step", "prepare")
    assert ("prepared" in log, "seed" in log) == (True, False)
    assert lab.cuda_farm("logs", "job", "--trial", "train/trial-002") == "seed 2 starts at 0\n"

    lab.cuda_farm("get", "job", "train/model.pt", "--output", into := laptop.home / "got")
    assert sorted(path.parent.name for path in into.rglob("*.*")) == [
        f"trial-00{n}" for n in (1, 2, 3)
    ]
    data = ("--data", "best=job:steps/train/best/model.pt")
    assert "\n18\n" in lab.cuda_farm("run", "--local", *data, "--", "awk", "1", "{data.best}")

    lab.run()
    assert "val_loss" in lab.cuda_farm("compare", *lab.outputs)
    assert "[trial-002] seed 2 starts at 0" in lab.cuda_farm("logs", lab.out, "--step", "train")


@pytest.mark.long
def test_after_a_failure_a_resume_runs_what_is_left(lab):
    lab.edit("train.py", 'open("model.pt"', 'seed == 2 and 1 / 0; open("model.pt"')
    output = lab.run(expect=3)
    assert lab.outcomes == {"prepare": "succeeded", "train": "partial", "compare": "skipped"}
    assert "compare: skipped (It needs train, which has failed trials)" in output
    assert "ZeroDivisionError" in (lab.out / "report.html").read_text()

    lab.edit("train.py", "seed == 2 and 1 / 0; ", "")
    output = lab.cuda_farm("run", "--local", "--resume", lab.out)
    assert lab.outcomes == ALL_RAN | {"prepare": "reused"}
    assert "seed 2 starts at 3" in output
    assert (lab.out / "earlier/1/steps/train/summary.json").exists()

    lab.run()  # a clean run might end otherwise than one that went on from other code's saves
    assert lab.outcomes["train"] == "succeeded"
    assert lab.file("train", "output.log", "trial-002") == "seed 2 starts at 0\n"


@pytest.mark.long
def test_a_running_step_is_shown_looked_into_cancelled_and_continued(lab, laptop):
    (pause := laptop.home / "pause").touch()
    options = ("--local", "--env", f"PAUSE={pause}", "--each", "seed=1,", "--exclude", pause)
    command = ("cuda-farm", "run", "job.yaml", *options, "--output", out := laptop.home / "out")
    with laptop.running(*command, "-p", "CheckpointSeconds=0.2", cwd=lab.folder) as process:
        read_until(process, "paused")
        steps = laptop.json_of("show", out)["steps"]
        assert [(step["status"], step["reason"]) for step in steps] == [
            *(("succeeded", ""), ("running", ""), ("pending", "It waits for train."))
        ]
        assert lab.cuda_farm("exec", out, "--", "cat", "data/total.txt") == "6"
        assert "train.py" in lab.cuda_farm("stack", out, "--trial", "train")
        wait_for(lambda: "checkpoint.pt" in lab.cuda_farm("ls", out), what="a sync")
        lab.cuda_farm("cancel", out)
        assert process.wait(60) == 1
    lab.outputs.append(out)
    assert lab.outcomes == {"prepare": "succeeded", "train": "stopped", "compare": "skipped"}
    pause.unlink()
    assert "seed 1 starts at 2" in lab.cuda_farm("run", "--local", "--resume", out)
    assert lab.file("compare", "table.txt") == "6"


@pytest.mark.long
@pytest.mark.parametrize(
    "read",
    [
        'import subprocess; subprocess.run(["cat", "settings/rates.txt"]).returncode and exit(1)',
        'try: open("settings/rates.txt")\nexcept Exception: pass',
        "try: import settings.rates\nexcept ImportError: pass",
    ],
    ids=["by another program", "with a default", "as a module"],
)
def test_a_step_that_reads_outside_its_deps_fails_and_says_which_file(lab, read):
    write_files(lab.folder, {"settings/rates.txt": "0.1", "settings/rates.py": ""})
    lab.edit("prepare.py", "print(", f"{read}\nprint(")
    output = lab.run(expect=1)
    assert re.search(r"settings/rates.(txt|py) isn't among this step's `deps`. Add it", output)
    assert lab.outcomes == {"prepare": "failed", "train": "skipped", "compare": "skipped"}


@pytest.mark.long
def test_two_steps_that_wrote_one_path_differently_are_named(laptop):
    job = """
    steps:
      left: {command: "echo 1 > same.txt; echo l > mine.txt"}
      right: {command: "echo 1 > same.txt; echo r > mine.txt"}
      both: {needs: [left, right], command: cat same.txt}
    """
    lab = lab_of(laptop, job)
    problem = "The steps left and right both wrote mine.txt, differently, and both needs both."
    assert problem in lab.run(expect=1)
    assert lab.outcomes == {"left": "succeeded", "right": "succeeded", "both": "failed"}
    assert problem in lab.run(expect=1)
    assert not lab.out.exists()  # it was known before anything started


@pytest.mark.long
def test_deletions_links_and_files_around_the_project_are_passed_on_too(laptop, tmp_path):
    (scratch := laptop.home / "scratch/made").mkdir(parents=True)
    (scratch / "x.txt").write_text("stale")
    job = f"""
    steps:
      first:
        command: bash first.sh --out {scratch}
      second:
        needs: first
        workdir: sub
        command: bash second.sh {scratch}/x.txt
    """
    files = {
        "old.txt": "old",
        "first.sh": """
            rm old.txt; echo fresh > "$2/x.txt"; echo above > ../above.txt; mkdir empty
            echo target > t.txt; ln -s t.txt inner; ln -s /dev/null outer
        """,
        "sub/second.sh": """
            set -e; test ! -e ../old.txt -a -d ../empty -a -L ../outer
            cat "$1" ../../above.txt ../inner
        """,
    }
    lab = lab_of(laptop, job, **files)
    lab.run()
    assert lab.file("second", "output.log").split() == ["fresh", "above", "target"]
    assert (scratch / "x.txt").read_text() == "stale"


@pytest.mark.long
def test_an_output_that_was_edited_or_deleted_is_not_reused_and_rm_spares_the_rest(laptop):
    lab = lab_of(laptop, "steps: {make: {command: head -c 2000000 /dev/zero > big.bin}}")
    lab.run()
    with (lab.out / "steps/make/trials/main/big.bin").open("r+b") as file:
        file.write(b"edited")
    lab.run()
    assert (lab.outcomes, lab.file("make", "big.bin")[:6]) == ({"make": "succeeded"}, "\0" * 6)
    lab.run()
    for folder in lab.outputs[:2]:
        assert lab.cuda_farm("rm", folder, "--yes").count("frees") == 1
        shutil.rmtree(folder)
    lab.run()
    assert (lab.outcomes, len(lab.file("make", "big.bin"))) == ({"make": "reused"}, 2_000_000)
    for folder in lab.outputs[2:]:
        lab.cuda_farm("rm", folder, "--yes")
        assert not list(folder.glob(".cuda-farm/*/blobs/*/*"))
    lab.run()
    assert lab.outcomes == {"make": "succeeded"}


@pytest.mark.long
def test_a_document_counts_for_a_step_that_lists_or_names_it(laptop):
    job = """
    steps:
      lists: {command: "cat n*.txt", deps: [notes.txt]}
      names: {run: index.py}
    """
    files = {"notes.txt": "", "docs/a.md": "", "README.md": "", "index.py": 'FOLDER = "docs"'}
    lab = lab_of(laptop, job, **files)
    lab.run()
    write_files(lab.folder, {"notes.txt": "new", "README.md": "new"})
    lab.run()
    assert lab.outcomes == {"lists": "succeeded", "names": "reused"}
    write_files(lab.folder, {"docs/a.md": "new"})
    lab.run()
    assert lab.outcomes == {"lists": "reused", "names": "succeeded"}


@pytest.mark.long
def test_what_was_settled_at_home_is_refused_once_an_earlier_step_outdates_it(laptop):
    job = """
    steps:
      split: {command: touch parts/1 parts/2}
      as-data: {needs: split, data: parts, command: "true"}
      listed: {needs: split, each: {f: parts/*}, command: "true {f}"}
      misspelt: {needs: split, deps: [parts/2, prats], command: "true"}
    """
    lab = lab_of(laptop, job, **{"parts/1": "old"})
    lab.run(expect=1)
    reasons = [step["reason"] for step in lab.summary["steps"]]
    assert "`data` takes parts as it was" in reasons[1]
    assert "lacks parts/2, which the step split wrote" in reasons[2]
    assert "prats matches nothing" in reasons[3]


@pytest.mark.long
def test_a_step_gets_the_best_trial_and_its_values(laptop):
    job = """
    steps:
      tune: {each: {lr: "2,1,3"}, run: tune.py}
      test: {needs: tune, command: "cat {steps.tune.best}/.cuda-farm-values"}
    """
    script = "import json, sys; json.dump({'loss': int(sys.argv[2])}, open('metrics.json', 'w'))"
    lab = lab_of(laptop, job, **{"tune.py": script})
    lab.run()
    assert json.loads(lab.file("test", "output.log")) == {"lr": 1}
    assert "=== Step" not in lab.run()  # no task was needed to find that


@pytest.mark.long
def test_a_resumed_force_takes_nothing_from_before_it(laptop, tmp_path):
    lab = lab_of(
        laptop, "steps: {fetch: {run: fetch.sh}}", **{"fetch.sh": f"cat {tmp_path}/remote"}
    )
    (tmp_path / "remote").write_text("old")
    lab.run()
    (tmp_path / "remote").unlink()
    lab.run("--force", expect=1)
    (tmp_path / "remote").write_text("new")
    lab.cuda_farm("run", "--local", "--resume", lab.out)
    assert lab.file("fetch", "output.log").strip().endswith("new")


@pytest.mark.long
def test_saves_outlast_rm_for_a_resume_that_has_not_reached_them_but_not_other_data(laptop):
    job = """
    steps:
      first: {command: sh first.sh, deps: []}
      train: {needs: first, command: sh train.sh, deps: [], data: set}
    """
    files = {"first.sh": "true", "set/a": "1"}
    files["train.sh"] = "cat checkpoint.pt; echo saved > checkpoint.pt; sleep 0.5; exit 1"
    lab = lab_of(laptop, job, **files)
    lab.run(expect=1)
    oldest = id_in(lab.cuda_farm("status", "--local"))
    resume = ("run", "--local", "--resume", lab.out)
    write_files(lab.folder, {"first.sh": "false"})
    lab.cuda_farm(*resume, expect=1)
    assert "stays for now" in lab.cuda_farm("rm", oldest, "--yes")
    write_files(lab.folder, {"first.sh": "true"})
    assert "\nsaved\n" in lab.cuda_farm(*resume, expect=1)

    write_files(lab.folder, {"set/a": "2"})
    output = lab.cuda_farm(*resume, expect=1)
    assert "without its checkpoints: the data has changed." in output
    assert "\nsaved\n" not in output


@pytest.mark.long
def test_a_step_may_be_a_batch_script_with_an_array(laptop):
    job = "steps: {array: {run: a.sbatch}, total: {needs: array, command: cat part-*}}"
    script = "#!/bin/bash\n#SBATCH --array=1-2\nn=$SLURM_ARRAY_TASK_ID; srun echo $n > part-$n"
    lab = lab_of(laptop, job, **{"a.sbatch": script})
    lab.run()
    assert lab.file("total", "output.log") == "1\n2\n"
    lab.run()
    assert lab.outcomes == {"array": "reused", "total": "reused"}


@pytest.mark.long
def test_the_limit_on_hours_is_the_whole_jobs(laptop):
    job = "steps: {a: {command: sleep 2}, b: {needs: a, command: sleep 600}}"
    lab = lab_of(laptop, job)
    assert "--resume" in lab.run("--max-hours", "0.001", expect=3)
    assert (lab.summary["status"], lab.outcomes["b"] in ("stopped", "skipped")) == ("stopped", True)
