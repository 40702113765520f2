"""`Client.write` stores each value exactly, or refuses its column."""

import math
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy
import pandas
import pyarrow as pa
import pytest

import withy
from withy import Json

UTC = timezone.utc
NOON = datetime(2024, 1, 31, 12, tzinfo=UTC)
ID = UUID("0f8fad5b-d9cb-469f-a165-70867728950e")
WIDE = Decimal("9" * 35 + ".999")
EDGES = {
    "bool": (pa.bool_(), [False, True]),
    "int": (pa.int64(), [-(2**63), -65, -1, 0, 63, 64, 2**53 + 1, 2**63 - 1]),
    "float": (pa.float64(), [-math.inf, -1.5, 0.0, 5e-324, 0.1, math.inf]),
    "decimal(5,2)": (pa.decimal128(5, 2), [Decimal("-999.99"), Decimal("0.00"), Decimal("1.50")]),
    "decimal(38,3)": (pa.decimal128(38, 3), [WIDE.copy_negate(), Decimal("-0.001"), Decimal(2**63) / 1000, WIDE]),
    "text": (pa.string(), ["", "\0", "a", "a\0b", "é" * 200]),
    "bytes": (pa.binary(), [b"", b"\0\1", b"\0\xff", b"\xff"]),
    "date": (pa.date32(), [date.min, date(1969, 12, 31), date.max]),
    "timestamp": (
        pa.timestamp("us", "UTC"),
        [datetime.min.replace(tzinfo=UTC), NOON, datetime.max.replace(tzinfo=UTC)],
    ),
    "uuid": (pa.uuid(), [UUID(int=0), ID]),
}


def objects(*values):
    return pandas.Series(values, dtype=object)


def holding(values):
    if isinstance(values, pandas.Series):
        return pandas.DataFrame({"id": range(len(values)), "v": values})
    return pa.table({"id": range(len(values)), "v": values})


@pytest.mark.parametrize("exists", [False, True], ids=["new", "exists"])
@pytest.mark.parametrize("type_name", EDGES)
def test_the_edges_of_a_type_are_keys_and_cells(client, name, type_name, exists):
    arrow, values = EDGES[type_name]
    given = [it.bytes if isinstance(it, UUID) else it for it in values]
    nulls = {f"n{place}": pa.nulls(len(given) + 1, arrow) for place in range(8)}
    # The slice gives each array an offset.
    data = pa.table({**nulls, "v": pa.array([*given, None], arrow), "k": pa.array([None, *given], arrow)}).slice(1)
    if exists:
        client.create_table(name, dict.fromkeys(data.column_names, type_name), key="k")
    assert client.write(name, data, key="k") == len(values)
    table = client.table(name)
    assert {column.type for column in table.columns} == {type_name}
    expected = [{**dict.fromkeys(nulls), "k": k, "v": v} for k, v in zip(values, [*values[1:], None], strict=True)]
    assert list(table.scan()) == table.batch_get(values) == expected


CONVERTED = {
    "NaN": (pandas.Series([1.5, numpy.nan]), "float", [1.5, None]),
    "NA": (pandas.Series([2**62 + 1, pandas.NA], dtype="Int64"), "int", [2**62 + 1, None]),
    "NaT": (pandas.Series([NOON, pandas.NaT]).dt.tz_convert("Asia/Tokyo").dt.as_unit("ns"), "timestamp", [NOON, None]),
    "no zone": (pandas.Series([NOON.replace(tzinfo=None)]), "timestamp", [NOON]),
    "zones": (objects(NOON.astimezone(timezone(timedelta(hours=3))), pandas.NaT), "timestamp", [NOON, None]),
    "str": (pandas.Series(["a", None]), "text", ["a", None]),
    "category": (pandas.Series(["a", None, "a"], dtype="category"), "text", ["a", None, "a"]),
    "bools": (objects(True, numpy.nan), "bool", [True, None]),
    "dates": (objects(date.max, None), "date", [date.max, None]),
    "uuids": (objects(ID, pandas.NA), "uuid", [ID, None]),
    "decimals": (objects(Decimal("1.5"), Decimal("0.25"), 3, None), "decimal(38,2)", [1.5, 0.25, 3, None]),
    "huge": (objects(2**70, numpy.int8(1)), "decimal(38,0)", [2**70, 1]),
    "dicts": (objects({"a": 1}, {"b": [None]}, None), "json", [Json('{"a":1}'), Json('{"b":[null]}'), None]),
    "Json": (objects(Json('[1.10, "a \\" b"]'), Json("null")), "json", [Json('[1.10,"a \\" b"]'), Json("null")]),
    "struct": (pa.array([{"a": [1]}, None]), "json", [Json('{"a":[1]}'), None]),
    "view": (pa.array(["a", None], pa.string_view()), "text", ["a", None]),
    "float32": (pa.array([0.5], pa.float32()), "float", [0.5]),
    "date64": (pa.array([date.max], pa.date64()), "date", [date.max]),
}


