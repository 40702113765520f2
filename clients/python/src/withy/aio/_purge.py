"""A purge, which the client takes a step at a time.

Each answer holds the whole state of the purge, so any node can take the next step, and a failover loses no progress.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from withy._channel import Method
from withy._durations import Duration, seconds
from withy._errors import Error, InvalidArgument, OutcomeUnknown
from withy.aio import _levels, _runtime
from withy.aio._retry import PASSING, Caller
from withy.v1 import cluster_pb2

_PURGE = Method("Cluster/Purge", cluster_pb2.PurgeResponse)
_POLL_S = 0.25


async def run(caller: Caller, timeout: Duration | None, on_wait: Callable[[list[str]], object] | None) -> None:
    timeout_s = math.inf if timeout is None else seconds("timeout", timeout)
    if not timeout_s >= 0:
        raise InvalidArgument(f"timeout must be 0 seconds or more, not {timeout_s:g}")
    deadline = time.monotonic() + timeout_s
    await _levels.require(caller, _levels.PURGE)
    request = cluster_pb2.PurgeRequest()
    reported: list[str] = []
    while not (step := await _step(caller, request)).done:
        request.state = step.state
        waiting_for = list(step.waiting_for)
        if on_wait is not None and waiting_for and waiting_for != reported:
            on_wait(waiting_for)
            reported = waiting_for
        if time.monotonic() >= deadline:
            cause = "; ".join(waiting_for) or "its next step"
            raise OutcomeUnknown(f"the purge is not over after {timeout_s:g} s, so run it again; it waits for {cause}")
        await _runtime.sleep(_POLL_S)


async def _step(caller: Caller, request: cluster_pb2.PurgeRequest) -> cluster_pb2.PurgeResponse:
    """A cluster that does not answer is one more thing to wait for."""
    try:
        return await caller.call(_PURGE, request)
    except Error as error:
        if error.reason not in PASSING:
            raise
        return cluster_pb2.PurgeResponse(state=request.state, waiting_for=[f"the cluster to answer: {error}"])
