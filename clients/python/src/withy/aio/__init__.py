"""The client for asyncio. Start at `Client`. Errors, rows, writes and other plain values are those of `withy`.

These modules are also the source of the blocking client, which the wheel's build derives by taking out `async` and
`await`. So they wait only through `_runtime` and `_transport`, of which each client has its own, and never import
asyncio or start a thread themselves.
"""

from withy.aio._client import Client
from withy.aio._index import Index
from withy.aio._job import TableJob
from withy.aio._lock import Lock
from withy.aio._query import Query
from withy.aio._scan import ScanOptions
from withy.aio._snapshot import Snapshot
from withy.aio._table import Table
from withy.aio._transaction import Transaction
from withy.aio._watch import Watch, WatchOptions

__all__ = [
    "Client",
    "Index",
    "Lock",
    "Query",
    "ScanOptions",
    "Snapshot",
    "Table",
    "TableJob",
    "Transaction",
    "Watch",
    "WatchOptions",
]
