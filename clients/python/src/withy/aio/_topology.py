"""The nodes that a client knows: the endpoints that it was given, then the addresses that the cluster advertises."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import grpc

from withy._channel import Headers, Method, distrust, parse_address
from withy._errors import Error, InvalidArgument, Unreachable, WrongCluster
from withy.aio import _runtime, _transport
from withy.aio._node import Node
from withy.v1.cluster_pb2 import Layout

_GET_LAYOUT = Method("Cluster/GetLayout", Layout)
# How long to wait for other endpoints after one has answered, to compare their clusters.
_STRAGGLERS_S = 0.2
_ASK_AGAIN_S = 0.05
_REFRESH_S = 30.0
_REFRESH_TIMEOUT_S = 3.0
_AVOID_S = 10.0
# Reads that meet on one node share its round with the leader, so another gets one only if it has this many fewer.
_READ_MARGIN = 8


class Topology:
    """It may be stale, which costs an attempt. Threads share it."""

    def __init__(
        self,
        endpoints: Sequence[str],
        timeout_s: float,
        credentials: grpc.ChannelCredentials | None,
        bearer: Headers,
        zone: str = "",
    ) -> None:
        self._zone = zone
        self._credentials = credentials
        self._endpoints = [parse_address(endpoint) for endpoint in endpoints]
        if not self._endpoints:
            raise InvalidArgument("no endpoint was given")
        self._lock = threading.Lock()
        self._nodes = {address: Node(address, credentials) for address in self._endpoints}
        self._version = 0
        self._refresh_at = time.monotonic() + _REFRESH_S
        self._timeout_s = timeout_s
        self._connecting = _runtime.Mutex()
        self._is_connected = False
        self._refresh: _transport.Future[Layout] | None = None
        self.headers = bearer
        self.level = 1
        """The cluster's level is at least this."""

    async def connect(self) -> None:
        """Learns the cluster from the endpoints, unless that is done. It comes before any other call."""
        if self._is_connected:
            return
        deadline = time.monotonic() + self._timeout_s
        async with self._connecting:
            if not self._is_connected and self._nodes:
                layout = await self._first_layout(deadline)
                self.headers += (("withy-cluster", layout.cluster_id),)
                self._learn(layout)
                self._is_connected = True

    def pick(self) -> Node:
        """The first node that never failed, or else the one that failed longest ago."""
        with self._lock:
            if not self._nodes:
                raise InvalidArgument("the client is closed")
            if self._refresh is not None and self._refresh.done():
                with suppress(grpc.RpcError):
                    self._learn(self._refresh.result())
                self._refresh = None
            return min(self._nodes.values(), key=lambda node: node.failed_at)

    def pick_reader(self) -> Node:
        """The least busy node that has not failed lately, in the client's zone if any is."""
        usual, now = self.pick(), time.monotonic()

        def rank(node: Node) -> tuple[bool, int]:
            is_far = bool(self._zone) and node.zone != self._zone
            return is_far, node.reads() + (0 if node is usual else _READ_MARGIN)

        return min([usual, *(it for it in self._nodes.values() if now - it.failed_at > _AVOID_S)], key=rank)

    def node_at(self, address: str) -> Node:
        """The node that advertises `address`."""
        with self._lock:
            return self._nodes.get(address) or Node(parse_address(address), self._credentials)

    def shun(self, node: Node) -> None:
        node.failed_at = self._refresh_at = time.monotonic()

    def answered(self, node: Node) -> None:
        """Asks a node that is known to be up for the layout, if that is due. Nobody waits for the reply."""
        with self._lock:
            if time.monotonic() >= self._refresh_at and self._refresh is None and self._nodes:
                self._refresh_at = time.monotonic() + _REFRESH_S
                self._refresh = node.channel.start(_GET_LAYOUT, b"", _REFRESH_TIMEOUT_S, self.headers)

    async def close(self) -> None:
        with self._lock:
            nodes, self._nodes = self._nodes, {}
        for node in nodes.values():
            await node.channel.close()

    def _learn(self, layout: Layout) -> None:
        if layout.version <= self._version:
            return
        self._version = layout.version
        addresses = list(self._endpoints)
        for _, address in sorted(layout.addresses.items()):
            with suppress(InvalidArgument):
                addresses.append(parse_address(address))
        # A node that has left is not closed, since calls may be under way. Its channel ends with the last of them.
        self._nodes = {it: self._nodes.get(it) or Node(it, self._credentials) for it in dict.fromkeys(addresses)}
        zones = {layout.addresses[node]: zone for node, zone in layout.zones.items()}
        for address, known in self._nodes.items():
            known.zone = zones.get(address, "")

    async def _first_layout(self, deadline: float) -> Layout:
        causes: dict[str, Error] = {}
        while (left := deadline - time.monotonic()) > (_ASK_AGAIN_S if causes else 0):
            layouts = await self._ask_all(left, causes)
            if not self._nodes:
                raise InvalidArgument("the client is closed")
            if layouts:
                (first, layout), *others = layouts.items()
                for address, other in others:
                    if other.cluster_id != layout.cluster_id:
                        raise WrongCluster(
                            f"{address} is in cluster {other.cluster_id} but {first} is in cluster "
                            f"{layout.cluster_id}; use one"
                        )
                for address in self._nodes.keys() - layouts.keys():
                    self._nodes[address].failed_at = time.monotonic()
                return layout
            for refusal in filter(None, map(distrust, causes.values())):
                raise refusal
            await _runtime.sleep(_ASK_AGAIN_S)
        # grpcio 1.76 takes a certificate for another host for a connection that timed out.
        hint = "; if a node runs there, see that its certificate names that host" if self._credentials else ""
        said = "; ".join(map(str, causes.values() or self._endpoints))
        raise Unreachable(f"no node answered within {self._timeout_s:g} s ({said}){hint}")

    async def _ask_all(self, timeout_s: float, causes: dict[str, Error]) -> dict[str, Layout]:
        """Asks every endpoint at once. Returns the answers, and notes why others gave none."""
        nodes = self._nodes.values()
        calls: dict[_transport.Future[Layout], Node] = {
            node.channel.start(_GET_LAYOUT, b"", timeout_s, self.headers): node for node in nodes
        }
        ended: _runtime.Queue[_transport.Future[Layout]] = _runtime.Queue()
        for call in calls:
            call.add_done_callback(ended.put)
        layouts: dict[str, Layout] = {}
        try:
            for _ in calls:
                reply = await ended.get(_STRAGGLERS_S if layouts else None)
                if reply is None:
                    break
                node = calls[reply]
                try:
                    layouts[node.address] = reply.result()
                except grpc.RpcError as failure:
                    causes[node.address] = node.error_of(failure, writes=False)
        finally:
            for call in calls:
                call.cancel()
        return layouts
