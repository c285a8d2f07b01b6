"""What planning makes of #SBATCH lines."""

import json
from pathlib import Path

import pytest

from cuda_farm.core.errors import FarmError
from cuda_farm.jobs.planning.slurm.directives import host_amounts
from cuda_farm.jobs.planning.slurm.values import array_in, mib_in, seconds_in, signal_in
from tests.plans import plan
from tests.slurm.scripts import asked_in, planned, whole

TYPICAL = """
    #!/bin/bash -l
    #SBATCH -J 'my run' -p gpu -Alab   # it's the lab's account
    #SBATCH --gres=gpu:a100:2

    # Two tasks.
    #SBATCH --tasks-per-node 2 -c4
    #SBATCH --mem-per-cpu=2G --time=1-12
    ##SBATCH --nodes=8
    #SBATCH --out=logs/%x-%j.out --signal=B:USR1@90
    module purge; module load cuda
    #SBATCH --array=0-9
    source ~/.bashrc
    conda activate lab
    echo "sbatch was here; module load x"
    srun python train.py
"""


@pytest.mark.parametrize(
    "saved",
    [lambda text: text.encode(), lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")],
    ids=["plain", "from Windows"],
)
def test_a_script_as_people_write_it(tmp_path, saved):
    made = planned(tmp_path, saved(whole(TYPICAL)), args=["--lr", "1"])
    job = asked_in(made)

    assert (made.plan.name, made["Command"]) == ("my run", "bash job.sbatch --lr 1")
    assert (made.plan.spec.gpus, made.plan.trials, made["Nodes"]) == (2, 1, 1)
    assert (job.tasks, job.seconds, job.output) == (2, 36 * 3600, "logs/%x-%j.out")
    assert (job.signal, job.signal_seconds, job.signals_the_script) == ("SIGUSR1", 90, True)
    assert host_amounts(made.plan.spec) == {"amount.worker.vcpu": 8, "amount.worker.memory": 16384}
    assert "Skipped, as they concern a cluster: --partition, --account, a100." in made.said
    assert "Skipped on a worker: module, source ~/.bashrc, conda activate." in made.said
    assert "job.sbatch, line 11: ignored, as in Slurm." in made.said


@pytest.mark.parametrize(
    ("name", "first", "command"),
    [
        ("go.sh", "#!/bin/sh", "bash"),
        ("go", "#!/usr/bin/env bash", "bash"),
        ("go.job", "", "bash"),
        ("go.sub", "#!/bin/zsh", "zsh"),
        ("go.py", "#!/cluster/bin/python3.9", "python"),
    ],
)
def test_any_file_that_sbatch_would_take_counts(tmp_path, name, first, command):
    made = planned(tmp_path, f"{first}\n#SBATCH -a 1-3\npass\n".encode(), file=name)

    assert (made["Command"], made.plan.trials) == (f"{command} {name}", 3)


def test_a_command_or_a_python_file_with_no_shebang_is_no_batch_script(tmp_path):
    assert planned(tmp_path, b"#SBATCH -a 1-3\n", file="go.py").plan.trials == 1
    planned(tmp_path, "#SBATCH -a 1-3")
    made = plan(command=["bash", "job.sbatch"], folder=tmp_path)

    assert made.plan.trials == 1
    assert "job.sbatch runs without its #SBATCH lines" in made.said


@pytest.mark.parametrize(
    ("options", "nodes", "tasks", "gpus", "cores", "mib"),
    [
        ("-N 2-4 --gpus=8 --mem-per-gpu=1G", 2, 2, 4, 0, 4096),
        ("-n 8 --ntasks-per-node=4 --gpus-per-task=1", 2, 8, 4, 4, 0),
        ("-N 2 -n 3 -c 2 --gres=gpu --mem=0", 2, 3, 1, 4, 0),
        ("--gpus-per-node=v100:2 --ntasks-per-gpu=2 --cpus-per-gpu=3", 1, 4, 2, 6, 0),
        ("-G 4 --gpus-per-task=2 --mem 500", 1, 2, 4, 2, 500),
        ("-N 4 -n 1 --gres=lscratch:10,gpu:1g.10gb:1", 1, 1, 1, 0, 0),
    ],
)
def test_resources_add_up(tmp_path, options, nodes, tasks, gpus, cores, mib):
    job = asked_in(made := planned(tmp_path, f"#SBATCH {options}"))

    assert (made["Nodes"], job.tasks, job.gpus, job.cores, job.ram_mib) == (
        (nodes, tasks, gpus, cores, mib)
    )


def test_the_forms_of_values():
    times = ("5", "5:01", "1:02:00", "1-2", "1-2:03", "1-2:03:01", "0", "UNLIMITED")
    assert [seconds_in(text) // 60 for text in times] == [5, 6, 62, 1560, 1563, 1564, 0, 0]
    assert list(map(mib_in, ("100", "2048k", "16GB", "1T"))) == [100, 2, 16384, 2**20]
    assert array_in("0-15:4%2") == ([0, 4, 8, 12], 4, 2)
    assert array_in("7,1,3-4,3") == ([1, 3, 4, 7], 1, 0)
    assert signal_in("10") == signal_in("R:SIGUSR1@60") == ("SIGUSR1", 60, False)


def test_the_command_line_wins(tmp_path):
    script = "#SBATCH -J own -N2 --ntasks-per-node=2 -G8 --mem=1T -c 32 -t 5 --export=ALL,A=1,B=2"
    less = {"CoresPerTrial": 4, "RamPerTrialGiB": 8}
    stated = {"name": "mine", "nodes": 1, "gpus": 2, "max_hours": 3, "env": {"A": "typed"}}
    job = asked_in(made := planned(tmp_path, script, parameters=less, **stated))

    assert (made.plan.name, made["Nodes"], made["Variables"]) == ("mine", 1, "A=typed B=2")
    assert (job.tasks, job.gpus, job.cores, job.ram_mib, job.seconds) == (2, 2, 4, 8192, 0)


def test_some_elements_of_an_array_can_be_chosen_and_a_resume_reads_the_script_anew(tmp_path):
    first = planned(tmp_path, "#SBATCH --array=0-9%2", workers=5)
    assert (first.plan.trials, first["Workers"]) == (10, 2)
    assert planned(tmp_path, "#SBATCH --array=0-3", after=first).plan.trials == 4

    some = planned(tmp_path, "#SBATCH --array=0-9", each={"SLURM_ARRAY_TASK_ID": "2,5"})
    assert json.loads(Path(some["SweepFile"]).read_text()) == {"SLURM_ARRAY_TASK_ID": ["2", "5"]}
    assert asked_in(some).variables["ARRAY_TASK_COUNT"] == "10"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("#SBATCH --array=1-999999999999", "has 999,999,999,999 elements, and the limit is 10,000"),
        ("#SBATCH --array=5000000", "the highest index may be 4,000,000"),
        ("#SBATCH --array=0-$N", "No shell reads this line"),
        ("#SBATCH --array=9-1", "9-1 holds no index"),
        ("#SBATCH --nodes=65", "65 nodes, and the limit is 64"),
        ("#SBATCH -n 513", "513 tasks on a node, and the limit is 512"),
        ("#SBATCH --gres=gpu:1000", "1,000 GPUs on a node"),
        ("#SBATCH --gres=gpu:-1", "give a number of GPUs"),
        ("#SBATCH -c 2000", "2,000 CPUs on a node"),
        ("#SBATCH -N 2 -a 1-2", "each element runs on one node"),
        ("#SBATCH --mem=1.5G", "--mem=1.5G: give a whole number"),
        ("#SBATCH --mem=1G --mem-per-cpu=1G", "Keep one"),
        ("#SBATCH --time=2h", "--time=2h: write MINUTES"),
        ("#SBATCH --time = 10", "`10` is no option"),
        ("#SBATCH --signal=KILL@5", "use one of these signals"),
        ("#SBATCH --job-name", "has no value"),
        ("#SBATCH --cpus=4", "may be --cpus-per-gpu or --cpus-per-task"),
        ("#SBATCH --partiton=gpu", "Did you mean --partition?"),
        ("#SBATCH -nodes=2", "needs two dashes"),
        ("#SBATCH \N{EN DASH}nodes=2", "Retype the line"),
        ("python\N{NO-BREAK SPACE}train.py", "no-break spaces"),
        ("#SBATCH -J 'open", "Check its quotes"),
        ("#SBATCH --dependency=afterok:12", "no Slurm job to wait for"),
        ("#SBATCH --chdir=/no/such/folder", "no such folder here"),
        ("#SBATCH hetjob", "heterogeneous"),
        ("next=$(sbatch --parsable next.sh)", "`sbatch` can't start another job"),
        ("srun -n 1 \\\n --container-image=x python a.py", "--image REF"),
    ],
)
def test_a_refusal_names_the_line(tmp_path, line, message):
    with pytest.raises(FarmError, match=r"^job\.sbatch, line 3: ") as refusal:
        planned(tmp_path, f"#!/bin/bash\n\n{line}\n")

    assert message in str(refusal.value)


def test_a_fixed_folder_gets_a_warning_and_a_log_there_comes_back(tmp_path):
    made = planned(tmp_path, "#SBATCH -o /scratch/me/%j.out\ncd /home/me/lab")

    assert asked_in(made).output == "%j.out"
    assert "line 3: `cd /home/me/lab` leaves the job's copy" in made.said
