"""A node's port through adbc-driver-flightsql, with none of this package's code."""

from datetime import date, datetime, timezone
from decimal import Decimal
from uuid import UUID

import adbc_driver_flightsql.dbapi as flight
import pyarrow
import pytest


@pytest.fixture
def connection(cluster, shop):
    with flight.connect(f"grpc://{cluster.addresses[1]}", autocommit=True) as connection:
        yield connection


@pytest.fixture
def cursor(connection):
    with connection.cursor() as cursor:
        yield cursor


def test_a_query_gives_rows_and_pandas(cursor):
    cursor.execute("select name, sum(price) from customers c join sales s on c.id = customer group by name order by 1")
    assert cursor.fetchall() == [("Ada", Decimal("3.75")), ("Bo", Decimal("4.00"))]
    cursor.execute("select name from customers order by id")
    assert cursor.fetch_df()["name"].tolist() == ["Ada", "Bo", "Cy"]


def test_a_statement_runs_unprepared(cursor):
    cursor.adbc_statement.set_sql_query("select count(*) as n from sales")
    stream, _ = cursor.adbc_statement.execute_query()
    assert pyarrow.RecordBatchReader.from_stream(stream).read_all().to_pylist() == [{"n": 5}]


def test_an_empty_result_has_its_columns(cursor):
    cursor.execute("select id, name from customers where id < 0")
    table = cursor.fetch_arrow_table()
    assert (table.column_names, table.num_rows) == (["id", "name"], 0)


@pytest.mark.parametrize("test", ["id >= $1 and name <> $2", "id >= ? and name <> ?"])
def test_a_prepared_statement_takes_new_parameters(cursor, test):
    statement = f"select id from customers where {test} order by id"
    assert len(cursor.adbc_prepare(statement)) == 2
    for parameters, rows in [((1, "Bo"), [(1,), (3,)]), ((2, "' or '' = '"), [(2,), (3,)]), ((None, "Bo"), [])]:
        cursor.execute(statement, parameters)
        assert cursor.fetchall() == rows


def test_metadata_names_tables_and_columns(connection):
    catalogs = connection.adbc_get_objects(depth="all", table_name_filter="sal%").read_all().to_pylist()
    schemas = [schema for catalog in catalogs for schema in catalog["catalog_db_schemas"]]
    (table,) = (table for schema in schemas for table in schema["db_schema_tables"] or ())
    assert table["table_name"] == "sales"
    assert [column["column_name"] for column in table["table_columns"]] == ["id", "customer", "price"]
    assert table["table_type"] in connection.adbc_get_table_types()
    assert connection.adbc_get_table_schema("sales").types == [pyarrow.int64()] * 2 + [pyarrow.decimal128(8, 2)]


def test_a_mistake_is_an_error_and_the_connection_goes_on(cursor):
    with pytest.raises(flight.Error, match="nowhere"):
        cursor.execute("select * from nowhere")
    cursor.execute("select 1")
    assert cursor.fetchall() == [(1,)]


def test_parameters_declare_their_types_and_take_others(cursor):
    statement = "select id from sales where customer = ? and price > ? order by id limit ?"
    assert cursor.adbc_prepare(statement).types == [pyarrow.int64(), pyarrow.decimal128(38, 2), pyarrow.int64()]
    cursor.execute(statement, ("1", 1.505, 5))
    assert cursor.fetchall() == [(11,)]


def test_a_parameter_in_order_by_is_no_position(cursor):
    cursor.execute("select id from customers order by ?, id desc", (1,))
    assert cursor.fetchall() == [(3,), (2,), (1,)]


def test_a_dictionary_is_taken_as_a_parameter_and_sent_as_its_values(cursor):
    names = pyarrow.record_batch({"name": pyarrow.array(["Bo"]).dictionary_encode()})
    cursor.execute("select arrow_cast(name, 'Dictionary(Int32, Utf8)') from customers where name = ?", names)
    assert cursor.fetchall() == [("Bo",)]


def test_lists_intervals_and_decimals_keep_their_types(cursor):
    cursor.execute("select array_agg(id order by id), interval '1 month 2 days', sum(price) from sales where id < 12")
    assert cursor.fetchall() == [([10, 11], pyarrow.MonthDayNano([1, 2, 0]), Decimal("3.75"))]


def test_ingestion_creates_appends_and_replaces(cursor, name):
    def numbers():
        cursor.execute(f"select n from {name} order by n")
        return [n for (n,) in cursor.fetchall()]

    with pytest.raises(flight.Error, match="no table"):
        cursor.adbc_ingest(name, pyarrow.table({"n": [0]}), mode="append")
    for number, mode in enumerate(["create", "append", "create_append"]):
        assert cursor.adbc_ingest(name, pyarrow.table({"n": [number]}), mode=mode) == 1
    with pytest.raises(flight.Error, match="already a table"):
        cursor.adbc_ingest(name, pyarrow.table({"n": [9]}), mode="create")
    assert numbers() == [0, 1, 2]
    cursor.adbc_ingest(name, pyarrow.table({"n": ["one"]}), mode="replace")
    assert numbers() == ["one"]


def test_ingestion_keeps_every_value(cursor, name):
    row = {
        "Flag": True,
        'a "count"': -(2**63),
        "ratio": 0.1,
        "price": Decimal("-12.30"),
        "note": "it's",
        "blob": b"\x00\xff",
        "day": date(1, 1, 1),
        "seen": datetime(2024, 2, 29, 12, 0, 0, 1, timezone.utc),
    }
    data = pyarrow.Table.from_pylist([row, {}])
    data = data.set_column(4, "note", data["note"].dictionary_encode())
    assert cursor.adbc_ingest(name, data) == 2
    cursor.execute(f"select * from {name} order by ratio")
    assert cursor.fetch_arrow_table().to_pylist() == [row, dict.fromkeys(row)]


