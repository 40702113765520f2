"""An external merge sort of Arrow tables, by their column `key`.

Sorted runs go to a temporary file in small pieces. The merge reads the pieces in order of their first keys, so every
key below the next piece's first has been read. It holds a run's worth of rows, and at most one piece of each run.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_RUN_BYTES = 16 << 20
_PIECE_BYTES = 128 << 10


@dataclass(frozen=True, order=True)
class _Piece:
    first_key: bytes
    offset: int
    size_bytes: int


class Sorter:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_RUN_BYTES)  # noqa: SIM115
        self._pieces: list[_Piece] = []
        self._unsorted: list[pa.Table] = []

    def add(self, rows: pa.Table) -> None:
        self._unsorted.append(rows)
        if sum(it.nbytes for it in self._unsorted) >= _RUN_BYTES:
            self._write_run()

    def merged(self) -> Iterator[pa.Table]:
        """All rows in order, as often as it is called. Those with one key come in one table."""
        self._write_run()
        held: list[pa.Table] = []
        read_bytes = 0
        for piece in sorted(self._pieces):
            if read_bytes >= _RUN_BYTES:
                rows = _sorted(held)
                ready = pc.sum(pc.less(rows["key"], pa.scalar(piece.first_key, pa.large_binary()))).as_py()
                held, read_bytes = [rows.slice(ready)], 0
                yield rows.slice(0, ready)
            self._file.seek(piece.offset)
            held.append(pa.ipc.open_stream(self._file.read(piece.size_bytes)).read_all())
            read_bytes += piece.size_bytes
        if held:
            yield _sorted(held)

    def close(self) -> None:
        self._file.close()

    def _write_run(self) -> None:
        if not self._unsorted:
            return
        run, self._unsorted = _sorted(self._unsorted), []
        for rows in cut(run, _PIECE_BYTES, len(run)):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, rows.schema) as writer:
                writer.write_table(rows)
            offset = self._file.tell()
            self._pieces.append(_Piece(rows["key"][0].as_py(), offset, self._file.write(sink.getvalue())))


def cut(rows: pa.Table, limit_bytes: int, limit_rows: int) -> Iterator[pa.Table]:
    """Slices in which `key` and `data` pass the limit of bytes by at most one row."""
    if not len(rows):
        return
    sizes = pc.add(pc.binary_length(rows["key"]), pc.binary_length(rows["data"])).to_numpy()
    offsets = np.cumsum(sizes) - sizes
    starts = np.flatnonzero(np.diff(offsets // limit_bytes, prepend=-1))
    for start, stop in pairwise([*starts.tolist(), len(rows)]):
        for at in range(start, stop, limit_rows):
            yield rows.slice(at, min(limit_rows, stop - at))


def _sorted(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables).combine_chunks().sort_by("key")
