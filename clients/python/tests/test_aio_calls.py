"""What becomes of the asyncio client's calls when they break, hang, or are cancelled or closed."""

import asyncio
import gc
import socket
import threading

import pytest

import withy
from withy.v1.cluster_pb2 import Layout
from withy.v1.kv_pb2 import PutRequest, PutResponse
from withy.v1.lock_pb2 import LockResponse, UnlockResponse
from withy.v1.watch_pb2 import WatchResponse

from nodes import PATIENCE_S
from scripted import Scripted, break_off, refuse

CALLS = {
    "Kv/Get": lambda client: client.get("key"),
    "Kv/Put": lambda client: client.put("key", "value"),
    "Query/Sql": lambda client: client.sql("select 1").to_arrow(),
    "Query/Session": lambda client: client.transact(lambda tx: tx.sql("select 1")),
    "Kv/Watch": lambda client: client.watch(),
}


class Hanging:
    def __init__(self):
        self.began, self.ended = threading.Event(), threading.Event()

    def __call__(self, _, context):
        context.add_callback(self.ended.set)
        self.began.set()
        self.ended.wait(2 * PATIENCE_S)
        break_off(context)


async def happens(event):
    # Well within the client's timeout, which would end a call too.
    assert await asyncio.to_thread(event.wait, PATIENCE_S / 2)


def run(answers, test):
    async def main(address):
        async with withy.aio.Client(address, timeout=PATIENCE_S) as client:
            return await asyncio.wait_for(test(client), PATIENCE_S)

    with Scripted(answers) as node:
        return asyncio.run(main(node.address))


@pytest.mark.parametrize("method", CALLS)
def test_cancelling_a_task_ends_its_call(method, monkeypatch):
    monkeypatch.setattr("withy.aio._retry._FIRST_ATTEMPT_S", PATIENCE_S)
    hanging = Hanging()

    async def test(client):
        task = asyncio.create_task(CALLS[method](client))
        await happens(hanging.began)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await happens(hanging.ended)

    run({method: hanging}, test)


@pytest.mark.parametrize("method", CALLS)
def test_closing_the_client_fails_a_call_and_cancels_no_task(method):
    hanging = Hanging()

    async def test(client):
        task = asyncio.create_task(CALLS[method](client))
        await happens(hanging.began)
        await client.close()
        with pytest.raises(withy.OutcomeUnknown if method == "Kv/Put" else withy.InvalidArgument, match="closed"):
            await task

    run({method: hanging}, test)


def test_a_write_keeps_its_request_id_and_a_refusal_its_reason():
    ids = []

    def put(body, context):
        ids.append(PutRequest.FromString(body).request_id)
        if len(ids) == 1:
            break_off(context)
        return PutResponse(version=7) if len(ids) == 2 else refuse(context, "CONDITION_FAILED")

    async def test(client):
        assert await client.put("key", "value") == 7
        with pytest.raises(withy.ConditionFailed):
            await client.put("key", "value")

    run({"Kv/Put": put}, test)
    assert ids[0] == ids[1] != ids[2]


def test_a_task_renews_a_lock_until_it_is_lost():
    asked = []

    def lock(_, context):
        asked.append(True)
        return LockResponse(fence=5, held=True) if len(asked) < 3 else refuse(context, "LOCK_LOST")

    async def test(client):
        with pytest.raises(withy.LockLost, match="lock_lost"):
            async with client.lock("name", ttl=3) as lock:
                assert await lock.wait_lost()

    run({"Kv/Lock": lock, "Kv/Unlock": lambda *_: UnlockResponse()}, test)


def test_dropping_a_watch_in_another_thread_ends_its_call():
    hanging = Hanging()

    def watch(body, context):
        yield WatchResponse(cursor="start")
        hanging(body, context)

    async def test(client):
        held = [await client.watch()]
        await happens(hanging.began)
        await asyncio.to_thread(lambda: (held.clear(), gc.collect()))
        await happens(hanging.ended)

    run({"Kv/Watch": watch}, test)


def test_first_calls_connect_once_and_bind_the_client_to_their_loop():
    layouts, clusters = [], []

    def layout(*_):
        layouts.append(True)
        return Layout(cluster_id="one", version=1)

    def put(_, context):
        clusters.append(dict(context.invocation_metadata()).get("withy-cluster"))
        return PutResponse(version=1)

    async def puts():
        await asyncio.gather(*(client.put("key", "value") for _ in range(9)))

    with Scripted({"Cluster/GetLayout": layout, "Kv/Put": put}) as node:
        client = withy.aio.Client(node.address, timeout=PATIENCE_S)
        asyncio.run(puts())
        with pytest.raises(withy.InvalidArgument, match="another event loop"):
            asyncio.run(client.put("key", "value"))
        asyncio.run(client.close())
    assert (layouts, clusters) == ([True], ["one"] * 9)


def test_each_first_call_fails_if_no_node_answers():
    async def main(address):
        client = withy.aio.Client(address, timeout=0.5)
        failures = await asyncio.gather(*(client.get("key") for _ in range(500)), return_exceptions=True)
        await client.close()
        return set(map(type, failures))

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert asyncio.run(asyncio.wait_for(main(address), PATIENCE_S)) == {withy.Unreachable}
