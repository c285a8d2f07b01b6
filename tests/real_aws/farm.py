"""A farm that exists for one test, apart from the user's own, and its complete removal."""

import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from cuda_farm.farm import teardown
from cuda_farm.farm.account import AWS_ERRORS, is_transient, paged
from cuda_farm.farm.deployment import Deployment, describe_stack, stack_outputs
from cuda_farm.farm.queue import has_ended, queues_of

RETRY_PAUSES = (2, 10, 30, 60)
CONFIG = """\
name: cuda-farm test
stack_name: {stack}
region: {region}
fleets:
  cuda: {{gpus: [a10g, l4], max_workers: 1, disk_gib: 150}}
"""

# The starts of the lines that follow a failure's cause.
ADVICE = ("To see its ", "To continue: ", "Check the names ")


def _end_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


class TemporaryFarm:
    def __init__(self, account, folder):
        self.account, self.folder = account, folder
        self.stack_name = f"CudaFarmTest{secrets.token_hex(3)}"
        self._stack = self._bucket = None

    def write_config(self):
        config = CONFIG.format(stack=self.stack_name, region=self.account.region)
        (self.folder / "farm.yaml").write_text(config)

    def command(self, *arguments, minutes, on_line=lambda line: None):
        """Shows its output. Returns why it failed, or nothing."""
        settings = {  # or `up` would make this farm the user's default
            "DEADLINE_CONFIG_FILE_PATH": str(self.folder / "deadline.ini"),
            "XDG_CONFIG_HOME": str(self.folder / "settings"),
        }
        options = ["--profile", self.account.profile] if self.account.profile else []
        with subprocess.Popen(
            [Path(sys.executable).with_name("cuda-farm"), *arguments, *options],
            cwd=self.folder,
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,  # so that cdk, which it starts, can be ended with it
        ) as process:
            end = partial(_end_group, process)
            timer, last = threading.Timer(60 * minutes, end), ""
            timer.start()
            try:
                for line in process.stdout:
                    print(f"  {line}", end="", flush=True)
                    last = last if line.startswith(ADVICE) else line.strip() or last
                    on_line(line.strip())
            except BaseException:
                end()
                raise
            finally:
                is_late = timer.finished.is_set()
                timer.cancel()
        if is_late:
            self.cancel_jobs()  # or it would hold the one worker
            return f"It took more than {minutes:g} minutes."
        return (last or "It said nothing.") if process.returncode else ""

    def cancel_jobs(self):
        outputs = stack_outputs(describe_stack(self.account, self.stack_name) or {})
        deployment = Deployment(account=self.account, stack_name=self.stack_name, outputs=outputs)
        for queue in queues_of(deployment) if outputs else ():
            for job in (job for job in queue.jobs() if not has_ended(job)):
                queue.cancel(job["jobId"])

    def remove(self):
        """With the bucket and the logs that `cuda-farm down` keeps. It outlasts a short outage."""
        for pause in RETRY_PAUSES:
            try:
                return self._remove()
            except AWS_ERRORS as error:
                if not is_transient(error):
                    raise
                time.sleep(pause)
        return self._remove()

    def _remove(self):
        account = self.account
        # Kept, as a deleted stack is found only by its ID.
        stack = self._stack = self._stack or describe_stack(account, self.stack_name)
        if not stack:
            return
        with suppress(*AWS_ERRORS):  # the deletion matters more
            self._bucket = self._bucket or teardown.created_bucket(account, stack)
            self.cancel_jobs()
        teardown.delete_stack(account, stack["StackId"])
        s3, logs = account.client("s3"), account.client("logs")
        if prefix := teardown.log_prefix(account, stack):
            for group in list(paged(logs, "describe_log_groups", logGroupNamePrefix=prefix)):
                logs.delete_log_group(logGroupName=group["logGroupName"])
        # A deployment that was cut short may have made its bucket since.
        if bucket := self._bucket or teardown.created_bucket(account, stack):
            print(f"  Deleting the bucket {bucket}")
            for item in list(paged(s3, "list_objects_v2", Bucket=bucket)):
                s3.delete_object(Bucket=bucket, Key=item["Key"])
            s3.delete_bucket(Bucket=bucket)
