"""The stream of a query's result.

A query is sent again only while none of its rows has been passed on. A stream that ends without stats is an error, so
part of a result never passes for all of it. The client's timeout bounds the retries, and not the query.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing

import grpc

from withy._channel import Method
from withy._errors import OutcomeUnknown, QueryInterrupted, Unreachable
from withy.aio._node import Node
from withy.aio._retry import PASSING, Caller, serialise, unknown
from withy.v1.query_pb2 import JoinRequest, QueryResponse, SqlRequest

Parts = AsyncGenerator[QueryResponse, None]

_JOIN = Method("Query/Join", QueryResponse)
_SQL = Method("Query/Sql", QueryResponse)


async def read(caller: Caller, request: JoinRequest | SqlRequest) -> Parts:
    """Closing it ends the query."""
    method, body = _JOIN if isinstance(request, JoinRequest) else _SQL, serialise(request)

    async def begin(node: Node, _: float) -> tuple[Node, list[QueryResponse], Parts]:
        head, rest = [], _attempt(caller, node, method, body, writes=False)
        async for part in rest:
            head.append(part)
            if part.rows or part.arrow:
                break
        return node, head, rest

    node, head, rest = await caller.repeat(begin, writes=False)
    async with aclosing(rest):
        for part in head:
            yield part
        try:
            async for part in rest:
                yield part
            return
        except grpc.RpcError as failure:
            error = node.error_of(failure, writes=False)
        except Unreachable as failure:
            error = failure
    if isinstance(error, Unreachable):
        caller.topology.shun(node)
    if error.reason in PASSING:
        raise QueryInterrupted(f"the result broke off, so run the query again: {error}")
    raise error


async def write(caller: Caller, request: SqlRequest) -> list[QueryResponse]:
    body = serialise(request)

    async def attempt(node: Node, _: float) -> list[QueryResponse]:
        parts: list[QueryResponse] = []
        try:
            async for part in _attempt(caller, node, _SQL, body, writes=True):
                parts.append(part)
        except grpc.RpcError as failure:
            error = node.error_of(failure, writes=True)
            # An interruption can come after the commit, and whatever follows the count of rows surely does.
            if isinstance(error, QueryInterrupted) or any(part.rows for part in parts):
                raise unknown(error) from None
            raise
        return parts

    # A statement works out its rows before its request id is looked up. So any refusal of a repeat may be caused by the
    # very rows that the first attempt wrote.
    return await caller.repeat(attempt, writes=True, settled=frozenset())


async def _attempt(caller: Caller, node: Node, method: Method[QueryResponse], body: bytes, *, writes: bool) -> Parts:
    call = node.channel.stream(method, body, caller.topology.headers)
    whole = False
    try:
        while (part := await call.read()) is not None:
            whole = part.HasField("stats")
            yield part
    finally:
        call.cancel()
    if not whole:
        raise (OutcomeUnknown if writes else Unreachable)(f"{node.address}: the result ended without its stats")
