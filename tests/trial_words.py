"""A trial's command line, with no job around it."""

from cuda_farm.spec.sweep_design import Passing
from cuda_farm.worker.execution.arguments import TrialWords


def fill(command, folders, values, passing=None, *, paths=None):
    return TrialWords(folders, values, paths or {}).with_options(command, passing or Passing())
