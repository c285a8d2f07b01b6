"""Keeps the worker agent's EC2 metadata requests on this machine, and gives spot notices.

The agent asks the metadata address at start-up and has no switch for that. With this server as
its HTTP proxy the request ends here: nothing is ever forwarded.
"""

import json
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

from tests.rehearsal.loopback import LoopbackServer


class MetadataProxy(LoopbackServer):
    def __init__(self, *, is_on_ec2):
        self.paths_asked = set()
        self._answers = {"/latest/api/token": "token"} if is_on_ec2 else {}
        super().__init__(self._answer)

    def give_spot_notice(self, seconds):
        when = datetime.now(UTC) + timedelta(seconds=seconds)
        notice = {"action": "terminate", "time": f"{when:%Y-%m-%dT%H:%M:%SZ}"}
        self._answers["/latest/meta-data/spot/instance-action"] = json.dumps(notice)

    def _answer(self, request):
        path = urlsplit(request.target).path
        self.paths_asked.add(path)
        return (200, {}, self._answers[path].encode()) if path in self._answers else (404, {}, b"")
