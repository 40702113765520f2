"""What a write says: its condition, its changes, its kind."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from withy._durations import Duration, ttl_message
from withy._errors import InvalidArgument
from withy._values import Filter, Key, Value, encode_cells, encode_filters, encode_key
from withy.v1 import kv_pb2, value_pb2


@dataclass(frozen=True, kw_only=True)
class Condition:
    """What must hold of the stored row. With `version` or `where`, the row must exist."""

    exists: bool | None = None
    version: int | None = None
    where: Sequence[Filter] = ()


@dataclass(frozen=True)
class Put:
    """In a batch: replaces a whole row."""

    row: Mapping[str, Value]
    _: KW_ONLY
    when: Condition | None = None
    ttl: Duration | None = None
    """The row expires after this long. By default it has the table's, or never expires."""


@dataclass(frozen=True)
class Update:
    """In a batch: changes columns of a stored row."""

    key: Key
    _: KW_ONLY
    set: Mapping[str, Value] | None = None
    add: Mapping[str, Value] | None = None
    when: Condition | None = None
    ttl: Duration | None = None
    """The row expires this long from now. By default it keeps its expiry."""
    no_ttl: bool = False
    """The row no longer expires."""


@dataclass(frozen=True)
class Delete:
    """In a batch: removes a row."""

    key: Key
    _: KW_ONLY
    when: Condition | None = None


Write: TypeAlias = Put | Update | Delete


def sets_expiry(write: Write) -> bool:
    """Whether it has a field that a node of level 1 would ignore."""
    if isinstance(write, Update) and write.no_ttl:
        return True
    return not isinstance(write, Delete) and write.ttl is not None


def condition_message(when: Condition | None) -> kv_pb2.Condition | None:
    if when is None:
        return None
    message = kv_pb2.Condition(version=when.version, filters=encode_filters(when.where))
    if when.exists is not None:
        message.exists = when.exists
    return message


def put_message(put: Put, table: str = "", request_id: str = "") -> kv_pb2.PutRequest:
    row = value_pb2.Row(columns=encode_cells(put.row))
    return kv_pb2.PutRequest(
        table=table, row=row, condition=condition_message(put.when), ttl=ttl_message(put.ttl), request_id=request_id
    )


def update_message(update: Update, table: str = "", request_id: str = "") -> kv_pb2.UpdateRequest:
    if update.no_ttl and update.ttl is not None:
        raise InvalidArgument("give ttl or no_ttl, not both")
    request = kv_pb2.UpdateRequest(
        table=table,
        key_values=encode_key(update.key),
        set=encode_cells(update.set),
        add=encode_cells(update.add),
        condition=condition_message(update.when),
        ttl=ttl_message(update.ttl),
        request_id=request_id,
    )
    if update.no_ttl:
        request.no_ttl = True
    return request


def delete_message(delete: Delete, table: str = "", request_id: str = "") -> kv_pb2.DeleteRequest:
    key, condition = encode_key(delete.key), condition_message(delete.when)
    return kv_pb2.DeleteRequest(table=table, key_values=key, condition=condition, request_id=request_id)
