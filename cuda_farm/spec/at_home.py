"""What a local task is told of the place where its command was typed."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

_PARAMETER = "AtHome"  # among MoreParameters


@dataclass(frozen=True, kw_only=True)
class AtHome:
    folder: str = ""  # that the command would run in
    # Words that run a command in the environment that it named, such as `poetry run`.
    way_in: Sequence[str] = ()
    asks_for_gpu: bool = False

    def as_parameters(self) -> dict[str, str]:
        return {_PARAMETER: json.dumps(asdict(self))}

    @classmethod
    def from_parameters(cls, values: Mapping[str, str]) -> "AtHome":
        return cls(**json.loads(values.get(_PARAMETER, "{}")))
