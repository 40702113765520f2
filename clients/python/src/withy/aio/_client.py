"""The client, through which all else is reached."""

from __future__ import annotations

import copy
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from withy._channel import Method, bearer, trusting
from withy._columns import Column, check_messages, column_messages
from withy._durations import Duration, History, duration_message, history_message, seconds, ttl_message
from withy._errors import InvalidArgument, RowNotFound
from withy._keys import KeyVersion
from withy._layout import PARTITIONINGS, Partitioning
from withy._records import Called, Entry, Function, Queries, View
from withy._txn import Txn, TxnOutcome
from withy._values import Filter, Key, Row, Scalar, Value, chosen, encode_filters, encode_values, expiry_of, listed
from withy._writes import Condition, condition_message
from withy.aio import _functions, _levels, _purge, _query, _running, _runtime, _transaction, _txn, _write
from withy.aio._index import GET_INDEX, Index
from withy.aio._lock import Lock, take_lock
from withy.aio._query import JoinType, Query, Strategy
from withy.aio._retry import Caller, new_request_id
from withy.aio._snapshot import Snapshot, open_snapshot
from withy.aio._table import CREATE_TABLE, DELETE, DROP_TABLE, GET, GET_TABLE, PUT, Table
from withy.aio._topology import Topology
from withy.aio._transaction import Outcome, Transaction
from withy.aio._views import list_views
from withy.aio._watch import Watch, WatchOptions, open_watch
from withy.aio._write import ArrowStream, OnDuplicate
from withy.v1 import catalog_pb2, kv_pb2, query_pb2

if TYPE_CHECKING:
    import pandas
    from typing_extensions import Unpack

_LIST_TABLES = Method("Catalog/ListTables", catalog_pb2.ListTablesResponse)
_DROP_INDEX = Method("Catalog/DropIndex", catalog_pb2.DropIndexResponse)

# Far enough to mean never, near enough to add to the clock.
_LONGEST_TIMEOUT_S = 2.0**30


