"""Snapshots, whose leases are renewed for as long as they are held."""

from __future__ import annotations

import weakref

from withy._channel import Method
from withy._errors import Error, InvalidArgument, SnapshotExpired
from withy.aio import _runtime
from withy.aio._retry import Caller
from withy.v1 import kv_pb2

_OPEN = Method("Kv/OpenSnapshot", kv_pb2.Snapshot)
_RENEW = Method("Kv/RenewSnapshot", kv_pb2.Snapshot)
_CLOSE = Method("Kv/CloseSnapshot", kv_pb2.CloseSnapshotResponse)
_RETRY_PAUSE_S = 1.0


class Snapshot:
    """One cut of the cluster, from `Client.snapshot`. Close it, or use `with`: nodes keep old rows while it is open."""

    def __init__(self, caller: Caller, lease: kv_pb2.Snapshot) -> None:
        self._caller = caller
        self._lease = lease
        ended = _runtime.Event()
        self._stop_renewing = weakref.finalize(self, ended.set)
        _runtime.spawn("withy-snapshot", _renew, caller, lease, ended)

    @property
    def id(self) -> str:
        """Good on any node."""
        return self._lease.id

    async def close(self) -> None:
        """Ends it. If that fails, it ends with its lease."""
        self._stop_renewing()
        await self._caller.call(_CLOSE, self._lease)

    async def __aenter__(self) -> Snapshot:
        return self

    async def __aexit__(self, raised: type[BaseException] | None, *_: object) -> None:
        try:
            await self.close()
        except Error:
            if raised is None:
                raise


async def open_snapshot(caller: Caller, tables: list[str]) -> Snapshot:
    return Snapshot(caller, await caller.call(_OPEN, kv_pb2.OpenSnapshotRequest(tables=tables)))


async def _renew(caller: Caller, lease: kv_pb2.Snapshot, ended: _runtime.Event) -> None:
    pause = period = max(lease.lease_seconds, 1) / 3
    while not await ended.wait(pause):
        try:
            await caller.call(_RENEW, lease)
            pause = period
        except (SnapshotExpired, InvalidArgument):
            # The second means that the client was closed.
            return
        except Error:
            pause = min(_RETRY_PAUSE_S, period)
