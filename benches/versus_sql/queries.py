"""What is asked."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

JOINED = ("flights", "planes", "orders", "lineitem")
"""The tables that the joins read."""
TPCH = "TPC-H"
SUITES = {"Q": TPCH, "H": "other queries of TPC-H's tables", "F": "flights"}


@dataclass(frozen=True)
class Join:
    label: str
    sql: str
    strategy: str
    withy_sql: str


@dataclass(frozen=True)
class Query:
    name: str
    """Such as Q1. Its letter tells its suite."""
    sql: str
    kind: str = ""

    @property
    def label(self) -> str:
        return f"{self.name}, {self.kind}" if self.kind else self.name

    @property
    def suite(self) -> str:
        return SUITES[self.name[0]]

    def reads(self, table: str) -> bool:
        return re.search(rf"\b{table}\b", self.sql) is not None


def joins(*, with_flights: bool) -> list[Join]:
    flights = "select count(*), sum(seats) from flights join planes on flights.tailnum = planes.tailnum"
    orders = "select count(*), sum(l_extendedprice) from orders join lineitem on o_orderkey = l_orderkey"
    cases = [("flights ⋈ planes", flights, flights)] if with_flights else []
    cases += [
        ("orders ⋈ lineitem", orders, orders),
        ("orders by customer ⋈ lineitem", orders, orders.replace("orders", "orders_by_customer")),
    ]
    return [Join(label, sql, strategy, own) for label, sql, own in cases for strategy in ("auto", "repartition")]


_PRINT_QUERIES = """
import duckdb, json, sys
connection = duckdb.connect()
connection.load_extension(sys.argv[1])
print(json.dumps(connection.sql("select query_nr, query from tpch_queries() order by 1").fetchall()))
"""


def tpch(packages: Path) -> list[Query]:
    """The 22 queries, as DuckDB's extension spells them. `packages` holds those of tpch.txt."""
    (extension,) = packages.rglob("tpch.duckdb_extension")
    environment = {**os.environ, "PYTHONPATH": str(packages)}
    printed = subprocess.check_output([sys.executable, "-c", _PRINT_QUERIES, extension], env=environment)
    return [Query(f"Q{number}", sql.strip().removesuffix(";")) for number, sql in json.loads(printed)]
