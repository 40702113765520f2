"""JSON operators with parameters, and indexes on expressions or on some rows."""

import pytest

import withy
from withy import Json, Put


@pytest.fixture
def products(client, name):
    table = client.create_table(name, {"id": "int", "attrs": "json"}, key="id")
    attrs = [{"color": "red", "a": 1, "tags": ["sale"]}, {"color": "blue", "tags": []}, {"color": "red"}, None]
    table.batch_write(Put({"id": id, "attrs": it}) for id, it in enumerate(attrs, 1))
    return table


def test_json_operators_take_parameters(client, products, name):
    for condition, parameters, ids in [
        ("attrs->>'color' = $1", ["red"], [1, 3]),
        ("attrs->>$1 = $2", ["color", "blue"], [2]),
        ("attrs @> $1", [{"tags": ["sale"]}], [1]),
        ("attrs @> $1", [Json('{"color": "red"}')], [1, 3]),
        ("attrs @> $1", ['{"color": "blue"}'], [2]),
        ("attrs->'tags' @> $1", [["sale"]], [1]),
        ("attrs ? 'a'", [], [1]),
        ("attrs ? $1", ["tags"], [1, 2]),
        ("attrs ? 'tags' and attrs->>'color' = $1", ["blue"], [2]),
        ("attrs ? ? and id > ?", ["tags", 1], [2]),
    ]:
        statement = f"select id from {name} where {condition} order by id"
        assert [row["id"] for row in client.sql(statement, parameters)] == ids, condition
        with client.transaction() as tx:
            assert [row["id"] for row in tx.sql(statement, parameters)] == ids, condition


def test_an_index_on_an_expression_finds_by_its_value(client, products, name):
    products.create_index(f"{name}_i", ["attrs->>'color'"], kind="global-hash")
    index = client.index(f"{name}_i")
    assert (index.columns, index.where) == (("attrs->>'color'",), None)
    assert [row["id"] for row in index.find(equal="red")] == [1, 3]


def test_a_partial_index_holds_only_the_rows_that_meet_its_condition(client, accounts, name):
    accounts.create_index(f"{name}_i", ["lower(owner)"], kind="global-hash", unique=True, where="balance > 0")
    index = client.index(f"{name}_i")
    assert (index.columns, index.where) == (("lower(owner)",), "balance > 0")
    accounts.put({"id": 3, "owner": "ADA", "balance": 0})
    assert [row["id"] for row in index.find(equal="ada")] == [1]
    with pytest.raises(withy.UniqueViolation) as caught:
        accounts.update(3, set={"balance": 1})
    assert caught.value.index == index.name


def test_the_condition_of_an_index_is_not_a_list_of_filters(accounts, name):
    with pytest.raises(withy.InvalidArgument, match="SQL"):
        accounts.create_index(f"{name}_i", ["owner"], kind="local", where=[("balance", ">", 0)])
