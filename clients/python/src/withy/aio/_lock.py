"""Named locks: leases with fencing numbers, which waiters get in order.

The cluster keeps a place in a lock's queue for at least `ttl` from when the last call that renewed it was sent. The
holder counts from that same moment on its own monotonic clock, less a margin, so it gives up before the lock can pass
on. A lock that is lost stays lost, whatever a late answer says.
"""

from __future__ import annotations

import math
import threading
import time
import weakref
from contextlib import suppress
from dataclasses import dataclass, replace

from withy._channel import Method
from withy._durations import Duration, duration_message, seconds
from withy._errors import Error, InvalidArgument, LockHeld, LockLost, Unavailable
from withy.aio import _levels, _runtime
from withy.aio._node import Node
from withy.aio._retry import PASSING, Caller, new_request_id, serialise
from withy.v1.lock_pb2 import LockRequest, LockResponse, UnlockRequest, UnlockResponse

_LOCK = Method("Kv/Lock", LockResponse)
_UNLOCK = Method("Kv/Unlock", UnlockResponse)
_LONGEST_TTL_S = 86_400
# Shares of the ttl. What is not trusted is the margin, for clocks that drift and for the holder to stop.
_RENEW_AFTER = 1 / 3
_TRUSTED = 0.9
_FRESH = 2 / 3
# A node that is cut off must leave time to try another.
_ATTEMPT = 1 / 4
# A node answers a waiter shortly before the call's deadline, so that deadline cannot be next to nothing.
_SHORTEST_ATTEMPT_S = 0.5
_GIVE_UP_S = 5.0
_RETRY_PAUSE_S = 0.05


class Lock:
    """A lock that is held, from `Client.lock`. It is renewed until it is released, lost or garbage-collected.

    A process can stall between a look at `held` and its next step. So guard writes to withy with `Txn.holding`, and
    give `fence` to other systems.
    """

    def __init__(self, name: str, place: _Place, lease: _Lease) -> None:
        self._place = place
        self._lease = lease
        self._stop_renewing = weakref.finalize(self, lease.end)
        _runtime.spawn("withy-lock", _renew, place, lease)
        self.name: str = name
        self.fence: int = place.fence
        """Higher than that of every holder before."""

    @property
    def held(self) -> bool:
        """False once it is released, or may have passed on. It asks no node."""
        return self._lease.left_s() > 0

    async def wait_lost(self, timeout: Duration | None = None) -> bool:
        """Waits until it is no longer `held`, and returns whether that happened in time."""
        timeout_s = math.inf if timeout is None else seconds("timeout", timeout)
        if not timeout_s >= 0:
            raise InvalidArgument(f"timeout must be 0 seconds or more, not {timeout}")
        return await self._lease.wait(time.monotonic() + timeout_s)

    async def release(self) -> None:
        """Passes it on. If that fails, it passes on after its ttl."""
        self._stop_renewing()
        await _runtime.finish(self._place.unlock)

    async def __aenter__(self) -> Lock:
        return self

    async def __aexit__(self, raised: type[BaseException] | None, *_: object) -> None:
        """Releases it. Raises `LockLost` if it was lost before, since the block then did not have it throughout."""
        # An error here would say that nothing was written, of a block that did its work.
        with suppress(Error):
            await self.release()
        if raised is None and self._lease.loss is not None:
            raise LockLost(f"the lock {self.name!r} was lost before its block ended: {self._lease.loss}")

    def __repr__(self) -> str:
        return f"<withy.Lock {self.name!r} fence={self.fence}>"


async def take_lock(caller: Caller, name: str, ttl: Duration, wait: bool | Duration) -> Lock:
    ttl_s = seconds("ttl", ttl)
    if not 1 <= ttl_s <= _LONGEST_TTL_S:
        raise InvalidArgument(f"a lock's ttl must be between 1 second and 24 hours, not {ttl_s:g} s")
    wait_s = _wait_seconds(wait)
    place = _Place(caller, name, ttl_s)
    await _levels.require(caller, _levels.LOCKS)
    try:
        return Lock(name, place, _Lease(await place.acquire(wait_s), ttl_s))
    except BaseException as cause:
        await _runtime.finish(place.abandon, interrupted=not isinstance(cause, Error))
        raise


@dataclass(frozen=True)
class _Answer:
    held: bool
    sent_at: float
    """The place lasts for its ttl from this time."""


