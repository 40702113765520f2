"""All rows of a write, checked, encoded and sorted by key before the first is sent.

So bad data writes nothing, equal keys meet, and a slow source cannot keep a hidden table idle until it is dropped.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from withy._bulk import encoding
from withy._bulk.sorter import Sorter, cut
from withy._bulk.source import Source
from withy._bulk.types import blaming, convert, kind_of
from withy._columns import Column
from withy._errors import UniqueViolation
from withy.v1 import kv_pb2, value_pb2

_REQUEST_BYTES = 1 << 20
_BATCH_ROWS = 10_000
_BLOCK_ROWS = 100_000


class Staging:
    """Its tables have each row's `key`, its `data`, its `place` in the source, and then the values of its key.

    `data` is a stored row's body if the rows are to go `as_blocks`, and otherwise packed values.
    """

    def __init__(self, source: Source, columns: Sequence[Column], key: Sequence[str], *, as_blocks: bool) -> None:
        self._source = source
        self._columns = columns
        self._kinds = {column.name: kind_of(column.type) for column in columns}
        # If a node draws a part of the key, no two rows have the same.
        self._key = key if set(key) <= self._kinds.keys() else ()
        self._as_blocks = as_blocks
        self._id_prefix = os.urandom(8)
        self._sorter = Sorter()
        self.rows = 0

    def prepare(self) -> Iterator[bool]:
        """Reads and checks all of the source. It yields after each step, so that it can be given up."""
        for chunk in self._source.chunks():
            self._sorter.add(self._encode(chunk))
            self.rows += len(chunk)
            yield True
        for rows in self._sorter.merged() if self._key else ():
            self._refuse_duplicates(rows)
            yield True

    def blocks(self, version: int) -> Iterator[bytes]:
        """For `LoadBlock`, into a table whose definition has this version."""
        for rows in self._cut(_BLOCK_ROWS):
            bodies = encoding.joined(encoding.varint(version), rows["data"].combine_chunks())
            yield encoding.flat(encoding.joined(encoding.sized(rows["key"].combine_chunks()), encoding.sized(bodies)))

    def batches(self, condition: kv_pb2.Condition | None) -> Iterator[tuple[kv_pb2.BatchWriteRequest, pa.Table]]:
        """Puts under `condition`, with their rows for `describe`."""
        rest = kv_pb2.PutRequest(condition=condition if self._key else None).SerializeToString()
        for rows in self._cut(_BATCH_ROWS):
            packed = encoding.field(value_pb2.Row.PACKED_VALUES_FIELD_NUMBER, rows["data"].combine_chunks())
            puts = encoding.joined(encoding.field(kv_pb2.PutRequest.ROW_FIELD_NUMBER, packed), rest)
            writes = encoding.field(kv_pb2.Write.PUT_FIELD_NUMBER, puts)
            request = kv_pb2.BatchWriteRequest(column_names=list(self._kinds))
            request.MergeFromString(encoding.flat(encoding.field(request.WRITES_FIELD_NUMBER, writes)))
            yield request, rows

    def describe(self, rows: pa.Table, at: int) -> str:
        """Names a row, for people."""
        place = f"row {rows['place'][at].as_py()}"
        return f"{place}, with the key {self._describe_key(rows, at)}" if self._key else place

    def close(self) -> None:
        self._sorter.close()

    def _encode(self, chunk: pa.Table) -> pa.Table:
        arrays = {}
        for column, field, values in zip(self._columns, chunk.schema, chunk.columns, strict=True):
            with blaming(column.name):
                parts = [convert(part, field, column) for part in values.chunks]
            arrays[column.name] = pa.concat_arrays(parts)
        places = np.arange(self.rows, self.rows + len(chunk), dtype=np.int64)
        if self._key:
            keys = encoding.joined(*(encoding.key_part(arrays[name], self._kinds[name]) for name in self._key))
        else:
            keys = encoding.serial_keys(self._id_prefix, places)
        if self._as_blocks:
            others = [(arrays[name], kind) for name, kind in self._kinds.items() if name not in self._key]
            data = encoding.bodies(others, len(chunk))
        else:
            data = encoding.packed([(arrays[name], kind) for name, kind in self._kinds.items()])
        key_values = {f"key {name}": arrays[name] for name in self._key}
        return pa.table({"key": keys, "data": data, "place": places, **key_values})

    def _refuse_duplicates(self, rows: pa.Table) -> None:
        if len(rows) < 2:
            return
        at = pc.index(pc.equal(rows["key"][:-1], rows["key"][1:]), True).as_py()
        if at >= 0:
            first, second = sorted(rows["place"][at : at + 2].to_pylist())
            key = self._describe_key(rows, at)
            raise UniqueViolation(f"rows {first} and {second} both have the key {key}; nothing was written")

    def _describe_key(self, rows: pa.Table, at: int) -> str:
        values = {name: rows[f"key {name}"][at].as_py() for name in self._key}
        return ", ".join(f"{name}={_spelled(value, self._kinds[name])}" for name, value in values.items())

    def _cut(self, limit_rows: int) -> Iterator[pa.Table]:
        for rows in self._sorter.merged():
            yield from cut(rows, _REQUEST_BYTES, limit_rows)


def _spelled(value: object, kind: str) -> str:
    if kind == "uuid" and isinstance(value, bytes):
        return str(UUID(bytes=value))
    return repr(value) if kind in ("text", "bytes") else str(value)
