"""Calls to one node, on `grpc.aio`. `withy._sync._transport` has the same names, on grpcio's blocking calls.

Cancelling a task cancels the call that it waits for. grpcio also raises `CancelledError` for a call that was closed
under its reader, which would end a task that nobody cancelled. So calls are awaited at one remove, and that case is an
`RpcError` here, as any other failure is.
"""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import AsyncIterator, Iterable
from typing import Any, Generic, TypeAlias, cast

import grpc

from withy._channel import OPTIONS, Headers, Method, Reply, closed_under_call
from withy._errors import InvalidArgument
from withy.aio import _runtime

Future: TypeAlias = asyncio.Future[Reply]


class Channel:
    """It is made on first use, and so belongs to the loop that runs then."""

    def __init__(self, target: str, credentials: grpc.ChannelCredentials | None) -> None:
        self._target = target
        self._credentials = credentials
        self._channel: grpc.aio.Channel | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._calls: weakref.WeakSet[grpc.aio.Call] = weakref.WeakSet()
        self._is_closed = False

    async def call(self, method: Method[Reply], body: bytes, timeout_s: float | None, headers: Headers) -> Reply:
        return await _reply(self._unary(method, body, timeout_s, headers))

    async def call_for_headers(
        self, method: Method[Reply], body: bytes, timeout_s: float, headers: Headers
    ) -> tuple[Reply, dict[str, str]]:
        """As `call`, and also returns the reply's headers."""
        call = self._unary(method, body, timeout_s, headers)
        reply = await _reply(call)
        return reply, dict(iter(cast("Iterable[tuple[str, str]]", await call.initial_metadata())))

    def start(self, method: Method[Reply], body: bytes, timeout_s: float | None, headers: Headers) -> Future[Reply]:
        """As `call`, but does not wait."""
        call = self._unary(method, body, timeout_s, headers)
        task = _runtime.spawn("withy-call", _reply, call)
        task.add_done_callback(_heed)
        # A task that is cancelled before its first step runs none of its code.
        task.add_done_callback(lambda _: call.cancel())
        return task

    def stream(self, method: Method[Reply], body: bytes, headers: Headers) -> Stream[Reply]:
        begin: grpc.aio.UnaryStreamMultiCallable[bytes, Reply]
        begin = self._open().unary_stream(method.path, None, method.reply.FromString)
        call = begin(body, metadata=headers)
        self._calls.add(call)
        return Stream(call)

    def duplex(self, method: Method[Reply], headers: Headers) -> Duplex[Reply]:
        requests: _runtime.Queue[bytes | None] = _runtime.Queue()
        begin: grpc.aio.StreamStreamMultiCallable[bytes, Reply]
        begin = self._open().stream_stream(method.path, None, method.reply.FromString)
        call = begin(_until_none(requests), metadata=headers)
        self._calls.add(call)
        return Duplex(call, requests)

    async def close(self) -> None:
        self._is_closed = True
        for call in list(self._calls):
            call.cancel()
        if self._channel is not None:
            await self._channel.close(None)

    def _unary(
        self, method: Method[Reply], body: bytes, timeout_s: float | None, headers: Headers
    ) -> grpc.aio.UnaryUnaryCall[bytes, Reply]:
        begin: grpc.aio.UnaryUnaryMultiCallable[bytes, Reply]
        begin = self._open().unary_unary(method.path, None, method.reply.FromString)
        call = begin(body, timeout=timeout_s, metadata=headers)
        self._calls.add(call)
        return call

    def _open(self) -> grpc.aio.Channel:
        if self._is_closed:
            raise InvalidArgument("the client is closed")
        if self._channel is None:
            self._loop = asyncio.get_running_loop()
            if self._credentials:
                self._channel = grpc.aio.secure_channel(self._target, self._credentials, OPTIONS)
            else:
                self._channel = grpc.aio.insecure_channel(self._target, OPTIONS)
        elif self._loop is not asyncio.get_running_loop():
            raise InvalidArgument("the client was first used in another event loop; make one for each loop")
        return self._channel


class Stream(Generic[Reply]):
    def __init__(self, call: grpc.aio.UnaryStreamCall[bytes, Reply] | grpc.aio.StreamStreamCall[bytes, Reply]) -> None:
        self._call = call
        self._loop = asyncio.get_running_loop()

    async def read(self) -> Reply | None:
        """The next message, or `None` at the end."""
        reading = asyncio.ensure_future(self._call.read())
        reading.add_done_callback(_heed)
        try:
            await asyncio.wait([reading])
        except asyncio.CancelledError:
            self.cancel()
            raise
        if reading.cancelled():
            raise closed_under_call()
        message: object = reading.result()
        return None if message is grpc.aio.EOF else cast("Reply", message)

    def cancel(self) -> None:
        _runtime.on_loop(self._loop, self._call.cancel)


class Duplex(Stream[Reply]):
    def __init__(self, call: grpc.aio.StreamStreamCall[bytes, Reply], requests: _runtime.Queue[bytes | None]) -> None:
        super().__init__(call)
        self._requests = requests

    def send(self, body: bytes) -> None:
        self._requests.put(body)

    def is_active(self) -> bool:
        return not self._call.done()

    def cancel(self) -> None:
        super().cancel()
        self._requests.put(None)


async def _reply(call: grpc.aio.UnaryUnaryCall[bytes, Reply]) -> Reply:
    ended = asyncio.Event()
    call.add_done_callback(lambda _: ended.set())
    try:
        if not call.done():
            await ended.wait()
        if call.cancelled():
            trailers = await call.trailing_metadata()
            raise grpc.aio.AioRpcError(await call.code(), grpc.aio.Metadata(), trailers, await call.details())
        return await call
    except asyncio.CancelledError:
        call.cancel()
        raise


async def _until_none(requests: _runtime.Queue[bytes | None]) -> AsyncIterator[bytes]:
    while (body := await requests.get(None)) is not None:
        yield body


def _heed(task: asyncio.Future[Any]) -> None:
    """Keeps asyncio from logging a failure that nobody waits for any more."""
    if not task.cancelled():
        task.exception()