class _Place:
    """A place in a lock's queue, and the calls that take, keep and leave it."""

    def __init__(self, caller: Caller, name: str, ttl_s: float) -> None:
        self._caller = caller
        self._ttl_s = ttl_s
        try:
            self._request = LockRequest(name=name, ttl=duration_message(ttl_s))
        except (TypeError, ValueError) as cause:
            raise InvalidArgument(f"a lock's name is text: {cause}") from None

    @property
    def fence(self) -> int:
        """It is 0 while no place is known."""
        return self._request.fence

    async def acquire(self, wait_s: float) -> float:
        """Returns once the lock is held, with the time from which its ttl counts."""
        began = time.monotonic()
        deadline = began + wait_s
        self._request.wait = wait_s > 0
        self._request.request_id = new_request_id()
        while True:
            attempt_s = self._ttl_s * (_RENEW_AFTER + _ATTEMPT)
            if self._request.wait:
                attempt_s = min(attempt_s, deadline - time.monotonic())
            try:
                answer = await self._ask(self._caller, attempt_s)
            except LockLost:
                self._request.fence = 0
                self._request.request_id = new_request_id()
            else:
                if answer.held and time.monotonic() < answer.sent_at + self._ttl_s * _FRESH:
                    self._request.wait = False
                    return answer.sent_at
                if not answer.held and time.monotonic() >= deadline:
                    raise LockHeld(f"another holds the lock {self._request.name!r}")
            # An answer that came too late to be of use is followed by a renewal, even after the wait is over.
            if time.monotonic() >= deadline + self._caller.timeout_s:
                raise LockLost(f"the cluster answers too slowly to keep the lock {self._request.name!r}; raise its ttl")

    async def renew(self, timeout_s: float) -> _Answer:
        return await self._ask(replace(self._caller, timeout_s=timeout_s), self._ttl_s * _ATTEMPT)

    async def unlock(self) -> None:
        await self._unlock(max(self._ttl_s, _GIVE_UP_S))

    async def abandon(self, *, interrupted: bool) -> None:
        """Leaves the queue if it can. Otherwise the place ends with its ttl."""
        with suppress(Error):
            # An interrupted first call may have taken a place. A repeat, with the same request id, tells which.
            if interrupted and self._request.request_id:
                await self._ask(self._within(_GIVE_UP_S), _SHORTEST_ATTEMPT_S)
            if self.fence:
                await self._unlock(_GIVE_UP_S)

    async def _unlock(self, timeout_s: float) -> None:
        await self._within(timeout_s).call(_UNLOCK, UnlockRequest(name=self._request.name, fence=self.fence))

    def _within(self, timeout_s: float) -> Caller:
        return replace(self._caller, timeout_s=min(self._caller.timeout_s, timeout_s))

    async def _ask(self, caller: Caller, attempt_s: float) -> _Answer:
        """One Lock call. Its first attempt has `attempt_s`, and later ones longer."""
        body = serialise(self._request)
        began = time.monotonic()

        async def attempt(node: Node, allowed_s: float) -> _Answer:
            sent_at = time.monotonic()
            allowed_s = min(allowed_s, max(attempt_s, _SHORTEST_ATTEMPT_S) + sent_at - began)
            reply = await node.channel.call(_LOCK, body, allowed_s, caller.topology.headers)
            # A repeat for a new place may be given the place of the first attempt, with that attempt's expiry.
            answer = _Answer(reply.held, sent_at if self.fence else began)
            self._request.fence = reply.fence
            self._request.request_id = ""
            return answer

        return await caller.repeat(attempt, writes=False)


class _Lease:
    """Until when the holder may count on the lock. Threads share it."""

    def __init__(self, sent_at: float, ttl_s: float) -> None:
        self._ttl_s = ttl_s
        self._sent_at = sent_at
        self._guard = threading.RLock()
        self._woken = _runtime.Event()
        self._ended = False
        self.loss: str | None = None
        """Why it was lost, unless it was released first."""

    def renew_at(self) -> float:
        return self._sent_at + self._ttl_s * _RENEW_AFTER

    def left_s(self) -> float:
        with self._guard:
            left_s = self._sent_at + self._ttl_s * _TRUSTED - time.monotonic()
            if left_s <= 0 and not self._ended:
                self._ended = True
                self.loss = "it was not renewed in time"
            return 0 if self._ended else left_s

    def extend(self, sent_at: float) -> None:
        with self._guard:
            if self.left_s() > 0:
                self._sent_at = sent_at

    def end(self, loss: str | None = None) -> None:
        with self._guard:
            if self.left_s() > 0:
                self._ended = True
                self.loss = loss
        self._woken.set()

    async def wait(self, deadline: float) -> bool:
        """Whether it ended before the deadline."""
        while (left_s := self.left_s()) > 0:
            wait_s = deadline - time.monotonic()
            if wait_s <= 0:
                return False
            await self._woken.wait(min(left_s, wait_s))
        return True


async def _renew(place: _Place, lease: _Lease) -> None:
    while not await lease.wait(max(lease.renew_at(), time.monotonic() + _RETRY_PAUSE_S)):
        try:
            answer = await place.renew(lease.left_s())
        except Error as error:
            # The lease is good until its time, so whatever may pass is tried again.
            if error.reason not in PASSING and not isinstance(error, Unavailable):
                lease.end(str(error))
        else:
            if answer.held:
                lease.extend(answer.sent_at)
            else:
                lease.end("another holds it")


def _wait_seconds(wait: bool | Duration) -> float:
    if isinstance(wait, bool):
        return math.inf if wait else 0
    wait_s = seconds("wait", wait)
    if not wait_s >= 0:
        raise InvalidArgument(f"wait is True, False, or 0 seconds or more, not {wait}")
    return wait_s
