"""Parquet files of pyarrow, DuckDB and pandas, through `withy import`, `withy export` and external tables."""

import json
import os
import random
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import withy


@pytest.fixture
def file(cluster, name):
    return cluster.files / f"{name}.parquet"


def succeed(cluster, *arguments):
    ended = cluster.run(*arguments)
    assert ended.returncode == 0, ended.stderr


def read_both_ways(cluster, client, name, file):
    """The types and the rows, on which an import and an external table must agree."""
    succeed(cluster, "import", file, "--table", name, "--key", "id")
    client.execute(f"create external table {name}_files stored as parquet location '{file}'")
    stored, external = (list(client.sql(f"select * from {it} order by id")) for it in (name, f"{name}_files"))
    assert repr([dict(it) for it in stored]) == repr([dict(it) for it in external])
    return {it.name: it.type for it in client.table(name).columns}, [dict(it) for it in stored]


def test_every_type_goes_out_and_comes_back(cluster, client, name, file):
    types = {"id": "int", "Flag": "bool", "ratio": "float", "price": "decimal(38,10)", "cents": "decimal(9,2)"}
    types |= {"note": "text", "raw": "bytes", "day": "date", "at": "timestamp", "token": "uuid", "extra": "json"}
    low = [-(2**63), False, float("-inf"), Decimal("-" + "9" * 28 + "." + "9" * 10), Decimal("-0.01"), "", b""]
    low += [date(1, 1, 1), datetime(1, 1, 1, tzinfo=UTC), uuid.UUID(int=0), "null"]
    high = [2**63 - 1, True, -0.0, Decimal("0.0000000001"), Decimal("9999999.99"), "=é\0\n", b"\0\xff"]
    high += [date.max, datetime.max.replace(tzinfo=UTC), uuid.UUID(int=2**128 - 2), '{"a":[1.10,null]}']
    rows = [dict(zip(types, low, strict=True)), dict.fromkeys(types) | {"id": 0}, dict(zip(types, high, strict=True))]
    client.create_table(f"{name}_source", types, key="id").batch_write(map(withy.Put, rows))

    succeed(cluster, "export", "--table", f"{name}_source", file)
    assert repr(pq.read_table(file).drop_columns("at").to_pylist()) == repr(
        [{column: value for column, value in row.items() if column != "at"} for row in rows]
    )
    assert pq.read_table(file)["at"].to_pylist() == [row["at"] for row in rows]
    seen = [str(it) for it in duckdb.read_parquet(str(file)).types]
    assert seen[-4:] == ["DATE", "TIMESTAMP WITH TIME ZONE", "UUID", "JSON"]
    assert read_both_ways(cluster, client, name, file)[0] == types
    exports = [cluster.run("export", "--table", it, "--format", "jsonl").stdout for it in (name, f"{name}_source")]
    assert exports[0] == exports[1] != ""


@pytest.mark.parametrize("codec", ["snappy", "zstd", "gzip", "lz4"])
def test_the_types_of_pyarrow(cluster, client, name, file, codec):
    moment = datetime(2024, 2, 29, 12, 0, 1, tzinfo=UTC)
    columns = {
        "id": (pa.int8(), 1, "int", 1),
        "large": (pa.uint64(), 2**64 - 1, "decimal(20,0)", Decimal(2**64 - 1)),
        "short": (pa.float32(), 0.1, "float", 0.10000000149011612),
        "word": (pa.dictionary(pa.int8(), pa.string()), "NA", "text", "NA"),
        "long": (pa.large_string(), "007", "text", "007"),
        "fixed": (pa.binary(2), b"ab", "bytes", b"ab"),
        "wide": (pa.decimal256(20, 1), Decimal("1.5"), "decimal(20,1)", Decimal("1.5")),
        "day": (pa.date64(), moment.date(), "date", moment.date()),
        "zoned": (pa.timestamp("ns", "Asia/Tokyo"), moment, "timestamp", moment),
        "naive": (pa.timestamp("s"), moment.replace(tzinfo=None), "timestamp", moment),
        "nothing": (pa.null(), None, "text", None),
    }
    table = pa.table({column: pa.array([it[1]], it[0]) for column, it in columns.items()})
    pq.write_table(table, file, compression=codec, write_page_checksum=True)
    types, rows = read_both_ways(cluster, client, name, file)
    assert types == {column: it[2] for column, it in columns.items()}
    assert rows == [{column: it[3] for column, it in columns.items()}]


def test_the_nested_columns_of_duckdb_become_json(cluster, client, name, file):
    token = uuid.uuid4()
    first = (
        f"1 as id, [[1, null], []] as list, {{'a \"b': 1.50, 'who': '{token}'::uuid}} as struct, map {{1: 'x'}} as map"
    )
    duckdb.sql(f"copy (select {first} union all select 2, null, null, map {{}}) to '{file}'")
    types, _ = read_both_ways(cluster, client, name, file)
    assert set(types.values()) == {"int", "json"}
    texts = client.sql(f'select list::text, "struct"::text, "map"::text from {name} order by id')
    assert [tuple(None if it is None else json.loads(it) for it in row.values()) for row in texts] == [
        ([[1, None], []], {'a "b': 1.5, "who": str(token)}, {"1": "x"}),
        (None, None, {}),
    ]


def test_a_frame_of_pandas(cluster, client, name, file):
    frame = pandas.DataFrame({"n": pandas.array([1, None], "Int64"), "kind": pandas.Categorical(["a", "b"])})
    frame["at"] = pandas.to_datetime(["2024-01-31 09:30:00.000001", None])
    frame.rename_axis("id").to_parquet(file, index=True)
    types, rows = read_both_ways(cluster, client, name, file)
    assert types == {"n": "int", "kind": "text", "at": "timestamp", "id": "int"}
    assert rows[0]["at"] == datetime(2024, 1, 31, 9, 30, 0, 1, tzinfo=UTC)
    assert rows[1] == {"n": None, "kind": "b", "at": None, "id": 1}


