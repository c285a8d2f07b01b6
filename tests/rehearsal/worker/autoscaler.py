"""Starts hosts for a fleet's waiting tasks, and stops idle ones, as the service does."""

import itertools
import threading
import time

from tests.rehearsal.service import fleets
from tests.rehearsal.worker.host import Host

# Whatever a fleet allows, this machine has only so many cores.
MAX_HOSTS_PER_FLEET = 3
MAX_FAILED_STARTS = 3


class Autoscaler:
    def __init__(self, folder, state, scheduler, **host_options):
        self.state, self.scheduler = state, scheduler
        self.hosts = []
        self.paused = False  # while set, EC2 has no capacity
        self.failed_starts = []
        self.next_chips = []  # which of a fleet's GPUs EC2 gives the next hosts; else its first
        self._folders = (folder / str(number) for number in itertools.count(1))
        self._host_options = host_options
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self):
        self._closing.set()
        self._thread.join()
        for host in self.hosts:
            host.close()

    def adopt(self, starters):
        """Each takes a folder, and starts a host that the service doesn't scale."""
        with self.state.lock:
            hosts = [start(next(self._folders)) for start in starters]
            self.hosts += hosts
        return hosts

    def host_of(self, worker_id):
        return next(host for host in self.hosts if host.worker_id == worker_id)

    def _run(self):
        while not self._closing.wait(0.2):
            with self.state.lock:
                self.scheduler.enforce_stops()
                for host in list(self.hosts):
                    if host.process.poll() is not None:
                        if host.worker_id is None:
                            self.failed_starts.append((host.folder / "agent.log").read_text())
                        self._retire(host)
                    elif host.fleet_id not in self.state.records["fleet"]:
                        self._retire(host)
                for fleet in self.state.find("fleet"):
                    if fleets.ec2(fleet):  # the service starts no customer's machines
                        self._scale(fleet)

    def _scale(self, fleet):
        hosts = [host for host in self.hosts if host.fleet_id == fleet["fleetId"]]
        settings = fleets.ec2(fleet).get("autoScalingConfiguration", {})
        busy = [host for host in hosts if self.scheduler.session_of(self._worker(host))]
        for host in busy:
            host.busy_at = time.monotonic()
        waiting = sum(1 for _ in self.scheduler.ready_work(fleet))
        wanted = len(busy) + waiting + settings.get("standbyWorkerCount", 0)
        wanted = min(max(wanted, fleet["minWorkerCount"]), fleet["maxWorkerCount"])
        fleet["targetWorkerCount"] = wanted

        can_start = not self.paused and len(self.failed_starts) < MAX_FAILED_STARTS
        if can_start and len(hosts) < min(wanted, MAX_HOSTS_PER_FLEET):
            chip = self.next_chips.pop(0) if self.next_chips else None
            self.hosts.append(Host(next(self._folders), fleet, chip=chip, **self._host_options))
        cutoff = time.monotonic() - settings.get("workerIdleDurationSeconds", 300)
        idle = [host for host in hosts if host not in busy and host.busy_at < cutoff]
        if idle and len(hosts) > wanted:
            self._retire(idle[0])

    def _worker(self, host):
        return self.state.records["worker"].get(host.worker_id)

    def _retire(self, host):
        self.hosts.remove(host)
        host.close()
        if worker := self._worker(host):
            self.scheduler.take_back(worker)
            if not host.is_own:
                self.state.remove("worker", worker)
            elif worker["status"] != "STOPPED":  # a customer's worker stays until it is deleted
                worker["status"] = "NOT_RESPONDING"
