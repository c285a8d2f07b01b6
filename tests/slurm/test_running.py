"""A batch script under the runtime, on one node."""

import json
import re
import signal

import pytest

from tests.cuda_farm.worker.jobs import Job
from tests.hooks.trainings import Start
from tests.slurm.scripts import batch_job, lines_of, running, whole, with_changes

AWAIT = 'await() { until [ -e "$SHARED/$1" ]; do sleep 0.02; done; }'


def variables_in(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines() if "SLURM" in line[:5])


def test_an_array_has_its_variables_and_its_files(tmp_path):
    script = """
        #!/bin/bash -le
        #SBATCH -J rates --array=1-5:4 -n 2 -c 1 --mem=1G
        #SBATCH -o logs/%x_%A_%3a.out -e %j.err
        module purge
        source ~/.bashrc && . /no/such/venv/bin/activate
        eval "$(conda shell.bash hook)"; conda activate lab
        cd $SLURM_SUBMIT_DIR; touch "$SLURM_TMPDIR/scratch"
        echo "$0 $* on $(scontrol show hostnames $SLURM_JOB_NODELIST)"; echo oh >&2
        env > script.txt; srun -o task-%t.txt env > /dev/null
        wait
    """
    saved = whole(script).replace("\n", "\r\n").encode("utf-8-sig")
    job = batch_job(tmp_path, saved, args=["a b"], env={"SLURM_NTASKS_PER_NODE": "9"}).run()

    assert job.summary["status"] == "succeeded", job.log
    first, last = (variables_in(job.file("script.txt", f"trial-00{n}")) for n in (1, 2))
    of_array = [last[f"SLURM_ARRAY_TASK_{n}"] for n in ("ID", "MIN", "MAX", "STEP", "COUNT")]
    assert of_array == ["5", "1", "5", "4", "2"]
    array, own = last["SLURM_ARRAY_JOB_ID"], last["SLURM_JOB_ID"]
    assert array == first["SLURM_ARRAY_JOB_ID"] == first["SLURM_JOB_ID"] != own
    assert (last["SLURM_NTASKS"], last["SLURM_MEM_PER_NODE"]) == ("2", "1024")
    assert not last.keys() & {"SLURM_NTASKS_PER_NODE", "SLURM_RESTART_COUNT", "SLURM_STEP_ID"}
    task = variables_in(job.file("task-1.txt", "trial-002"))
    assert [task[f"SLURM_{n}"] for n in ("PROCID", "LOCALID", "NODEID", "GTIDS")] == [*"110", "0,1"]
    output = job.file(f"logs/rates_{array}_005.out", "trial-002").read_text()
    assert output == "job.sbatch a b on 127.0.0.1\n"
    assert job.file(f"{own}.err", "trial-002").read_text() == "oh\n"
    assert f"[trial-002] {output}" in job.log


def test_chdir_and_a_python_script(tmp_path):
    script = """
        #!/usr/bin/env python
        #SBATCH --chdir=sub
        import os
        print("in", os.path.relpath(os.getcwd(), os.environ["SLURM_SUBMIT_DIR"]))
    """
    (tmp_path / "my code/sub").mkdir(parents=True)

    assert lines_of(batch_job(tmp_path, script, file="go.py").run(), "in ") == ["in sub"]


@pytest.mark.long
def test_a_failure_that_the_script_ignores_fails_the_job(tmp_path):
    script = """
        #SBATCH --array=0-6 -n 2
        grep -q absent /dev/null; no-such-tool
        case $SLURM_ARRAY_TASK_ID in
        0) python train.py || srun false || true; srun yes | head -1 ;;
        1) SEED=1 python train.py ;;
        2) srun sh -c 'exit $((SLURM_PROCID * 7))' ;;
        3) srun false & wait ;;
        4) srun false | cat ;;
        5) srun -K sh -c '[ $SLURM_PROCID = 0 ] && exec sleep 600; exit 3' ;;
        6) time pytest --no-such-option ;;
        esac
        echo done
    """
    job = batch_job(tmp_path, script, "raise KeyError('lr')").run()

    assert [trial["exit_code"] for trial in job.trials.values()] == [0, 1, 7, 1, 1, 3, 4]
    assert job.trials["trial-002"]["reason"] == (
        "line 6, `SEED=1 python train.py`, exited with code 1, though the script went on: "
        "KeyError: 'lr'"
    )


def test_steps_share_the_gpus_and_wait_for_their_turn(tmp_path, gpus):
    script = f"""
        #SBATCH -n 2 --gres=gpu:2
        {AWAIT}; export -f await
        step() {{ srun -n1 --gres=gpu:1 bash -c "echo $1 has \\$CUDA_VISIBLE_DEVICES; $2"; }}
        step one 'touch $SHARED/1; await 3' & await 1
        step two 'touch $SHARED/2; await go' & await 2
        step three 'touch $SHARED/3' 2> "$SHARED/said" &
        until grep -q waiting "$SHARED/said"; do sleep 0.02; done; touch "$SHARED/go"; wait
        srun -l sh -c 'echo all $CUDA_VISIBLE_DEVICES'
        srun -l --gpus-per-task=1 sh -c 'echo own $CUDA_VISIBLE_DEVICES'
    """
    job = batch_job(tmp_path, script, env=gpus(*["23034 ok L4"] * 3)).run()

    assert lines_of(job, ("one", "two", "three")) == ["one has 0", "three has 1", "two has 1"]
    assert lines_of(job, ("0:", "1:")) == ["0: all 0,1", "0: own 0", "1: all 0,1", "1: own 1"]


