"""One call of `Query/Session`, which carries the statements of one transaction to one node.

A call whose answer is left half read is ended, so one statement's answer is never taken for the next one's.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from queue import SimpleQueue

import grpc

from withy._channel import Method, Node
from withy._errors import (
    Error,
    Internal,
    NoMajority,
    OutcomeUnknown,
    Refused,
    TransactionFailed,
    Unimplemented,
    Unreachable,
    error_for,
)
from withy._retry import PASSING, Caller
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
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._call = node.duplex(_SESSION)(iter(self._requests.get, None), None, caller.topology.headers)
        # A thread of grpcio waits on the queue, and must end even if the session is only dropped.
        self._end_requests = weakref.finalize(self, self._requests.put, None)
        self.is_open = True

    def close(self) -> None:
        """Ends the call, which rolls back a transaction that is still open."""
        self.is_open = False
        self._end_requests()
        self._call.cancel()

    def begin(self, statement: bytes, *, writes: bool) -> Answer:
        """Sends BEGIN and the first statement together, which saves a round trip."""
        self._requests.put(_BEGIN)
        self._requests.put(statement)
        begun = self._receive()
        if begun.error is None:
            return self._receive()
        self.close()
        if writes and not begun.in_transaction:
            raise Internal(f"BEGIN failed, so the statement may have run alone: {begun.error}")
        raise begun.error

    def run(self, statement: bytes) -> Answer:
        self._requests.put(statement)
        return self._receive()

    def commit(self) -> Answer:
        may_arrive = self._call.is_active()
        try:
            return self.run(_COMMIT)
        except Error as error:
            if may_arrive and not isinstance(error, TransactionFailed):
                cause = error.__cause__ or error
                raise OutcomeUnknown(f"the session broke during COMMIT, which may be applied or not: {cause}") from None
            raise

    def _receive(self) -> Answer:
        try:
            answer = self._read_answer()
        except BaseException:
            self.close()
            raise
        if isinstance(answer.error, NoMajority | Unreachable | OutcomeUnknown):
            self._topology.shun(self._node)
        return answer

    def _read_answer(self) -> Answer:
        parts: list[QueryResponse] = []
        cause: Error = Unreachable(f"{self._node.address}: the node ended the call")
        try:
            for response in self._call:
                parts.append(response.part)
                in_transaction = response.state != SessionResponse.NO_TRANSACTION
                if response.HasField("failure"):
                    return Answer([], error_for(response.failure.reason, response.failure.message), in_transaction)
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


def open_session(caller: Caller, statement: bytes, *, writes: bool) -> tuple[Session, Answer]:
    """Begins a transaction with `statement`. It has nothing to lose yet, so a node that fails is replaced."""

    def attempt(node: Node, _: float) -> tuple[Session, Answer]:
        session = Session(caller, node)
        answer = session.begin(statement, writes=writes)
        if answer.error and answer.error.reason in PASSING:
            session.close()
            raise answer.error
        return session, answer

    return caller.repeat(attempt, writes=False)
