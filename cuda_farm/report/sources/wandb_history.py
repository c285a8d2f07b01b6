"""What `wandb.log` and `run.summary` were given, from the file that W&B keeps of each run."""

import json
import math
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

from cuda_farm.report.sources.cells import cells_in
from cuda_farm.report.sources.source import MAX_RECORD_BYTES, GrowingFile, Place, Report, Reports

# It is a LevelDB log: blocks that hold the pieces of records, each after a checksum, its length
# and its kind. A record is a protobuf message.
_MAGIC, _FILE_HEADER_BYTES, _BLOCK_BYTES = b":W&B", 7, 2**15
_PIECE, _LAST_PIECES = struct.Struct("<IHB"), (1, 4)
# The numbers of the fields that are read: of a record, of its history or summary, and of an item.
_HISTORY, _SUMMARY, _DEFINITION, _ITEM = 2, 3, 12, 1
_KEY, _NESTED_KEY, _INTEGER, _NUMBER, _JSON = 1, 2, 5, 6, 16
# Of what `define_metric` was given: the name, the kinds of summary, and two of those.
_NAME, _KINDS, _EXTREMES = 1, 7, {1: min, 2: max}


class WandbHistory(GrowingFile):
    title = "wandb"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.finals: dict[str, float] = {}  # its summary, where that isn't what was last logged
        self._extremes: dict[str, list[Callable[[float, float], float]]] = {}

    @staticmethod
    def may_hold_metrics(name: str) -> bool:
        return name.endswith(".wandb") and "/latest-run/" not in name  # a link to another

    def _read_on(self, file: IO[bytes], reports: Reports, *, end: int, is_whole: bool) -> None:
        from google.protobuf.message import DecodeError

        if not self.offset and end >= _FILE_HEADER_BYTES:
            self.offset = _FILE_HEADER_BYTES
            if not file.read(_FILE_HEADER_BYTES).startswith(_MAGIC):
                self.has_no_metrics, self.problem = True, "it isn't in the format of W&B"
                return
        while self.offset and (record := _next_record(file, end)) is not None:
            self.offset = file.tell()
            with suppress(DecodeError, TypeError):
                for number, data in _fields(record):
                    if number == _HISTORY:
                        self._take_row(dict(_numbers(data)), reports(Place()))
                    elif number == _SUMMARY:
                        self.finals |= {n: v for n, v in _numbers(data) if not n.startswith("_")}
                    elif number == _DEFINITION:
                        self._define(dict(_fields(data)))

    def _take_row(self, row: dict[str, float], report: Report) -> None:
        for name, value in row.items() if "_step" in row else ():
            if name.startswith("_"):
                continue
            report(name, row["_step"], value, row.get("_timestamp", 0))
            self.finals.pop(name, None)  # as a summary follows what is logged after it
            for pick in self._extremes.get(name, ()) if math.isfinite(value) else ():
                key = f"{name}.{pick.__name__}"
                self.finals[key] = pick(self.finals.get(key, value), value)

    def _define(self, definition: dict[int, Any]) -> None:
        kinds = dict(_fields(definition.get(_KINDS, b"")))
        name = definition.get(_NAME, b"").decode(errors="replace")
        self._extremes[name] = [pick for number, pick in _EXTREMES.items() if kinds.get(number)]


def _next_record(file: IO[bytes], end: int) -> bytes | None:
    """None if it isn't whole yet, and empty if it is too long to be a row of metrics."""
    record = b""
    while True:
        if (left_in_block := -file.tell() % _BLOCK_BYTES) < _PIECE.size:
            file.seek(file.tell() + left_in_block)
        if file.tell() + _PIECE.size > end:
            return None
        _, length, kind = _PIECE.unpack(file.read(_PIECE.size))
        if file.tell() + length > end:
            return None
        record = (record + file.read(length))[:MAX_RECORD_BYTES]
        if kind in _LAST_PIECES:
            return record if len(record) < MAX_RECORD_BYTES else b""


def _fields(message: bytes) -> list[tuple[int, Any]]:
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    return [(each.field_number, each.data) for each in UnknownFieldSet(Empty.FromString(message))]


def _numbers(history: bytes) -> Iterator[tuple[str, float]]:
    from google.protobuf.internal.wire_format import ZigZagDecode

    for item in (_fields(data) for number, data in _fields(history) if number == _ITEM):
        keys = (data for number, data in item if number in (_KEY, _NESTED_KEY))
        name, last = b".".join(keys).decode(errors="replace"), dict(item)
        with suppress(KeyError, ValueError, RecursionError):
            if _NUMBER in last:
                yield name, struct.unpack("<d", struct.pack("<Q", last[_NUMBER]))[0]
            elif _INTEGER in last:
                yield name, float(ZigZagDecode(last[_INTEGER]))
            elif not last[_JSON].startswith(b"{"):
                yield name, float(last[_JSON].strip(b'"'))
            elif b'"_type"' not in last[_JSON]:  # which pictures and histograms have
                cells = cells_in(json.loads(last[_JSON]))
                yield from (
                    (f"{name}.{n.replace('/', '.')}", v) for n, v in cells if type(v) is float
                )
