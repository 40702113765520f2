"""The stream of a query's result.

A query is sent again only while none of its rows has been passed on. A stream that ends without stats is an error, so
part of a result never passes for all of it. The client's timeout bounds the retries, and not the query.
"""

from __future__ import annotations

import io
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import TYPE_CHECKING

import grpc

from withy._channel import Method, Node
from withy._errors import OutcomeUnknown, QueryInterrupted, Unreachable
from withy._retry import PASSING, Caller, serialise, unknown
from withy.v1.query_pb2 import JoinRequest, QueryResponse, SqlRequest

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

Parts = Generator[QueryResponse, None, None]

_JOIN = Method("Query/Join", QueryResponse)
_SQL = Method("Query/Sql", QueryResponse)


def read(caller: Caller, request: JoinRequest | SqlRequest) -> Parts:
    """Closing it ends the query."""
    method, body = _JOIN if isinstance(request, JoinRequest) else _SQL, serialise(request)

    def begin(node: Node, _: float) -> tuple[Node, list[QueryResponse], Parts]:
        head, rest = [], _attempt(caller, node, method, body, writes=False)
        for part in rest:
            head.append(part)
            if part.rows or part.arrow:
                break
        return node, head, rest

    node, head, rest = caller.repeat(begin, writes=False)
    with closing(rest):
        yield from head
        try:
            yield from rest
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


def write(caller: Caller, request: SqlRequest) -> list[QueryResponse]:
    body = serialise(request)

    def attempt(node: Node, _: float) -> list[QueryResponse]:
        parts: list[QueryResponse] = []
        try:
            for part in _attempt(caller, node, _SQL, body, writes=True):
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
    return caller.repeat(attempt, writes=True, settled=frozenset())


def _attempt(caller: Caller, node: Node, method: Method[QueryResponse], body: bytes, *, writes: bool) -> Parts:
    call = node.stream(method)(body, None, caller.topology.headers)
    whole = False
    try:
        for part in call:
            whole = part.HasField("stats")
            yield part
    finally:
        call.cancel()
    if not whole:
        raise (OutcomeUnknown if writes else Unreachable)(f"{node.address}: the result ended without its stats")


class ArrowBytes(io.RawIOBase):
    """The `arrow` of each part, end to end, as a file."""

    def __init__(self, parts: Iterator[QueryResponse]) -> None:
        self._parts = parts
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        """Fills `buffer` unless the stream ends, since pyarrow takes a short read for damage."""
        target, filled = memoryview(buffer), 0
        while filled < len(target):
            if not self._rest:
                if (part := next(self._parts, None)) is None:
                    break
                self._rest = memoryview(part.arrow)
            size = min(len(target) - filled, len(self._rest))
            target[filled : filled + size] = self._rest[:size]
            self._rest, filled = self._rest[size:], filled + size
        return filled
