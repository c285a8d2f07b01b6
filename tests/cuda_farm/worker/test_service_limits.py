"""What a task does about a worker's RAM, and about the service's limits of time."""

import time
from unittest.mock import Mock

import psutil
import pytest

from cuda_farm.core.layout import MACHINE_VARIABLE
from cuda_farm.worker.execution.failure_reason import LastWords
from cuda_farm.worker.execution.halt import Reason
from cuda_farm.worker.execution.time_limits import stop_before_service_limits
from cuda_farm.worker.scheduling.ending import Ending
from cuda_farm.worker.scheduling.scheduler import NO_CHECKPOINT, Scheduler
from tests.cuda_farm.worker.jobs import Job


@pytest.mark.parametrize(
    ("printed", "is_ram"),
    [
        ("OSError: [Errno 12] Cannot allocate memory", True),
        ("train.sh: fork: Cannot allocate memory", True),
        ("numpy._core._exceptions._ArrayMemoryError: Unable to allocate 7.45 GiB", True),
        ("RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate", True),
        ("terminate called after throwing an instance of 'std::bad_alloc'\n  what(): ...", True),
        ("memory allocation of 1073741824 bytes failed", True),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", False),
        (
            "MemoryError: std::bad_alloc: CUDA error: cudaErrorMemoryAllocation",
            False,
        ),
        ("MemoryError\nepoch 2 loss 0.3\nValueError: bad shape", False),
    ],
)
def test_a_refused_fork_or_allocation_is_a_want_of_ram(printed, is_ram):
    (words := LastWords()).add(printed.splitlines(), 0)
    ending = Ending(exit_code=1, last_words=words.reason().text)
    assert (ending.ran_out_of_ram, "want of RAM" in ending.reason) == (is_ram, is_ram)
    assert not Ending(exit_code=0, last_words=ending.last_words).ran_out_of_ram


def test_a_trial_whose_allocation_is_refused_runs_once_more_alone(tmp_path):
    script = """
    tried = SHARED / ARGS['--fails']
    if ARGS['--fails'] == 'always' or not tried.exists(): tried.touch(); bytearray(2**60)
    """
    job = Job(tmp_path, script, sweep="grid: {fails: [once, always]}", CoresPerTrial=0.1).run()
    once, always = job.trials["trial-001"], job.trials["trial-002"]
    assert (once["status"], once["attempts"]) == ("succeeded", 2)
    assert (always["reason"], always["attempts"]) == ("it failed for want of RAM: MemoryError", 2)


@pytest.mark.parametrize(
    ("machine", "hours_up", "stops"),
    [
        ("", 0, {Reason.TASK_LIMIT: 119, Reason.WORKER_LIMIT: 167.75}),
        ("", 120, {Reason.TASK_LIMIT: 119, Reason.WORKER_LIMIT: 47.75}),
        ("", 167.8, {Reason.TASK_LIMIT: 119}),  # the retry of a task that has just stopped
        ("ada", 120, {}),
    ],
)
def test_only_the_services_workers_stop_a_task_for_time(monkeypatch, machine, hours_up, stops):
    monkeypatch.setattr(psutil, "boot_time", lambda: time.time() - 3600 * hours_up)
    if machine:
        monkeypatch.setenv(MACHINE_VARIABLE, machine)
    stop_before_service_limits(halt := Mock())
    hours = {call.args[1]: call.args[0] / 3600 for call in halt.after.call_args_list}
    assert hours == pytest.approx(stops, abs=0.01)


@pytest.mark.parametrize(
    ("reason", "trial_hours", "closing"),
    [
        (Reason.TASK_LIMIT, 118, {"problem": NO_CHECKPOINT}),
        (Reason.TASK_LIMIT, 1, {"is_over": False}),
        (Reason.WORKER_LIMIT, 118, {"is_over": False}),
    ],
)
def test_a_trial_with_no_checkpoint_fails_only_if_a_retry_couldnt_finish_it(
    monkeypatch, reason, trial_hours, closing
):
    scheduler = Scheduler(Mock(), Mock(), Mock(), source=Mock(remaining=1), begin=Mock())
    scheduler._started_at -= 119 * 3600
    monkeypatch.setattr(scheduler, "_close", close := Mock())
    ending = Ending(exit_code=-15, stopped_by=reason, seconds=3600 * trial_hours)
    scheduler._settle(Mock(has_checkpoint=False), Mock(), ending)
    assert close.call_args.kwargs == closing
