"""Repeating a request until it has an answer or its time is up.

A write keeps its request id through every attempt. Once an attempt may have been applied, the write is never reported
as surely not applied, and it is repeated only while the cluster still remembers the id.
"""

from __future__ import annotations

import random
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

import grpc
from google.protobuf import duration_pb2
from google.protobuf.message import Message

from withy._channel import Headers, Method, Reply
from withy._errors import (
    Contended,
    Error,
    LimitExceeded,
    OutcomeUnknown,
    Overloaded,
    Unreachable,
)
from withy._keys import KeyVersion, keys_header
from withy.aio import _runtime
from withy.aio._node import Node
from withy.aio._topology import Topology

Answer = TypeVar("Answer")

REQUEST_BYTES = 16 << 20
# A node that is cut off from the others must not use up the whole timeout. Later attempts have longer, or a slow node
# could never answer.
_FIRST_ATTEMPT_S = 5.0
_RETRY_WINDOW_S = 30.0

PASSING = frozenset(
    {
        "CONTENDED",
        "NODE_REMOVED",
        "NO_MAJORITY",
        "OUTCOME_UNKNOWN",
        "OVERLOADED",
        "STALE_ROUTE",
        "UNREACHABLE",
        "WRONG_CLUSTER",
    }
)
"""The reasons after which another attempt may end otherwise."""

SETTLED = frozenset(
    {"ALREADY_EXISTS", "CHECK_VIOLATION", "CONDITION_FAILED", "OVERFLOW", "ROW_NOT_FOUND", "UNIQUE_VIOLATION"}
)
"""The refusals that come after a write's request id is looked up, and so show that no earlier attempt was applied."""


def new_request_id() -> str:
    return str(uuid.uuid4())


def serialise(request: Message) -> bytes:
    body = request.SerializeToString()
    if len(body) > REQUEST_BYTES:
        raise LimitExceeded(f"the request is {len(body)} bytes, over the limit of 16 MiB; a row may have 4 MiB")
    return body


@dataclass(frozen=True)
class Caller:
    topology: Topology
    timeout_s: float
    opened: dict[str, KeyVersion] = field(default_factory=dict)
    """By name, the key that each table had when the client last opened it. A client's callers share it."""
    held: Headers = ()
    max_staleness: duration_pb2.Duration | None = None
    """For its gets, scans and finds."""

    @property
    def headers(self) -> Headers:
        return self.topology.headers + self.held

    def holding(self, keys: Iterable[KeyVersion]) -> Caller:
        """A caller whose calls give values for these keys, and are refused once one has other columns."""
        return replace(self, held=keys_header(keys))

    async def call(self, method: Method[Reply], request: Message, *, writes: bool = False) -> Reply:
        body = serialise(request)
        return await self.repeat(
            lambda node, allowed_s: node.channel.call(method, body, allowed_s, self.headers), writes=writes
        )

    async def read(self, method: Method[Reply], request: Message) -> Reply:
        """As `call`, for a request that any replica can answer."""
        body = serialise(request)
        return await self.repeat(
            lambda node, allowed_s: node.read(method, body, allowed_s, self.headers), writes=False, any_replica=True
        )

    async def repeat(
        self,
        attempt: Callable[[Node, float], Awaitable[Answer]],
        *,
        writes: bool,
        settled: frozenset[str] = SETTLED,
        any_replica: bool = False,
    ) -> Answer:
        """Gives `attempt` a node and the seconds that it may take, until it returns or fails for good.

        After an attempt that may have been applied, only a refusal whose reason is in `settled` is raised as it is.
        """
        await self.topology.connect()
        first_began = time.monotonic()
        deadline = first_began + self.timeout_s
        pauses = backoff()
        maybe_applied = False
        telling: Error | None = None
        while True:
            try:
                node = self.topology.pick_reader() if any_replica else self.topology.pick()
                began = time.monotonic()
            except Error as closed:
                raise (unknown(closed) if maybe_applied else closed) from None
            try:
                answer = await attempt(node, min(deadline - began, _FIRST_ATTEMPT_S + began - first_began))
            except grpc.RpcError as failure:
                error = node.error_of(failure, writes=writes)
            except Error as failure:
                error = failure
            else:
                self.topology.answered(node)
                return answer
            if error.reason not in PASSING:
                raise unknown(error) if maybe_applied and error.reason not in settled else error
            if not isinstance(error, Overloaded | Contended):
                self.topology.shun(node)
            if writes and isinstance(error, OutcomeUnknown) and not maybe_applied:
                maybe_applied = True
                deadline = min(deadline, began + _RETRY_WINDOW_S)
            # What a live node said tells more than that another is dead.
            if telling is None or not isinstance(error, Unreachable):
                telling = error
            pause = next(pauses)
            # An attempt with next to no time would turn a sure failure into an unknown outcome.
            if time.monotonic() + pause >= deadline - min(self.timeout_s / 8, 0.5):
                raise unknown(telling) if maybe_applied else telling
            await _runtime.sleep(pause)


def backoff() -> Iterator[float]:
    """The first retry goes at once, since it goes to another node."""
    yield 0.0
    pause = 0.005
    while True:
        yield pause * random.uniform(1, 2)
        pause = min(pause * 2, 0.2)


def conflict_backoff() -> Iterator[float]:
    """For an optimistic transaction that keeps losing to others."""
    longest = 0.002
    while True:
        yield random.uniform(0, longest)
        # Short, or a caller that keeps losing would get few tries beside those that have just begun.
        longest = min(longest * 2, 0.1)


def unknown(last: Error) -> Error:
    if isinstance(last, OutcomeUnknown):
        return last
    return OutcomeUnknown(f"the write may or may not be applied; last: {last}")
