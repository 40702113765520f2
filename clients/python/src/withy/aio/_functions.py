"""Users' functions: storing them, and spreading calls of one over the nodes."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

import grpc

from withy._channel import Method
from withy._errors import Error, FunctionNotFound, InvalidArgument, LimitExceeded, NodeNotFound, Refused
from withy._records import Called, Function
from withy._values import Value, decode, encode, listed
from withy.aio import _levels, _runtime, _transport
from withy.aio._node import Node
from withy.aio._retry import PASSING, Caller, new_request_id, serialise
from withy.v1 import cluster_pb2, function_pb2

_CREATE = Method("Query/CreateFunction", function_pb2.CreateFunctionResponse)
_CALL = Method("Query/Call", function_pb2.CallResponse)
_LIST = Method("Catalog/ListFunctions", function_pb2.ListFunctionsResponse)
_DROP = Method("Catalog/DropFunction", function_pb2.DropFunctionResponse)

# How far calls may run ahead of the first that has no result yet.
_MOST_AHEAD = 1_024
# How long a node that has failed gets no call.
_REST_S = 1.0


async def create(caller: Caller, name: str, wasm: bytes, args: Sequence[str], returns: str) -> None:
    await _levels.require(caller, _levels.FUNCTIONS)
    function = function_pb2.Function(name=name, arguments=listed(args), returns=returns, module=wasm)
    request = function_pb2.CreateFunctionRequest(function=function, request_id=new_request_id())
    await caller.call(_CREATE, request, writes=True)


async def drop(caller: Caller, name: str) -> None:
    await _levels.require(caller, _levels.FUNCTIONS)
    await caller.call(_DROP, function_pb2.DropFunctionRequest(name=name, request_id=new_request_id()), writes=True)


async def _stored(caller: Caller) -> AsyncIterator[function_pb2.Function]:
    try:
        await _levels.require(caller, _levels.FUNCTIONS)
    except Refused:
        return
    request = function_pb2.ListFunctionsRequest()
    while True:
        page = await caller.call(_LIST, request)
        for function in page.functions:
            yield function
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


async def list_functions(caller: Caller) -> list[Function]:
    return [Function(it.name, tuple(it.arguments), it.returns) async for it in _stored(caller)]


@dataclass
class _Worker:
    name: str
    node: Node
    running: int = 0
    room: int = 1
    """How many calls it runs at once. Until it has answered one, it gets no second."""
    rests_until: float = 0.0


@dataclass
class _Calls:
    """A function changes nothing, so a call whose node fails is simply made again elsewhere."""

    caller: Caller
    workers: list[_Worker]
    waiting: deque[tuple[int, bytes]] = field(default_factory=deque)
    running: dict[_transport.Future[function_pb2.CallResponse], tuple[_Worker, int, bytes]] = field(
        default_factory=dict
    )
    ended: _runtime.Queue[_transport.Future[function_pb2.CallResponse]] = field(default_factory=_runtime.Queue)
    results: dict[int, Called] = field(default_factory=dict)
    all_failed_at: float | None = None

    async def run(self, requests: AsyncIterator[bytes]) -> AsyncIterator[Called]:
        read = given = 0
        try:
            while True:
                self._send_waiting()
                if given in self.results:
                    yield self.results.pop(given)
                    given += 1
                elif not self.waiting and read - given < _MOST_AHEAD and (body := await anext(requests, None)):
                    self.waiting.append((read, body))
                    read += 1
                elif given == read:
                    return
                else:
                    await self._wait()
        finally:
            for call in self.running:
                call.cancel()

    def _send_waiting(self) -> None:
        now = time.monotonic()
        while self.waiting and (free := [it for it in self.workers if it.running < it.room and it.rests_until <= now]):
            worker = min(free, key=lambda it: it.running)
            number, body = self.waiting.popleft()
            worker.running += 1
            call = worker.node.channel.start(_CALL, body, None, self.caller.headers)
            self.running[call] = (worker, number, body)
            call.add_done_callback(self.ended.put)

    async def _wait(self) -> None:
        call = await self.ended.get(_REST_S / 4)
        if call is None:
            return
        worker, number, body = self.running.pop(call)
        worker.running -= 1
        try:
            reply = call.result()
            worker.room = max(reply.room, 1)
            self.results[number] = Called(decode(reply.result), worker.name)
        except grpc.RpcError as failure:
            error = worker.node.error_of(failure, writes=False)
            if not isinstance(error, InvalidArgument | LimitExceeded):
                self._rest(worker, error)
                self.waiting.appendleft((number, body))
                return
            self.results[number] = Called(None, worker.name, error)
        self.all_failed_at = None

    def _rest(self, worker: _Worker, error: Error) -> None:
        now = time.monotonic()
        self.all_failed_at = self.all_failed_at or now
        has_given_up = not self.running and now - self.all_failed_at >= self.caller.timeout_s
        if has_given_up or error.reason not in {*PASSING, "QUERY_INTERRUPTED"}:
            raise error from None
        worker.room, worker.rests_until = 1, now + _REST_S


async def spread(
    caller: Caller, name: str, calls: _runtime.Items[Sequence[Value]], nodes: Sequence[str]
) -> AsyncIterator[Called]:
    digest = {it.name: it.digest async for it in _stored(caller)}.get(name)
    if digest is None:
        raise FunctionNotFound(f"there is no function {name!r}")
    addresses = {
        it.name: it.address for it in (await caller.call(_levels.GET_STATUS, cluster_pb2.GetStatusRequest())).nodes
    }
    if unknown := set(listed(nodes)) - addresses.keys():
        raise NodeNotFound(f"there is no node {min(unknown)!r}")
    workers = [_Worker(it, caller.topology.node_at(addresses[it])) for it in dict.fromkeys(listed(nodes) or addresses)]
    requests = (
        function_pb2.CallRequest(function=name, digest=digest, arguments=map(encode, it))
        async for it in _runtime.each(calls)
    )
    return _Calls(caller, workers).run(serialise(request) async for request in requests)
