"""Runs the program on node 1, and has every other node start, stop and end with it."""

import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from cuda_farm.core.live_records import ProcessStack
from cuda_farm.spec.sweep import Trial
from cuda_farm.store.run import Run
from cuda_farm.worker.checkpoints.keeper import SnapshotKeeper
from cuda_farm.worker.execution.across_nodes import PROXY_LINE, NodePlace, proxy_command
from cuda_farm.worker.execution.failure_reason import is_consequence
from cuda_farm.worker.execution.halt import Reason
from cuda_farm.worker.execution.launch import RanksOnOneWorker
from cuda_farm.worker.execution.processes import ProcessTree
from cuda_farm.worker.nodes.interfaces import free_port, interfaces
from cuda_farm.worker.nodes.joint_folders import JointFolders
from cuda_farm.worker.nodes.member import HEARTBEAT_SECONDS, Member, NodeLost
from cuda_farm.worker.scheduling.attempt import LEFTOVER_GRACE_SECONDS, STACKS_SECONDS, Attempt
from cuda_farm.worker.scheduling.context import TaskContext
from cuda_farm.worker.scheduling.ending import Ending
from cuda_farm.worker.scheduling.packer import Lease
from cuda_farm.worker.scheduling.trial_run import TrialRun
from cuda_farm.worker.watching.signs_of_life import Signs

# A node that is going down may lose its program a moment before its connection.
LOSS_SHOWS_SECONDS = 1


class JointTree(ProcessTree):
    """The leader's processes, and through its members those of the other nodes."""

    def __init__(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str],
        ranks: int,
        folders: JointFolders,
        others: Sequence[Member],
    ) -> None:
        assert folders.work
        super().__init__(command, env=env, cwd=folders.work.cwd, ranks=ranks)
        self._folders, self._others = folders, others
        self.grace_seconds: float = LEFTOVER_GRACE_SECONDS
        self._are_intact, self._are_told = True, False

    def files_being_written(self) -> set[Path]:
        paths, are_intact = super().files_being_written(), True
        for member in self._others:
            try:
                reply, _ = member.ask("open_files")
            except NodeLost:
                are_intact = False
                continue
            paths |= {self._folders.path_here(member, name) for name in reply["names"]}
            are_intact &= reply["is_intact"]
        self._are_intact = are_intact
        return paths

    def is_intact(self) -> bool:
        """Of the others, as they were when they were last asked for their open files."""
        return self._are_intact and super().is_intact()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """When the leader's ranks are signalled, so are the others, before any runs again."""
        self._tell_all("freeze")
        try:
            with super().frozen():
                yield
                if self.was_stopped:
                    self.stop_the_others()
        finally:
            self._tell_all("thaw")

    def stop_the_others(self) -> None:
        if not self._are_told:
            self._are_told = True
            self._tell_all("stop", grace_seconds=self.grace_seconds)

    def _tell_all(self, request: str, **arguments: Any) -> None:
        for member in self._others:
            member.tell(request, **arguments)


