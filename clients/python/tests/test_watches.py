"""Watches on real nodes."""

import pytest

import withy
from withy import Put, Txn

from nodes import PATIENCE_S


def take(watch, count):
    events = []
    for _ in range(count):
        events.append(watch.poll(PATIENCE_S))
        assert events[-1] is not None, f"only these came: {events}"
    return events


def test_changes_come_in_order_with_their_rows(client, accounts):
    with accounts.watch() as watch:
        put = accounts.put({"id": 3, "owner": "cy", "balance": 0})
        client.txn(Txn().update(accounts.name, 1, add={"balance": 5}).delete(accounts.name, 2))
        new, changed, deleted = take(watch, 3)
    assert (new.op, new.key, new.row, new.old, new.version) == ("put", (3,), put, None, put.version)
    assert (changed.old["balance"], changed.row["balance"], changed.last) == (100, 105, False)
    assert (deleted.op, deleted.row, deleted.old["owner"], deleted.last) == ("delete", None, "bo", True)
    assert new.version < changed.version == deleted.version
    with accounts.watch(after=changed.cursor) as watch:
        assert take(watch, 1)[0].key == (2,)


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ({"equal": "bb"}, ["bb"]),
        ({"prefix": "b"}, ["b", "bb"]),
        ({"start": "b", "stop": "c"}, ["b", "bb"]),
        ({"where": [("n", ">=", 2)]}, ["c", "bb"]),
    ],
    ids=["key", "prefix", "range", "filter"],
)
def test_a_watch_has_only_its_rows(client, name, options, keys):
    table = client.create_table(name, {"id": "text", "n": "int"}, key="id")
    with table.watch(**options) as watch:
        for n, id in enumerate(["a", "b", "c", "bb"]):
            table.put({"id": id, "n": n})
        assert [event.key[0] for event in take(watch, len(keys))] == keys


def test_initial_rows_join_the_changes(accounts):
    with accounts.watch(initial=True, progress=True) as watch:
        version = accounts.put({"id": 3}).version
        events = []
        while not events or events[-1].op != "progress" or events[-1].version < version:
            events += take(watch, 1)
    assert [(it.op, it.key) for it in events if it.op != "progress"] == [("row", (1,)), ("row", (2,)), ("put", (3,))]


def test_an_event_holds_two_of_the_largest_values(client, name):
    first, second = b"a" * (4 << 20), b"b" * (4 << 20)
    client.put(name, first)
    with client.watch(equal=name) as watch:
        client.put(name, second)
        (event,) = take(watch, 1)
    client.delete(name)
    assert (event.old["value"] == first, event.row["value"] == second) == (True, True)


def test_a_dropped_table_ends_its_watch(client, accounts):
    with accounts.watch() as watch:
        client.drop_table(accounts.name)
        with pytest.raises(withy.TableNotFound):
            take(watch, 1)
    again = client.create_table(accounts.name, {"id": "int"}, key="id")
    with pytest.raises(withy.TableChanged):
        take(again.watch(after=watch.cursor), 1)


@pytest.mark.parametrize("fault", ["kill", "freeze"])
@pytest.mark.parametrize("initial", [False, True])
def test_a_watch_goes_on_when_its_node_fails(own_cluster, fault, initial):
    # The rows are more than the connection buffers, so the node fails with some of them unsent.
    rows = [Put({"n": n, "filler": b"x" * 100_000}) for n in range(300)]
    with withy.Client(own_cluster.addresses[1], timeout=PATIENCE_S) as writer:
        table = writer.create_table("numbers", {"n": "int", "filler": "bytes"}, key="n")
        if initial:
            table.batch_write(rows)
        with (
            withy.Client(own_cluster.addresses[0], timeout=PATIENCE_S) as reader,
            reader.table("numbers").watch(initial=initial) as watch,
        ):
            if not initial:
                table.batch_write(rows)
            events = take(watch, 10)
            getattr(own_cluster, fault)(0)
            table.put({"n": 300})
            events += take(watch, 291)
    assert sorted(event.key[0] for event in events) == list(range(301))
    assert [event.op for event in events] == ["row" if initial else "put"] * 300 + ["put"]
    assert events[-1].key == (300,)
