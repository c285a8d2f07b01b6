"""Keeps the `deadline` library from sending usage data, which it does unless told otherwise."""

import os
import threading
import uuid
from configparser import ConfigParser

from deadline.client import api
from deadline.client.config import config_file

VARIABLE = "DEADLINE_CLOUD_TELEMETRY_OPT_OUT"
_lock = threading.Lock()


def turn_off_unless_wanted() -> None:
    """The library makes one client a process, which decides once. So this comes before its use."""
    saved = config_file.read_config().get("telemetry", "opt_out", fallback="")
    with _lock:
        given = os.environ.get(VARIABLE)
        if (given or saved).lower() in ("false", "no", "off", "0"):
            return
        # With no identifier, it would write a new one into the user's file.
        settings = ConfigParser()
        settings.read_dict({"telemetry": {"opt_out": "true", "identifier": str(uuid.uuid4())}})
        if given:  # the variable wins, and the library takes `True` for false
            os.environ[VARIABLE] = "true"
        api.get_deadline_cloud_library_telemetry_client(settings).set_opt_out(settings)
