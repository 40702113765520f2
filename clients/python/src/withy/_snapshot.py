"""Snapshots, whose leases are renewed for as long as they are held."""

from __future__ import annotations

import threading
import weakref

from withy._channel import Method
from withy._errors import Error, InvalidArgument, SnapshotExpired
from withy._retry import Caller
from withy.v1 import kv_pb2

_OPEN = Method("Kv/OpenSnapshot", kv_pb2.Snapshot)
_RENEW = Method("Kv/RenewSnapshot", kv_pb2.Snapshot)
_CLOSE = Method("Kv/CloseSnapshot", kv_pb2.CloseSnapshotResponse)
_RETRY_PAUSE_S = 1.0


class Snapshot:
    """One cut of the cluster, from `Client.snapshot`. Close it, or use `with`: nodes keep old rows while it is open."""

    def __init__(self, caller: Caller, tables: list[str]) -> None:
        self._caller = caller
        self._lease = caller.call(_OPEN, kv_pb2.OpenSnapshotRequest(tables=tables))
        ended = threading.Event()
        self._stop_renewing = weakref.finalize(self, ended.set)
        threading.Thread(target=_renew, args=(caller, self._lease, ended), name="withy-snapshot", daemon=True).start()

    @property
    def id(self) -> str:
        """Good on any node."""
        return self._lease.id

    def close(self) -> None:
        """Ends it. If that fails, it ends with its lease."""
        self._stop_renewing()
        self._caller.call(_CLOSE, self._lease)

    def __enter__(self) -> Snapshot:
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        try:
            self.close()
        except Error:
            if raised is None:
                raise


def _renew(caller: Caller, lease: kv_pb2.Snapshot, ended: threading.Event) -> None:
    pause = period = max(lease.lease_seconds, 1) / 3
    while not ended.wait(pause):
        try:
            caller.call(_RENEW, lease)
            pause = period
        except (SnapshotExpired, InvalidArgument, ValueError):
            # The last two mean that the client was closed, before the call or during it.
            return
        except Error:
            pause = min(_RETRY_PAUSE_S, period)
