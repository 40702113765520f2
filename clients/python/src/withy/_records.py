"""The plain values that calls return, which are the same classes in both clients."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias

from withy._columns import Column
from withy._errors import Error
from withy._values import Row, Scalar

Op: TypeAlias = Literal["put", "delete", "expire", "row", "progress"]


@dataclass(frozen=True)
class Entry:
    """A value of `kv`."""

    value: bytes
    version: int
    """Rises with every write to the key."""
    expires: datetime | None = None
    """When it expires, if it does."""


@dataclass(frozen=True)
class Page:
    """Some rows of a scan or a find, and where it goes on."""

    rows: list[Row]
    cursor: str | None
    """For `after`, in any process and on any node. It is `None` once the scan is over."""


@dataclass(frozen=True)
class Event:
    """A change, an initial row, or a mark of progress."""

    op: Op
    key: tuple[Scalar, ...]
    """Empty for `progress`."""
    row: Row | None
    """The row afterwards."""
    old: Row | None
    """The row before."""
    version: int
    """The write's, which all changes of one transaction share. For `progress`, the watch's `complete_version`."""
    last: bool
    """Whether it is the watch's last change of its transaction."""
    cursor: str
    """As `after`, it goes on with the next event."""


@dataclass(frozen=True)
class View:
    """A stored query, which statements and joins read as they do a table."""

    name: str
    query: str
    """The SELECT as it was written, whatever has been renamed since."""
    columns: tuple[Column, ...]
    sources: tuple[str, ...]
    """The present names of the tables and views that it reads."""
    location: str | None = None
    """For an external table, the file or folder with its rows. `query` is then the statement that made it."""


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


@dataclass(frozen=True, kw_only=True)
class QueryInfo:
    """A statement, or a transaction with its latest statement."""

    id: str
    """For `Client.cancel_query`. All statements of a transaction have the same."""
    text: str
    """Its first 4 KiB, without the values of its parameters."""
    client: str
    """The address that it came from."""
    token: str | None
    """The name of its token, if it needed one."""
    node: str
    """The name of the node that took it."""
    state: str
    """`running`, `waiting`, `committing` or `idle in transaction`; if it has ended, `done`, `failed` or `cancelled`."""
    waits_for: str | None
    """While it is waiting: `a turn`, `a row`, `a table's lock` or `its client`."""
    age: timedelta
    """Since its transaction began. Among the slowest: how long the statement took."""
    memory_bytes: int


@dataclass(frozen=True, kw_only=True)
class Queries:
    """What the cluster's sessions are doing."""

    running: list[QueryInfo]
    """The oldest first."""
    slowest: list[QueryInfo]
    """Up to 20 of the last hour, the slowest first."""
    unreachable: list[str]
    """The names of the nodes that did not answer, whose statements are missing."""


@dataclass(frozen=True)
class Function:
    """A function in WebAssembly, which SQL and `Client.call` can run."""

    name: str
    args: tuple[str, ...]
    returns: str


@dataclass(frozen=True)
class Called:
    """What one call gave."""

    result: Any
    """None if it failed."""
    node: str
    """The name of the node that ran it."""
    error: Error | None = None
    """That of this call alone, such as a trap."""
