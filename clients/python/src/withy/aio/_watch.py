"""Watches: the changes to a table, from a stream that is opened again wherever it breaks.

A new stream starts after the cursor of the last message that was taken from the old one, so nothing is skipped or given
twice. A background reader stays one message ahead and no further: gRPC's flow control then holds back the node for a
slow consumer, and a node counts as silent only while that reader waits for it.
"""

from __future__ import annotations

import math
import time
import weakref
from collections import deque
from collections.abc import Sequence
from typing import TypedDict

import grpc

from withy._channel import Headers, Method
from withy._durations import Duration, seconds
from withy._errors import Error, Internal, InvalidArgument, Unreachable
from withy._records import Event, Op
from withy._values import Filter, Key, decode, encode, encode_filters, encode_values, named_row
from withy.aio import _levels, _runtime
from withy.aio._node import Node
from withy.aio._retry import PASSING, Caller, backoff, serialise
from withy.v1.watch_pb2 import WatchEvent, WatchRequest, WatchResponse

_WATCH = Method("Kv/Watch", WatchResponse)
_OPS: dict[int, Op] = {
    WatchEvent.PUT: "put",
    WatchEvent.DELETE: "delete",
    WatchEvent.EXPIRE: "expire",
    WatchEvent.ROW: "row",
}
# A node sends a message every second. The limit doubles with each silence in a row, or a large message could never
# cross a slow link.
_SILENCE_S = 5.0
_LONGEST_SILENCE_S = 20.0


class WatchOptions(TypedDict, total=False):
    """The keywords of `watch`. The first four are over the key's columns, as in a scan."""

    equal: Key
    """Whole values of leading columns, such as one row's key."""
    prefix: str | bytes
    """The start of the next column."""
    start: Key
    """The lowest values, included, of the columns after `equal`."""
    stop: Key
    """The values of the columns after `equal` that rows stay below."""
    where: Sequence[Filter]
    """A change is given if its row passes all of these before it, or after it."""
    initial: bool
    """First give the rows of one snapshot, and then every change after that snapshot."""
    after: str | None
    """In place of `initial`: go on after this cursor."""
    progress: bool
    """Also give a `progress` event after each of the node's messages, and so at least every second."""


class Watch:
    """An iterator of `Event`s, from `Table.watch` or `Client.watch`. One thread or task reads it; any may close it.

    It tries other nodes for as long as it takes. An error that waiting does not mend, such as `CursorExpired`, ends it.
    """

    def __init__(self, caller: Caller, request: WatchRequest, columns: Sequence[str], *, progress: bool) -> None:
        self._columns = columns
        self._progress = progress
        self._feed = _Feed(caller, request)
        self._close = weakref.finalize(self, self._feed.close)
        self._failure: Error | None = None
        self._pending: deque[WatchEvent] = deque()
        self._message: WatchResponse | None = None
        self.cursor: str = request.after
        """As `after`, it goes on with the first event that this watch has not given."""
        self.complete_version: int = 0
        """Every change up to this version has been given, and every initial row. It is 0 while those are to come."""

    async def _begin(self, timeout_s: float) -> None:
        try:
            first = await self._feed.take(time.monotonic() + timeout_s)
            if first is None:
                raise self._feed.last_error or Unreachable(f"no node began the watch within {timeout_s:g} s")
            self._load(first)
        except BaseException:
            await self.close()
            raise

    def __aiter__(self) -> Watch:
        return self

    async def __anext__(self) -> Event:
        event = await self._next(math.inf)
        if event is None:
            raise StopAsyncIteration
        return event

    async def poll(self, timeout: Duration = 0) -> Event | None:
        """The next event, or `None` if none comes in time or the watch is closed."""
        timeout_s = seconds("timeout", timeout)
        if not timeout_s >= 0:
            raise InvalidArgument(f"timeout must be 0 seconds or more, not {timeout}")
        return await self._next(time.monotonic() + timeout_s)

    @property
    def closed(self) -> bool:
        return not self._close.alive

    async def close(self) -> None:
        """Ends the iteration, also in a thread or task that waits for an event."""
        self._close()

    async def __aenter__(self) -> Watch:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _next(self, deadline: float) -> Event | None:
        # A watch that failed must not pass for one that was closed.
        if self._failure is not None:
            raise self._failure
        try:
            while not self.closed:
                if self._pending:
                    return self._give()
                if self._message is not None and self._progress:
                    self._message = None
                    return Event("progress", (), None, None, self.complete_version, False, self.cursor)
                message = await self._feed.take(deadline)
                if message is None:
                    break
                self._load(message)
        except Error as error:
            self._failure = error
            await self.close()
            raise
        return None

    def _load(self, message: WatchResponse) -> None:
        self._message = message
        self._pending.extend(message.events)
        self._advance()

    def _give(self) -> Event:
        event = _event(self._pending[0], self._columns)
        self._pending.popleft()
        self.cursor = event.cursor
        self._advance()
        return event

    def _advance(self) -> None:
        """A message's own cursor and version hold only once all its events are given."""
        if self._message is not None and not self._pending:
            self.cursor = self._message.cursor
            self.complete_version = max(self.complete_version, self._message.complete_version)


async def open_watch(caller: Caller, table: str, columns: Sequence[str], options: WatchOptions) -> Watch:
    request = _request(table, options)
    await _levels.require(caller, _levels.HISTORY)
    watch = Watch(caller, request, columns, progress=options.get("progress", False))
    await watch._begin(caller.timeout_s)
    return watch


