"""Running a `Txn`, and the optimistic loop of `modify`."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from withy._channel import Method
from withy._errors import Contended
from withy._txn import Txn, TxnOutcome
from withy._values import Key, Row, expiry_of, named_row
from withy._writes import Condition
from withy.aio import _levels, _runtime
from withy.aio._retry import Caller, conflict_backoff, new_request_id
from withy.v1 import kv_pb2

_TXN = Method("Kv/Txn", kv_pb2.TxnResponse)


async def run(caller: Caller, *parts: Txn) -> TxnOutcome:
    request = kv_pb2.TxnRequest()
    for part in parts:
        request.MergeFrom(part._request)
    if any(it.put.HasField("ttl") or it.update.HasField("expiry") for it in request.operations):
        await _levels.require(caller, _levels.EXPIRY)
    writes = not all(operation.HasField("get") for operation in request.operations)
    if writes:
        request.request_id = new_request_id()
    held = filter(None, map(caller.opened.get, _table_names(request)))
    reply = await caller.holding(held).call(_TXN, request, writes=writes)
    results = [_row(result) if result.version else None for result in reply.results]
    failed = reply.failed_condition if reply.HasField("failed_condition") else None
    return TxnOutcome(reply.committed, failed, reply.message, results)


def _table_names(request: kv_pb2.TxnRequest) -> set[str]:
    names = {condition.table for condition in request.conditions}
    # Of these four, the three that are unset have no table.
    return names | {it.get.table or it.put.table or it.update.table or it.delete.table for it in request.operations}


def _row(result: kv_pb2.GetResponse) -> Row:
    row = named_row(result.row, result.version)
    row.expires = row.expires or expiry_of(result)
    return row


async def modify(
    caller: Caller, keys: Sequence[tuple[str, Key]], change: Callable[[list[Row | None]], Txn | Awaitable[Txn]]
) -> TxnOutcome:
    deadline = time.monotonic() + caller.timeout_s
    pauses = conflict_backoff()
    reads = Txn()
    for table, key in keys:
        reads.get(table, key)
    while True:
        rows = (await run(caller, reads)).results
        unchanged = Txn()
        for (table, key), row in zip(keys, rows, strict=True):
            unchanged.when(table, key, Condition(exists=False) if row is None else Condition(version=row.version))
        # These conditions come first, so that one of the caller's fails only on rows that are still current.
        outcome = await run(caller, unchanged, await _runtime.resolve(change(rows)))
        if outcome.failed_condition is None:
            return outcome
        if outcome.failed_condition >= len(keys):
            return replace(outcome, failed_condition=outcome.failed_condition - len(keys))
        pause = next(pauses)
        if time.monotonic() + pause >= deadline:
            raise Contended(
                f"others kept changing the rows for {caller.timeout_s:g} s, so nothing was written; "
                f"last: {outcome.message}"
            )
        await _runtime.sleep(pause)
