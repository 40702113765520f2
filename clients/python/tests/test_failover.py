"""Real nodes that die, freeze, or have their replies lost."""

import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from threading import Event, Semaphore

import grpc
import pytest

import withy
from withy import Condition, Put, Txn, Update
from withy.v1 import catalog_pb2, cluster_pb2

from nodes import PATIENCE_S, Cluster
from scripted import Scripted, break_off

WRITES = {
    "Kv/Update": lambda _, table: table.update(1, add={"balance": 1}),
    "Kv/Put": lambda _, table: table.put({"id": 1, "balance": 101}, when=Condition(where=[("balance", "=", 100)])),
    "Kv/BatchWrite": lambda _, table: table.batch_write([Update(1, add={"balance": 1})]),
    "Kv/Txn": lambda client, table: client.txn(Txn().update(table.name, 1, add={"balance": 1}).delete(table.name, 2)),
}


@pytest.mark.parametrize("call", WRITES)
def test_a_write_whose_reply_is_lost_takes_effect_once(cluster, accounts, call):
    applied = []
    with grpc.insecure_channel(cluster.addresses[0], [("grpc.enable_http_proxy", 0)]) as channel:

        def forward(call, body):
            return channel.unary_unary(f"/withy.v1.{call}")(body, PATIENCE_S)

        def lose_reply(body, context):
            forward(call, body)
            applied.append(accounts.get(1)["balance"])
            break_off(context)

        answers = {
            "Cluster/GetLayout": lambda body, _: cluster_pb2.Layout.FromString(forward("Cluster/GetLayout", body)),
            "Catalog/GetTable": lambda body, _: catalog_pb2.Table.FromString(forward("Catalog/GetTable", body)),
            call: lose_reply,
        }
        with Scripted(answers) as relay, withy.Client(relay.address, timeout=PATIENCE_S) as client:
            assert WRITES[call](client, client.table(accounts.name))
    assert applied == [101]
    assert accounts.get(1)["balance"] == 101


def test_every_add_counts_once_while_each_node_is_killed_in_turn(own_cluster):
    stop, progress = Event(), Semaphore(0)

    def add(table):
        count = 0
        while not stop.is_set():
            table.update(0, add={"n": 1})
            count += 1
            progress.release()
        return count

    def wait_for_adds():
        while progress.acquire(blocking=False):
            pass
        for _ in range(10):
            assert progress.acquire(timeout=PATIENCE_S)

    with withy.Client(own_cluster.addresses[0], timeout=PATIENCE_S) as client, ThreadPoolExecutor(3) as threads:
        table = client.create_table("counter", {"id": "int", "n": "int"}, key="id")
        table.put({"id": 0, "n": 0})
        adders = [threads.submit(add, table) for _ in range(3)]
        try:
            for place in range(3):
                wait_for_adds()
                own_cluster.kill(place)
                wait_for_adds()
                own_cluster.start(place)
                own_cluster.wait_until_healthy()
        finally:
            stop.set()
        assert sum(adder.result() for adder in adders) == table.get(0)["n"]


def test_a_scan_keeps_its_place_when_its_node_freezes(own_cluster):
    with withy.Client(own_cluster.addresses[0], timeout=PATIENCE_S) as client:
        table = client.create_table("numbers", {"n": "int"}, key="n")
        table.batch_write(Put({"n": n}) for n in range(100))
        rows = table.scan(page_size=10)
        before = list(islice(rows, 25))
        own_cluster.freeze(0)
        assert [row["n"] for row in (*before, *rows)] == list(range(100))


def test_a_write_that_reached_no_node_surely_failed(tmp_path):
    with Cluster(tmp_path, size=1) as lone, withy.Client(lone.addresses, timeout=5) as client:
        lone.kill(0)
        # The read finds the connection broken, so the write is never put on it.
        with pytest.raises(withy.Unreachable):
            client.get("key")
        with pytest.raises(withy.Unreachable):
            client.put("key", "value")


def test_a_dead_endpoint_is_skipped(cluster, name, monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        dead = f"127.0.0.1:{unheard.getsockname()[1]}"
        monkeypatch.setenv("WITHY_ENDPOINTS", f"{dead}, {cluster.addresses[1]}")
        with withy.Client(timeout=PATIENCE_S) as client:
            assert client.put(name, "value") == client.get(name).version
        with pytest.raises(withy.Unreachable, match=dead):
            withy.Client(dead, timeout=0.5)
    with pytest.raises(withy.InvalidArgument, match="closed"):
        client.get(name)


@pytest.mark.parametrize("endpoints", [[], "no-port", "127.0.0.1:70000", "https://127.0.0.1:1"])
def test_a_malformed_endpoint_is_refused(endpoints):
    with pytest.raises(withy.InvalidArgument):
        withy.Client(endpoints)
