"""What the client tells a worker about the files and folders that a job names."""

from typing import Literal, TypedDict

# When a host uses its own file or folder of that path. With `always`, none has been sent.
InPlace = Literal["always", "if there", "if same", "never"]
# As its option's name suggests.
Role = Literal["input", "output", "cache"]


class NamedPath(TypedDict):
    texts: list[str]  # how it is written as an absolute path
    at_home: str
    place: str  # where each trial has it, from the top of the code. Empty for nowhere.
    in_place: InPlace
    listing: str  # for `if same`, the hash of its names, sizes and times
    role: Role
