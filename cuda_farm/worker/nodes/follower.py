"""A node other than the first. It runs its own job's command, when the leader says so.

For a batch script, it takes the steps of that script's `srun` instead.
"""

import shutil
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from cuda_farm.core.file_kinds import may_be_saved
from cuda_farm.core.files import Version
from cuda_farm.spec.sweep import Trial
from cuda_farm.store.objects import set_mode_and_time
from cuda_farm.worker.channel import Channel, Message
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.execution.across_nodes import NodePlace
from cuda_farm.worker.execution.processes import ProcessTree, send
from cuda_farm.worker.execution.program_log import ProgramLog
from cuda_farm.worker.execution.stopping import stop_tree
from cuda_farm.worker.execution.usage import Footprint
from cuda_farm.worker.nodes.interfaces import free_port, interfaces
from cuda_farm.worker.nodes.member import Status
from cuda_farm.worker.scheduling.attempt import LEFTOVER_GRACE_SECONDS
from cuda_farm.worker.scheduling.batch_start import slurm_folder
from cuda_farm.worker.scheduling.context import TaskContext
from cuda_farm.worker.scheduling.invocation import Invocation
from cuda_farm.worker.scheduling.packer import Lease
from cuda_farm.worker.scheduling.restarts import History
from cuda_farm.worker.slurm.allocation import ENDED
from cuda_farm.worker.watching.trial_watch import TrialWatch

POLL_SECONDS = 0.02


