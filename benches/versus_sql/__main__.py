"""Loads the engines, then runs each query on one after another, so that they meet the machine in the same state."""

import argparse
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from versus_sql import importing, queries, report, tables
from versus_sql.answers import Rows
from versus_sql.cluster import Cluster
from versus_sql.duck import Duck
from versus_sql.postgres import Postgres
from versus_sql.process import Failure
from versus_sql.report import Line
from versus_sql.timing import Timing, measure

Peer = Duck | Postgres | Cluster


@dataclass(frozen=True)
class Engines:
    cluster: Cluster
    postgres: Postgres
    duck: Duck
    runs: int
    times_cold: bool
    other_build: Cluster | None
    """If there is one, TPC-H is timed beside it."""

    def load(self, data: list[tables.Table]) -> None:
        for table in data:
            _notice(f"loading {table.name}")
            self.duck.load(table)
            if table.name in queries.JOINED:
                self.postgres.load(table)
        self.postgres.settle()
        for cluster in filter(None, [self.cluster, self.other_build]):
            for table in [*data, tables.orders_by_customer(data)]:
                _notice(f"importing {table.name}")
                cluster.load(table)
            cluster.settle()

    def query(self, label: str, sql: str) -> Line:
        peers: dict[str, Peer] = {"DuckDB": self.duck}
        if self.other_build:
            peers[self.other_build.version] = self.other_build
        return _told(Line(label, self._time(sql, partial(self.cluster.query, sql), peers)))

    def join(self, join: queries.Join) -> Line:
        ours = partial(self.cluster.join, join.withy_sql, join.strategy)
        timings = self._time(join.sql, ours, {"PostgreSQL": self.postgres})
        strategies, rows_shuffled = self.cluster.last_join
        notes = [strategies, f"{rows_shuffled:,}"] if timings["withy"].median_ms else ["", ""]
        return _told(Line(f"{join.label}, {join.strategy}", timings, notes))

    def _time(self, sql: str, ours: Callable[[], Rows], peers: dict[str, Peer]) -> dict[str, Timing]:
        reference, cold = self.duck.reference(sql), {}
        if self.times_cold:
            self.cluster.restart()
            cold["cold"] = measure(ours, reference, runs=1, warm_ups=0)
        warm = {"withy": ours} | {name: partial(peer.query, sql) for name, peer in peers.items()}
        return {name: measure(run, reference, self.runs) for name, run in warm.items()} | cold


def _notice(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _told(line: Line) -> Line:
    for engine, timing in line.timings.items():
        result = f"{timing.median_ms:,.1f} ms" if timing.median_ms else f"{timing.outcome}: {timing.detail}"
        _notice(f"{line.label}: {engine}: {result}")
    return line


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="versus-sql.sh", description="Joins beside PostgreSQL, TPC-H beside DuckDB.")
    parser.add_argument("--withy", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--tpch-packages", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--scale", type=float, default=0.1, help="of TPC-H (default 0.1)")
    parser.add_argument("--runs", type=int, default=3, help="timed runs of each query, after a warm-up (default 3)")
    parser.add_argument("--timeout", type=float, help="seconds for a statement (default 100 times the scale, or 10)")
    parser.add_argument("--memory", default="2GiB", help="of each node (default 2GiB, as in `withy start`)")
    parser.add_argument("--cold", action="store_true", help="also time each query once just after the nodes restart")
    parser.add_argument("--beside", type=Path, help="another build of withy, which TPC-H is timed on too")
    parser.add_argument("--import", dest="imports", action="store_true", help="time loading two tables instead")
    arguments = parser.parse_args()
    if arguments.timeout is None:
        arguments.timeout = max(100 * arguments.scale, 10)
    if not (arguments.scale > 0 and arguments.runs > 0 and arguments.timeout > 0):
        parser.error("--scale, --runs and --timeout must be above 0")
    return arguments


def _compare(cleanup: ExitStack, arguments: argparse.Namespace) -> bool:
    """Returns whether every answer was right and in time."""
    data = tables.tpch(arguments.scale, Path(cleanup.enter_context(TemporaryDirectory(prefix="withy-bench-tpch-"))))
    start = partial(Cluster, binary=arguments.withy.absolute(), memory=arguments.memory, timeout_s=arguments.timeout)
    if real_data := os.environ.get("WITHY_DATA"):
        data += tables.flights(Path(real_data))
    else:
        _notice("WITHY_DATA is not set, so the flights are left out")
    if missing := [table.file for table in data if not table.file.is_file()]:
        raise Failure(f"{missing[0]} is missing")
    if arguments.imports:
        timed = [table for table in data if table.name in importing.CHECKS]
        lines = [importing.compare(table, partial(start, nodes=1), arguments.runs) for table in timed]
        print(report.table("Import", lines))
        return True

    postgres, duck = Postgres(cleanup, arguments.timeout), Duck()
    cluster = start(cleanup, nodes=3)
    other_build = start(cleanup, nodes=3, binary=arguments.beside.absolute()) if arguments.beside else None
    engines = Engines(cluster, postgres, duck, arguments.runs, arguments.cold, other_build)
    engines.load(data)
    joins = [engines.join(join) for join in queries.joins(with_flights=bool(real_data))]
    tpch = [engines.query(name, sql) for name, sql in queries.tpch(arguments.tpch_packages).items()]

    print(f"TPC-H at scale {arguments.scale:g} on three nodes of {cluster.version} with {arguments.memory} each,")
    print(f"{postgres.version} and {duck.version},", end=" ")
    print(f"with {len(os.sched_getaffinity(0))} cores. Times are medians of {arguments.runs} warm runs,", end=" ")
    print(f"and `timeout` means over {arguments.timeout:g} s.\n")
    print(report.table("Join", joins, ["Strategy", "Rows shuffled"]), end="\n\n")
    print(report.table("TPC-H", [*tpch, report.mean(tpch)]))
    return not any(timing.outcome for line in joins + tpch for timing in line.timings.values())


def main() -> int:
    arguments = _arguments()
    # Left alone, these would end this program without stopping its servers.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        with ExitStack() as cleanup:
            return 0 if _compare(cleanup, arguments) else 1
    except (Failure, OSError) as failure:
        _notice(f"error: {failure}")
        return 2
    except KeyboardInterrupt:
        return 130


sys.exit(main())