def test_the_old_type_for_times_is_read_past_the_year_2262(cluster, client, name, file):
    times = [datetime(1, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, 0, 0, 0, 1, tzinfo=UTC)]
    pq.write_table(pa.table({"id": [1, 2], "at": times}), file, use_deprecated_int96_timestamps=True)
    assert [row["at"] for row in read_both_ways(cluster, client, name, file)[1]] == times


@pytest.mark.parametrize(
    ("array", "words", "int96"),
    [
        (pa.array([1], pa.timestamp("ns")), "finer than a microsecond", False),
        (pa.array([1], pa.timestamp("ns")), "finer than a microsecond", True),
        (pa.array([2**62], pa.timestamp("ms")), "years 1 to 9999", False),
        (pa.array([2**30], pa.date32()), "years 1 to 9999", False),
        (pa.array([Decimal(1)], pa.decimal256(39, 0)), "decimal(39,0)", False),
        (pa.array([time(12)]), "time of day", False),
        (pa.array([[timedelta(1)]]), "duration", False),
    ],
    ids=range(7),
)
def test_what_cannot_be_held_exactly_is_refused_by_name(cluster, client, name, file, array, words, int96):
    pq.write_table(pa.table({"id": [1], "odd": array}), file, use_deprecated_int96_timestamps=int96)
    ended = cluster.run("import", file, "--table", name)
    assert (ended.returncode, "column odd" in ended.stderr, words in ended.stderr) == (2, True, True), ended.stderr
    assert name not in [it.name for it in client.tables()]
    client.execute(f"create external table {name} (id text) stored as parquet location '{file}'")
    assert [row["id"] for row in client.sql(f"select * from {name}")] == ["1"]


def test_a_file_loads_into_a_table_of_other_types_where_nothing_is_lost(cluster, client, name, file):
    table = client.create_table(name, {"id": "text", "price": "decimal(5,2)", "day": "date"}, key="id")
    pq.write_table(pa.table({"ID": [7], "price": [1.5], "day": [datetime(2024, 1, 31)]}), file)
    succeed(cluster, "import", file, "--table", name)
    assert table.get("7") == {"id": "7", "price": Decimal("1.50"), "day": date(2024, 1, 31)}
    pq.write_table(pa.table({"id": [8, 9], "price": [1.0, 0.125]}), file)
    assert "line 2, column price" in cluster.run("import", file, "--table", name).stderr
    assert "--null is for files of text" in cluster.run("import", file, "--table", name, "--null", "NA").stderr
    assert table.count() == 1


def test_a_row_group_with_nan_gives_the_same_rows_as_a_stored_table(cluster, client, name, file):
    nan = float("nan")
    pq.write_table(pa.table({"id": range(6), "x": [1.0, nan, 2.0, 2.0, nan, nan]}), file, row_group_size=2)
    assert pq.read_metadata(file).row_group(0).column(1).statistics.max == 1.0
    read_both_ways(cluster, client, name, file)
    for condition, ids in [("x > 5", [1, 4, 5]), ("x = 'NaN'", [1, 4, 5]), ("x <> 1", [1, 2, 3, 4, 5]), ("x < 2", [0])]:
        for table in (name, f"{name}_files"):
            assert [row["id"] for row in client.sql(f"select id from {table} where {condition} order by id")] == ids


def test_a_damaged_file_is_an_error_and_never_other_rows(cluster, client, name, file):
    rows = {"id": range(2_000), "word": [str(it) for it in range(2_000)]}
    pq.write_table(pa.table(rows), file, write_page_checksum=True, row_group_size=500)
    whole, dice, refused = file.read_bytes(), random.Random(1), 0
    for _ in range(40):
        damaged = bytearray(whole)
        damaged[dice.randrange(len(whole))] ^= 1 << dice.randrange(8)
        file.write_bytes(damaged)
        try:
            client.execute(
                f"create or replace external table {name} (id int, word text) stored as parquet location '{file}'"
            )
            assert list(client.sql(f"select sum(id) as a, sum(word::int) as b from {name}")) == [
                {"a": 1_999_000, "b": 1_999_000}
            ]
        except (withy.InvalidArgument, withy.ColumnNotFound) as error:
            refused += 1
            assert file.name in str(error)
    assert refused > 20


@pytest.mark.skipif("WITHY_DATA" not in os.environ, reason="needs WITHY_DATA")
def test_the_flights_go_out_are_read_by_others_and_come_back_equal(cluster, name, file, tmp_path):
    source = Path(os.environ["WITHY_DATA"]) / "nycflights13/flights.csv.gz"
    key = ("--key", "carrier,flight,time_hour")
    succeed(cluster, "import", source, "--table", name, "--null", "NA", *key)
    succeed(cluster, "export", "--table", name, file)
    csv, ours = f"select * from read_csv('{source}', nullstr = 'NA')", f"select * from '{file}'"
    different = f"select count(*) from (({csv} except all {ours}) union all ({ours} except all {csv}))"
    assert duckdb.sql(different).fetchall() == [(0,)]

    flights = pq.read_table(file)
    assert flights.num_rows == 336_776
    pq.write_table(flights, tmp_path / "theirs")
    succeed(cluster, "import", tmp_path / "theirs", "--table", f"{name}_again", *key)
    succeed(cluster, "export", "--table", f"{name}_again", tmp_path / "again.parquet")
    assert pq.read_table(tmp_path / "again.parquet").equals(flights)
    for table in (name, f"{name}_again"):
        succeed(cluster, "table", "drop", table)
