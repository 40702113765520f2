"""Values that are not of their column's own Python type."""

from datetime import date, datetime, timezone
from decimal import Decimal

import numpy
import pytest

import withy
from withy import Condition, Json, Put


def test_scalars_of_numpy_are_their_python_values(client, name):
    cells = [
        ("int", numpy.uint8(7), 7),
        ("bool", numpy.True_, True),
        ("float", numpy.float32(0.5), 0.5),
        ("decimal(4,2)", numpy.float64(1.1), Decimal("1.10")),
        ("text", numpy.str_("a"), "a"),
        ("date", numpy.datetime64("2024-01-31"), date(2024, 1, 31)),
        ("timestamp", numpy.datetime64(-1_000, "ns"), datetime(1969, 12, 31, 23, 59, 59, 999_999, timezone.utc)),
        ("timestamp", numpy.datetime64("2024-01-31T09:30"), datetime(2024, 1, 31, 9, 30, tzinfo=timezone.utc)),
        ("json", {"a": [numpy.int64(1), numpy.False_]}, Json('{"a":[1,false]}')),
    ]
    table = client.create_table(name, {f"c{place}": cell[0] for place, cell in enumerate(cells)}, key="c0")
    given = {f"c{place}": cell[1] for place, cell in enumerate(cells)}
    assert list(table.put(given).values()) == [cell[2] for cell in cells]
    assert table.count(where=[(column, "=", value) for column, value in given.items()]) == 1
    assert table.put({"c0": 1, "c6": numpy.datetime64("NaT", "ns")})["c6"] is None
    for count in (numpy.timedelta64(1, "ns"), numpy.datetime64(1, "ps"), numpy.datetime64("10000-01-01")):
        with pytest.raises(withy.InvalidArgument):
            table.put({"c0": count})


def test_a_bound_need_not_fit_its_column(client, name):
    table = client.create_table(name, {"id": "int", "price": "decimal(10,2)", "sold": "timestamp"}, key="id")
    rows = [(1, "1.00", "2024-01-30T23:59:59Z"), (2, "1.01", "2024-01-31T00:00:00Z"), (3, None, None)]
    table.batch_write(Put({"id": id, "price": price, "sold": sold}) for id, price, sold in rows)
    for test, ids in [
        (("price", "<", 1_000_000_000), [1, 2]),
        (("price", "<", 10**50), [1, 2]),
        (("price", "<", 1.005), [1]),
        (("price", "!=", Decimal("1.005")), [1, 2]),
        (("price", ">", numpy.float32(1.005)), [2]),
        (("id", ">=", 1.5), [2, 3]),
        (("sold", "<", date(2024, 1, 31)), [1]),
        (("sold", "<", numpy.datetime64("2024-01-31T00:00:00.000000001")), [1, 2]),
    ]:
        assert [row["id"] for row in table.scan(where=[test])] == ids, test
    cheap = Condition(where=[("price", "<", 1.005)])
    assert table.delete(1, when=cheap)
    with pytest.raises(withy.ConditionFailed):
        table.delete(2, when=cheap)


def test_json_null_is_not_none(client, name):
    table = client.create_table(name, {"id": "int", "doc": "json"}, key="id")
    table.batch_write([Put({"id": 1, "doc": Json.of(None)}), Put({"id": 2}), Put({"id": 3})])
    table.update(2, set={"doc": Json("null")})
    expected = [Json("null"), Json("null"), None]
    assert [row["doc"] for row in table.scan()] == expected
    assert [row["doc"] for row in client.sql(f"select doc from {name} order by id")] == expected
