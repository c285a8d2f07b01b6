"""Gives a program that has failed on what was restored one more start, with less of it."""

import re
from collections.abc import Callable

from cuda_farm.core.console import say
from cuda_farm.core.layout import FAILED_CHECKPOINT
from cuda_farm.store.objects import Damaged
from cuda_farm.store.retry import with_retries
from cuda_farm.worker.checkpoints.hook_link import KEPT
from cuda_farm.worker.checkpoints.keeper import SnapshotKeeper
from cuda_farm.worker.checkpoints.resumption import described
from cuda_farm.worker.scheduling.context import TaskContext
from cuda_farm.worker.scheduling.ending import Ending

# A program that fails sooner than this, having saved nothing, may have failed on its checkpoint.
AT_ONCE_SECONDS = 120
USAGE_ERROR = 2
# How a program that can't continue refuses what an earlier start of it has left.
_REFUSES_LEFTOVERS = re.compile("FileExistsError|File exists|already exists|not empty")
# How one that was told to resume fails, if what passed for its checkpoint was only prepared data.
_LACKS_ITS_SAVE = re.compile("FileNotFoundError|No such file")
_RESTORING = "restoring a checkpoint"
_NO_FURTHER = "That got no further, so the newer checkpoint stays the one to resume."


class SecondStart:
    def __init__(
        self,
        context: TaskContext,
        keeper: SnapshotKeeper,
        run_program: Callable[[], Ending],
        *,
        label: str,
    ) -> None:
        self._context, self._keeper, self._run_program = context, keeper, run_program
        self._label = label

    def after(self, first: Ending) -> Ending:
        """The ending that counts, which is `first` unless another start does better."""
        if not self._may_be_for_its_save(first):
            return first
        if self._keeper.hooks.has_failed_to_load:
            return self._without_the_hooks_save()
        if first.seconds >= AT_ONCE_SECONDS:
            return first
        refuses_leftovers = bool(_REFUSES_LEFTOVERS.search(first.last_words))
        lacks_its_save = self._context.spec.on_resume and _LACKS_ITS_SAVE.search(first.last_words)
        can_fall_back = self._keeper.can_fall_back
        if (refuses_leftovers or lacks_its_save) and can_fall_back(to_the_beginning=True):
            return self._from_an_earlier_save(first, to_the_beginning=True)
        if not refuses_leftovers and can_fall_back(to_the_beginning=False):
            return self._from_an_earlier_save(first, to_the_beginning=False)
        return first

    def _may_be_for_its_save(self, ending: Ending) -> bool:
        has_other_cause = (
            ending.stopped_by
            or ending.host_fault
            or ending.is_refusal
            or ending.was_terminated
            or ending.ran_out_of_gpu_memory
            or ending.ran_out_of_ram
            or self._context.halt.reason
        )
        return ending.exit_code not in (0, USAGE_ERROR) and not has_other_cause

    def _without_the_hooks_save(self) -> Ending:
        keeper, link = self._keeper, self._keeper.hooks
        link.set_aside_unloadable()
        self._say(f"It failed while its framework loaded the save. {KEPT} Trying once without it.")
        with_retries(keeper.put_back, what=_RESTORING)
        keeper.start_again()
        ending = self._run_program()
        if ending.exit_code and link.take_back_unloadable():
            self._say(_NO_FURTHER)
        return ending

    def _from_an_earlier_save(self, first: Ending, *, to_the_beginning: bool) -> Ending:
        keeper = self._keeper
        try:
            with_retries(
                lambda: keeper.fall_back(to_the_beginning=to_the_beginning), what=_RESTORING
            )
        except Damaged as error:
            self._say(f"The checkpoint before this one can't be used: {error}.")
        else:
            self._say(self._about_falling_back(to_the_beginning=to_the_beginning))
            ending = self._run_program()
            if not ending.exit_code or keeper.has_saved_since_start or keeper.hooks.is_saving:
                return ending
            self._say(_NO_FURTHER)
            # The refusal is no reason any longer, since it got past that.
            if ending.stopped_by or to_the_beginning:
                first = ending
        with_retries(keeper.undo_fall_back, what=_RESTORING)
        return first

    def _about_falling_back(self, *, to_the_beginning: bool) -> str:
        keeper = self._keeper
        if to_the_beginning and keeper.has_checkpoint:
            return "It refuses the files that it had left, so it gets them back once it trains."
        start = described(keeper.note) if keeper.has_checkpoint else "the beginning"
        cause = (
            "the files that it had left, which are"
            if to_the_beginning
            else "its checkpoint, which is"
        )
        return (
            f"It failed at once on {cause} kept as {FAILED_CHECKPOINT}/. Trying once from {start}."
        )

    def _say(self, line: str) -> None:
        say(self._label + line)
