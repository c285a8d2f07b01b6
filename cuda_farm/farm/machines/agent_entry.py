"""What a joined machine's services run, in the Python environment of AWS's worker agent.

Usage: agent_entry.py credentials FILE | agent NAME AGENT_OPTIONS...
"""

import json
import os
import socket
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

SESSION_SECONDS = 900
# A task's two minutes to save, and five seconds for the agent to tell the service that it stops.
GRACE_SECONDS = 125


def print_credentials(path: str) -> None:
    """As AWS's tools expect them of a `credential_process`."""
    from botocore.utils import get_environ_proxies
    from iam_rolesanywhere_session import IAMRolesAnywhereSession

    # The library makes a client, which would look for credentials and so run this again.
    os.environ.update(AWS_ACCESS_KEY_ID="unused", AWS_SECRET_ACCESS_KEY="unused")
    machine = json.loads(Path(path).read_bytes())
    session = IAMRolesAnywhereSession(
        **{key: machine[key] for key in ("profile_arn", "role_arn", "trust_anchor_arn", "region")},
        certificate=machine["certificate"].encode(),
        private_key=machine["private_key"].encode(),
        session_duration=SESSION_SECONDS,
        verify=os.environ.get("AWS_CA_BUNDLE") or True,
        proxies=get_environ_proxies(f"https://rolesanywhere.{machine['region']}.amazonaws.com"),
    )
    credentials = session.get_refreshable_credentials()
    keys = credentials.get_frozen_credentials()
    reply = {"AccessKeyId": keys.access_key, "SecretAccessKey": keys.secret_key, "Version": 1}
    reply |= {"SessionToken": keys.token, "Expiration": credentials._expiry_time.isoformat()}
    print(json.dumps(reply))


def adapt_agent(name: str) -> None:
    """Changes two things for which the agent has no setting. Its version is pinned."""
    from deadline_worker_agent.worker import Worker

    def stop_after_saving(worker: Any, *_: object) -> None:
        worker._scheduler.shutdown(
            grace_time=timedelta(seconds=GRACE_SECONDS),
            fail_message="The machine's service was stopped.",
        )
        worker._stop.set()

    Worker._signal_handler = stop_after_saving  # its own gives a task under 4 seconds
    socket.gethostname = lambda: name  # which it reports as the worker's name


def run_agent(name: str, options: list[str]) -> None:
    from deadline_worker_agent.startup.entrypoint import entrypoint

    adapt_agent(name)
    entrypoint(options)


if __name__ == "__main__":
    if sys.argv[1] == "agent":
        run_agent(sys.argv[2], sys.argv[3:])
    else:
        try:
            print_credentials(sys.argv[2])
        except Exception as error:
            sys.exit(f"This machine's certificate got no credentials: {error}")
