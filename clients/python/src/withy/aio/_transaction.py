"""SQL transactions, and the loop that runs one again after it has lost to another.

A transaction that has lost its session refuses statements, so none ever runs outside it. One is run again only after an
error which proves that nothing of it was written.
"""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from withy._durations import Duration
from withy._errors import Error, InvalidArgument, TransactionFailed, error_for
from withy._keywords import kind_of
from withy._values import Row, Value
from withy.aio import _levels, _query, _runtime
from withy.aio._query import Strategy
from withy.aio._retry import PASSING, Caller, conflict_backoff, serialise
from withy.aio._session import Session, open_session
from withy.v1.query_pb2 import QueryResponse, SqlRequest

Outcome = TypeVar("Outcome")

_ROLLBACK = SqlRequest(sql="rollback").SerializeToString()
_RUN_AGAIN = (PASSING - {"OUTCOME_UNKNOWN"}) | {"QUERY_INTERRUPTED", "SERIALIZATION_FAILURE", "SNAPSHOT_EXPIRED"}
_LOST = "the transaction was interrupted or lost its node, and nothing of it is written"


class Transaction:
    """An SQL transaction, from `Client.transaction`. It is strictly serializable, and for one thread or task at a time.

    `with` commits it at the end of the block, or rolls it back on an exception. After an error from a node it takes
    only a rollback, or ROLLBACK TO a savepoint.
    """

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._session: Session | None = None
        self._has_begun = False
        self._has_ended = False

    async def __aenter__(self) -> Transaction:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            await self.rollback()
        elif not self._has_ended:
            await self.commit()

    async def sql(
        self,
        statement: str,
        parameters: Sequence[Value] = (),
        *,
        strategy: Strategy = "auto",
        statement_timeout: Duration | None = None,
    ) -> list[Row]:
        """Runs a statement at once, and returns all its rows. Only `statement_timeout` limits its wait for a row."""
        return _query.rows_of(await self._run(_query.sql_request(statement, parameters, statement_timeout, strategy)))

    async def execute(
        self, statement: str, parameters: Sequence[Value] = (), *, statement_timeout: Duration | None = None
    ) -> int:
        """Runs a statement, and returns the number of rows that it wrote."""
        parts = await self._run(_query.sql_request(statement, parameters, statement_timeout))
        return parts[-1].rows_written

    async def commit(self) -> None:
        """Applies all of the writes at one instant. After any error but `OutcomeUnknown`, none is applied."""
        self._check_not_ended()
        self._has_ended = True
        if not self._has_begun:
            return
        session = self._open_session()
        try:
            if error := (await session.commit()).error:
                raise error
        finally:
            session.close()

    async def rollback(self) -> None:
        """Discards the writes, and frees the rows. It does nothing if the transaction has ended."""
        self._has_ended = True
        if self._session is not None and self._session.is_open:
            # A node rolls back the transaction of a call that has ended.
            with suppress(Error):
                await self._session.run(_ROLLBACK)
            self._session.close()

    async def _run(self, request: SqlRequest) -> list[QueryResponse]:
        self._check_not_ended()
        kind = kind_of(request.sql)
        if kind == "end":
            raise InvalidArgument("end a transaction with its commit() or rollback(), not with a statement")
        await _query.check_level(self._caller, request)
        statement = serialise(request)
        if self._has_begun:
            answer = await self._open_session().run(statement)
        else:
            self._has_begun = True
            self._session, answer = await open_session(self._caller, statement, writes=kind == "write")
        if not answer.in_transaction:
            self._open_session().close()
        if answer.error:
            raise answer.error
        return answer.parts

    def _check_not_ended(self) -> None:
        if self._has_ended:
            raise InvalidArgument("the transaction has ended; begin another with transaction()")

    def _open_session(self) -> Session:
        if self._session is None or not self._session.is_open:
            raise TransactionFailed(_LOST)
        return self._session


async def begin(caller: Caller) -> Transaction:
    # The first statement does not wait for BEGIN's answer, so BEGIN must not be refused.
    await _levels.require(caller, _levels.SQL_TRANSACTIONS)
    return Transaction(caller)


async def transact(caller: Caller, work: Callable[[Transaction], Awaitable[Outcome]]) -> Outcome:
    deadline = time.monotonic() + caller.timeout_s
    pauses = conflict_backoff()
    while True:
        try:
            async with await begin(caller) as transaction:
                return await work(transaction)
        except Error as error:
            if error.reason not in _RUN_AGAIN:
                raise
            pause = next(pauses)
            if time.monotonic() + pause >= deadline:
                raise error_for(error.reason, f"no attempt committed within {caller.timeout_s:g} s: {error}") from None
        await _runtime.sleep(pause)
