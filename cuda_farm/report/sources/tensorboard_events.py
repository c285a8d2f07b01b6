"""TensorBoard's event files, as PyTorch, Keras and tensorboardX write them.

TensorBoard's own messages decode them. Its loader isn't used: without TensorFlow it checks each
byte in Python, which is too slow beside a running program.
"""

import struct
from typing import IO, Any

from cuda_farm.report.sources.source import MAX_RECORD_BYTES, GrowingFile, Place, Reports

# A record is its length, that length's checksum, an event, and the event's checksum.
_HEADER, _CHECKSUM_BYTES = struct.Struct("<QI"), 4
# By TensorFlow's number for the type: its packing, and its field where it isn't packed.
_TYPES = {
    1: ("<f", "float_val"),
    2: ("<d", "double_val"),
    3: ("<i", "int_val"),
    9: ("<q", "int64_val"),
}
_MAX_EVENT_BYTES = 2**31
_PLACEHOLDER = "hp_metric"  # which Lightning always logs, as -1


class TensorBoardEvents(GrowingFile):
    title = "tensorboard"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._place: Place | None = None

    @staticmethod
    def may_hold_metrics(name: str) -> bool:
        return "tfevents" in name.rpartition("/")[2]

    def _read_on(self, file: IO[bytes], reports: Reports, *, end: int, is_whole: bool) -> None:
        from google.protobuf.message import DecodeError
        from tensorboard.compat.proto.event_pb2 import Event

        report = self._place and reports(self._place)
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            length = _HEADER.unpack(header)[0]
            after = self.offset + _HEADER.size + length + _CHECKSUM_BYTES
            if after > end:
                if length > _MAX_EVENT_BYTES:
                    self._damaged()
                return
            if length >= MAX_RECORD_BYTES:  # a picture or a graph
                self.offset = file.seek(after)
                continue
            try:
                event = Event.FromString(file.read(length + _CHECKSUM_BYTES)[:length])
            except DecodeError:
                self._damaged()
                return
            for item in event.summary.value:
                if not report:
                    # `add_hparams` opens a file of its own, with the last values at step 0.
                    is_aside = item.tag == "_hparams_/experiment"
                    self._place = Place(label="hparams" * is_aside, is_aside=is_aside)
                    report = reports(self._place)
                value = _scalar(item)
                if value is not None and not (value == -1 and item.tag == _PLACEHOLDER):
                    report(item.tag, event.step, value, event.wall_time)
            self.offset = after

    def _damaged(self) -> None:
        self.problem = f"it is damaged from byte {self.offset:,} on"


def _scalar(item: Any) -> float | None:
    if (value := item.simple_value) or item.HasField("simple_value"):
        return _as_typed(value)
    tensor = item.tensor
    is_scalar = item.metadata.plugin_data.plugin_name in ("", "scalars")
    if not is_scalar or tensor.dtype not in _TYPES or tensor.tensor_shape.dim:
        return None
    packing, field = _TYPES[tensor.dtype]
    packed = tensor.tensor_content
    values = (
        struct.unpack(packing, packed)
        if len(packed) == struct.calcsize(packing)
        else getattr(tensor, field)
    )
    return (_as_typed(values[0]) if packing == "<f" else float(values[0])) if values else None


def _as_typed(value: float) -> float:
    """0.1, where 32 bits hold 0.10000000149."""
    return value if value.is_integer() else float(f"{value:.7g}")
