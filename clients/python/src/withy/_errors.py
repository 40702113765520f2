"""Exceptions: a class for each reason, grouped by what the caller does next."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from withy.v1 import value_pb2


class Error(Exception):
    """Any failure. A reason that has no class of its own is raised as this one."""

    reason: str = ""
    """As in the API, such as `CONDITION_FAILED`. The message is for people, and may change."""
    table: str | None = None
    """This and the next four name what refused a row. Each is `None` where it is not known."""
    index: str | None = None
    """A `UniqueViolation` with none is about the table's key."""
    check: str | None = None
    column: str | None = None
    key: tuple[Any, ...] | None = None
    """The refused row's key, as JSON spells it: a date, for one, is a `str`. It is `None` if over 1,000 bytes."""


class Rejected(Error):
    """The answer is no. Nothing was written."""


class RowNotFound(Rejected):
    """No row has that key."""

    reason = "ROW_NOT_FOUND"


class TableNotFound(Rejected):
    """No table has that name."""

    reason = "TABLE_NOT_FOUND"


class FunctionNotFound(Rejected):
    """No function has that name, or the one that had it was replaced."""

    reason = "FUNCTION_NOT_FOUND"


class NodeNotFound(Rejected):
    """No node has that name."""

    reason = "NODE_NOT_FOUND"


class IndexNotFound(Rejected):
    """No index has that name."""

    reason = "INDEX_NOT_FOUND"


class JobNotFound(Rejected):
    """No such job has changed a table lately."""

    reason = "JOB_NOT_FOUND"


class QueryNotFound(Rejected):
    """No running statement or open transaction that the caller may see has that id."""

    reason = "QUERY_NOT_FOUND"


class AlreadyExists(Rejected):
    """A table, column or index of that name exists."""

    reason = "ALREADY_EXISTS"


class ConditionFailed(Rejected):
    """The write's condition did not hold."""

    reason = "CONDITION_FAILED"


class UniqueViolation(Rejected):
    """Another row has that key, or that term in a unique index."""

    reason = "UNIQUE_VIOLATION"


class CheckViolation(Rejected):
    """The row does not pass a CHECK of its table."""

    reason = "CHECK_VIOLATION"


class TransactionFailed(Rejected):
    """The SQL transaction has had an error, or was idle for too long. It takes only a rollback."""

    reason = "TRANSACTION_FAILED"


class IndexNotReady(Rejected):
    """The index is still being built."""

    reason = "INDEX_NOT_READY"


class Refused(Rejected):
    """It is unsafe or impossible as the cluster is now, such as before all its nodes are upgraded."""

    reason = "REFUSED"


class CursorExpired(Rejected):
    """The table's history does not reach back to the cursor. Watch again with `initial`."""

    reason = "CURSOR_EXPIRED"


class TableChanged(Rejected):
    """The key, page or cursor was meant for an earlier shape of the table, or for another table. Open it again."""

    reason = "TABLE_CHANGED"


class LockHeld(Rejected):
    """Another holds the lock, or a row of FOR UPDATE NOWAIT, and the caller would wait no longer."""

    reason = "LOCK_HELD"


class BadRequest(Error):
    """The request must be fixed. Nothing was written."""


class InvalidArgument(BadRequest):
    """The request is malformed, or a value does not suit its column."""

    reason = "INVALID_ARGUMENT"


class ColumnNotFound(BadRequest):
    """The table has no such column."""

    reason = "COLUMN_NOT_FOUND"


class LimitExceeded(BadRequest):
    """The request is past a documented limit."""

    reason = "LIMIT_EXCEEDED"


class Overflow(BadRequest):
    """The sum of an `add` does not fit its column."""

    reason = "OVERFLOW"


class Unimplemented(BadRequest):
    """The node does not have this call."""

    reason = "UNIMPLEMENTED"


class Unavailable(Error):
    """It may work later. Nothing was written."""


