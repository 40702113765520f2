"""One call of `Query/Session`, which carries the statements of one transaction to one node.

A call whose answer is left half read is ended, so one statement's answer is never taken for the next one's.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass

import grpc

from withy._channel import Method
from withy._errors import (
    Error,
    Internal,
    NoMajority,
    OutcomeUnknown,
    Refused,
    TransactionFailed,
    Unimplemented,
    Unreachable,
    error_from,
)
from withy.aio._node import Node
from withy.aio._retry import PASSING, Caller
from withy.v1.query_pb2 import QueryResponse, SessionResponse, SqlRequest

_SESSION = Method("Query/Session", SessionResponse)
_BEGIN = SqlRequest(sql="begin").SerializeToString()
_COMMIT = SqlRequest(sql="commit").SerializeToString()


@dataclass(frozen=True)
class Answer:
    """What a node answered to one statement."""

    parts: list[QueryResponse]
    error: Error | None
    in_transaction: bool


class Session:
    """Its methods raise only if the call is over. A statement's own error is in its `Answer`."""

    def __init__(self, caller: Caller, node: Node) -> None:
        self._topology = caller.topology
        self._node = node
        self._call = node.channel.duplex(_SESSION, caller.topology.headers)
        # The call must end even if the session is only dropped.
        self._end_call = weakref.finalize(self, self._call.cancel)
        self.is_open = True

    def close(self) -> None:
        """Ends the call, which rolls back a transaction that is still open."""
        self.is_open = False
        self._end_call()

    async def begin(self, statement: bytes, *, writes: bool) -> Answer:
        """Sends BEGIN and the first statement together, which saves a round trip."""
        self._call.send(_BEGIN)
        self._call.send(statement)
        begun = await self._receive()
        if begun.error is None:
            return await self._receive()
        self.close()
        if writes and not begun.in_transaction:
            raise Internal(f"BEGIN failed, so the statement may have run alone: {begun.error}")
        raise begun.error

    async def run(self, statement: bytes) -> Answer:
        self._call.send(statement)
        return await self._receive()

    async def commit(self) -> Answer:
        may_arrive = self._call.is_active()
        try:
            return await self.run(_COMMIT)
        except Error as error:
            if may_arrive and not isinstance(error, TransactionFailed):
                cause = error.__cause__ or error
                raise OutcomeUnknown(f"the session broke during COMMIT, which may be applied or not: {cause}") from None
            raise

    async def _receive(self) -> Answer:
        try:
            answer = await self._read_answer()
        except BaseException:
            self.close()
            raise
        if isinstance(answer.error, NoMajority | Unreachable | OutcomeUnknown):
            self._topology.shun(self._node)
        return answer

    async def _read_answer(self) -> Answer:
        parts: list[QueryResponse] = []
        cause: Error = Unreachable(f"{self._node.address}: the node ended the call")
        try:
            while (response := await self._call.read()) is not None:
                parts.append(response.part)
                in_transaction = response.state != SessionResponse.NO_TRANSACTION
                if response.HasField("failure"):
                    return Answer([], error_from(response.failure), in_transaction)
                if response.part.HasField("stats"):
                    return Answer(parts, None, in_transaction)
        except grpc.RpcError as failure:
            cause = self._node.error_of(failure, writes=False)
        if isinstance(cause, Unimplemented):
            raise Refused("the node runs no SQL transactions; upgrade the cluster, to a build with the `sql` feature")
        if cause.reason not in PASSING:
            raise cause
        self._topology.shun(self._node)
        raise Unreachable(f"the session broke, so nothing of its transaction is written: {cause}") from cause


async def open_session(caller: Caller, statement: bytes, *, writes: bool) -> tuple[Session, Answer]:
    """Begins a transaction with `statement`. It has nothing to lose yet, so a node that fails is replaced."""

    async def attempt(node: Node, _: float) -> tuple[Session, Answer]:
        session = Session(caller, node)
        answer = await session.begin(statement, writes=writes)
        if answer.error and answer.error.reason in PASSING:
            session.close()
            raise answer.error
        return session, answer

    return await caller.repeat(attempt, writes=False)
