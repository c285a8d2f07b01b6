"""Stops a task in time to save, before the service ends it or its worker.

Only service-managed workers have these limits.
"""

import os
import time

import psutil

from cuda_farm.core.layout import MACHINE_VARIABLE
from cuda_farm.worker.execution.halt import Halt, Reason

# The service ends a task after 120 hours, and a worker after 168.
TASK_HOURS = 119.0
WORKER_HOURS = 167.75


def stop_before_service_limits(halt: Halt) -> None:
    if MACHINE_VARIABLE in os.environ:
        return
    halt.after(3600 * float(os.environ.get("CUDA_FARM_TASK_HOURS", TASK_HOURS)), Reason.TASK_LIMIT)
    # A worker is no older than its host. The retry may land on this worker again, and must not
    # stop at once: that would use up all of the task's retries.
    if (seconds := psutil.boot_time() + 3600 * WORKER_HOURS - time.time()) > 0:
        halt.after(seconds, Reason.WORKER_LIMIT)