class NoMajority(Unavailable):
    """No leader with a majority was found in time."""

    reason = "NO_MAJORITY"


class Unreachable(Unavailable):
    """No node answered, or the node is starting or stopping."""

    reason = "UNREACHABLE"


class Overloaded(Unavailable):
    """The node has no memory to spare."""

    reason = "OVERLOADED"


class Contended(Unavailable):
    """Others kept the rows locked, or kept changing them, until the time was up."""

    reason = "CONTENDED"


class SerializationFailure(Unavailable):
    """The SQL transaction lost to another. Run it again, as `Client.transact` does."""

    reason = "SERIALIZATION_FAILURE"


class DiskFull(Unavailable):
    """The disk of one of the group's voters is nearly full."""

    reason = "DISK_FULL"


class SnapshotExpired(Unavailable):
    """The snapshot was closed, or its lease ran out."""

    reason = "SNAPSHOT_EXPIRED"


class QueryInterrupted(Unavailable):
    """The query broke off, so the rows so far are not all."""

    reason = "QUERY_INTERRUPTED"


class OutcomeUnknown(Error):
    """The write may or may not be applied, now or later."""

    reason = "OUTCOME_UNKNOWN"


class QueryCancelled(Error):
    """The statement was cancelled, or ran past its `statement_timeout`. The client never runs it again.

    It wrote no rows. A CREATE, ALTER or DROP that had begun may go on, as the message then says.
    """

    reason = "QUERY_CANCELLED"


class LockLost(Error):
    """The lock was not renewed in time, so another may hold it."""

    reason = "LOCK_LOST"


class NotAllowed(Error):
    """The caller needs other credentials. Nothing was written."""


class Unauthenticated(NotAllowed):
    """The call has no valid token or no TLS, or the node's certificate is not trusted."""

    reason = "UNAUTHENTICATED"


class PermissionDenied(NotAllowed):
    """The token's role, or its list of tables, does not allow the call."""

    reason = "PERMISSION_DENIED"


class WrongCluster(Error):
    """The node belongs to another cluster."""

    reason = "WRONG_CLUSTER"


class Internal(Error):
    """Stored data is damaged, or withy has a bug."""

    reason = "INTERNAL"


class BatchFailed(Error):
    """Some writes of a batch failed. The others are applied."""

    reason = "BATCH_FAILED"
    results: list[int | Error]
    """For each write that was given, the version that it took or why it failed."""


class WriteStopped(Error):
    """A bulk write to a table that exists failed midway. The rows that it has written stay."""

    reason = "WRITE_STOPPED"
    written: int
    """How many rows are surely written. There may be more if `failure` is an `OutcomeUnknown`."""
    failure: Error
    """What stopped it, such as a `UniqueViolation` for a key that is taken."""


_BY_REASON = {
    kind.reason: kind for group in Error.__subclasses__() for kind in (group, *group.__subclasses__()) if kind.reason
}


def error_for(reason: str, message: str, metadata: Mapping[str, str] | None = None) -> Error:
    """`metadata` is that of an `ErrorInfo`."""
    metadata = metadata or {}
    error = _BY_REASON.get(reason, Error)(message)
    error.reason = reason
    error.table = metadata.get("table") or None
    error.index = metadata.get("index") or None
    error.check = metadata.get("check") or None
    error.column = metadata.get("column") or None
    error.key = _key_from(metadata.get("key", ""))
    return error


def error_from(failure: value_pb2.Failure) -> Error:
    """The error of one write of a batch, one statement of a transaction, or a job."""
    metadata = {name: getattr(failure, name) for name in ("table", "index", "check", "column", "key")}
    return error_for(failure.reason, failure.message, metadata)


def _key_from(text: str) -> tuple[Any, ...] | None:
    """A key that cannot be read must not hide the error that it came with."""
    try:
        values = json.loads(text)
    except ValueError:
        return None
    return tuple(values) if isinstance(values, list) else None
