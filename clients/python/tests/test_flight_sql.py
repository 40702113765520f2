"""A node's port through adbc-driver-flightsql, with none of this package's code."""

from decimal import Decimal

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
