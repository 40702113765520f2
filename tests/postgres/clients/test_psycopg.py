import threading
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import psycopg
import pytest
from psycopg import errors
from psycopg.types.json import Jsonb

ENDLESS = "select count(*) from generate_series(1, 1000000) a(x), generate_series(1, 1000000) b(y) where x + y < x"


@pytest.fixture
def db(url):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("drop table if exists t, u")
        yield connection


def rows(db, query, *parameters):
    return db.execute(query, parameters or None).fetchall()


@pytest.mark.parametrize("mark", ["%t", "%b"])
def test_every_type_there_and_back(db, every_type, mark):
    columns, expected = every_type
    db.execute(f"create table t ({columns})")
    sent = [(*row[:-1], None if row[-1] is None else Jsonb(row[-1])) for row in expected]
    db.cursor().executemany(f"insert into t values ({', '.join([mark] * 11)})", sent)
    for binary in (False, True):
        assert db.execute("select * from t order by id", binary=binary).fetchall() == expected
        for row in expected:
            found = db.execute(f"select * from t where id = {mark}", row[:1], binary=binary, prepare=True)
            assert found.fetchall() == [row]


@pytest.mark.parametrize("binary", [False, True])
def test_types_that_no_column_has(db, binary):
    query = """select 1::smallint, 2::int, 0.1::real, interval '1 day 2 seconds', time '01:02:03',
        timestamp '2024-01-01', (select array_agg(x order by x) from generate_series(1, 2) s(x)),
        10000::numeric, timestamptz '2024-01-02' - %s"""
    assert db.execute(query, [timedelta(days=1, microseconds=-1)], binary=binary).fetchone() == (
        1,
        2,
        pytest.approx(0.1),
        timedelta(days=1, seconds=2),
        time(1, 2, 3),
        datetime(2024, 1, 1),
        [1, 2],
        Decimal(10000),
        datetime(2024, 1, 1, 0, 0, 0, 1, timezone.utc),
    )


def test_arrays_json_and_the_dialect(db):
    db.execute("create table t (id int primary key, name text, doc json) with (fillfactor = 50)")
    db.execute("""insert into t values (1, 'Ann', '{"a": {"b": [7, "x", null]}}'), (2, 'b,"c', '[]')""")
    assert rows(db, "select id from t where id = any(%s)", [2, 3]) == [(2,)]
    assert rows(db, "select id from t where name = any(%s)", ['b,"c', None]) == [(2,)]
    assert rows(db, "select id from t where id = any(%s::int[])", []) == []
    assert rows(db, "select id from t where name ilike %s", "a%") == [(1,)]
    parts = "doc->'a', doc->'a'->'b'->>1, doc->'a'->'b'->>-1, doc->'a'->'b'->>0, doc->>'none'"
    assert rows(db, f"select {parts} from t where id = 1") == [({"b": [7, "x", None]}, "x", None, "7", None)]


@pytest.mark.parametrize(
    ("statement", "error", "field", "value"),
    [
        ("insert into t values (1, 1, 'b')", errors.UniqueViolation, "constraint_name", "t_pkey"),
        ("insert into t values (2, 1, 'a')", errors.UniqueViolation, "constraint_name", "one_code"),
        ("insert into t values (2, 0, 'b')", errors.CheckViolation, "constraint_name", "positive"),
        ("insert into t values (2, null, 'b')", errors.NotNullViolation, "column_name", "n"),
        ("insert into t values (2, 1, 'long')", errors.StringDataRightTruncation, "severity", "ERROR"),
        ("insert into t values (2, 'x', 'b')", errors.InvalidTextRepresentation, "severity", "ERROR"),
        ("select 'x'::date", errors.InvalidDatetimeFormat, "severity", "ERROR"),
        ("select 1 / 0", errors.DivisionByZero, "severity", "ERROR"),
        ("select 9223372036854775807 + n from t", errors.NumericValueOutOfRange, "severity", "ERROR"),
        ("select 1;\nselect ) from t", errors.SyntaxError, "statement_position", "18"),
        ("select * from nope", errors.UndefinedTable, "statement_position", "15"),
        ("select 'é', nope from t", errors.UndefinedColumn, "statement_position", "13"),
        ("select nope(1)", errors.UndefinedFunction, "statement_position", "8"),
        ("select id from t, t u", errors.AmbiguousColumn, "severity", "ERROR"),
        ("select n, count(*) from t", errors.GroupingError, "severity", "ERROR"),
        ("create table t (a int)", errors.DuplicateTable, "severity", "ERROR"),
        ("alter table t add n int", errors.DuplicateColumn, "severity", "ERROR"),
        ("begin read only; delete from t", errors.ReadOnlySqlTransaction, "severity", "ERROR"),
        ("copy (delete from t returning id) to stdout", errors.FeatureNotSupported, "severity", "ERROR"),
        ("copy t (id + 1) to stdout", errors.SyntaxError, "severity", "ERROR"),
        ("select 70000::int2 from pg_class", errors.NumericValueOutOfRange, "severity", "ERROR"),
        ("select relname::varchar(1) from pg_class", errors.FeatureNotSupported, "severity", "ERROR"),
        ("begin; discard all", errors.ActiveSqlTransaction, "severity", "ERROR"),
        ("set timezone = 'Asia/Tokyo'", errors.FeatureNotSupported, "severity", "ERROR"),
        ("set search_path = other", errors.InvalidParameterValue, "severity", "ERROR"),
    ],
)
def test_errors_by_class(db, statement, error, field, value):
    db.execute(
        "create table t (id int primary key, n int not null constraint positive check (n > 0),"
        " code varchar(2) constraint one_code unique); insert into t values (1, 1, 'a')"
    )
    with pytest.raises(error) as raised:
        db.execute(statement)
    assert getattr(raised.value.diag, field) == value


