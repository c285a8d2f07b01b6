"""A session: the actions that one worker runs for one step of a job."""

from tests.rehearsal.service.state import new_id, now

UNFINISHED = ("ASSIGNED", "RUNNING", "CANCELING")


class Session:
    def __init__(self, job, step, worker):
        self.id = new_id("session")
        self.job, self.step, self.worker = job, step, worker
        self.started_at, self.ended_at = now(), None
        self.task = None
        self.closing = False
        self.log = None
        self.actions = []
        if job.fields.get("attachments"):
            self._add("syncInputJobAttachments", {})
        for environment_id in job.environments:
            self._add("envEnter", {"environmentId": environment_id})
        if job.fields.get("attachments") and step.needs:
            self._add("syncInputJobAttachments", {"stepId": step.id})
        for environment_id in step.environments:
            self._add("envEnter", {"environmentId": environment_id})

    @property
    def unfinished(self):
        return [action for action in self.actions if action["status"] in UNFINISHED]

    @property
    def all_succeeded(self):
        return all(action["status"] == "SUCCEEDED" for action in self.actions)

    def assign(self, task):
        run = {"taskId": task.id, "stepId": self.step.id, "parameters": task.parameters}
        self.task = task
        task.status, task.latest_action_id = "ASSIGNED", self._add("taskRun", run)

    def cancel(self, target):
        """Asks the worker to stop. Environments are still exited."""
        if self.task:
            self.task.target = target
            for action in self.unfinished:
                action["status"] = "CANCELING"

    def close(self):
        """Exits, in reverse, each environment that the worker tried to enter."""
        self.closing = True
        for action in self.actions[::-1]:
            if "envEnter" in action["definition"] and action["status"] != "NEVER_ATTEMPTED":
                self._add("envExit", action["definition"]["envEnter"])

    def _add(self, kind, definition):
        action_id = f"{self.id.replace('session', 'sessionaction')}-{len(self.actions)}"
        self.actions.append(
            {
                "sessionActionId": action_id,
                "sessionId": self.id,
                "status": "ASSIGNED",
                "definition": {kind: definition},
            }
        )
        return action_id