class _Feed:
    """The messages of one stream after another."""

    def __init__(self, caller: Caller, request: WatchRequest) -> None:
        self._topology = caller.topology
        self._headers = caller.headers
        self._request = request
        self._closed = _runtime.Event()
        self._stream: _Stream | None = None
        self._pauses = backoff()
        self._open_at = -math.inf
        self._silence_s = _SILENCE_S
        self.last_error: Error | None = None

    async def take(self, deadline: float) -> WatchResponse | None:
        """Returns `None` at the deadline, or once it is closed."""
        while stream := self._stream or await self._open(deadline):
            silent_at = stream.asked_at + self._silence_s
            answer = await stream.take(min(deadline, silent_at))
            if self._closed.is_set():
                break
            if isinstance(answer, WatchResponse):
                self._accept(stream, answer)
                return answer
            if answer is None:
                if time.monotonic() < silent_at:
                    break
                answer = Unreachable(f"{stream.node.address} was silent for {self._silence_s:g} s")
                self._silence_s = min(self._silence_s * 2, _LONGEST_SILENCE_S)
            self._abandon(stream, answer)
        return None

    def close(self) -> None:
        self._closed.set()
        if stream := self._stream:
            stream.cancel()

    async def _open(self, deadline: float) -> _Stream | None:
        pause = min(self._open_at, deadline) - time.monotonic()
        if await self._closed.wait(max(pause, 0)) or deadline < self._open_at:
            return None
        stream = _Stream(self._topology.pick(), serialise(self._request), self._headers)
        self._stream = stream
        # `close` may have run in between, and found no stream.
        if self._closed.is_set():
            stream.cancel()
        return stream

    def _accept(self, stream: _Stream, message: WatchResponse) -> None:
        if not message.cursor:
            raise Internal(f"{stream.node.address} sent a watch no cursor, so it could not go on without a gap")
        self._request.initial = False
        self._request.after = message.cursor
        self._topology.answered(stream.node)
        # A node that fails right after each first message must not be called again at full speed.
        if stream.taken > 1:
            self._pauses = backoff()
            self._silence_s = _SILENCE_S

    def _abandon(self, stream: _Stream, error: Error) -> None:
        stream.cancel()
        self._stream = None
        if error.reason not in PASSING:
            raise error
        self._topology.shun(stream.node)
        self._open_at = time.monotonic() + next(self._pauses)
        # What a live node said tells more than that another is dead.
        if self.last_error is None or not isinstance(error, Unreachable):
            self.last_error = error


class _Stream:
    """One call to one node. It is read in the background, since grpcio cannot wait for a message with a timeout."""

    def __init__(self, node: Node, body: bytes, headers: Headers) -> None:
        self.node = node
        self.taken = 0
        self.asked_at = time.monotonic()
        """When the reader was told to read the next message."""
        self._call = node.channel.stream(_WATCH, body, headers)
        self._answers: _runtime.Queue[WatchResponse | Error] = _runtime.Queue()
        self._read_on: _runtime.Queue[bool] = _runtime.Queue()
        _runtime.spawn("withy-watch", self._read)

    async def take(self, deadline: float) -> WatchResponse | Error | None:
        answer = await self._answers.get(max(deadline - time.monotonic(), 0))
        if answer is None:
            return None
        self.taken += 1
        self.asked_at = time.monotonic()
        self._read_on.put(True)
        return answer

    def cancel(self) -> None:
        self._call.cancel()
        self._read_on.put(False)

    async def _read(self) -> None:
        error: Error = Unreachable(f"{self.node.address} ended the watch")
        try:
            while (message := await self._call.read()) is not None:
                self._answers.put(message)
                if not await self._read_on.get(None):
                    break
        except grpc.RpcError as failure:
            error = self.node.error_of(failure, writes=False)
        finally:
            self._answers.put(error)


def _request(table: str, options: WatchOptions) -> WatchRequest:
    if unknown := options.keys() - WatchOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    after = options.get("after")
    # The API would take an empty cursor for none, and so skip to the present.
    if after is not None and not (isinstance(after, str) and after):
        raise InvalidArgument(f"after is the cursor of an event or of a watch, not {after!r}")
    if after and options.get("initial"):
        raise InvalidArgument("give initial or after, not both")
    request = WatchRequest(
        table=table,
        equal=encode_values(options.get("equal", ())),
        prefix=encode(options["prefix"]) if "prefix" in options else None,
        to=encode_values(options.get("stop", ())),
        filters=encode_filters(options.get("where", ())),
        initial=options.get("initial", False),
        after=after,
    )
    # The name of this field is a keyword of Python.
    getattr(request, "from").extend(encode_values(options.get("start", ())))
    return request


def _event(event: WatchEvent, columns: Sequence[str]) -> Event:
    if event.op not in _OPS:
        raise Internal(f"a watch was sent an event of the unknown kind {event.op}; upgrade the client")
    return Event(
        op=_OPS[event.op],
        key=tuple(map(decode, event.key_values)),
        row=named_row(event.row, event.row.version, columns) if event.HasField("row") else None,
        old=named_row(event.old, event.old.version, columns) if event.HasField("old") else None,
        version=event.version,
        last=event.last,
        cursor=event.cursor,
    )
