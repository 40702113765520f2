"""One node, as a client knows it: its connection, its last failure and its load."""

from __future__ import annotations

import random
import time

import grpc

from withy._channel import Headers, Method, Reply, error_of
from withy._errors import Error
from withy.aio import _transport

_REPORT_LIFE_S = 0.2


class Node:
    """A connection that is made on first use, and again after a failure."""

    def __init__(self, address: str, credentials: grpc.ChannelCredentials | None) -> None:
        self.address = address
        self.failed_at = float("-inf")
        self.zone = ""
        self.own_reads: set[object] = set()
        """A token for each read that this client has under way there."""
        self._reported = (0, 0.0)
        # With no scheme, grpcio would take a host that is called `unix` for one.
        self.channel = _transport.Channel(f"dns:///{address}", credentials)

    def reads(self) -> int:
        """How many reads it has under way, as far as this client knows."""
        reported, until = self._reported
        return max(len(self.own_reads), reported if time.monotonic() < until else 0)

    async def read(self, method: Method[Reply], body: bytes, timeout_s: float, headers: Headers) -> Reply:
        """Makes a call that counts in `reads`."""
        self.own_reads.add(token := object())
        try:
            reply, answered = await self.channel.call_for_headers(method, body, timeout_s, headers)
        finally:
            self.own_reads.remove(token)
        if busy := answered.get("withy-busy"):
            # Each client forgets it at another moment, so that they do not all come back at once.
            self._reported = (int(busy), time.monotonic() + random.uniform(0, _REPORT_LIFE_S))
        return reply

    def error_of(self, failure: grpc.RpcError, *, writes: bool) -> Error:
        return error_of(self.address, failure, writes=writes)
