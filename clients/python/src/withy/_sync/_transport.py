"""Calls to one node, on grpcio's blocking API. `withy.aio._transport` has the same names.

grpcio raises `ValueError` for a channel that is closed. Here that is an `RpcError` if the call may have left.
"""

from __future__ import annotations

from collections.abc import Iterable
from queue import SimpleQueue
from typing import Generic, TypeAlias, cast

import grpc

from withy._channel import OPTIONS, Headers, Method, Reply, closed_under_call
from withy._errors import InvalidArgument

Future: TypeAlias = "grpc.Future[Reply]"

_CLOSED = "the client is closed"


class Channel:
    def __init__(self, target: str, credentials: grpc.ChannelCredentials | None) -> None:
        if credentials:
            self._channel = grpc.secure_channel(target, credentials, OPTIONS)
        else:
            self._channel = grpc.insecure_channel(target, OPTIONS)
        self._is_closed = False

    def call(self, method: Method[Reply], body: bytes, timeout_s: float, headers: Headers) -> Reply:
        return self.call_for_headers(method, body, timeout_s, headers)[0]

    def call_for_headers(
        self, method: Method[Reply], body: bytes, timeout_s: float, headers: Headers
    ) -> tuple[Reply, dict[str, str]]:
        try:
            reply, call = self._unary(method).with_call(body, timeout_s, headers)
        except ValueError:
            if self._is_closed:
                raise closed_under_call() from None
            raise
        return reply, dict(cast("Iterable[tuple[str, str]]", call.initial_metadata()))

    def start(self, method: Method[Reply], body: bytes, timeout_s: float | None, headers: Headers) -> Future[Reply]:
        try:
            return self._unary(method).future(body, timeout_s, headers)
        except ValueError:
            raise InvalidArgument(_CLOSED) from None

    def stream(self, method: Method[Reply], body: bytes, headers: Headers) -> Stream[Reply]:
        begin: grpc.UnaryStreamMultiCallable[bytes, Reply]
        try:
            begin = self._channel.unary_stream(method.path, None, method.reply.FromString)
            return Stream(begin(body, None, headers))
        except ValueError:
            raise InvalidArgument(_CLOSED) from None

    def duplex(self, method: Method[Reply], headers: Headers) -> Duplex[Reply]:
        requests: SimpleQueue[bytes | None] = SimpleQueue()
        begin: grpc.StreamStreamMultiCallable[bytes, Reply]
        try:
            begin = self._channel.stream_stream(method.path, None, method.reply.FromString)
            return Duplex(begin(iter(requests.get, None), None, headers), requests)
        except ValueError:
            raise InvalidArgument(_CLOSED) from None

    def close(self) -> None:
        self._is_closed = True
        self._channel.close()

    def _unary(self, method: Method[Reply]) -> grpc.UnaryUnaryMultiCallable[bytes, Reply]:
        return self._channel.unary_unary(method.path, None, method.reply.FromString)


class Stream(Generic[Reply]):
    def __init__(self, call: grpc._CallIterator[Reply]) -> None:
        self._call = call

    def read(self) -> Reply | None:
        try:
            return next(self._call, None)
        except ValueError:
            raise closed_under_call() from None

    def cancel(self) -> None:
        self._call.cancel()


class Duplex(Stream[Reply]):
    def __init__(self, call: grpc._CallIterator[Reply], requests: SimpleQueue[bytes | None]) -> None:
        super().__init__(call)
        self._requests = requests

    def send(self, body: bytes) -> None:
        self._requests.put(body)

    def is_active(self) -> bool:
        return self._call.is_active()

    def cancel(self) -> None:
        super().cancel()
        # A thread of grpcio waits on the queue.
        self._requests.put(None)
