"""Joins and SQL, and their results as rows, Arrow or pandas."""

from __future__ import annotations

import copy
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import fields
from typing import TYPE_CHECKING, Literal, TypeAlias

from withy._channel import Method
from withy._durations import Duration, statement_timeout_message
from withy._errors import InvalidArgument
from withy._extras import extra
from withy._ipc import BatchDecoder
from withy._keywords import kind_of
from withy._records import QueryStats
from withy._values import Row, Value, chosen, compact_rows, decode, encode, listed
from withy.aio import _levels, _results, _runtime
from withy.aio._retry import Caller, new_request_id
from withy.v1 import query_pb2

if TYPE_CHECKING:
    import pandas
    import pyarrow

Strategy: TypeAlias = Literal["auto", "colocated", "repartition", "broadcast", "lookup"]
JoinType: TypeAlias = Literal["inner", "left", "right", "full", "semi", "anti"]

STRATEGIES = {name.lower(): name for name in query_pb2.Strategy.DESCRIPTOR.values_by_name}
JOIN_TYPES = {name.lower(): name for name in query_pb2.JoinRequest.Type.DESCRIPTOR.values_by_name}
_EXPLAIN = Method("Query/Explain", query_pb2.ExplainResponse)


class Query:
    """A join or a SELECT, from `Client.join` or `Client.sql`. It runs each time that it is read, on one snapshot."""

    def __init__(self, caller: Caller, request: query_pb2.JoinRequest | query_pb2.SqlRequest) -> None:
        self._caller = caller
        self._request = request
        self.columns: dict[str, str] = {}
        """The type of each column by name, once a run has begun."""
        self.stats: QueryStats | None = None
        """Of the last run, if it was read to its end."""

    async def __aiter__(self) -> AsyncGenerator[Row, None]:
        """Streams rows. Closing or dropping the iterator ends the query."""
        async with aclosing(self._run(query_pb2.COMPACT_ROWS)) as parts:
            names: list[str] = []
            async for part in parts:
                names = names or [column.name for column in part.columns]
                for row in compact_rows(part.rows, names):
                    yield row

    async def batches(self) -> AsyncGenerator[pyarrow.RecordBatch, None]:
        """Streams Arrow batches. It needs the extra `arrow`."""
        decoder = BatchDecoder()
        async with aclosing(self._run(query_pb2.ARROW)) as parts:
            async for part in parts:
                for batch in decoder.feed(part.arrow):
                    yield batch

    async def to_arrow(self) -> pyarrow.Table:
        """Reads the whole result. It needs the extra `arrow`."""
        ipc = extra("pyarrow.ipc", "arrow")
        pieces = [part.arrow async for part in self._run(query_pb2.ARROW)]
        return await _runtime.offload(lambda: ipc.open_stream(b"".join(pieces)).read_all())

    async def to_pandas(self) -> pandas.DataFrame:
        """Reads the whole result. It needs the extra `pandas`."""
        frames = await _runtime.offload(extra, "pandas", "pandas")
        arrow = extra("pyarrow", "pandas")
        # By default a column of integers with a NULL would turn into floats, and lose digits.
        nullable = {
            arrow.int64(): frames.Int64Dtype(),
            arrow.uint64(): frames.UInt64Dtype(),
            arrow.bool_(): frames.BooleanDtype(),
        }
        table = await self.to_arrow()
        frame: pandas.DataFrame = await _runtime.offload(table.to_pandas, types_mapper=nullable.get)
        return frame

    async def explain(self) -> str:
        """Says how it would run, for people, and does not run it."""
        if isinstance(self._request, query_pb2.JoinRequest):
            request = query_pb2.ExplainRequest(join=self._request)
        else:
            request = query_pb2.ExplainRequest(sql=self._request)
        reply = await self._caller.call(_EXPLAIN, request)
        return "\n".join([*(f"{join.strategy}: {join.reason} {join.moves}" for join in reply.joins), reply.plan])

    async def _run(self, form: query_pb2.ResultFormat) -> _results.Parts:
        request = copy.deepcopy(self._request)
        request.format = form
        if isinstance(request, query_pb2.SqlRequest):
            await check_level(self._caller, request)
            request.request_id = new_request_id()
        self.stats = None
        async with aclosing(_results.read(self._caller, request)) as parts:
            async for part in parts:
                if part.columns:
                    self.columns = {column.name: column.type for column in part.columns}
                if part.HasField("stats"):
                    stats = {field.name: getattr(part.stats, field.name) for field in fields(QueryStats)}
                    stats["strategies"] = list(part.stats.strategies)
                    self.stats = QueryStats(**stats)
                yield part