def test_an_mpi_program_has_one_world(tmp_path):
    python = """
        from mpi4py import MPI
        world, rank = MPI.COMM_WORLD, os.environ["SLURM_PROCID"]
        os.write(1, f"{sys.argv[1]} {world.rank}/{world.size} {rank}\\n".encode())
    """
    script = "#SBATCH -n 2\nsrun python train.py srun\nmpirun python train.py mpirun"
    job = batch_job(tmp_path, script, python).run()

    assert lines_of(job, "srun") == ["srun 0/2 0", "srun 1/2 1"]
    assert lines_of(job, "mpirun") == ["mpirun 0/2 0", "mpirun 1/2 0"]


@pytest.mark.long
def test_a_script_requeues_itself_on_its_signal_and_keeps_its_id(tmp_path):
    script = """
        #SBATCH --time=10 --signal=B:USR1@597 -o run.out
        echo "start ${SLURM_RESTART_COUNT:-0} of $SLURM_JOB_ID"
        [ -e state ] && exit
        trap 'touch state; scontrol requeue $SLURM_JOB_ID' USR1
        srun sleep 600 & wait; wait
    """
    job = batch_job(tmp_path, script).run()

    assert job.summary["status"] == "succeeded", job.log
    assert re.fullmatch(r"start 0 of (\d+)\nstart 1 of \1\n", job.file("run.out").read_text())
    assert job.trials["main"]["restarts"][0]["cause"] == "it had requeued itself"


@pytest.mark.slow
def test_a_script_that_only_ever_requeues_itself_fails(tmp_path):
    """It exits a moment later, which races with its stop."""
    job = batch_job(tmp_path, "#SBATCH -n 1\nscontrol requeue $SLURM_JOB_ID").run()

    assert job.trials["main"]["reason"] == "it requeued itself 100 times without finishing"


@pytest.mark.long
def test_at_its_time_limit_it_stops_and_a_resume_continues_only_what_is_left(tmp_path):
    script = """
        #SBATCH --array=0-1
        echo "ran $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_JOB_ID"
        [ $SLURM_ARRAY_TASK_ID = 1 ] && [ ! -e "$SHARED/free" ] && srun sleep 600
        echo done
    """
    job = with_changes(batch_job(tmp_path, script), seconds=3).run()
    stopped, [array] = job.trials["trial-002"], set(re.findall(r"ran \d of (\d+)", job.log))
    assert (stopped["status"], stopped["reason"]) == ("stopped", "its #SBATCH --time ran out")

    (job.shared / "free").touch()
    with_changes(job, seconds=0).resumed().run()
    assert job.summary["status"] == "succeeded"
    assert re.findall(r"ran \d of \d+", job.log) == [f"ran 1 of {array}"]


@pytest.mark.long
@pytest.mark.parametrize("option", ["--signal=USR2", ""], ids=["its signal", "SIGTERM"])
def test_an_interruption_signals_each_task_once_and_is_no_success(tmp_path, option):
    python = """
        state, got = CKPT / f"state-{os.environ['SLURM_PROCID']}", []
        if state.exists():
            sys.exit(print("had", state.read_text(), os.environ["SLURM_RESTART_COUNT"]))
        for number in (signal.SIGUSR2, signal.SIGTERM):
            signal.signal(number, lambda number, _: got.append(number))
        print("waiting")
        while not got: time.sleep(0.02)
        time.sleep(0.3); state.write_text(json.dumps(got))
    """
    job = batch_job(tmp_path, f"#SBATCH -n 2 {option} -e log.err\nsrun python train.py", python)
    with Start(job) as start:
        start.until(lambda: start.log.count("waiting\n") == 2, "both tasks")
        start.strike("SIGTERM")
    assert "half-written" not in start.log
    got = json.dumps([signal.SIGUSR2 if option else signal.SIGTERM])

    assert lines_of(job.resumed().run(), "had") == [f"had {got} 1"] * 2


@pytest.mark.long
def test_the_limit_of_an_array_holds_over_all_workers(tmp_path, bucket):
    script = """
        #SBATCH --array=1-5%2
        mkdir "$SHARED/on-$WORKER" || exit
        until [ "$(ls "$SHARED" | grep -c on-)" = 2 ] || [ -e "$SHARED/met" ]; do sleep 0.02; done
        touch "$SHARED/met"; sleep 0.3; rmdir "$SHARED/on-$WORKER"; echo ran
    """
    jobs = [running(Job(tmp_path / f"{n}", "", env=bucket.job()), script) for n in (1, 2, 3)]
    for worker, job in enumerate(jobs, 1):
        job.parameters |= {"Workers": 3, "CoresPerTrial": 0.1}  # as on three machines of one's own
        job.env |= {"SHARED": str(jobs[0].shared), "WORKER": str(worker)}
    processes = [job.start(worker=worker) for worker, job in enumerate(jobs, 1)]
    counts = [job.wait(p).count("] ran\n") for job, p in zip(jobs, processes, strict=True)]

    assert (sum(counts), counts[2]) == (5, 0)