class Follower:
    """It answers from the start, so that the leader waits while this node installs its packages."""

    def __init__(self, channel: Channel, *, node: int, nodes: int) -> None:
        self._channel, self._node, self._nodes = channel, node, nodes
        self._context: TaskContext | None = None
        self._status, self._restored = Status(), dict[str, Version]()
        self._tree: ProcessTree | None = None
        self._grace_seconds: float | None = None  # set when the program must stop
        self._is_done, self._is_over = threading.Event(), False
        threading.Thread(target=self._serve, daemon=True).start()

    def follow(self, context: TaskContext, trial: Trial, lease: Lease) -> bool:
        """Returns whether the run is over, or else must start again with all its nodes."""
        self._folders = TrialFolders(context.scratch / trial.name)
        self._folders.work = context.environment.work_folders.take()
        context.named.lay_out(self._folders.work)
        self._invocation = Invocation(context, trial, self._folders, lease, 1)
        self._context, self._cards, self._name = context, list(lease.mib_by_card), trial.name
        self._status["is_ready"] = True
        while not self._is_done.wait(POLL_SECONDS):
            self._status["is_halted"] = bool(context.halt.reason)
        self._grace_seconds = LEFTOVER_GRACE_SECONDS
        while self._tree and not self._status.get("has_ended"):
            time.sleep(POLL_SECONDS)
        return self._is_over

    def _serve(self) -> None:
        try:
            with suppress(OSError):  # the leader has gone
                while not self._is_done.is_set():
                    message, self._content = self._channel.receive()
                    self._answer(message)
        finally:
            self._is_done.set()
            self._channel.close()

    def _answer(self, message: Message) -> None:
        handler: Callable[..., Message | None] = getattr(self, f"_on_{message.pop('request')}")
        self._reply_content = b""
        try:
            reply = handler(**message) or {}
        except OSError as error:
            reply = {"error": error.strerror or str(error), "errno": error.errno}
        self._channel.send(reply | {"status": dict(self._status)}, self._reply_content)

    def _on_status(self) -> None:
        """Every reply has it."""

    def _on_leave(self, is_over: bool) -> None:
        self._is_over = is_over
        self._is_done.set()

    def _on_clear(self) -> None:
        self._folders.clear()
        self._folders.log.unlink(missing_ok=True)

    def _on_write(self, name: str, offset: int, mtime_ns: int, mode: int) -> None:
        (path := self._path(name)).parent.mkdir(parents=True, exist_ok=True)
        if offset:
            path.chmod(0o600)
        with path.open("ab" if offset else "wb") as file:
            file.write(self._content)
        set_mode_and_time(path, {"mtime_ns": mtime_ns, "mode": mode})

    def _on_link(self, name: str, target: str) -> None:
        (path := self._path(name)).parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target)

    def _on_remove(self, name: str) -> None:
        shutil.rmtree(self._path(name), ignore_errors=True)

    def _on_scan(self, only_watched: bool) -> Message:
        """What has changed here since the leader handed out its files."""
        now_ns = time.time_ns()
        files = self._folders.watched() if only_watched else self._folders.changes().files
        changed = {name: v for name, v in files.items() if self._restored.get(name) != v}
        deleted = [n for n in self._restored.keys() - files if not only_watched or may_be_saved(n)]
        return {"now_ns": now_ns, "files": changed, "deleted": deleted}

    def _on_read(self, name: str, offset: int, count: int) -> Message:
        with (path := self._path(name)).open("rb") as file:
            file.seek(offset)
            self._reply_content = file.read(count)
        return {"version": Version.of(path.stat())}

    def _on_open_files(self) -> Message:
        tree, folders = self._tree, self._folders
        assert tree
        paths = tree.files_being_written()
        is_intact = tree.is_intact() or tree.root.returncode == 0
        is_in_work = folders.work and any(p.is_relative_to(folders.work.path) for p in paths)
        files = folders.watched(paths) | folders.changes(is_quick=True).files if is_in_work else {}
        names = [name for name in files if folders.locate(name) in paths]
        names += [str(p.relative_to(folders.root)) for p in paths if p.is_relative_to(folders.root)]
        return {"names": names, "is_intact": is_intact}

    def _on_free_port(self) -> Message:
        return {"port": free_port()}

    def _on_script_ended(self) -> None:
        (slurm_folder(self._folders) / ENDED).touch()

    def _on_start(
        self,
        port: int,
        proxy_arguments: list[str],
        addresses: list[str],
        step_ports: list[int],
        history: tuple[str, int],
    ) -> None:
        channel, context, work = self._channel, self._context, self._folders.work
        assert context
        assert work
        place = NodePlace(
            node=self._node,
            nodes=self._nodes,
            address=channel.own_address,
            interface=interfaces().get(channel.own_address, "lo"),
            leader_address=channel.peer_address,
            port=port,
            proxy_arguments=proxy_arguments,
            addresses=addresses,
            step_ports=step_ports,
            step_key=channel.step_key,
        )
        self._restored, self._grace_seconds = self._folders.changes().files, None
        self._status = Status(is_ready=True)
        command, env = self._invocation.build(History(*history), place)
        self._tree = tree = ProcessTree(command, env=env, cwd=work.cwd, ranks=context.spec.ranks)
        assert tree.root.stdout
        secrets, footprint = context.environment.secrets, Footprint()
        log = ProgramLog(tree.root.stdout, self._folders.log, label="", secrets=secrets)
        self._watch = TrialWatch(
            context.watching, tree, self._folders, footprint, printed=lambda: log.bytes_read
        )
        arguments = (context, tree, log, footprint)
        threading.Thread(target=self._see_to_its_end, args=arguments, daemon=True).start()

    def _on_signs(self) -> Message:
        return {"signs": vars(self._watch.own_signs())}

    def _on_stacks(self, seconds: float) -> Message:
        return {"stacks": self._watch.stacks(seconds=seconds)}

    def _on_freeze(self) -> None:
        self._signal(signal.SIGSTOP)

    def _on_thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def _on_stop(self, grace_seconds: float) -> None:
        self._grace_seconds = grace_seconds

    def _signal(self, number: int) -> None:
        """A program that is being stopped runs again once it has its signal, and not before."""
        if self._tree and self._grace_seconds is None:
            send(reversed(self._tree.members()), number)

    def _see_to_its_end(
        self, context: TaskContext, tree: ProcessTree, log: ProgramLog, footprint: Footprint
    ) -> None:
        with (
            context.sampler.watching(tree, self._cards, footprint),
            context.desk.showing(self._name, self._invocation.on_show(self._watch.vitals, tree)),
        ):
            while not tree.exited.wait(POLL_SECONDS) and self._grace_seconds is None:
                pass
            stop_tree(
                tree,
                grace_seconds=self._grace_seconds or LEFTOVER_GRACE_SECONDS,
                is_saving=lambda: False,  # the leader has chosen the moment
                is_between_saves=lambda _: True,
                root_first=False,
            )
        log.finish()
        said, code = log.reason, tree.root.returncode
        self._status |= Status(
            has_ended=True,
            exit_code=-signal.SIGKILL if code is None else code,
            was_stopped=tree.was_stopped,
            last_words=said.text,
            is_guess=said.is_guess,
            is_gpu_memory=said.is_gpu_memory,
        )

    def _path(self, name: str) -> Path:
        if name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise PermissionError(f"{name} is outside the trial's folders")
        return self._folders.locate(name)
