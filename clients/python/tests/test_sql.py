"""Joins and SQL on a real cluster."""

from collections import Counter
from datetime import date, datetime, timezone
from decimal import Decimal
from uuid import UUID

import pytest

import withy

from nodes import PATIENCE_S

pytestmark = pytest.mark.usefixtures("shop")

MATCHES = [("Ada", 10), ("Ada", 11), ("Bo", 12)]
TOTALS = "select name, sum(price) as total from customers c join sales s on c.id = s.customer group by name order by 1"


def join(client, **options):
    return client.join("customers", "sales", {"id": "customer"}, **options)


def cells(rows):
    return Counter(tuple(row.values()) for row in rows)


@pytest.mark.parametrize(
    ("how", "rows"),
    [
        ("inner", MATCHES),
        ("left", [*MATCHES, ("Cy", None)]),
        ("right", [*MATCHES, (None, 13), (None, 14)]),
        ("full", [*MATCHES, ("Cy", None), (None, 13), (None, 14)]),
        ("semi", [("Ada",), ("Bo",)]),
        ("anti", [("Cy",)]),
    ],
)
def test_each_type_of_join_as_rows_and_arrow(client, how, rows):
    query = join(client, how=how, columns=["name", "sales.id"][: len(rows[0])])
    assert cells(query) == cells(query.to_arrow().to_pylist()) == Counter(rows)


@pytest.mark.parametrize("strategy", ["repartition", "broadcast"])
def test_a_forced_strategy_is_explained_and_reported(client, strategy):
    query = join(client, strategy=strategy, count=True)
    assert query.explain().startswith(strategy)
    assert list(query) == [{"count": 3}]
    assert query.stats.strategies == [strategy]


def test_a_join_takes_filters_and_a_limit(client):
    assert cells(join(client, where=[("price", ">", 2)], columns=["name", "sales.id"])) == Counter(MATCHES[1:])
    assert len(list(join(client, limit=2))) == 2


def test_pandas_keeps_integers_beside_nulls(client):
    frame = join(client, how="left", columns=["name", "sales.id"]).to_pandas().sort_values("sales.id")
    assert frame["sales.id"].dtype == "Int64"
    assert frame["sales.id"].fillna(0).tolist() == [10, 11, 12, 0]
    assert frame["name"].tolist() == ["Ada", "Ada", "Bo", "Cy"]


def test_every_form_of_a_result_agrees(client):
    query, rows = client.sql(TOTALS), [{"name": "Ada", "total": Decimal("3.75")}, {"name": "Bo", "total": 4}]
    assert list(query) == rows
    assert query.to_arrow().to_pylist() == rows
    assert [row for batch in query.batches() for row in batch.to_pylist()] == rows
    assert query.to_pandas().to_dict("records") == rows


def test_an_empty_result_has_its_columns(client):
    query = client.sql("select id, name from customers where id < 0")
    assert query.to_arrow().column_names == list(query.to_pandas().columns) == ["id", "name"]
    assert (list(query), query.columns) == ([], {"id": "int", "name": "text"})


@pytest.mark.parametrize("test", ["id > $1 and name <> $2", "id > ? and name <> ?"])
def test_parameters_are_values_and_never_sql(client, test):
    assert list(client.sql(f"select id from customers where {test}", [2, "' or '' = '"])) == [{"id": 3}]


def test_execute_creates_inserts_and_drops(client, name):
    assert client.execute(f"create table {name} (id bigint primary key, born date, seen timestamp)") == 0
    row = {"id": 1, "born": date(2024, 1, 31), "seen": datetime(2024, 1, 31, 9, 30, 0, 5, timezone.utc)}
    assert client.execute(f"insert into {name} values ($1, $2, $3)", list(row.values())) == 1
    assert client.table(name).get(1) == row
    assert client.sql(f"select * from {name}").to_arrow().to_pylist() == [row]
    client.execute(f"drop table {name}")
    with pytest.raises(withy.TableNotFound):
        client.table(name)


def test_mistakes_are_told_apart(client):
    with pytest.raises(withy.TableNotFound):
        client.join("customers", "nowhere", "id").to_arrow()
    with pytest.raises(withy.ColumnNotFound):
        list(client.join("customers", "sales", "colour"))
    for query in (client.sql("selec 1"), join(client, strategy="colocated")):
        with pytest.raises(withy.BadRequest):
            list(query)


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("update sales set price = 0", "execute"),
        ("/* a /* b */ select */ DELETE from sales", "execute"),
        ("truncate sales", "execute"),
        ("with s as (select E'\\'', $a$ ' $a$) update sales set price = 0", "execute"),
        ("begin", "transaction"),
        ("commit", "transaction"),
        ("rollback to a", "transaction"),
    ],
)
def test_sql_refuses_what_is_no_query_and_says_what_to_use(client, statement, advice):
    with pytest.raises(withy.InvalidArgument, match=advice):
        client.sql(statement)


def test_quotes_and_comments_hold_no_keyword(client):
    query = client.sql("with s as (select 'delete' as \"update\", 1 as last_update) select * from s -- insert")
    assert list(query) == [{"update": "delete", "last_update": 1}]


def test_a_query_runs_after_its_node_has_died(own_cluster):
    with withy.Client(own_cluster.addresses[0], timeout=PATIENCE_S) as client:
        client.create_table("numbers", {"n": "int"}, key="n").batch_write(withy.Put({"n": n}) for n in range(100))
        own_cluster.kill(0)
        assert list(client.sql("select sum(n) as total from numbers")) == [{"total": 4_950}]


def test_a_list_is_json_in_a_row_and_a_list_in_arrow(client, name):
    uuid = UUID(int=1)
    table = client.create_table(name, {"id": "uuid", "doc": "json", "price": "decimal(8,2)"}, key="id")
    table.put({"id": uuid, "doc": {"a": 1}, "price": "1.50"})
    query = client.sql(f"select id, doc, price, (select array_agg(id order by id) from customers) as ids from {name}")
    (row,) = query
    assert (row["id"], row["doc"].load(), row["price"]) == (uuid, {"a": 1}, Decimal("1.50"))
    assert row["ids"].load() == query.to_arrow()["ids"][0].as_py() == [1, 2, 3]
