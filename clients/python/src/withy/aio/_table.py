"""Reads and writes of one table, and changes to its definition."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Literal

from withy._channel import Method
from withy._columns import Column, Default, column_from, column_message
from withy._durations import Duration, History, history_from, history_message, ttl_message
from withy._errors import Error, InvalidArgument, NotAllowed, OutcomeUnknown, RowNotFound
from withy._keys import KeyVersion
from withy._layout import Partitioning, layout_alterations, partitioning_of
from withy._records import Page
from withy._values import Key, Row, Scalar, Value, chosen, encode_key, expiry_of, listed, named_row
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
from withy.aio import _job, _levels, _runtime
from withy.aio._batch import write_all
from withy.aio._index import Index
from withy.aio._job import JobAction, TableJob
from withy.aio._retry import PASSING, Caller, new_request_id
from withy.aio._scan import ScanOptions, Source
from withy.aio._watch import Watch, WatchOptions, open_watch
from withy.v1 import catalog_pb2, kv_pb2, value_pb2
from withy.v1.catalog_pb2 import Alteration

if TYPE_CHECKING:
    from typing_extensions import Unpack

GET = Method("Kv/Get", kv_pb2.GetResponse)
PUT = Method("Kv/Put", kv_pb2.PutResponse)
DELETE = Method("Kv/Delete", kv_pb2.DeleteResponse)
GET_TABLE = Method("Catalog/GetTable", catalog_pb2.Table)
CREATE_TABLE = Method("Catalog/CreateTable", catalog_pb2.Table)
DROP_TABLE = Method("Catalog/DropTable", catalog_pb2.DropTableResponse)
_UPDATE = Method("Kv/Update", kv_pb2.UpdateResponse)
_BATCH_GET = Method("Kv/BatchGet", kv_pb2.BatchGetResponse)
_ADD_COLUMN = Method("Catalog/AddColumn", catalog_pb2.Table)
_ALTER_TABLE = Method("Catalog/AlterTable", catalog_pb2.AlterTableResponse)
_CACHE_TABLE = Method("Catalog/CacheTable", catalog_pb2.Table)
_SET_TABLE = Method("Catalog/SetTable", catalog_pb2.Table)
_CREATE_INDEX = Method("Catalog/CreateIndex", catalog_pb2.Index)

_INDEX_KINDS = {
    "local": catalog_pb2.Index.LOCAL,
    "global-hash": catalog_pb2.Index.GLOBAL_HASH,
    "global-range": catalog_pb2.Index.GLOBAL_RANGE,
}


class Table:
    """One table, from `Client.table` or `Client.create_table`.

    It stays good when columns or the partitioning change. Once the key has other columns, a call that gives a key's
    values raises `TableChanged`, and the table must be opened again. Its attributes are as they were when it was
    opened, or last changed through it.

    A value is converted to its column's type when nothing is lost, so a `str` may spell a value of any type.
    """

    def __init__(self, caller: Caller, definition: catalog_pb2.Table) -> None:
        self._key_version = KeyVersion.of(definition)
        self._caller = caller.holding([self._key_version])
        self._read(definition)

    def _read(self, definition: catalog_pb2.Table) -> None:
        self.name: str = definition.name
        # `key` says what this handle's calls give values for, so it follows only a rename.
        if KeyVersion.of(definition) == self._key_version:
            self.key: tuple[str, ...] = tuple(definition.key)
        self.partition: str = partitioning_of(definition)
        """`hash`, `range`, `round-robin` or `replicated`."""
        self.cached: bool = definition.cached
        self.columns: tuple[Column, ...] = tuple(map(column_from, definition.columns))
        self.checks: dict[str, str] = {check.name: check.expression for check in definition.checks}
        """The SQL of each check, by name."""
        self.ttl: timedelta | None = _ttl_of(definition)
        """The time to live of each row that is put without one."""
        self.history: timedelta | Literal["auto", "watched", "off"] = history_from(definition.history)
        """How long its changes are kept. `watched` is `auto` that a watch has turned on."""

    async def get(self, key: Key) -> Row | None:
        staleness = self._caller.max_staleness
        request = kv_pb2.GetRequest(table=self.name, key_values=encode_key(key), max_staleness=staleness)
        try:
            reply = await self._caller.read(GET, request)
        except RowNotFound:
            return None
        return self._found(reply)

    async def batch_get(self, keys: Iterable[Key]) -> list[Row | None]:
        """Reads up to 10,000 rows, in the order of `keys`. They are not read at one instant."""
        row_keys = [kv_pb2.Key(values=encode_key(key)) for key in keys]
        request = kv_pb2.BatchGetRequest(table=self.name, row_keys=row_keys, max_staleness=self._caller.max_staleness)
        return [
            self._found(it) if it.version else None for it in (await self._caller.read(_BATCH_GET, request)).results
        ]

    async def put(self, row: Mapping[str, Value], *, when: Condition | None = None, ttl: Duration | None = None) -> Row:
        """Replaces the whole row, and returns it as stored, with its defaults and version.

        It expires after `ttl`, or else after the table's, or never.
        """
        request = put_message(Put(row, when=when, ttl=ttl), self.name, new_request_id())
        if ttl is not None:
            await _levels.require(self._caller, _levels.EXPIRY)
        return self._row((await self._caller.call(PUT, request, writes=True)).row)

    async def update(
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
            await _levels.require(self._caller, _levels.EXPIRY)
        return self._row((await self._caller.call(_UPDATE, request, writes=True)).row)

    async def delete(self, key: Key, *, when: Condition | None = None) -> bool:
        """Returns whether there was a row."""
        request = delete_message(Delete(key, when=when), self.name, new_request_id())
        return (await self._caller.call(DELETE, request, writes=True)).deleted

    async def batch_write(self, writes: _runtime.Items[Write]) -> list[int]:
        """Applies any number of writes, each by itself and once. Those to one key are applied in order.

        Returns the version that each took, which is 0 for a delete that found no row. If any fails, the rest are still
        tried, and then `BatchFailed` tells what became of each.
        """
        return await write_all(self._caller, self.name, writes)

    def scan(self, **options: Unpack[ScanOptions]) -> AsyncIterator[Row]:
        """Reads, once and in key order, every row that exists throughout the scan."""
        return Source(self._caller, self.name).rows(options)

    async def page(self, **options: Unpack[ScanOptions]) -> Page:
        """Reads up to `limit` rows as `scan` does, with a cursor from which any process goes on with `after`."""
        return await Source(self._caller, self.name).page(options)

    async def count(self, **options: Unpack[ScanOptions]) -> int:
        """Counts the rows that `scan` would return, where they lie."""
        return await Source(self._caller, self.name).count(options)

    @_runtime.opens
    async def watch(self, **options: Unpack[WatchOptions]) -> Watch:
        """Follows its changes, once each and in order of version. Every write that is sent after this returns shows."""
        return await open_watch(self._caller, self.name, [column.name for column in self.columns], options)

    async def set_ttl(self, ttl: Duration | None) -> None:
        """Sets the time to live of each row that is later put without one, or with `None` takes it away."""
        request = catalog_pb2.SetTableRequest(ttl=ttl_message(ttl))
        if ttl is None:
            request.no_ttl = True
        await self._set(request, _levels.EXPIRY)

    async def set_history(self, history: History) -> None:
        """Keeps its changes for so long, watched or not. `auto` and `off` drop them, and `off` refuses watches."""
        await self._set(catalog_pb2.SetTableRequest(history=history_message(history)), _levels.HISTORY)

    async def add_column(self, column: Column) -> None:
        """Appends a column. Stored rows read its default."""
        request = catalog_pb2.AddColumnRequest(
            table=self.name, column=column_message(column), request_id=new_request_id()
        )
        self._read(await self._caller.call(_ADD_COLUMN, request, writes=True))

    async def rename(self, name: str) -> None:
        """Renames the table. This handle, indexes, views and tokens follow; other handles keep the old name."""
        old = self.name
        await self._alter([Alteration(rename=name)])
        self._caller.opened[self.name] = self._caller.opened.pop(old, self._key_version)

    async def rename_column(self, column: str, name: str) -> None:
        """Renames a column. Indexes, checks and views follow."""
        await self._alter([Alteration(rename_column=Alteration.RenameColumn(column=column, name=name))])

    async def drop_column(self, column: str) -> None:
        """Removes a column. It is `Refused` if the key, an index, a check or a view needs it."""
        await self._alter([Alteration(drop_column=column)])

    async def set_default(self, column: str, default: Value | Default) -> None:
        """Sets what a later put stores if it leaves the column out."""
        await self._alter([Alteration(set_default=column_message(Column(column, "", default=default)))])

    async def drop_default(self, column: str) -> None:
        await self.set_default(column, None)

    async def drop_not_null(self, column: str) -> None:
        await self._alter([Alteration(drop_not_null=column)])

    async def drop_check(self, name: str) -> None:
        await self._alter([Alteration(drop_check=name)])

    async def set_not_null(
        self, column: str, *, rate: int | None = None, dry_run: bool = False, wait: bool = True
    ) -> TableJob | None:
        """Refuses NULL in a column, once a job has found none. The keywords are as in `repartition`."""
        return await self._alter([Alteration(set_not_null=column)], rate=rate, dry_run=dry_run, wait=wait)

    async def add_check(
        self, expression: str, *, name: str = "", rate: int | None = None, dry_run: bool = False, wait: bool = True
    ) -> TableJob | None:
        """Adds a condition in SQL, once a job has found no row that fails it. See `repartition` for the keywords."""
        check = catalog_pb2.CheckConstraint(name=name, expression=expression)
        return await self._alter([Alteration(add_check=check)], rate=rate, dry_run=dry_run, wait=wait)

    async def set_type(
        self, column: str, type: str, *, rate: int | None = None, dry_run: bool = False, wait: bool = True
    ) -> TableJob | None:
        """Gives a column another type, by a job that casts each value. The keywords are as in `repartition`."""
        alteration = Alteration(set_type=column_message(Column(column, type)))
        return await self._alter([alteration], rate=rate, dry_run=dry_run, wait=wait)

    async def repartition(
        self,
        *,
        key: Sequence[str] | None = None,
        partition: Partitioning | None = None,
        hash_columns: Sequence[str] = (),
        split_at: Sequence[Scalar] = (),
        rate: int | None = None,
        dry_run: bool = False,
        wait: bool = True,
    ) -> TableJob | None:
        """Gives the table another key or partitioning, by a job that copies its rows. After a new key, open it again.

        What is not given stays, as far as it can. Returns the job, or `None` if the change needs none.

        `rate` is the most rows a second: 50,000 by default, and 0 for no limit. `dry_run` checks the request and the
        room on the disks, and changes nothing. With `wait`, it returns once the job is done, or fails as the job did.
        """
        alterations = layout_alterations(key, partition, hash_columns, split_at)
        return await self._alter(alterations, rate=rate, dry_run=dry_run, wait=wait)

    async def job(self) -> TableJob:
        """The latest job that changed its shape, which may have ended. With none, it raises `JobNotFound`."""
        return await _job.latest(self._caller, self.name)

    async def control_job(self, action: JobAction, *, rate: int | None = None) -> None:
        """Steers the job that changes its shape, or else the builds of its indexes. With neither, it is `Refused`."""
        await _job.control(self._caller, self.name, action, rate)

    async def cache(self, cached: bool = True) -> None:
        """Has nodes keep its columns in memory for queries, ahead of those of other tables, or stop doing so."""
        request = catalog_pb2.CacheTableRequest(table=self.name, cached=cached, request_id=new_request_id())
        self._read(await self._caller.call(_CACHE_TABLE, request, writes=True))

    async def create_index(
        self,
        name: str,
        columns: Sequence[str],
        *,
        kind: Literal["local", "global-hash", "global-range"],
        unique: bool = False,
        include: Sequence[str] = (),
        where: str | None = None,
        wait: bool = True,
    ) -> Index:
        """Defines an index, and by default waits until it is built. Writes go on meanwhile.

        Each of `columns` is a name, or an expression in SQL such as `lower(email)`. With `where`, a condition in SQL,
        only the rows for which it is true are indexed.
        """
        if not isinstance(where, str | None):
            raise InvalidArgument(f"""an index's where is SQL, such as "status = 'open'", not {where!r}""")
        definition = catalog_pb2.Index(
            name=name,
            table=self.name,
            columns=listed(columns),
            kind=chosen("kind", kind, _INDEX_KINDS),
            unique=unique,
            include=listed(include),
            condition=where,
        )
        # A node of level 1 would ignore a condition. It refuses an expression by itself, as an unknown column.
        if definition.condition:
            await _levels.require(self._caller, _levels.COMPUTED_INDEXES)
        request = catalog_pb2.CreateIndexRequest(index=definition, request_id=new_request_id())
        index = Index(self._caller, await self._caller.call(_CREATE_INDEX, request, writes=True))
        if wait:
            try:
                await index.wait()
            except Error as error:
                # Losing sight of the build does not stop it.
                if error.reason in PASSING or isinstance(error, NotAllowed):
                    raise OutcomeUnknown(f"index {name} was made, and its build may go on; last: {error}") from error
                raise
        return index

    async def _set(self, request: catalog_pb2.SetTableRequest, feature: _levels.Feature) -> None:
        await _levels.require(self._caller, feature)
        request.table = self.name
        request.request_id = new_request_id()
        self._read(await self._caller.call(_SET_TABLE, request, writes=True))

    async def _alter(
        self, alterations: list[Alteration], *, rate: int | None = None, dry_run: bool = False, wait: bool = True
    ) -> TableJob | None:
        request = catalog_pb2.AlterTableRequest(
            table=self.name,
            alterations=alterations,
            rate_rows=_job.checked_rate(rate),
            dry_run=dry_run,
            request_id=new_request_id(),
        )
        await _levels.require(self._caller, _levels.ALTER_TABLE)
        reply = await self._caller.call(_ALTER_TABLE, request, writes=not dry_run)
        self._read(reply.table)
        if not reply.HasField("job"):
            return None
        job = TableJob(self._caller, reply.job)
        if wait and not dry_run:
            await self._finish(job)
        return job

    async def _finish(self, job: TableJob) -> None:
        try:
            await job.wait()
        except Error as error:
            if job.ended:
                raise
            # Losing sight of the job does not stop it.
            raise OutcomeUnknown(f"a job began on table {self.name}, and may go on; last: {error}") from error
        # The change is made, so a failure to read it must not pass for a refusal.
        with suppress(Error):
            self._read(await self._caller.call(GET_TABLE, catalog_pb2.GetTableRequest(name=self.name)))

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
