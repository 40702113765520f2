from datetime import datetime, timezone
from decimal import Decimal

import pandas as pd
import pytest
import sqlalchemy as sa
from sqlalchemy import orm


class Base(orm.DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    __table_args__ = (sa.CheckConstraint("total >= 0", name="no_debt"), sa.Index("by_town", "town", "placed"))

    id = sa.Column(sa.Integer, primary_key=True)
    code = sa.Column(sa.String(8), unique=True, nullable=False)
    town = sa.Column(sa.Text, server_default="Ely")
    total = sa.Column(sa.Numeric(8, 2))
    is_paid = sa.Column(sa.Boolean, default=False)
    placed = sa.Column(sa.DateTime, server_default=sa.func.now())
    notes = sa.Column(sa.JSON)


@pytest.fixture
def engine(url):
    engine = sa.create_engine(url.replace("postgres:", "postgresql+psycopg:"))
    Base.metadata.create_all(engine)
    yield engine
    Base.metadata.drop_all(engine)
    engine.dispose()


def test_a_session_with_generated_ids(engine):
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        orders = [Order(code=f"o{n}", total=Decimal(n), notes={"gift": str(n)}) for n in range(3)]
        session.add_all(orders)
        session.commit()
        assert len({order.id for order in orders}) == 3
        assert [session.get(Order, order.id).code for order in orders] == ["o0", "o1", "o2"]
        orders[1].is_paid = True
        session.delete(orders[0])
        session.commit()
        assert session.scalars(sa.select(Order.town).where(Order.is_paid).limit(5)).all() == ["Ely"]
        assert session.scalar(sa.select(Order.code).where(Order.notes["gift"].as_string() == "2")) == "o2"
        session.add(Order(code="o1"))
        with pytest.raises(sa.exc.IntegrityError):
            session.commit()


def test_reflection(engine):
    with engine.begin() as connection:
        connection.execute(sa.text("create view towns as select town from orders"))
    inspector = sa.inspect(engine)
    assert (sorted(inspector.get_table_names()), inspector.get_view_names()) == (["kv", "orders"], ["towns"])
    assert "select town from orders" in inspector.get_view_definition("towns")
    columns = {column["name"]: column for column in inspector.get_columns("orders")}
    assert [str(column["type"]) for column in columns.values()] == [
        *["BIGINT", "VARCHAR(8)", "TEXT", "NUMERIC(8, 2)", "BOOLEAN", "TIMESTAMP", "JSON"]
    ]
    assert (columns["id"]["autoincrement"], columns["code"]["nullable"], columns["town"]["default"]) == (
        True,
        False,
        "'Ely'",
    )
    assert inspector.get_pk_constraint("orders")["constrained_columns"] == ["id"]
    assert [it["column_names"] for it in inspector.get_unique_constraints("orders")] == [["code"]]
    indexes = {it["name"]: (it["column_names"], it["unique"]) for it in inspector.get_indexes("orders")}
    assert indexes == {"by_town": (["town", "placed"], False), "orders_code_key": (["code"], True)}
    assert [(it["name"], it["sqltext"]) for it in inspector.get_check_constraints("orders")] == [
        ("no_debt", "total >= 0")
    ]
    metadata = sa.MetaData()
    metadata.reflect(engine, views=True)
    assert list(metadata.tables["towns"].columns.keys()) == ["town"]
    with engine.begin() as connection:
        connection.execute(sa.text("drop view towns"))


def test_pandas_writes_and_reads_a_frame(engine):
    times = [datetime(2024, 1, day, tzinfo=timezone.utc) for day in (1, 2, 3)]
    frame = pd.DataFrame(
        {"n": [1, 2, 3], "x": [0.5, None, 1e300], "s": ["a", "é", None], "b": [True, False, True], "at": times}
    )
    frame.to_sql("frame", engine)
    frame.to_sql("frame", engine, if_exists="replace", index=False, method="multi")
    frame.to_sql("frame", engine, if_exists="append", index=False)
    read = pd.read_sql("select distinct * from frame order by n", engine)
    pd.testing.assert_frame_equal(read, frame, check_dtype=False)
    assert len(pd.read_sql("frame", engine)) == 6
    with engine.begin() as connection:
        connection.execute(sa.text("drop table frame"))
