"""Arrow's IPC stream, decoded from pieces as they arrive.

pyarrow's reader pulls its bytes and would block for more. So it is asked for a batch only once all of that has come.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING

from withy._extras import extra

if TYPE_CHECKING:
    import pyarrow

# A message is a marker (4), the length of its header (4), the header as a FlatBuffers table, and a body.
_PREFIX_BYTES = 8
_KIND_FIELD = 1
_BODY_LENGTH_FIELD = 3
_RECORD_BATCH = 3


class BatchDecoder:
    def __init__(self) -> None:
        self._ipc = extra("pyarrow.ipc", "arrow")
        self._arrived = bytearray()
        self._whole = io.BytesIO()
        """Whole messages that the reader has yet to read."""
        self._reader: pyarrow.RecordBatchReader | None = None

    def feed(self, piece: bytes) -> Iterator[pyarrow.RecordBatch]:
        """The batches that `piece` completes."""
        self._arrived += piece
        while message := _first_message(self._arrived):
            kind, size = message
            self._whole.write(self._arrived[:size])
            del self._arrived[:size]
            if kind == _RECORD_BATCH:
                yield self._read_batch()

    def _read_batch(self) -> pyarrow.RecordBatch:
        self._whole.seek(0)
        if self._reader is None:
            self._reader = self._ipc.open_stream(self._whole)
        batch = self._reader.read_next_batch()
        self._whole.seek(0)
        self._whole.truncate()
        return batch


def _first_message(stream: bytearray) -> tuple[int, int] | None:
    """Its kind and its size, if it is whole. The mark of the stream's end is no message."""
    header_end = _PREFIX_BYTES + int.from_bytes(stream[4:_PREFIX_BYTES], "little")
    if header_end == _PREFIX_BYTES or len(stream) < header_end:
        return None
    header = bytes(stream[_PREFIX_BYTES:header_end])
    size = header_end + _field(header, _BODY_LENGTH_FIELD, "<q")
    return (_field(header, _KIND_FIELD, "<B"), size) if len(stream) >= size else None


def _field(header: bytes, number: int, form: str) -> int:
    """A scalar of the root table, which is 0 if it is left out."""

    def read(form: str, at: int) -> int:
        return int(struct.unpack_from(form, header, at)[0])

    table = read("<I", 0)
    vtable = table - read("<i", table)
    slot = 4 + 2 * number
    offset = read("<H", vtable + slot) if slot < read("<H", vtable) else 0
    return read(form, table + offset) if offset else 0
