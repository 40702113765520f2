"""Single reads and writes, and batches."""

from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest

import withy
from withy import Column, Condition, Default, Delete, Json, Put, Update


def test_kv_keeps_bytes_and_versions(client, name):
    assert client.get(name) is None
    first = client.put(name, b"\0\xff", when=Condition(exists=False))
    assert client.get(name) == withy.Entry(b"\0\xff", first)
    second = client.put(name, "é", when=Condition(version=first))
    with pytest.raises(withy.ConditionFailed):
        client.delete(name, when=Condition(version=first))
    assert client.get(name) == withy.Entry("é".encode(), second)
    assert [client.delete(name), client.delete(name)] == [True, False]


def test_a_value_may_have_four_mebibytes(client, name):
    value = bytes(range(256)) * (16 << 10)
    client.put(name, value)
    assert client.get(name).value == value
    for too_large in (value * 2, value * 5):
        with pytest.raises(withy.LimitExceeded):
            client.put(name, too_large)


def test_every_type_comes_back_as_it_was_put(client, name):
    cells = {
        "int": -(2**63),
        "bool": False,
        "float": float("inf"),
        "decimal(38,10)": Decimal("-1234567890123456789012345678.0123456789"),
        "text": "naïve\0",
        "bytes": b"",
        "date": date(1, 1, 1),
        "timestamp": datetime(1969, 12, 31, 23, 59, 59, 999_999, timezone(timedelta(hours=2))),
        "uuid": UUID(int=7),
        "json": Json('{"n":12345678901234567890.123456789}'),
    }
    table = client.create_table(name, {f"c{place}": kind for place, kind in enumerate(cells)}, key="c0")
    row = {f"c{place}": cell for place, cell in enumerate(cells.values())}
    for stored in (table.put(row), table.get(row["c0"]), *table.scan()):
        assert list(stored.items()) == list(row.items())
        assert list(map(type, stored.values())) == list(map(type, row.values()))
    assert table.put({"c0": 1}) == dict.fromkeys(row) | {"c0": 1}
    loose = table.put({"c0": "2", "c7": datetime(2024, 1, 31), "c9": {"a": [1]}})
    assert (loose["c0"], loose["c7"], loose["c9"].load()) == (2, datetime(2024, 1, 31, tzinfo=timezone.utc), {"a": [1]})


def test_update_sets_adds_and_checks(accounts):
    row = accounts.update(1, set={"owner": None}, add={"balance": -30}, when=Condition(where=[("balance", ">=", 30)]))
    assert row == {"id": 1, "owner": None, "balance": 70}
    with pytest.raises(withy.ConditionFailed):
        accounts.update(1, add={"balance": -80}, when=Condition(where=[("balance", ">=", 80)]))
    with pytest.raises(withy.Overflow):
        accounts.update(1, add={"balance": 2**63 - 1})
    with pytest.raises(withy.RowNotFound):
        accounts.update(3, add={"balance": 1})
    assert accounts.get(1).version == row.version
    assert accounts.delete(1, when=Condition(version=row.version))
    assert accounts.get(1) is None


def test_bad_input_is_refused_and_writes_nothing(client, accounts):
    for row in ({"id": "one"}, {"id": 1.5}, {"id": 2**70}, {"id": object()}, {"id": 3, "owner": "\ud800"}, {}):
        with pytest.raises(withy.InvalidArgument):
            accounts.put(row)
    with pytest.raises(withy.ColumnNotFound):
        accounts.put({"id": 3, "colour": "red"})
    for key in ((), (1, 2)):
        with pytest.raises(withy.InvalidArgument):
            accounts.get(key)
    with pytest.raises(withy.InvalidArgument):
        client.put("key", 5)
    assert accounts.count() == 2


def test_a_varchar_keeps_its_limit(client, name):
    table = client.create_table(name, {"id": "int", "code": "varchar(3)"}, key="id")
    assert table.columns[1] == Column("code", "varchar(3)")
    with pytest.raises(withy.InvalidArgument):
        table.put({"id": 1, "code": "abcd"})


def test_tables_are_created_changed_and_dropped(client, name):
    columns = (Column("id", "uuid", not_null=True, default=Default.UUID), Column("size", "int", default=0))
    table = client.create_table(name, columns, key=["id"])
    row = table.put({})
    table.add_column(Column("town", "text", default="Leeds"))
    assert table.get(row["id"]) == {"id": row["id"], "size": 0, "town": "Leeds"}
    assert client.table(name).columns == (*columns, Column("town", "text", default="Leeds"))
    assert not table.cached
    table.cache()
    assert table.cached and client.table(name).cached
    assert name in [table.name for table in client.tables()]
    with pytest.raises(withy.AlreadyExists):
        client.create_table(name, columns)
    client.drop_table(name)
    with pytest.raises(withy.TableNotFound):
        client.table(name)


def test_a_batch_reports_each_write(accounts):
    writes = [
        Put({"id": 3, "balance": 1}),
        Update(3, add={"balance": 2}),
        Put({"id": 1}, when=Condition(exists=False)),
        Put({"id": object()}),
        Delete(2),
        Delete(9),
    ]
    with pytest.raises(withy.BatchFailed, match="2 of 6") as failed:
        accounts.batch_write(writes)
    results = failed.value.results
    assert list(map(type, results)) == [int, int, withy.ConditionFailed, withy.InvalidArgument, int, int]
    assert results[5] == 0
    three, two, one = accounts.batch_get([3, 2, 1])
    assert (three["balance"], three.version, two, one["owner"]) == (3, results[1], None, "ada")


def test_a_batch_may_be_larger_than_a_request(accounts):
    assert accounts.batch_write([]) == []
    assert len(accounts.batch_write(Put({"id": id}) for id in range(10_050))) == 10_050
    assert accounts.count() == 10_050