def test_transactions_savepoints_and_conflicts(db, url):
    db.execute("create table t (id int primary key, n int)")
    with db.transaction():
        assert db.execute("insert into t values (1, 0), (2, 0)").statusmessage == "INSERT 0 2"
        with pytest.raises(errors.UniqueViolation), db.transaction():
            db.execute("insert into t values (1, 0)")
    with psycopg.connect(url) as one, psycopg.connect(url) as other:
        for id, connection in enumerate([one, other], 1):
            assert rows(connection, "select sum(n) from t") == [(0,)]
            connection.execute("update t set n = 1 where id = %s", [id])
        one.commit()
        with pytest.raises(errors.SerializationFailure):
            other.commit()
        with pytest.raises(errors.DivisionByZero):
            one.execute("select 1 / 0")
        for statement in ["select 1", "show timezone", "select * from pg_class"]:
            with pytest.raises(errors.InFailedSqlTransaction):
                one.execute(statement)
        assert one.execute("commit").statusmessage == "ROLLBACK"
    assert rows(db, "select n from t order by id") == [(1,), (0,)]


def test_a_transaction_has_one_time_for_all_its_writes(db):
    db.execute("create table t (id int primary key, at timestamptz, day date)")
    with db.transaction():
        db.execute("insert into t values (1, current_timestamp, null)")
        db.execute("insert into t values (2, null, now())")
        db.execute("update t set at = now() where id = 2")
        [(now,)] = rows(db, "select now()")
    assert rows(db, "select at, day from t order by id") == [(now, None), (now, now.date())]


def test_a_definition_in_a_transaction_says_that_it_stays(db):
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    db.execute("begin")
    db.execute("create table t (id int primary key)")
    db.execute("insert into t values (1)")
    db.execute("create table u (id int primary key)")
    db.execute("insert into u values (1)")
    with pytest.raises(errors.ActiveSqlTransaction, match="commit first"):
        db.execute("alter table t add n int")
    db.execute("rollback")
    assert rows(db, "select * from t union all select * from u") == []
    assert notices[0] == "CREATE TABLE has taken effect, and a rollback will not undo it"
    assert "its 2 statements of CREATE, ALTER or DROP stay" in notices[-1]


def test_what_was_read_before_a_definition_is_checked_at_the_commit(db, url):
    db.execute("create table t (id int primary key, n int); insert into t values (1, 0)")
    with psycopg.connect(url) as slow:
        [(n,)] = rows(slow, "select n from t where id = 1")
        db.execute("update t set n = n + 10")
        slow.execute("create table u (id int primary key)")
        with pytest.raises(errors.SerializationFailure):
            slow.execute("update t set n = %s where id = 1", [n + 1])
            slow.commit()
        slow.rollback()
        slow.execute("select * from t")
        with pytest.raises(errors.ActiveSqlTransaction, match="commit first"):
            slow.execute("drop table t")
        slow.rollback()
        slow.execute("select * from t")
        slow.execute("drop table u; create table u (id int primary key); insert into u values (1)")
    assert rows(db, "select n, u.id from t, u") == [(10, 1)]


