"""The data that is to be written, as Arrow tables of a bounded size, and the columns that it goes into."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from withy._bulk.types import blaming, natural_type, stored_type
from withy._columns import Column, Default
from withy._errors import ColumnNotFound, InvalidArgument

_CHUNK_BYTES = 4 << 20
_CHUNK_ROWS = 65_536
# Each batch takes memory that its size does not show.
_CHUNK_BATCHES = 1_024


class Source:
    def __init__(self, data: Any) -> None:
        pandas = sys.modules.get("pandas")
        if pandas is not None and isinstance(data, pandas.DataFrame):
            from withy._bulk.frames import table_of

            data = table_of(data)
        if isinstance(data, pa.Table):
            data = data.to_reader()
        if not hasattr(data, "__arrow_c_stream__"):
            raise InvalidArgument(f"write takes a DataFrame, or a table or reader of Arrow, not {type(data).__name__}")
        try:
            self._reader = data if isinstance(data, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(data)
        except pa.ArrowInvalid as cause:
            raise InvalidArgument(f"this {type(data).__name__} is no table: {cause}") from None
        self.schema: pa.Schema = self._reader.schema
        names = self.schema.names
        if not names:
            raise InvalidArgument("the data has no column")
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InvalidArgument(f"the data has two columns named {repeated[0]}")

    def chunks(self) -> Iterator[pa.Table]:
        """Large batches are cut and small ones joined. None is empty."""
        held: list[pa.RecordBatch] = []
        held_bytes = held_rows = 0
        for batch in self._reader:
            row_bytes = _size_bytes(batch) // max(len(batch), 1) + 1
            step = max(1, min(_CHUNK_ROWS, _CHUNK_BYTES // row_bytes))
            for start in range(0, len(batch), step):
                held.append(batch.slice(start, step))
                held_bytes += row_bytes * len(held[-1])
                held_rows += len(held[-1])
                if held_bytes >= _CHUNK_BYTES // 2 or held_rows >= _CHUNK_ROWS or len(held) >= _CHUNK_BATCHES:
                    yield pa.Table.from_batches(held)
                    held, held_bytes, held_rows = [], 0, 0
        if held:
            yield pa.Table.from_batches(held)

    def new_columns(self, key: Sequence[str], types: Mapping[str, str]) -> list[Column]:
        """Those of a table that is made for the data."""
        self._require([*key, *types])
        columns = []
        for field in self.schema:
            with blaming(field.name):
                type_name = types[field.name].replace(" ", "") if field.name in types else natural_type(field)
                stored_type(type_name)
            if type_name == "json" and field.name in key:
                raise InvalidArgument(f"column {field.name} is json, which a key cannot be")
            columns.append(Column(field.name, type_name, not_null=field.name in key))
        return columns

    def columns_in(self, stored: Sequence[Column], key: Sequence[str], types: Mapping[str, str]) -> list[Column]:
        """Those of a table that exists which the data has, in the data's order."""
        by_name = {it.name: replace(it, not_null=it.not_null or it.name in key) for it in stored}
        self._require([*(name for name in key if by_name[name].default is not Default.UUID), *types])
        self._require([it.name for it in stored if it.not_null and it.default is None])
        for name in self.schema.names:
            if name not in by_name:
                raise ColumnNotFound(f"the table has no column {name}")
            if name in types and types[name].replace(" ", "") != by_name[name].type:
                raise InvalidArgument(f"column {name} exists as {by_name[name].type}, not as {types[name]}")
        return [by_name[name] for name in self.schema.names]

    def _require(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self.schema.names:
                raise ColumnNotFound(f"the data has no column {name}")


def _size_bytes(batch: pa.RecordBatch) -> int:
    try:
        return int(batch.nbytes)
    except pa.ArrowTypeError:
        # pyarrow 18 cannot tell which part of its buffers a view of strings uses.
        return int(batch.get_total_buffer_size())
