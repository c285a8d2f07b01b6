"""What a bundle's own program tells the runtime and the client. It must run on Python 3.10."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

# The exit code for bad input. The last line that the program printed is the whole reason.
REFUSED = 65
STOPS_EARLY_VARIABLE = "CUDA_FARM_STOPS_EARLY"


@dataclass(kw_only=True)
class Details:
    """What the report shows of a trial, beyond its metrics."""

    facts: dict[str, str]
    # Where the time of this start of the program went. The runtime adds start-up as the rest.
    seconds: dict[str, float] = field(default_factory=dict)
    earlier_steps: dict[str, float] = field(default_factory=dict)  # seconds, by the job's step
    curve: Sequence[tuple[int, float]] = ()  # by step
    curve_title: str = "While training"
    curve_of: str = ""  # the logged metric that `curve` repeats, which then isn't drawn too
    pictures: dict[str, str] = field(default_factory=dict)  # captions, by the JPEG file's name
    clip: str = ""
    best_files: Sequence[str] = ()  # the best trial's are copied to the top of the output folder
    gpu_unneeded: str = ""  # why it left a GPU alone


def parameters_in(arguments: Iterable[str]) -> dict[str, str]:
    """A step gets each parameter as one NAME=VALUE argument."""
    return dict(word.partition("=")[::2] for word in arguments)
