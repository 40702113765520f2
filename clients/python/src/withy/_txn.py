"""Transactions: conditions, reads and writes over any keys of any tables, all at one instant or not at all."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from withy._durations import Duration
from withy._values import Key, Row, Value, encode_key
from withy._writes import Condition, Delete, Put, Update, condition_message, delete_message, put_message, update_message
from withy.v1 import kv_pb2

_LOCK_TABLE = "withy_locks"


class Fenced(Protocol):
    """A `Lock` of either client."""

    name: str
    fence: int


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

    def holding(self, lock: Fenced) -> Txn:
        """Lets it commit only if `lock` has not passed on. This counts as one of its conditions."""
        return self.when(_LOCK_TABLE, (lock.name, lock.fence), Condition(exists=True))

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
