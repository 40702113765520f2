"""Writing a DataFrame or Arrow data: as blocks into a new table that is hidden until whole, or else as batches of puts.

Reading and encoding are offloaded step by step, so they hold up no event loop, and end soon after a cancellation.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from withy._channel import Method
from withy._columns import column_from, column_messages
from withy._errors import (
    ConditionFailed,
    Error,
    InvalidArgument,
    OutcomeUnknown,
    TableNotFound,
    UniqueViolation,
    Unreachable,
    WriteStopped,
)
from withy._extras import extra
from withy._keys import KeyVersion
from withy._layout import PARTITIONINGS, Partitioning, partitioning_of
from withy._values import chosen
from withy.aio import _batch, _levels, _runtime
from withy.aio._retry import Caller, new_request_id
from withy.aio._table import CREATE_TABLE, DROP_TABLE, GET_TABLE
from withy.v1 import catalog_pb2, kv_pb2

if TYPE_CHECKING:
    import pandas

    from withy._bulk.source import Source
    from withy._bulk.staging import Staging

OnDuplicate: TypeAlias = Literal["error", "skip", "replace"]

_LOAD_BLOCK = Method("Kv/LoadBlock", kv_pb2.LoadBlockResponse)
_PUBLISH = Method("Catalog/PublishTables", catalog_pb2.PublishTablesResponse)
_IF_ABSENT = kv_pb2.Condition(exists=False)
_CONDITIONS = {"error": _IF_ABSENT, "skip": _IF_ABSENT, "replace": None}


class ArrowStream(Protocol):
    """Such as a `Table`, a `RecordBatch` or a `RecordBatchReader` of pyarrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


async def write(
    caller: Caller,
    name: str,
    data: pandas.DataFrame | ArrowStream,
    key: Sequence[str],
    partition: Partitioning | None,
    types: Mapping[str, str],
    on_duplicate: OnDuplicate,
) -> int:
    chosen("on_duplicate", on_duplicate, _CONDITIONS)
    partitioning = None if partition is None else chosen("partition", partition, PARTITIONINGS)
    source = await _runtime.offload(_source_of, data)
    stored = await _stored(caller, name)
    if stored is None:
        await _levels.require(caller, _levels.HIDDEN_TABLES)
        columns = source.new_columns(key, types)
    else:
        _check_layout(stored, key, partition)
        key = stored.key
        columns = source.columns_in([column_from(column) for column in stored.columns], key, types)

    from withy._bulk.staging import Staging

    with closing(Staging(source, columns, key, as_blocks=stored is None)) as staging:
        steps = staging.prepare()
        while await _runtime.offload(next, steps, False):
            pass
        if stored is not None:
            return await _put_all(caller.holding([KeyVersion.of(stored)]), name, staging, on_duplicate)
        definition = catalog_pb2.Table(name=name, columns=column_messages(columns), key=key, partitioning=partitioning)
        await _create(caller, definition, staging)
        return staging.rows


def _source_of(data: object) -> Source:
    extra("pyarrow", "arrow")
    extra("numpy", "arrow")
    from withy._bulk.source import Source

    return Source(data)


async def _stored(caller: Caller, name: str) -> catalog_pb2.Table | None:
    """The table of an import counts as none. It was most likely cut off, and a new one takes its place."""
    try:
        table = await caller.call(GET_TABLE, catalog_pb2.GetTableRequest(name=name))
    except TableNotFound:
        return None
    return None if table.load.kind == catalog_pb2.Load.IMPORT else table


def _check_layout(stored: catalog_pb2.Table, key: Sequence[str], partition: Partitioning | None) -> None:
    if key and list(key) != list(stored.key):
        raise InvalidArgument(f"table {stored.name} exists with the key {list(stored.key)}, not {list(key)}")
    if partition not in (None, partitioning_of(stored)):
        raise InvalidArgument(f"table {stored.name} exists with the partition {partitioning_of(stored)!r}")


async def _create(caller: Caller, definition: catalog_pb2.Table, staging: Staging) -> None:
    definition.load.CopyFrom(catalog_pb2.Load(kind=catalog_pb2.Load.IMPORT, id=new_request_id()))
    request = catalog_pb2.CreateTableRequest(table=definition, request_id=new_request_id())
    try:
        table = await caller.call(CREATE_TABLE, request, writes=True)
    except OutcomeUnknown as error:
        # If it was made, it is hidden, and goes away by itself.
        raise Unreachable(f"table {definition.name} could not be made: {error}") from error
    try:
        blocks = staging.blocks(table.version)
        while block := await _runtime.offload(next, blocks, b""):
            # A block may be sent twice, and nobody sees it yet, so its outcome is never in doubt.
            await caller.call(
                _LOAD_BLOCK, kv_pb2.LoadBlockRequest(table=table.name, hidden_table_id=table.id, rows=block)
            )
        publish = catalog_pb2.PublishTablesRequest(table_ids=[table.id], request_id=new_request_id())
        await caller.call(_PUBLISH, publish, writes=True)
    except BaseException:
        await _runtime.finish(_drop_hidden, caller, table)
        raise
    caller.opened[table.name] = KeyVersion.of(table)


async def _drop_hidden(caller: Caller, table: catalog_pb2.Table) -> None:
    """A table that was published stays. If this fails, the cluster drops a hidden one by itself."""
    request = catalog_pb2.DropTableRequest(name=table.name, hidden_table_id=table.id, request_id=new_request_id())
    with suppress(Error):
        await caller.call(DROP_TABLE, request, writes=True)


async def _put_all(caller: Caller, table: str, staging: Staging, on_duplicate: OnDuplicate) -> int:
    written = 0
    batches = staging.batches(_CONDITIONS[on_duplicate])
    while batch := await _runtime.offload(lambda: next(batches, None)):
        request, rows = batch
        request.table = table
        request.request_id = new_request_id()
        results = await _batch.send(caller, request)
        failures = {at: result for at, result in enumerate(results) if isinstance(result, Error)}
        written += len(results) - len(failures)
        if on_duplicate == "skip":
            failures = {at: error for at, error in failures.items() if not isinstance(error, ConditionFailed)}
        if failures:
            # A row in doubt comes first, or the count would pass for exact.
            at = min(failures, key=lambda at: not isinstance(failures[at], OutcomeUnknown))
            raise _stopped(table, written, staging.describe(rows, at), failures[at])
    return written


def _stopped(table: str, written: int, row: str, failure: Error) -> WriteStopped:
    if isinstance(failure, ConditionFailed):
        failure = UniqueViolation("the key is taken; on_duplicate may be 'skip' or 'replace'")
        failure.table = table
    stopped = WriteStopped(f"the write to table {table} stopped with {written} rows written, at {row}: {failure}")
    stopped.written = written
    stopped.__cause__ = stopped.failure = failure
    return stopped