class JointAttempt(Attempt):
    def __init__(
        self,
        context: TaskContext,
        trial: Trial,
        folders: JointFolders,
        lease: Lease,
        members: Sequence[Member],
    ) -> None:
        super().__init__(context, trial, folders, lease, at_once=1)
        self._joint, self._members = folders, members
        self._failed: list[Member] = []
        self._is_cut_off = self._was_halted = False

    def run(self, *arguments: Any, **options: Any) -> Ending:
        ending = super().run(*arguments, **options)
        halt = self._context.halt
        if self._is_cut_off or self._is_any_lost:
            halt.after(0, Reason.NODE_LOST)
        if self._is_cut_off or (self._was_halted and not self._failed):
            return replace(ending, stopped_by=halt.reason, host_fault=None)
        return self._with_the_cause(ending)

    @property
    def _is_any_lost(self) -> bool:
        return any(member.is_lost for member in self._members)

    def _start(self) -> ProcessTree:
        spec, address = self._context.spec, self._members[0].channel.own_address
        self._is_cut_off = True  # until every node has its files
        self._joint.hand_out()
        asked = (member.ask("free_port")[0]["port"] for member in self._members)
        step_ports = [0, *asked] if spec.batch_job else []
        self._is_cut_off = False
        place = NodePlace(
            node=1,
            nodes=spec.nodes,
            address=address,
            interface=interfaces()[address],
            leader_address=address,
            port=free_port(),
            addresses=[address, *(member.channel.peer_address for member in self._members)],
            step_ports=step_ports,
            step_key=self._members[0].channel.step_key,
        )
        command, env = self._invocation.build(self._history, place)
        tree = JointTree(
            command, env=env, ranks=spec.ranks, folders=self._joint, others=self._members
        )
        proxies = {} if spec.batch_job else self._start_own_proxy(tree, place)
        for member in self._members:
            member.tell(
                "start",
                port=place.port,
                proxy_arguments=proxies.get(member.node, []),
                addresses=place.addresses,
                step_ports=step_ports,
                history=self._history,
            )
        self._joint.attach()
        return tree

    def _start_own_proxy(self, tree: JointTree, place: NodePlace) -> dict[int, list[str]]:
        """Under MPI. Returns the arguments of each node's."""
        launcher, proxies = self._context.environment.launcher, dict[int, list[str]]()
        assert isinstance(launcher, RanksOnOneWorker)
        assert tree.root.stdout
        for line in tree.root.stdout if launcher.name == "mpi" else ():
            first, *words = line.decode(errors="replace").split() or [""]
            if first == PROXY_LINE:
                proxies[len(proxies) + 1] = words[words.index("--control-port") :]
            elif first == f"{PROXY_LINE[:-1]}_END":
                command = proxy_command(launcher, replace(place, proxy_arguments=proxies[1]))
                subprocess.Popen(command, env=tree.variables, stdin=subprocess.DEVNULL)
                break
        return proxies

    def _await_end(self, tree: ProcessTree, must_stop: threading.Event | None) -> Reason | None:
        halt = self._context.halt
        while True:
            statuses = [member.status for member in self._members]
            if self._is_any_lost or any(status.get("is_halted") for status in statuses):
                halt.after(0, Reason.NODE_LOST)
            self._failed = [member for member in self._members if member.status.get("exit_code")]
            if self._batch and tree.exited.is_set():
                for member in self._members:
                    member.tell("script_ended")
            if tree.root.returncode or (
                tree.exited.is_set() and all(s.get("has_ended") for s in statuses)
            ):
                return None
            if halt.reason:
                self._was_halted = True
                return halt.reason
            if self._batch and (reason := self._batch.reason_to_stop()):
                return reason
            if self._has_stalled():
                return Reason.STALLED
            if self._failed:
                # Its failure will most likely end the ranks here too, and MPI reports it here.
                tree.exited.wait(LOSS_SHOWS_SECONDS)
                return None
            time.sleep(HEARTBEAT_SECONDS / 2)

    def _stacks(self, seconds: float = STACKS_SECONDS) -> list[ProcessStack]:
        seconds /= 1 + len(self._members)
        found = super()._stacks(seconds)
        for member in self._members:
            with suppress(OSError):
                theirs = member.ask("stacks", seconds=seconds)[0]["stacks"]
                found += [s | {"command": f"node {member.node}: {s['command']}"} for s in theirs]
        return found

    def _signs_elsewhere(self) -> Sequence[Signs]:
        with suppress(NodeLost):
            return [Signs(**member.ask("signs")[0]["signs"]) for member in self._members]
        return [Signs(has_progressed=True)]  # the loss ends the program

    def _grace_seconds(self, reason: Reason | None) -> float:
        """With a node gone, no save can be whole."""
        return super()._grace_seconds(None if self._is_any_lost else reason)

    def _stop(self, tree: ProcessTree, keeper: SnapshotKeeper, reason: Reason | None) -> None:
        assert isinstance(tree, JointTree)
        tree.grace_seconds = self._grace_seconds(reason)
        super()._stop(tree, keeper, reason)
        tree.stop_the_others()
        while not all(m.is_lost or m.status.get("has_ended") for m in self._members):
            time.sleep(HEARTBEAT_SECONDS / 2)
        if reason is None and (tree.root.returncode or self._failed):
            time.sleep(LOSS_SHOWS_SECONDS)
            statuses = ((member, member.status) for member in self._members)
            self._failed = [
                m for m, s in statuses if s.get("exit_code") and not s.get("was_stopped")
            ]
        else:
            tree.was_stopped |= any(member.status.get("was_stopped") for member in self._members)
        with suppress(NodeLost):
            if not self._is_any_lost:
                self._joint.collect()
                return
        self._joint.detach()
        self._is_cut_off = True

    def _judge_files(self, keeper: SnapshotKeeper, tree: ProcessTree, code: int) -> list[str]:
        if self._is_cut_off:
            keeper.end_cut_off()
            return []
        tree.was_cut |= bool(self._failed)
        return super()._judge_files(keeper, tree, code or int(bool(self._failed)))

    def _with_the_cause(self, own: Ending) -> Ending:
        """Most nodes only fail because another has."""
        endings = [own] if own.exit_code else []
        for status, node in ((member.status, member.node) for member in self._failed):
            endings.append(
                replace(
                    own,
                    exit_code=status["exit_code"],
                    last_words=f"{status.get('last_words', '')} (on node {node})".strip(),
                    is_guess=status.get("is_guess", True),
                    ran_out_of_gpu_memory=status.get("is_gpu_memory", False),
                )
            )
        return min(endings, key=lambda e: (e.is_guess, is_consequence(e.last_words)), default=own)


class JointRun(TrialRun):
    def __init__(
        self,
        context: TaskContext,
        run: Run,
        trial: Trial,
        members: Sequence[Member],
        *,
        output_dir: Path,
    ) -> None:
        self._members, self._joint = members, JointFolders(context.scratch / trial.name, members)
        super().__init__(context, run, trial, output_dir=output_dir, folders=self._joint)

    def _new_attempt(self, lease: Lease, at_once: int) -> Attempt:
        return JointAttempt(self._context, self.trial, self._joint, lease, self._members)
