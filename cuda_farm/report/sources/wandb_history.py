"""What `wandb.log` was given, from the file that Weights & Biases keeps of each run."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from cuda_farm.report.sources.source import MAX_RECORD_BYTES, GrowingFile, Report

# It is a LevelDB log: blocks that hold the pieces of records, each after a checksum, its length
# and its kind. A record is a protobuf message.
_MAGIC, _FILE_HEADER_BYTES, _BLOCK_BYTES = b":W&B", 7, 2**15
_PIECE, _LAST_PIECES = struct.Struct("<IHB"), (1, 4)
# The numbers of the fields that are read: of a record, of its history, and of an item in that.
_HISTORY, _ITEM = 2, 1
_KEY, _NESTED_KEY, _INTEGER, _NUMBER, _JSON = 1, 2, 5, 6, 16


class WandbHistory(GrowingFile):
    @staticmethod
    def may_hold_metrics(name: str) -> bool:
        return name.endswith(".wandb")

    def _read_on(self, file: IO[bytes], report: Report, *, end: int, is_whole: bool) -> None:
        from google.protobuf.message import DecodeError

        if not self.offset and end >= _FILE_HEADER_BYTES:
            self.has_no_metrics = not file.read(_FILE_HEADER_BYTES).startswith(_MAGIC)
            self.offset = _FILE_HEADER_BYTES
        while (
            self.offset
            and not self.has_no_metrics
            and (record := _next_record(file, end)) is not None
        ):
            self.offset = file.tell()
            with suppress(DecodeError, TypeError):
                histories = (data for number, data in _fields(record) if number == _HISTORY)
                row = dict(pair for history in histories for pair in _numbers(history))
                for name in (name for name in row if "_step" in row and not name.startswith("_")):
                    report(name, row["_step"], row[name])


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
        with suppress(KeyError, ValueError):
            if _NUMBER in last:
                yield name, struct.unpack("<d", struct.pack("<Q", last[_NUMBER]))[0]
            elif _INTEGER in last:
                yield name, float(ZigZagDecode(last[_INTEGER]))
            else:
                yield name, float(last[_JSON])
