"""Loading one file into a new table with its key: `withy import` on one node, and PostgreSQL's COPY."""

import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from versus_sql.answers import Reference
from versus_sql.cluster import Cluster
from versus_sql.duck import Duck
from versus_sql.postgres import Postgres
from versus_sql.process import Failure
from versus_sql.report import Line
from versus_sql.tables import Table
from versus_sql.timing import Timing

CHECKS = {
    "flights": "select count(*), sum(distance), count(arr_delay), max(tailnum) from flights",
    "lineitem": "select count(*), sum(l_extendedprice), max(l_shipdate), max(l_comment) from lineitem",
}
"""The tables that are timed, and a query that shows each to be whole."""


def load_ms(start: Callable[[ExitStack], Cluster | Postgres], table: Table, check: Reference) -> float:
    """The time that a new server takes to load the table. It must then give the answer of `check`."""
    with ExitStack() as cleanup:
        engine = start(cleanup)
        began = time.perf_counter()
        engine.load(table)
        elapsed_ms = (time.perf_counter() - began) * 1_000
        if difference := check.difference(engine.query(check.sql)):
            raise Failure(f"after loading {table.file.name}, {engine.version} has {difference}")
    return elapsed_ms


def compare(table: Table, start_withy: Callable[[ExitStack], Cluster], runs: int) -> Line:
    """Each run has a new server, and only one is alive at a time."""
    duck = Duck()
    duck.load(table)
    reference = duck.reference(CHECKS[table.name])
    starters: dict[str, Callable[[ExitStack], Cluster | Postgres]] = {
        "withy": start_withy,
        "PostgreSQL": partial(Postgres, timeout_s=0),
    }
    times_ms: dict[str, list[float]] = {name: [] for name in starters}
    for name, start in list(starters.items()) * runs:
        times_ms[name].append(load_ms(start, table, reference))
    timings = {name: Timing(statistics.median(times)) for name, times in times_ms.items()}
    return Line(f"{reference.rows[0][0]:,} rows of {table.name}", timings)
