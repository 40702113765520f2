"""What an error says of the row that it refuses, however the row was written."""

from datetime import date, datetime, timezone
from decimal import Decimal
from uuid import UUID

import pytest

import withy
from withy import Put, Txn
from withy.v1 import catalog_pb2, kv_pb2, value_pb2

from scripted import Scripted


def fields(error):
    return {
        name: it for name in ("table", "index", "check", "column", "key") if (it := getattr(error, name)) is not None
    }


def refusals(client, table, row):
    """The error of writing `row` in each way."""
    insert = f"insert into {table.name} values ($1, $2, $3, $4)"
    for write in [
        lambda: table.put(row),
        lambda: table.batch_write([Put(row)]),
        lambda: client.txn(Txn().put(table.name, row)),
        lambda: client.execute(insert, list(row.values())),
        lambda: client.transact(lambda tx: tx.execute(insert, list(row.values()))),
    ]:
        with pytest.raises(withy.Error) as caught:
            write()
        yield caught.value.results[0] if isinstance(caught.value, withy.BatchFailed) else caught.value


@pytest.fixture
def users(client, name):
    client.execute(
        f"create table {name} (team text, n bigint, email text not null, age bigint, "
        "primary key (team, n), constraint adult check (age >= 18))"
    )
    table = client.table(name)
    table.put({"team": "a", "n": 1, "email": "ada@x", "age": 30})
    return table


def test_a_unique_index_is_named(client, users, name):
    users.create_index(f"{name}_email", ["email"], kind="global-hash", unique=True)
    errors = refusals(client, users, {"team": "é", "n": 2, "email": "ada@x", "age": 30})
    expected = {"table": name, "index": f"{name}_email", "column": "email", "key": ("é", 2)}
    assert [(type(it), fields(it)) for it in errors] == [(withy.UniqueViolation, expected)] * 5


def test_a_check_is_named(client, users, name):
    errors = refusals(client, users, {"team": "a", "n": 2, "email": "bo@x", "age": 3})
    assert [(type(it), it.table, it.check) for it in errors] == [(withy.CheckViolation, name, "adult")] * 5


def test_a_column_is_named(client, users):
    errors = refusals(client, users, {"team": "a", "n": 2, "email": None, "age": 30})
    assert [(type(it), it.column) for it in errors] == [(withy.InvalidArgument, "email")] * 5


def test_a_failed_job_names_its_check(users, name):
    with pytest.raises(withy.CheckViolation) as caught:
        users.add_check("age > 40", name="senior")
    assert (caught.value.table, caught.value.check) == (name, "senior")


def test_a_taken_key_has_no_index_and_reads_its_row(client, name):
    key = {
        "int": 2**63 - 1,
        "decimal(30,10)": Decimal("12345678901234567890.0123456789"),
        "date": date(2024, 2, 29),
        "timestamp": datetime(2024, 2, 29, 1, 2, 3, 456789, timezone.utc),
        "uuid": UUID(int=7),
        "bytes": b"\xff\x00",
    }
    columns = {f"c{place}": type for place, type in enumerate(key)}
    table = client.create_table(name, columns, key=list(columns))
    row = table.put(dict(zip(columns, key.values(), strict=True)))
    with pytest.raises(withy.UniqueViolation) as caught:
        client.execute(f"insert into {name} values ($1, $2, $3, $4, $5, $6)", list(key.values()))
    assert (caught.value.table, caught.value.index) == (name, None)
    assert table.get(caught.value.key) == row


def test_what_is_not_known_is_none(client):
    with pytest.raises(withy.InvalidArgument) as caught:
        list(client.sql("selec 1"))
    assert fields(caught.value) == fields(withy.Unreachable("no node answered")) == {}


@pytest.mark.parametrize("key", ["[1,", '"text"'])
def test_a_key_that_cannot_be_read_does_not_hide_the_error(key):
    failure = value_pb2.Failure(reason="CHECK_VIOLATION", check="adult", key=key)
    answers = {
        "Catalog/GetTable": lambda *_: catalog_pb2.Table(name="t"),
        "Kv/BatchWrite": lambda *_: kv_pb2.BatchWriteResponse(results=[{"failure": failure}]),
    }
    with Scripted(answers) as node, withy.Client(node.address) as client, pytest.raises(withy.BatchFailed) as caught:
        client.table("t").batch_write([Put({"id": 1})])
    assert fields(caught.value.results[0]) == {"check": "adult"}