def test_a_bound_uuid_finds_its_row(cursor):
    value = UUID("A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11")
    cursor.execute(f"select count(*) from (select cast('{value}' as uuid) as u) where u = $1", [value])
    assert cursor.fetchall() == [(1,)]


@pytest.fixture
def manual(cluster):
    """A connection with autocommit off."""
    with flight.connect(f"grpc://{cluster.addresses[1]}", autocommit=False) as connection:
        yield connection


def balances(cursor, name):
    cursor.execute(f"select balance from {name} order by id")
    return [balance for (balance,) in cursor.fetchall()]


def test_with_autocommit_each_write_stands_alone(cursor, accounts, name):
    cursor.executemany(f"update {name} set balance = balance + ? where id = ?", [(1, 1), (2, 2)])
    assert (cursor.rowcount, accounts.get(2)["balance"]) == (2, 102)
    cursor.execute(f"delete from {name} where id = ? returning owner", (1,))
    assert cursor.fetchall() == [("ada",)]
    assert accounts.get(1) is None


@pytest.mark.usefixtures("accounts")
def test_a_transaction_sees_its_own_writes_and_others_do_after_its_commit(manual, cursor, name):
    with manual.cursor() as writer:
        writer.execute(f"update {name} set balance = balance - ? where id = ?", (30, 1))
        writer.execute(f"insert into {name} values (3, 'cy', 30)")
        assert (balances(writer, name), balances(cursor, name)) == ([70, 100, 30], [100, 100])
    manual.commit()
    assert balances(cursor, name) == [70, 100, 30]


@pytest.mark.usefixtures("accounts")
def test_a_rollback_discards_the_writes_and_the_connection_goes_on(manual, cursor, name):
    with manual.cursor() as writer:
        writer.execute(f"delete from {name}")
        assert balances(writer, name) == []
    manual.rollback()
    with manual.cursor() as writer:
        writer.execute(f"delete from {name} where id = 1")
    manual.commit()
    assert balances(cursor, name) == [100]


@pytest.mark.usefixtures("accounts")
def test_a_cursor_runs_its_statement_again_in_the_next_transaction(manual, cursor, name):
    with manual.cursor() as writer:
        for end in [manual.commit, manual.rollback, manual.commit]:
            writer.execute(f"update {name} set balance = balance + ? where id = 1", (1,))
            end()
    assert balances(cursor, name) == [102, 100]


@pytest.mark.usefixtures("accounts")
def test_executemany_is_part_of_the_transaction(manual, cursor, name):
    with manual.cursor() as writer:
        writer.executemany(f"insert into {name} values (?, ?, ?)", [(3, "cy", 3), (4, "di", 4)])
        assert (writer.rowcount, balances(cursor, name)) == (2, [100, 100])
    manual.commit()
    assert balances(cursor, name) == [100, 100, 3, 4]


@pytest.mark.usefixtures("accounts")
def test_after_an_error_the_driver_commits_nothing(manual, cursor, name):
    with manual.cursor() as writer:
        writer.execute(f"delete from {name} where id = 2")
        with pytest.raises(flight.Error):
            writer.executemany(f"insert into {name} values (?, ?, ?)", [(1, "twin", 0)])
    with pytest.raises(flight.Error):
        manual.commit()
    assert balances(cursor, name) == [100, 100]


@pytest.mark.usefixtures("accounts")
@pytest.mark.parametrize("statement", ["selec 1", "select nope from {}", "merge into {}"])
def test_a_statement_that_cannot_be_prepared_fails_the_transaction(manual, cursor, name, statement):
    with manual.cursor() as writer:
        writer.execute(f"delete from {name} where id = 2")
        with pytest.raises(flight.Error):
            writer.execute(statement.format(name))
    with pytest.raises(flight.Error, match="has had an error"):
        manual.commit()
    assert balances(cursor, name) == [100, 100]


ONE_ACCOUNT = pyarrow.table({"id": [3], "owner": ["cy"], "balance": [3]})


@pytest.mark.usefixtures("accounts")
@pytest.mark.parametrize("mode", ["append", "replace"])
def test_ingestion_does_not_escape_a_transaction(manual, cursor, name, mode):
    with manual.cursor() as writer, pytest.raises(flight.Error, match="needs autocommit"):
        writer.adbc_ingest(name, ONE_ACCOUNT, mode=mode)
    manual.rollback()
    assert balances(cursor, name) == [100, 100]
    manual.adbc_connection.set_autocommit(True)
    with manual.cursor() as writer:
        assert writer.adbc_ingest(name, ONE_ACCOUNT, mode=mode) == 1
    assert balances(cursor, name)[-1] == 3


def test_ingestion_is_refused_after_a_failed_commit_too(manual, cursor, accounts, name):
    with manual.cursor() as writer:
        assert balances(writer, name) == [100, 100]
        writer.execute(f"delete from {name} where id = 2")
        cursor.execute(f"update {name} set balance = 1 where id = 1")
        with pytest.raises(flight.Error, match="run the transaction again"):
            manual.commit()
        with pytest.raises(flight.Error, match="needs autocommit"):
            writer.adbc_ingest(name, ONE_ACCOUNT, mode="replace")
    assert [accounts.get(number)["balance"] for number in (1, 2)] == [1, 100]


def test_a_statement_that_was_prepared_with_autocommit_does_not_escape_a_transaction(
    connection, cursor, accounts, name
):
    add = f"update {name} set balance = balance + 1 where id = 1"
    cursor.execute(add)
    connection.adbc_connection.set_autocommit(False)
    with pytest.raises(flight.Error, match="new cursor"):
        cursor.execute(add)
    assert accounts.get(1)["balance"] == 101