@pytest.mark.parametrize("statement", ["drop table t, nope", "drop table t, u u", "drop table t; selec 1"])
def test_a_mistake_drops_nothing(db, statement):
    db.execute("create table t (id int primary key); create table u (id int primary key)")
    with pytest.raises(errors.ProgrammingError):
        db.execute(statement)
    assert rows(db, "select * from t") == []


def test_no_table_is_dropped_while_a_view_needs_another(db):
    db.execute("create table t (id int primary key); create table u (id int primary key)")
    db.execute("create view of_u as select id from u")
    with pytest.raises(errors.DependentObjectsStillExist):
        db.execute("drop table t, u")
    db.execute("drop view of_u")
    assert rows(db, "select * from t") == []


def test_no_definition_follows_for_update(db):
    db.execute("create table t (id int primary key); insert into t values (1)")
    db.execute("begin; select * from t where id = 1 for update")
    with pytest.raises(errors.ActiveSqlTransaction, match="FOR UPDATE"):
        db.execute("create table u (id int primary key)")


def test_parameters_are_read_as_postgresql_reads_them_or_refused(db):
    assert rows(db, "select %s::timestamp", "2024-01-01 10:00:00+05") == [(datetime(2024, 1, 1, 10),)]
    assert rows(db, "select %s::date", "2024-01-01 -05") == [(date(2024, 1, 1),)]
    for query, value, error in [
        ("select %s::date", "2024-01-01 or so", errors.InvalidDatetimeFormat),
        ("select %s::real", "1e300", errors.NumericValueOutOfRange),
        ("select %s", [1, 2], errors.FeatureNotSupported),
        ("select 2 = any(%s::int[])", [1.6], errors.FeatureNotSupported),
    ]:
        with pytest.raises(error):
            db.execute(query, [value])


def test_a_text_or_an_alias_does_not_make_a_query_of_the_catalog(db):
    assert rows(db, "select 'pg_class', 1.5 as version") == [("pg_class", Decimal("1.5"))]


@pytest.mark.parametrize("form", ["text", "csv", "binary"])
def test_copy_out_and_in(db, every_type, form):
    columns, expected = every_type
    db.execute(f"create table t ({columns}); create table u ({columns})")
    cursor = db.cursor()
    with cursor.copy("copy t from stdin") as copy:
        for row in expected:
            copy.write_row((*row[:-1], None if row[-1] is None else Jsonb(row[-1])))
    with cursor.copy(f"copy (select * from t) to stdout (format {form})") as copy:
        data = b"".join(copy)
    with cursor.copy(f"copy u from stdin (format {form})") as copy:
        copy.write(data)
    assert (cursor.rowcount, rows(db, "select * from u order by id")) == (4, expected)


def test_a_copy_is_whole_or_nothing(db):
    db.execute("create table t (id int primary key)")
    lines = "".join(f"{id}\n" for id in range(30_000))
    for last, error in [("x", errors.InvalidTextRepresentation), ("7", errors.UniqueViolation)]:
        with pytest.raises(error), db.cursor().copy("copy t from stdin") as copy:
            copy.write(lines + last)
    with pytest.raises(ZeroDivisionError), db.cursor().copy("copy t from stdin") as copy:
        copy.write(lines)
        raise ZeroDivisionError
    assert rows(db, "select count(*) from t") == [(0,)]


def test_cancel_and_timeout(db):
    done = threading.Event()

    def cancel_until_done():
        while not done.wait(0.1):
            db.cancel()

    canceller = threading.Thread(target=cancel_until_done)
    canceller.start()
    try:
        with pytest.raises(errors.QueryCanceled, match="user request"):
            db.execute(ENDLESS)
    finally:
        done.set()
        canceller.join()
    with pytest.raises(errors.QueryCanceled, match="statement timeout"), db.transaction():
        db.execute("set local statement_timeout = '200ms'")
        db.execute(ENDLESS)
    assert rows(db, "show statement_timeout") == [("0",)]


def test_a_prepared_write_whose_result_has_changed_does_not_run(db):
    db.execute("create table t (id int primary key)")
    db.execute("insert into t values (%s) returning *", [1], prepare=True)
    with psycopg.connect(db.info.dsn, autocommit=True) as other:
        other.execute("alter table t add n int")
    with pytest.raises(errors.FeatureNotSupported, match="result type"):
        db.execute("insert into t values (%s) returning *", [2], prepare=True)
    assert rows(db, "select * from t") == [(1, None)]
