"""Joins and SQL, and their results as rows, Arrow or pandas."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, fields
from types import ModuleType
from typing import TYPE_CHECKING, Literal, TypeAlias

from withy import _results
from withy._channel import Method
from withy._errors import InvalidArgument
from withy._keywords import kind_of
from withy._retry import Caller, new_request_id
from withy._values import Row, Value, chosen, compact_rows, decode, encode, listed
from withy.v1 import query_pb2

if TYPE_CHECKING:
    import pandas
    import pyarrow

Strategy: TypeAlias = Literal["auto", "colocated", "repartition", "broadcast", "lookup"]
JoinType: TypeAlias = Literal["inner", "left", "right", "full", "semi", "anti"]

STRATEGIES = {name.lower(): name for name in query_pb2.Strategy.DESCRIPTOR.values_by_name}
JOIN_TYPES = {name.lower(): name for name in query_pb2.JoinRequest.Type.DESCRIPTOR.values_by_name}
_EXPLAIN = Method("Query/Explain", query_pb2.ExplainResponse)


@dataclass(frozen=True, kw_only=True)
class QueryStats:
    """What a query really did. query.proto says what each field counts."""

    nodes_contacted: int
    strategies: list[str]
    rows_shuffled: int
    bytes_shuffled: int
    rows_transferred: int
    bytes_transferred: int
    rows_read: int
    rows_cached: int
    bytes_spilled: int
    attempts: int


class Query:
    """A join or a SELECT, from `Client.join` or `Client.sql`. It runs each time that it is read, on one snapshot."""

    def __init__(self, caller: Caller, request: query_pb2.JoinRequest | query_pb2.SqlRequest) -> None:
        self._caller = caller
        self._request = request
        self.columns: dict[str, str] = {}
        """The type of each column by name, once a run has begun."""
        self.stats: QueryStats | None = None
        """Of the last run, if it was read to its end."""

    def __iter__(self) -> Generator[Row, None, None]:
        """Streams rows. Closing or dropping the iterator ends the query."""
        with closing(self._run(query_pb2.COMPACT_ROWS)) as parts:
            names: list[str] = []
            for part in parts:
                names = names or [column.name for column in part.columns]
                yield from compact_rows(part.rows, names)

    def batches(self) -> Generator[pyarrow.RecordBatch, None, None]:
        """Streams Arrow batches. It needs the extra `arrow`."""
        ipc = _extra("pyarrow.ipc", "arrow")
        with closing(self._run(query_pb2.ARROW)) as parts:
            yield from ipc.open_stream(_results.ArrowBytes(parts))
            # Arrow's own end comes before the stats, which alone show that the result is whole.
            for _ in parts:
                pass

    def to_arrow(self) -> pyarrow.Table:
        """Reads the whole result. It needs the extra `arrow`."""
        ipc = _extra("pyarrow.ipc", "arrow")
        return ipc.open_stream(b"".join(part.arrow for part in self._run(query_pb2.ARROW))).read_all()

    def to_pandas(self) -> pandas.DataFrame:
        """Reads the whole result. It needs the extra `pandas`."""
        frames, arrow = _extra("pandas", "pandas"), _extra("pyarrow", "pandas")
        # By default a column of integers with a NULL would turn into floats, and lose digits.
        nullable = {
            arrow.int64(): frames.Int64Dtype(),
            arrow.uint64(): frames.UInt64Dtype(),
            arrow.bool_(): frames.BooleanDtype(),
        }
        frame: pandas.DataFrame = self.to_arrow().to_pandas(types_mapper=nullable.get)
        return frame

    def explain(self) -> str:
        """Says how it would run, for people, and does not run it."""
        if isinstance(self._request, query_pb2.JoinRequest):
            request = query_pb2.ExplainRequest(join=self._request)
        else:
            request = query_pb2.ExplainRequest(sql=self._request)
        reply = self._caller.call(_EXPLAIN, request)
        return "\n".join([*(f"{join.strategy}: {join.reason} {join.moves}" for join in reply.joins), reply.plan])

    def _run(self, form: query_pb2.ResultFormat) -> _results.Parts:
        request = copy.deepcopy(self._request)
        request.format = form
        if isinstance(request, query_pb2.SqlRequest):
            request.request_id = new_request_id()
        self.stats = None
        with closing(_results.read(self._caller, request)) as parts:
            for part in parts:
                if part.columns:
                    self.columns = {column.name: column.type for column in part.columns}
                if part.HasField("stats"):
                    stats = {field.name: getattr(part.stats, field.name) for field in fields(QueryStats)}
                    stats["strategies"] = list(part.stats.strategies)
                    self.stats = QueryStats(**stats)
                yield part


def _extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as cause:
        raise ImportError(f"this needs {module}; install withy with its extra, as withy[{extra}]") from cause


def join_keys(on: Sequence[str] | Mapping[str, str]) -> list[query_pb2.JoinRequest.Key]:
    pairs = list(on.items()) if isinstance(on, Mapping) else [(name, name) for name in listed(on)]
    return [query_pb2.JoinRequest.Key(left=left, right=right) for left, right in pairs]


def sql_request(sql: str, parameters: Sequence[Value], strategy: Strategy = "auto") -> query_pb2.SqlRequest:
    if isinstance(parameters, str | bytes | Mapping):
        raise InvalidArgument("give parameters as a list, with one value for each placeholder")
    values = [encode(value) for value in parameters]
    return query_pb2.SqlRequest(
        sql=sql, parameters=values, strategy=chosen("strategy", strategy, STRATEGIES), format=query_pb2.COMPACT_ROWS
    )


def rows_of(parts: Sequence[query_pb2.QueryResponse]) -> list[Row]:
    """The rows of a whole result."""
    names = [column.name for part in parts for column in part.columns]
    return [row for part in parts for row in compact_rows(part.rows, names)]


def select(caller: Caller, sql: str, parameters: Sequence[Value], strategy: Strategy) -> Query:
    # A query runs when it is read, so a write would be lost in silence, or be made twice.
    if kind_of(sql) == "write":
        raise InvalidArgument("sql() only reads; run a write with execute() or returning(), or in a transaction()")
    return Query(caller, _lone_request(sql, parameters, strategy))


def execute(caller: Caller, sql: str, parameters: Sequence[Value]) -> int:
    parts = _write(caller, sql, parameters)
    # A node of the first release gives only the column `count`.
    if parts[-1].HasField("rows_written") or [column.name for column in parts[0].columns] != ["count"]:
        return parts[-1].rows_written
    return sum(decode(row.values[0]) for part in parts for row in part.rows)


def returning(caller: Caller, sql: str, parameters: Sequence[Value]) -> list[Row]:
    return rows_of(_write(caller, sql, parameters))


def _write(caller: Caller, sql: str, parameters: Sequence[Value]) -> list[query_pb2.QueryResponse]:
    request = _lone_request(sql, parameters, "auto")
    request.request_id = new_request_id()
    return _results.write(caller, request)


def _lone_request(sql: str, parameters: Sequence[Value], strategy: Strategy) -> query_pb2.SqlRequest:
    """For a statement that is a transaction of its own."""
    if kind_of(sql) in ("control", "end"):
        raise InvalidArgument("a client's own statements commit one by one; use `with client.transaction() as tx:`")
    return sql_request(sql, parameters, strategy)