def join_keys(on: Sequence[str] | Mapping[str, str]) -> list[query_pb2.JoinRequest.Key]:
    pairs = list(on.items()) if isinstance(on, Mapping) else [(name, name) for name in listed(on)]
    return [query_pb2.JoinRequest.Key(left=left, right=right) for left, right in pairs]


def sql_request(
    sql: str, parameters: Sequence[Value], timeout: Duration | None, strategy: Strategy = "auto"
) -> query_pb2.SqlRequest:
    if isinstance(parameters, str | bytes | Mapping):
        raise InvalidArgument("give parameters as a list, with one value for each placeholder")
    values = [encode(value) for value in parameters]
    return query_pb2.SqlRequest(
        sql=sql,
        parameters=values,
        strategy=chosen("strategy", strategy, STRATEGIES),
        format=query_pb2.COMPACT_ROWS,
        timeout=statement_timeout_message(timeout),
    )


async def check_level(caller: Caller, request: query_pb2.SqlRequest) -> None:
    """A node of level 1 would ignore a timeout."""
    if request.HasField("timeout"):
        await _levels.require(caller, _levels.RUNNING_QUERIES)


def rows_of(parts: Sequence[query_pb2.QueryResponse]) -> list[Row]:
    """The rows of a whole result."""
    names = [column.name for part in parts for column in part.columns]
    return [row for part in parts for row in compact_rows(part.rows, names)]


def select(
    caller: Caller, sql: str, parameters: Sequence[Value], timeout: Duration | None, strategy: Strategy
) -> Query:
    # A query runs when it is read, so a write would be lost in silence, or be made twice.
    if kind_of(sql) == "write":
        raise InvalidArgument("sql() only reads; run a write with execute() or returning(), or in a transaction()")
    return Query(caller, _lone_request(sql, parameters, timeout, strategy))


async def execute(caller: Caller, sql: str, parameters: Sequence[Value], timeout: Duration | None) -> int:
    parts = await _write(caller, sql, parameters, timeout)
    # A node of the first release gives only the column `count`.
    if parts[-1].HasField("rows_written") or [column.name for column in parts[0].columns] != ["count"]:
        return parts[-1].rows_written
    return sum(decode(row.values[0]) for part in parts for row in part.rows)


async def returning(caller: Caller, sql: str, parameters: Sequence[Value], timeout: Duration | None) -> list[Row]:
    return rows_of(await _write(caller, sql, parameters, timeout))


async def _write(
    caller: Caller, sql: str, parameters: Sequence[Value], timeout: Duration | None
) -> list[query_pb2.QueryResponse]:
    request = _lone_request(sql, parameters, timeout, "auto")
    await check_level(caller, request)
    request.request_id = new_request_id()
    return await _results.write(caller, request)


def _lone_request(
    sql: str, parameters: Sequence[Value], timeout: Duration | None, strategy: Strategy
) -> query_pb2.SqlRequest:
    """For a statement that is a transaction of its own."""
    if kind_of(sql) in ("control", "end"):
        raise InvalidArgument("a client's own statements commit one by one; use `with client.transaction() as tx:`")
    return sql_request(sql, parameters, timeout, strategy)
