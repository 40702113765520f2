"""Transactions: conditions, reads and writes over any keys of any tables, all at one instant or not at all."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from withy import _levels
from withy._channel import Method
from withy._durations import Duration
from withy._errors import Contended
from withy._lock import LOCK_TABLE, Lock
from withy._retry import Caller, conflict_backoff, new_request_id
from withy._values import Key, Row, Value, encode_key, expiry_of, named_row
from withy._writes import Condition, Delete, Put, Update, condition_message, delete_message, put_message, update_message
from withy.v1 import kv_pb2

_TXN = Method("Kv/Txn", kv_pb2.TxnResponse)


class Txn:
    """What `Client.txn` is to do. Each method adds to it and returns it.

    Its gets see the rows as they were before its writes, which are applied in order.
    """

    def __init__(self) -> None:
        self._request = kv_pb2.TxnRequest()

    def when(self, table: str, key: Key, condition: Condition) -> Txn:
        """Lets it commit only if `condition` holds of the row with this key."""
        self._request.conditions.add(table=table, key_values=encode_key(key), condition=condition_message(condition))
        return self

    def holding(self, lock: Lock) -> Txn:
        """Lets it commit only if `lock` has not passed on. This counts as one of its conditions."""
        return self.when(LOCK_TABLE, (lock.name, lock.fence), Condition(exists=True))

    def get(self, table: str, key: Key) -> Txn:
        self._request.operations.add(get=kv_pb2.GetRequest(table=table, key_values=encode_key(key)))
        return self

    def put(self, table: str, row: Mapping[str, Value], *, ttl: Duration | None = None) -> Txn:
        self._request.operations.add(put=put_message(Put(row, ttl=ttl), table))
        return self

    def update(
        self,
        table: str,
        key: Key,
        *,
        set: Mapping[str, Value] | None = None,
        add: Mapping[str, Value] | None = None,
        ttl: Duration | None = None,
        no_ttl: bool = False,
    ) -> Txn:
        """A missing row fails the whole transaction."""
        update = Update(key, set=set, add=add, ttl=ttl, no_ttl=no_ttl)
        self._request.operations.add(update=update_message(update, table))
        return self

    def delete(self, table: str, key: Key) -> Txn:
        self._request.operations.add(delete=delete_message(Delete(key), table))
        return self


@dataclass(frozen=True)
class TxnOutcome:
    """What became of a transaction. It is true if it committed."""

    committed: bool
    failed_condition: int | None
    """The place of the first condition that did not hold, from 0."""
    message: str
    """Why it did not hold, for people."""
    results: list[Row | None]
    """One for each operation, if it committed. A get gives the row, a put and an update give it as stored, and a delete
    gives just a version. A get or a delete that found no row gives `None`. Columns are in order of name."""

    def __bool__(self) -> bool:
        return self.committed


def run(caller: Caller, *parts: Txn) -> TxnOutcome:
    request = kv_pb2.TxnRequest()
    for part in parts:
        request.MergeFrom(part._request)
    if any(it.put.HasField("ttl") or it.update.HasField("expiry") for it in request.operations):
        _levels.require(caller, _levels.EXPIRY)
    writes = not all(operation.HasField("get") for operation in request.operations)
    if writes:
        request.request_id = new_request_id()
    held = filter(None, map(caller.opened.get, _table_names(request)))
    reply = caller.holding(held).call(_TXN, request, writes=writes)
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


def modify(caller: Caller, keys: Sequence[tuple[str, Key]], change: Callable[[list[Row | None]], Txn]) -> TxnOutcome:
    deadline = time.monotonic() + caller.timeout_s
    pauses = conflict_backoff()
    reads = Txn()
    for table, key in keys:
        reads.get(table, key)
    while True:
        rows = run(caller, reads).results
        unchanged = Txn()
        for (table, key), row in zip(keys, rows, strict=True):
            unchanged.when(table, key, Condition(exists=False) if row is None else Condition(version=row.version))
        # These conditions come first, so that one of the caller's fails only on rows that are still current.
        outcome = run(caller, unchanged, change(rows))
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
        time.sleep(pause)