@pytest.mark.parametrize(("values", "type_name", "expected"), CONVERTED.values(), ids=CONVERTED)
def test_a_column_gets_the_type_of_its_values(client, name, values, type_name, expected, request):
    name += str(list(CONVERTED).index(request.node.callspec.id))
    for on_duplicate in ("error", "replace"):
        client.write(name, holding(values), key="id", on_duplicate=on_duplicate)
        table = client.table(name)
        assert (table.columns[1].type, [row["v"] for row in table.scan()]) == (type_name, expected)


def test_a_column_takes_other_types_that_lose_nothing(client, name):
    cells = {
        "int": (3.0, 3),
        "float": (2**53, 2.0**53),
        "decimal(4,2)": (12, Decimal("12.00")),
        "date": (datetime(1969, 1, 31), date(1969, 1, 31)),
        "timestamp": (date(2024, 1, 31), NOON.replace(hour=0)),
        "uuid": (str(ID), ID),
        "json": ("{ }", Json("{}")),
        "varchar(2)": ("éé", "éé"),
        "text": (None, None),
    }
    types = {f"c{place}": type_name for place, type_name in enumerate(cells)}
    client.write(name, pa.table([[given] for given, _ in cells.values()], list(types)), types=types)
    (row,) = client.table(name).scan()
    assert list(row.values()) == [stored for _, stored in cells.values()]


def test_arrows_nan_and_negative_zero_stay(client, name):
    client.write(name, pa.table({"k": [math.nan, -0.0], "v": [-0.0, math.nan]}), key="k")
    assert [(str(row["k"]), str(row["v"])) for row in client.table(name).scan()] == [("0.0", "nan"), ("nan", "-0.0")]


REFUSED = [
    (pa.array([2**63], pa.uint64()), None),
    (pa.array([1], pa.timestamp("ns")), None),
    (pa.array([2**40], pa.timestamp("s")), None),
    (pa.array([2**30], pa.date32()), None),
    (pa.array([1], pa.duration("s")), None),
    (pa.array([10**40], pa.decimal256(50, 0)), None),
    (pa.array([None]), None),
    (pa.array([{"a": math.nan}]), None),
    (pa.array([1.5]), "int"),
    (pa.array([math.nan]), "int"),
    (pa.array([2.0**63]), "int"),
    (pa.array([Decimal("1.5")]), "int"),
    (pa.array([2**53 + 1]), "float"),
    (pa.array([0.1]), "decimal(4,2)"),
    (pa.array([100]), "decimal(4,2)"),
    (pa.array([Decimal("1.005")]), "decimal(4,2)"),
    (pa.array([NOON]), "date"),
    (pa.array(["abc"]), "varchar(2)"),
    (pa.array(["abc"]), "uuid"),
    (pa.array([b"abc"]), "uuid"),
    (pa.array(["1 2"]), "json"),
    (pa.array(["NaN"]), "json"),
    (pa.array([1]), "text"),
    (pa.array([1]), "number"),
    (objects("a", b"b"), None),
    (objects(date.max, NOON), None),
    (objects(True, 2), None),
    (objects(0.5, 2**53 + 1), None),
    (objects(pandas.Timestamp(1)), None),
    (objects(Decimal("Infinity")), None),
    (objects(Decimal("1e-39")), None),
    (objects("\ud800"), None),
    (pandas.Series([1j]), None),
    (pandas.Series(pandas.period_range("2024", periods=1, freq="M")), None),
]


@pytest.mark.parametrize(("values", "type_name"), REFUSED)
def test_what_would_not_be_exact_is_refused_by_its_column(client, name, values, type_name):
    with pytest.raises(withy.InvalidArgument, match="column v cannot be stored"):
        client.write(name, holding(values), key="id", types={"v": type_name} if type_name else None)
    with pytest.raises(withy.TableNotFound):
        client.table(name)


@pytest.mark.parametrize("read", [withy.Query.to_arrow, withy.Query.to_pandas], ids=["arrow", "pandas"])
def test_a_querys_result_goes_back_as_it_came(client, name, read):
    cells = {
        "int": 2**62 + 1,
        "bool": True,
        "decimal(5,2)": "1.50",
        "timestamp": NOON,
        "uuid": ID,
        "json": Json("[1.0]"),
    }
    columns = {"id": "int", **{f"c{place}": type_name for place, type_name in enumerate(cells)}}
    source, copy = (client.create_table(f"{name}{end}", columns, key="id") for end in "ab")
    source.batch_write([withy.Put(dict(zip(columns, [1, *cells.values()], strict=True))), withy.Put({"id": 2})])
    assert client.write(copy.name, read(client.sql(f"select * from {source.name}"))) == 2
    assert list(copy.scan()) == list(source.scan())
