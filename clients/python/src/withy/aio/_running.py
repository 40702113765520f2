"""The cluster's running statements and open transactions: listing them, and cancelling one."""

from __future__ import annotations

from datetime import timedelta

from withy._channel import Method
from withy._records import Queries, QueryInfo
from withy.aio import _levels
from withy.aio._retry import Caller
from withy.v1 import query_pb2

_LIST_QUERIES = Method("Query/ListQueries", query_pb2.ListQueriesResponse)
_CANCEL_QUERY = Method("Query/CancelQuery", query_pb2.CancelQueryResponse)


async def list_queries(caller: Caller) -> Queries:
    await _levels.require(caller, _levels.RUNNING_QUERIES)
    reply = await caller.call(_LIST_QUERIES, query_pb2.ListQueriesRequest())
    return Queries(
        running=[_info_from(query) for query in reply.running],
        slowest=[_info_from(query) for query in reply.slowest],
        unreachable=list(reply.unreachable),
    )


async def cancel(caller: Caller, id: str) -> None:
    await _levels.require(caller, _levels.RUNNING_QUERIES)
    await caller.call(_CANCEL_QUERY, query_pb2.CancelQueryRequest(id=id))


def _info_from(message: query_pb2.QueryInfo) -> QueryInfo:
    return QueryInfo(
        id=message.id,
        text=message.text,
        client=message.client,
        token=message.token or None,
        node=message.node,
        state=message.state,
        waits_for=message.waits_for or None,
        age=timedelta(milliseconds=message.age_ms),
        memory_bytes=message.memory_bytes,
    )
