"""Reads and writes of one table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Literal

from withy import _levels
from withy._batch import write_all
from withy._channel import Method
from withy._columns import Column, column_from, column_message
from withy._durations import Duration, History, history_from, history_message, ttl_message
from withy._errors import Error, NotAllowed, OutcomeUnknown, RowNotFound
from withy._index import Index
from withy._retry import PASSING, Caller, new_request_id
from withy._scan import ScanOptions, Source
from withy._values import Key, Row, Value, chosen, encode_key, expiry_of, listed, named_row
from withy._watch import Watch, WatchOptions
from withy._writes import (
    Condition,
    Delete,
    Put,
    Update,
    Write,
    delete_message,
    put_message,
    sets_expiry,
    update_message,
)
from withy.v1 import catalog_pb2, kv_pb2, value_pb2

if TYPE_CHECKING:
    from typing_extensions import Unpack

GET = Method("Kv/Get", kv_pb2.GetResponse)
PUT = Method("Kv/Put", kv_pb2.PutResponse)
DELETE = Method("Kv/Delete", kv_pb2.DeleteResponse)
_UPDATE = Method("Kv/Update", kv_pb2.UpdateResponse)
_BATCH_GET = Method("Kv/BatchGet", kv_pb2.BatchGetResponse)
_ADD_COLUMN = Method("Catalog/AddColumn", catalog_pb2.Table)
_CACHE_TABLE = Method("Catalog/CacheTable", catalog_pb2.Table)
_SET_TABLE = Method("Catalog/SetTable", catalog_pb2.Table)
_CREATE_INDEX = Method("Catalog/CreateIndex", catalog_pb2.Index)

_INDEX_KINDS = {
    "local": catalog_pb2.Index.LOCAL,
    "global-hash": catalog_pb2.Index.GLOBAL_HASH,
    "global-range": catalog_pb2.Index.GLOBAL_RANGE,
}


class Table:
    """One table, from `Client.table` or `Client.create_table`. It stays good when columns are added.

    A value is converted to its column's type when nothing is lost, so a `str` may spell a value of any type.
    """

    def __init__(self, caller: Caller, definition: catalog_pb2.Table) -> None:
        self._caller = caller
        self.name: str = definition.name
        self.key: tuple[str, ...] = tuple(definition.key)
        self.cached: bool = definition.cached
        self.columns: tuple[Column, ...] = tuple(map(column_from, definition.columns))
        """As they were when it was opened."""
        self.ttl: timedelta | None = _ttl_of(definition)
        """The time to live of each row that is put without one."""
        self.history: timedelta | Literal["auto", "watched", "off"] = history_from(definition.history)
        """How long its changes are kept. `watched` is `auto` that a watch has turned on."""

    def get(self, key: Key) -> Row | None:
        try:
            reply = self._caller.call(GET, kv_pb2.GetRequest(table=self.name, key_values=encode_key(key)))
        except RowNotFound:
            return None
        return self._found(reply)

    def batch_get(self, keys: Iterable[Key]) -> list[Row | None]:
        """Reads up to 10,000 rows, in the order of `keys`. They are not read at one instant."""
        request = kv_pb2.BatchGetRequest(table=self.name, row_keys=[kv_pb2.Key(values=encode_key(key)) for key in keys])
        return [self._found(it) if it.version else None for it in self._caller.call(_BATCH_GET, request).results]

    def put(self, row: Mapping[str, Value], *, when: Condition | None = None, ttl: Duration | None = None) -> Row:
        """Replaces the whole row, and returns it as stored, with its defaults and version.

        It expires after `ttl`, or else after the table's, or never.
        """
        request = put_message(Put(row, when=when, ttl=ttl), self.name, new_request_id())
        if ttl is not None:
            _levels.require(self._caller, _levels.EXPIRY)
        return self._row(self._caller.call(PUT, request, writes=True).row)

    def update(
        self,
        key: Key,
        *,
        set: Mapping[str, Value] | None = None,
        add: Mapping[str, Value] | None = None,
        when: Condition | None = None,
        ttl: Duration | None = None,
        no_ttl: bool = False,
    ) -> Row:
        """Sets columns and adds to others, atomically, and returns the row. A missing one is `RowNotFound`.

        The row keeps its expiry, unless `ttl` gives it a new one or `no_ttl` takes it away.
        """
        update = Update(key, set=set, add=add, when=when, ttl=ttl, no_ttl=no_ttl)
        request = update_message(update, self.name, new_request_id())
        if sets_expiry(update):
            _levels.require(self._caller, _levels.EXPIRY)
        return self._row(self._caller.call(_UPDATE, request, writes=True).row)

    def delete(self, key: Key, *, when: Condition | None = None) -> bool:
        """Returns whether there was a row."""
        request = delete_message(Delete(key, when=when), self.name, new_request_id())
        return self._caller.call(DELETE, request, writes=True).deleted

    def batch_write(self, writes: Iterable[Write]) -> list[int]:
        """Applies any number of writes, each by itself and once. Those to one key are applied in order.

        Returns the version that each took, which is 0 for a delete that found no row. If any fails, the rest are still
        tried, and then `BatchFailed` tells what became of each.
        """
        return write_all(self._caller, self.name, writes)

    def scan(self, **options: Unpack[ScanOptions]) -> Iterator[Row]:
        """Reads, once and in key order, every row that exists throughout the scan."""
        return Source(self._caller, self.name).rows(options)

    def count(self, **options: Unpack[ScanOptions]) -> int:
        """Counts the rows that `scan` would return, where they lie."""
        return Source(self._caller, self.name).count(options)

    def watch(self, **options: Unpack[WatchOptions]) -> Watch:
        """Follows its changes, once each and in order of version. Every write that is sent after this returns shows."""
        return Watch(self._caller, self.name, [column.name for column in self.columns], options)

    def set_ttl(self, ttl: Duration | None) -> None:
        """Sets the time to live of each row that is later put without one, or with `None` takes it away."""
        request = catalog_pb2.SetTableRequest(ttl=ttl_message(ttl))
        if ttl is None:
            request.no_ttl = True
        self._set(request, _levels.EXPIRY)

    def set_history(self, history: History) -> None:
        """Keeps its changes for so long, watched or not. `auto` and `off` drop them, and `off` refuses watches."""
        self._set(catalog_pb2.SetTableRequest(history=history_message(history)), _levels.HISTORY)

    def add_column(self, column: Column) -> None:
        """Appends a column. Stored rows read its default."""
        request = catalog_pb2.AddColumnRequest(
            table=self.name, column=column_message(column), request_id=new_request_id()
        )
        self.columns = tuple(map(column_from, self._caller.call(_ADD_COLUMN, request, writes=True).columns))

    def cache(self, cached: bool = True) -> None:
        """Has nodes keep its columns in memory for queries, ahead of those of other tables, or stop doing so."""
        request = catalog_pb2.CacheTableRequest(table=self.name, cached=cached, request_id=new_request_id())
        self.cached = self._caller.call(_CACHE_TABLE, request, writes=True).cached

    def create_index(
        self,
        name: str,
        columns: Sequence[str],
        *,
        kind: Literal["local", "global-hash", "global-range"],
        unique: bool = False,
        include: Sequence[str] = (),
        wait: bool = True,
    ) -> Index:
        """Defines an index, and by default waits until it is built. Writes go on meanwhile."""
        definition = catalog_pb2.Index(
            name=name,
            table=self.name,
            columns=listed(columns),
            kind=chosen("kind", kind, _INDEX_KINDS),
            unique=unique,
            include=listed(include),
        )
        request = catalog_pb2.CreateIndexRequest(index=definition, request_id=new_request_id())
        index = Index(self._caller, self._caller.call(_CREATE_INDEX, request, writes=True))
        if wait:
            try:
                index.wait()
            except Error as error:
                # Losing sight of the build does not stop it.
                if error.reason in PASSING or isinstance(error, NotAllowed):
                    raise OutcomeUnknown(f"index {name} was made, and its build may go on; last: {error}") from error
                raise
        return index

    def _set(self, request: catalog_pb2.SetTableRequest, feature: _levels.Feature) -> None:
        _levels.require(self._caller, feature)
        request.table = self.name
        request.request_id = new_request_id()
        definition = self._caller.call(_SET_TABLE, request, writes=True)
        self.ttl = _ttl_of(definition)
        self.history = history_from(definition.history)

    def _found(self, reply: kv_pb2.GetResponse) -> Row:
        row = self._row(reply.row)
        row.expires = row.expires or expiry_of(reply)
        return row

    def _row(self, row: value_pb2.Row) -> Row:
        return named_row(row, row.version, [column.name for column in self.columns])

    def __repr__(self) -> str:
        return f"<withy.Table {self.name!r}>"


def _ttl_of(definition: catalog_pb2.Table) -> timedelta | None:
    return definition.ttl.ToTimedelta() if definition.HasField("ttl") else None
