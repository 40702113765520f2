"""Reads the flags, loads the engines, runs the chosen sections and prints their tables."""

import argparse
import os
import signal
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from versus_sql import importing, queries, report, varied
from versus_sql.cluster import Cluster
from versus_sql.dataset import Dataset, fill
from versus_sql.postgres import Postgres
from versus_sql.process import Failure, notice
from versus_sql.queries import Query
from versus_sql.sections import Bench

_SECTIONS = {
    "first": "a few queries just after the import, with nothing cached",
    "warm": "each query beside DuckDB; first, puts, cold and writes include it",
    "puts": "the p99 of puts beside a loop of the TPC-H queries, and alone",
    "points": "point statements beside gets",
    "joins": "joins beside PostgreSQL",
    "cold": "each query and join once, just after all nodes restart",
    "writes": "each query under writes to its tables, and under writes to others",
}


def _names(text: str) -> list[str]:
    return text.lower().split(",")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="versus-sql.sh",
        description="SQL on three nodes: warm, cold and under writes, beside DuckDB and PostgreSQL.",
        epilog="sections:\n" + "\n".join(f"  {name:8}{text}" for name, text in _SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--withy", type=Path, required=True, help=argparse.SUPPRESS)
    add("--sql-load", type=Path, required=True, help=argparse.SUPPRESS)
    add("--tpch-packages", type=Path, required=True, help=argparse.SUPPRESS)
    add("--scale", type=float, default=0.1, help="of TPC-H (default 0.1)")
    add("--only", type=_names, default=list(_SECTIONS), metavar="SECTION,..", help="measure these sections alone")
    add("--queries", type=_names, metavar="NAME,..", help="of Q1-Q22, H1-H6 and F1-F6; a letter alone is all of its")
    add("--runs", type=int, default=3, help="the least timed runs of each query, after a warm-up (default 3)")
    add(
        "--duration",
        type=float,
        default=10,
        help="seconds of point statements and of puts; a query runs under writes for a tenth of it (default 10)",
    )
    add("--timeout", type=float, help="seconds for a statement (default 100 times the scale, or 10)")
    add("--memory", help="of each node (default: that of `withy start`)")
    add("--keep", type=Path, metavar="FOLDER", help="keep the loaded data there, or start from a copy of what it holds")
    add("--no-postgres", action="store_true", help="time the joins beside DuckDB instead")
    add("--beside", type=Path, help="another build of withy, which the warm queries are timed on too")
    add("--import", dest="imports", action="store_true", help="time loading two tables instead")
    arguments = parser.parse_args()
    if arguments.timeout is None:
        arguments.timeout = max(100 * arguments.scale, 10)
    if not min(arguments.scale, arguments.runs, arguments.duration, arguments.timeout) > 0:
        parser.error("--scale, --runs, --duration and --timeout must be above 0")
    if unknown := [name for name in arguments.only if name not in _SECTIONS]:
        parser.error(f"there is no section '{unknown[0]}'; there are {', '.join(_SECTIONS)}")
    if arguments.imports and arguments.keep:
        parser.error("--import keeps nothing, so it cannot go with --keep")
    return arguments


def _chosen(known: list[Query], names: list[str] | None) -> list[Query]:
    if not names:
        return known
    aliases = {query: {query.name.lower(), query.name[0].lower()} for query in known}
    for name in names:
        if not any(name in own for own in aliases.values()):
            raise Failure(f"there is no query '{name}'; there are {', '.join(query.name for query in known)}")
    return [query for query in known if aliases[query] & set(names)]


def _time_joins(bench: Bench, arguments: argparse.Namespace, *, with_flights: bool) -> str:
    """Returns the version of the engine beside which they were timed."""
    with ExitStack() as cleanup:
        postgres = None if arguments.no_postgres else Postgres(cleanup, arguments.timeout)
        if postgres:
            for table in bench.dataset.tables:
                if table.name in queries.JOINED:
                    notice(f"loading {table.name} into PostgreSQL")
                    postgres.load(table)
            postgres.settle()
        for join in queries.joins(with_flights=with_flights):
            bench.join(join, postgres, cold="cold" in arguments.only)
        return (postgres or bench.duck).version


def _compare(cleanup: ExitStack, arguments: argparse.Namespace) -> bool:
    """Returns whether every answer was right and in time, and the writes kept their rate."""
    real_data = Path(folder) if (folder := os.environ.get("WITHY_DATA")) else None
    if not real_data:
        notice("WITHY_DATA is not set, so the flights are left out")
    known = [*queries.tpch(arguments.tpch_packages), *varied.OF_TPCH, *(varied.OF_FLIGHTS if real_data else [])]
    chosen = _chosen(known, arguments.queries)
    dataset = Dataset(cleanup, arguments.scale, real_data, arguments.keep and arguments.keep.absolute())
    start = partial(Cluster, binary=arguments.withy.absolute(), memory=arguments.memory, timeout_s=arguments.timeout)
    if arguments.imports:
        timed = [table for table in dataset.tables if table.name in importing.CHECKS]
        lines = [importing.compare(table, partial(start, nodes=1), arguments.runs) for table in timed]
        print(report.table("Import", lines))
        return True

    only = set(arguments.only)
    duck, cluster = dataset.open(lambda saved: start(cleanup, nodes=3, saved=saved), for_joins="joins" in only)
    cluster.rest()
    bench = Bench(cluster, duck, dataset, arguments.sql_load, chosen, arguments.runs, arguments.duration)
    peers = {duck.version}
    if "first" in only:
        bench.first()
    if only - {"points", "joins"}:
        with ExitStack() as briefly:
            other_build = start(briefly, nodes=3, binary=arguments.beside.absolute()) if arguments.beside else None
            if other_build:
                fill(other_build, dataset.tables)
                peers.add(other_build.version)
            bench.warm(other_build)
    if "puts" in only:
        bench.puts([query for query in chosen if query.suite == queries.TPCH] or chosen)
    if "points" in only:
        bench.points()
    if "joins" in only:
        peers.add(_time_joins(bench, arguments, with_flights=real_data is not None))
    if "cold" in only:
        bench.cold()
    if "writes" in only:
        bench.under_writes()

    memory = f"{arguments.memory} each" if arguments.memory else "the default memory"
    print(f"TPC-H at scale {arguments.scale:g} on three nodes of {cluster.version} with {memory},")
    print(f"beside {' and '.join(sorted(peers))}, with {len(os.sched_getaffinity(0))} cores.")
    print(f"First and cold times are of one run, and the others are medians of {arguments.runs} or more.", end=" ")
    print(f"`timeout` means over {arguments.timeout:g} s.\n")
    print(bench.results.markdown(), flush=True)
    for problem in bench.results.problems:
        notice(f"error: {problem}")
    return not bench.results.problems


def main() -> int:
    arguments = _arguments()
    # Left alone, these would end this program without stopping its servers.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        with ExitStack() as cleanup:
            return 0 if _compare(cleanup, arguments) else 1
    except (Failure, OSError) as failure:
        notice(f"error: {failure}")
        return 2
    except KeyboardInterrupt:
        return 130


sys.exit(main())
