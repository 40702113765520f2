"""Times to live on real nodes, and the check of the level that comes before them."""

from datetime import datetime, timedelta, timezone

import pytest

import withy
from withy import Put, Txn, Update
from withy.v1 import catalog_pb2, cluster_pb2, kv_pb2

from nodes import PATIENCE_S
from scripted import Scripted

HOUR = timedelta(hours=1)


def hours_left(row):
    return row.expires and round((row.expires - datetime.now(timezone.utc)) / HOUR)


def test_a_put_replaces_the_expiry_and_an_update_keeps_it(client, accounts, name):
    client.put(name, "value", ttl=3600)
    assert hours_left(client.get(name)) == 1
    assert hours_left(accounts.put({"id": 1}, ttl=2 * HOUR)) == 2
    assert hours_left(accounts.update(1, add={"balance": 1})) == 2
    assert hours_left(accounts.update(1, ttl=3 * HOUR)) == 3
    assert next(accounts.scan(equal=1, columns=["_expires"]))["_expires"] == accounts.get(1).expires
    assert accounts.update(1, no_ttl=True).expires is None
    accounts.update(2, ttl=HOUR)
    assert accounts.put({"id": 2}).expires is None


def test_batches_and_transactions_set_expiries(client, accounts):
    accounts.batch_write([Put({"id": 3}, ttl=HOUR), Put({"id": 4, "balance": 1}, ttl=7200), Update(1, ttl=3 * HOUR)])
    assert list(map(hours_left, accounts.batch_get([1, 2, 3, 4]))) == [3, None, 1, 2]
    txn = Txn().put(accounts.name, {"id": 5}, ttl=HOUR).get(accounts.name, 4)
    txn.update(accounts.name, 1, no_ttl=True).update(accounts.name, 2, ttl=4 * HOUR)
    assert list(map(hours_left, client.txn(txn).results)) == [1, 2, None, 4]


def test_a_table_has_a_ttl_and_a_history(client, name):
    table = client.create_table(name, {"id": "int"}, key="id", ttl=HOUR, history=2 * HOUR)
    assert (table.ttl, table.history) == (HOUR, 2 * HOUR)
    assert hours_left(table.put({"id": 1})) == 1
    table.set_ttl(None)
    table.set_history("off")
    assert (table.ttl, client.table(name).history) == (None, "off")
    assert (table.put({"id": 2}).expires, hours_left(table.get(1))) == (None, 1)
    with pytest.raises(withy.Refused):
        table.watch()


def test_a_row_expires(accounts):
    with accounts.watch(equal=3) as watch:
        accounts.put({"id": 3, "owner": "cy"}, ttl=0.05)
        assert watch.poll(PATIENCE_S).op == "put"
        gone = watch.poll(PATIENCE_S)
    assert (gone.op, gone.row, gone.old["owner"]) == ("expire", None, "cy")
    assert accounts.get(3) is None


TABLE = {"Catalog/GetTable": lambda *_: catalog_pb2.Table(name="t")}
NEWER = {
    "kv": lambda client: client.put("key", "value", ttl=1),
    "put": lambda client: client.table("t").put({"id": 1}, ttl=1),
    "update": lambda client: client.table("t").update(1, ttl=1),
    "no ttl": lambda client: client.table("t").update(1, no_ttl=True),
    "txn put": lambda client: client.txn(Txn().put("t", {"id": 1}, ttl=1)),
    "txn no ttl": lambda client: client.txn(Txn().update("t", 1, no_ttl=True)),
    "table ttl": lambda client: client.create_table("t", {"id": "int"}, ttl=1),
    "table history": lambda client: client.create_table("t", {"id": "int"}, history="off"),
    "set ttl": lambda client: client.table("t").set_ttl(None),
    "set history": lambda client: client.table("t").set_history(60),
    "watch": lambda client: client.watch(),
    "lock": lambda client: client.lock("name"),
    "checks": lambda client: client.create_table("t", {"id": "int"}, checks=["id > 0"]),
    "alter": lambda client: client.table("t").rename("u"),
    "job": lambda client: client.table("t").job(),
    "control job": lambda client: client.table("t").control_job("pause"),
}


@pytest.mark.parametrize("use", NEWER.values(), ids=NEWER)
def test_scripted_level_1_is_sent_no_newer_field(use):
    status = cluster_pb2.Status(nodes=[{"name": "old"}, {"name": "new", "level": 2}])
    node = Scripted({**TABLE, "Cluster/GetStatus": lambda *_: status})
    with node, withy.Client(node.address) as client, pytest.raises(withy.Refused, match="upgrade old first"):
        use(client)


def test_scripted_level_is_asked_for_until_it_is_reached():
    levels, ttls = [1, 2], []

    def put(body, _):
        ttls.append(kv_pb2.PutRequest.FromString(body).ttl.ToTimedelta().total_seconds())
        return kv_pb2.PutResponse(version=7)

    answers = {
        "Cluster/GetStatus": lambda *_: cluster_pb2.Status(level=levels.pop(0)),
        "Kv/Put": put,
        "Kv/BatchWrite": lambda *_: kv_pb2.BatchWriteResponse(results=[{"version": 7}]),
    }
    with Scripted({**TABLE, **answers}) as node, withy.Client(node.address, timeout=PATIENCE_S) as client:
        client.put("key", "value")
        assert levels == [1, 2]
        with pytest.raises(withy.BatchFailed) as failed:
            client.table("t").batch_write([Put({"id": 1}, ttl=1), Put({"id": 2}), Update(3, no_ttl=True)])
        assert list(map(type, failed.value.results)) == [withy.Refused, int, withy.Refused]
        client.put("key", "value", ttl=0.25)
        client.put("key", "value", ttl=HOUR)
    assert ttls == [0, 0.25, 3600]


@pytest.mark.parametrize("ttl", [0, -1, 0.0001, float("nan"), float("inf"), 10**400, timedelta.max, True, "30s"])
def test_scripted_node_is_sent_no_absurd_ttl(ttl):
    with Scripted({}) as node, withy.Client(node.address) as client, pytest.raises(withy.InvalidArgument):
        client.put("key", "value", ttl=ttl)