class Client:
    """A connection to a cluster. Threads may share a `withy.Client`, and the tasks of one loop a `withy.aio.Client`.

    A forked process needs one of its own.
    """

    def __init__(
        self,
        endpoints: Sequence[str] | None = None,
        *,
        timeout: float = 10.0,
        ca_cert: str | os.PathLike[str] | None = None,
        token: str | None = None,
        zone: str = "",
    ) -> None:
        """Connects through any of `endpoints`, and learns the other nodes from it.

        `endpoints` is a list of `host:port`, or one string with commas. It defaults to WITHY_ENDPOINTS, or
        else 127.0.0.1:7440. `timeout` is the most seconds for one request or page, retries included. A join or
        a statement has no limit once a node has taken it, but for the statement's own `statement_timeout`.

        A cluster with TLS needs `ca_cert`, the path of its CA's certificate, and `token`, which is sent only over
        TLS. They default to WITHY_CA_CERT and WITHY_TOKEN.

        `zone` is where the client is, as nodes have it from `--zone`. Its reads go to nodes there first.

        A `withy.Client` connects at once. A `withy.aio.Client` connects at `async with`, or else at its first call.
        """
        if endpoints is None:
            endpoints = os.environ.get("WITHY_ENDPOINTS") or "127.0.0.1:7440"
        if not timeout > 0:
            raise InvalidArgument(f"timeout must be above 0 seconds, not {timeout}")
        timeout = min(timeout, _LONGEST_TIMEOUT_S)
        addresses = endpoints.split(",") if isinstance(endpoints, str) else endpoints
        ca_cert = os.environ.get("WITHY_CA_CERT") if ca_cert is None else ca_cert
        token = os.environ.get("WITHY_TOKEN", "") if token is None else token
        credentials, headers = (trusting(ca_cert), bearer(token)) if ca_cert else (None, ())
        self._caller = Caller(Topology(addresses, timeout, credentials, headers, zone), timeout)
        _runtime.if_blocking(self._connect)

    async def _connect(self) -> None:
        try:
            await self._caller.topology.connect()
        except BaseException:
            await self.close()
            raise

    async def with_max_staleness(self, staleness: Duration) -> Client:
        """A client on the same connections whose gets, scans and finds a replica may answer alone.

        They work while the cluster has no majority, and have every write that was acknowledged `staleness` before them.
        That holds for the tables and indexes that it opens too. Writes, transactions, snapshots and SQL are as ever.
        """
        bound = duration_message(seconds("max_staleness", staleness))
        await _levels.require(self._caller, _levels.STALE_READS)
        stale = copy.copy(self)
        stale._caller = replace(self._caller, max_staleness=bound)
        return stale

    async def close(self) -> None:
        """Closes its connections. Snapshots and locks that are still open end with their leases, and watches fail."""
        await self._caller.topology.close()

    async def __aenter__(self) -> Client:
        await self._connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def get(self, key: str) -> Entry | None:
        """Reads a key of `kv`."""
        try:
            reply = await self._caller.read(
                GET, kv_pb2.GetRequest(key=_utf8(key), max_staleness=self._caller.max_staleness)
            )
        except RowNotFound:
            return None
        return Entry(reply.value, reply.version, expiry_of(reply))

    async def put(
        self, key: str, value: bytes | str, *, when: Condition | None = None, ttl: Duration | None = None
    ) -> int:
        """Stores a value in `kv`, a `str` as UTF-8, and returns its version. It expires after `ttl`."""
        request = kv_pb2.PutRequest(
            key=_utf8(key),
            value=_utf8(value),
            condition=condition_message(when),
            ttl=ttl_message(ttl),
            request_id=new_request_id(),
        )
        if ttl is not None:
            await _levels.require(self._caller, _levels.EXPIRY)
        return (await self._caller.call(PUT, request, writes=True)).version

    async def delete(self, key: str, *, when: Condition | None = None) -> bool:
        """Removes a key of `kv`, and returns whether it had a value."""
        request = kv_pb2.DeleteRequest(key=_utf8(key), condition=condition_message(when), request_id=new_request_id())
        return (await self._caller.call(DELETE, request, writes=True)).deleted

    @_runtime.opens
    async def watch(self, **options: Unpack[WatchOptions]) -> Watch:
        """Follows the changes to `kv`, as `Table.watch` does. Its rows have the columns `key` and `value`."""
        return await open_watch(self._caller, "kv", ("key", "value"), options)

    @_runtime.opens
    async def lock(self, name: str, *, ttl: Duration = 10, wait: bool | Duration = True) -> Lock:
        """Takes a named lock, after those who asked before. Release it, or use `with`.

        If this process dies, the lock passes on after `ttl`, which is from 1 second to 24 hours. `wait` is how long to
        queue before raising `LockHeld`: without limit, not at all, or about that long.
        """
        return await take_lock(self._caller, name, ttl, wait)

    async def table(self, name: str) -> Table:
        """Opens a table; `kv` is one too. From now on, a `Txn` that names it assumes the key that it has now."""
        request = catalog_pb2.GetTableRequest(name=name, max_staleness=self._caller.max_staleness)
        return self._open(await self._caller.call(GET_TABLE, request))

    async def tables(self) -> list[Table]:
        """Every table, in order of name."""
        request = catalog_pb2.ListTablesRequest()
        tables: list[Table] = []
        while True:
            page = await self._caller.call(_LIST_TABLES, request)
            for definition in page.tables:
                # A listing must not move transactions on to a key that their author has not seen.
                self._caller.opened.setdefault(definition.name, KeyVersion.of(definition))
                tables.append(Table(self._caller, definition))
            if not page.next_page_token:
                return tables
            request.page_token = page.next_page_token

    async def views(self) -> list[View]:
        """Every view and external table, in order of name."""
        return await list_views(self._caller)

    async def create_table(
        self,
        name: str,
        columns: Mapping[str, str] | Sequence[Column],
        *,
        key: Sequence[str] = (),
        partition: Partitioning | None = None,
        hash_columns: Sequence[str] = (),
        split_at: Sequence[Scalar] = (),
        checks: Mapping[str, str] | Sequence[str] = (),
        ttl: Duration | None = None,
        history: History = "auto",
    ) -> Table:
        """Creates a table. By default it is spread by the hash of its key, or round-robin if it has none.

        `checks` are conditions in SQL that no row may fail, such as `price > 0`: a list, or a dict of them by name.
        `ttl` and `history` are as in `Table.set_ttl` and `Table.set_history`.
        """
        definition = catalog_pb2.Table(
            name=name,
            columns=column_messages(columns),
            key=listed(key),
            partitioning=None if partition is None else chosen("partition", partition, PARTITIONINGS),
            hash_columns=listed(hash_columns),
            split_at=encode_values(split_at),
            checks=check_messages(checks),
            ttl=ttl_message(ttl),
            history=None if history == "auto" else history_message(history),
        )
        if definition.checks:
            await _levels.require(self._caller, _levels.CHECKS)
        if definition.HasField("ttl"):
            await _levels.require(self._caller, _levels.EXPIRY)
        if definition.HasField("history"):
            await _levels.require(self._caller, _levels.HISTORY)
        request = catalog_pb2.CreateTableRequest(table=definition, request_id=new_request_id())
        return self._open(await self._caller.call(CREATE_TABLE, request, writes=True))

    async def write(
        self,
        name: str,
        data: pandas.DataFrame | ArrowStream,
        *,
        key: Sequence[str] = (),
        partition: Partitioning | None = None,
        types: Mapping[str, str] | None = None,
        on_duplicate: OnDuplicate = "error",
    ) -> int:
        """Writes a DataFrame, or a table or a reader of Arrow, in bulk. Returns the number of rows written.

        All of the data is checked first: a value that its column cannot hold exactly, or a key that comes twice, writes
        nothing. A table that does not exist is made, with `key`, `partition` and any `types` by column, and appears
        whole or not at all. In one that exists, `on_duplicate` says what becomes of a row whose key is taken, and a
        failure midway raises `WriteStopped`. It needs the extra `arrow`.
        """
        return await _write.write(self._caller, name, data, listed(key), partition, types or {}, on_duplicate)

    async def drop_table(self, name: str) -> None:
        await self._caller.call(
            DROP_TABLE, catalog_pb2.DropTableRequest(name=name, request_id=new_request_id()), writes=True
        )
        self._caller.opened.pop(name, None)

    async def index(self, name: str) -> Index:
        """Opens an index."""
        request = catalog_pb2.GetIndexRequest(name=name, max_staleness=self._caller.max_staleness)
        return Index(self._caller, await self._caller.call(GET_INDEX, request))

    async def drop_index(self, name: str) -> None:
        await self._caller.call(
            _DROP_INDEX, catalog_pb2.DropIndexRequest(name=name, request_id=new_request_id()), writes=True
        )

    async def create_function(self, name: str, wasm: bytes | str, *, args: Sequence[str] = (), returns: str) -> None:
        """Stores a WebAssembly module, binary or text, that exports a function of this name."""
        await _functions.create(self._caller, name, _utf8(wasm), args, returns)

    async def functions(self) -> list[Function]:
        """Every function, in order of name."""
        return await _functions.list_functions(self._caller)

    async def drop_function(self, name: str) -> None:
        await _functions.drop(self._caller, name)

    @_runtime.streams
    async def call(
        self, name: str, calls: _runtime.Items[Sequence[Value]], *, nodes: Sequence[str] = ()
    ) -> AsyncIterator[Called]:
        """Calls a function with each list of arguments, on the `nodes` with these names or else on all.

        The next call goes to whichever has room, and those of a node that fails are made again elsewhere. The results
        come in order.
        """
        return await _functions.spread(self._caller, name, calls, nodes)

    @_runtime.opens
    async def snapshot(self, *tables: str) -> Snapshot:
        """Opens a snapshot of these tables, or of all, for the `snapshot` of scans and finds."""
        return await open_snapshot(self._caller, list(tables))

    async def txn(self, txn: Txn) -> TxnOutcome:
        """Runs a transaction, strictly serializably and once.

        A condition that does not hold is an outcome. A write that is refused is an error, and nothing is written.
        """
        return await _txn.run(self._caller, txn)

    async def modify(
        self, keys: Sequence[tuple[str, Key]], change: Callable[[list[Row | None]], Txn | Awaitable[Txn]]
    ) -> TxnOutcome:
        """Reads pairs of table and key at one instant, and commits what `change` makes of their rows.

        If one of them has changed meanwhile it starts over, so `change` may be called many times. After the client's
        timeout it raises `Contended`.
        """
        return await _txn.modify(self._caller, keys, change)

    def join(
        self,
        left: str,
        right: str,
        on: Sequence[str] | Mapping[str, str],
        *,
        how: JoinType = "inner",
        where: Sequence[Filter] = (),
        columns: Sequence[str] = (),
        limit: int | None = None,
        strategy: Strategy = "auto",
        count: bool = False,
    ) -> Query:
        """Joins two tables. `on` names columns that both have, or maps left columns to right ones.

        A column that both have is named `table.column`. With `count`, the result is one row with the column `count`.
        """
        if limit is not None and limit < 0:
            raise InvalidArgument(f"limit must be 0 or more, not {limit}")
        request = query_pb2.JoinRequest(
            left=left,
            right=right,
            on=_query.join_keys(on),
            type=chosen("how", how, _query.JOIN_TYPES),
            filters=encode_filters(where),
            columns=listed(columns),
            limit=limit,
            strategy=chosen("strategy", strategy, _query.STRATEGIES),
            count_only=count,
        )
        return Query(self._caller, request)

    def sql(
        self,
        statement: str,
        parameters: Sequence[Value] = (),
        *,
        strategy: Strategy = "auto",
        statement_timeout: Duration | None = None,
    ) -> Query:
        """A statement that reads. `parameters` are the values of $1, $2 and so on, or of each ? in turn.

        The cluster ends it with `QueryCancelled` once it has run for `statement_timeout`.
        """
        return _query.select(self._caller, statement, parameters, statement_timeout, strategy)

    async def execute(
        self, statement: str, parameters: Sequence[Value] = (), *, statement_timeout: Duration | None = None
    ) -> int:
        """Runs a statement that writes, once and as a transaction of its own. Returns the number of rows written."""
        return await _query.execute(self._caller, statement, parameters, statement_timeout)

    async def returning(
        self, statement: str, parameters: Sequence[Value] = (), *, statement_timeout: Duration | None = None
    ) -> list[Row]:
        """As `execute`, but returns the rows of the statement's RETURNING."""
        return await _query.returning(self._caller, statement, parameters, statement_timeout)

    @_runtime.opens
    async def transaction(self) -> Transaction:
        """Begins an SQL transaction. `with` commits it at the end of the block, or rolls it back on an exception."""
        return await _transaction.begin(self._caller)

    async def transact(self, work: Callable[[Transaction], Awaitable[Outcome]]) -> Outcome:
        """Calls `work` in an SQL transaction, commits that, and returns what `work` did.

        If the transaction loses to another, or a node fails under it before COMMIT, it starts over, so `work` may be
        called many times. After the client's timeout it raises the last error.
        """
        return await _transaction.transact(self._caller, work)

    async def queries(self) -> Queries:
        """The running statements and open transactions of all nodes. Only an admin sees those of other tokens."""
        return await _running.list_queries(self._caller)

    async def cancel_query(self, id: str) -> None:
        """Ends one of `queries` on every node, and rolls its transaction back. One that is committing does so."""
        await _running.cancel(self._caller, id)

    async def purge(
        self, *, timeout: Duration | None = None, on_wait: Callable[[list[str]], object] | None = None
    ) -> None:
        """Returns once nothing that was deleted, overwritten, expired or dropped before it is in any member's files.

        `on_wait` is told what holds it up, whenever that changes. After `timeout` it raises `OutcomeUnknown`.
        """
        await _purge.run(self._caller, timeout, on_wait)

    def _open(self, definition: catalog_pb2.Table) -> Table:
        self._caller.opened[definition.name] = KeyVersion.of(definition)
        return Table(self._caller, definition)


def _utf8(value: str | bytes) -> bytes:
    try:
        return value.encode() if isinstance(value, str) else bytes(memoryview(value))
    except (TypeError, UnicodeError) as cause:
        raise InvalidArgument(f"keys and values of kv are text or bytes: {cause}") from None
