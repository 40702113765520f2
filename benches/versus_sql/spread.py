"""Work that is spread over three nodes: Parquet files, gets of one key, and queries beside a slow node."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from versus_sql import queries, tables
from versus_sql.answers import Reference, Rows
from versus_sql.cluster import Cluster
from versus_sql.dataset import fill
from versus_sql.duck import Duck
from versus_sql.importing import CHECKS, load_ms
from versus_sql.process import Failure, notice
from versus_sql.ratios import HEADER, Row, median_ms
from versus_sql.tables import Table
from versus_sql.throttle import held_to, slowed

_NODES = 3
_CORES_EACH = 0.1
"""So that on two cores the nodes are the limit, and not the load's generator."""
_SETTLING_S = 3
_SECTIONS = ("import", "files", "hot", "slow")


def _imports(start: Callable[[ExitStack], Cluster], table: Table, check: Reference, runs: int) -> Iterator[Row]:
    files = [table.file.with_suffix(".parquet"), table.file]
    times_ms: dict[Path, list[float]] = {file: [] for file in files}
    for file in files * runs:
        notice(f"importing {file.name}")
        times_ms[file].append(load_ms(start, replace(table, file=file), check))
    parquet, csv = map(statistics.median, times_ms.values())
    yield Row(f"Import of {table.name} from Parquet, against CSV", parquet, csv, "ms", 1)


def _files(cluster: Cluster, duck: Duck, data: list[Table], asked: dict[str, Reference], runs: int) -> Iterator[Row]:
    for table in data:
        cluster.command("sql", f"create external table {table.name} stored as parquet location '{table.name}.parquet'")
    for name, reference in asked.items():
        first = median_ms(cluster.query, reference, 1, warm_ups=0)
        ours, theirs = (median_ms(engine, reference, runs) for engine in (cluster.query, duck.query))
        yield Row(f"{name} over Parquet, against DuckDB", ours, theirs, "ms", 3)
        yield Row(f"{name}, its first run", first, theirs, "ms")


def _hot_key(cluster: Cluster, clients: int) -> Row:
    def rate(*flags: str) -> float:
        report = cluster.command("bench", "get", "--keys=1", "--duration=3s", f"--clients={clients}", *flags)
        return float(report[-1]["per_second"])

    # A client that is in the leader's zone reads from no other replica.
    at_leader = f"--zone=zone-{cluster.leader()}"
    with held_to(cluster.nodes, _CORES_EACH):
        rates = [(rate(), rate(at_leader)) for _ in range(3)]
    spread, alone = map(statistics.median, zip(*rates, strict=True))
    if at_leader != f"--zone=zone-{cluster.leader()}":
        raise Failure("the leader changed during the run")
    return Row(f"{clients:,} clients get one key from any replica, against the leader alone", spread, alone, "/s", 2)


def _slow_node(cluster: Cluster, asked: dict[str, Reference], runs: int) -> Iterator[Row]:
    def total_ms(engine: Callable[[str], Rows], runs: int, warm_ups: int) -> float:
        return sum(median_ms(engine, reference, runs, warm_ups) for reference in asked.values())

    leader = cluster.leader()
    coordinator, follower = (place for place in range(_NODES) if place != leader)
    cluster.send_queries_to(coordinator)
    ways: dict[str, Callable[[str], Rows]] = {
        "Query/Sql": lambda sql: cluster.join(sql, "auto"),
        "Flight SQL": cluster.query,
    }
    for place, node in {follower: "a follower", leader: "the leader", coordinator: "their coordinator"}.items():
        notice(f"slowing {node}")
        # A node that was left out is used again after some seconds.
        time.sleep(2 * _SETTLING_S)
        usual = {way: total_ms(engine, runs, 2) for way, engine in ways.items()}
        what = f"{', '.join(asked)} with {node} slowed tenfold"
        with slowed(cluster.nodes[place], 10):
            first = total_ms(cluster.query, 1, 0)
            time.sleep(_SETTLING_S)
            for way, engine in ways.items():
                yield Row(f"{what}, by {way}, against none", total_ms(engine, runs, 1), usual[way], "ms", 2)
        yield Row("The same, their first runs", first, usual["Flight SQL"], "ms")


def _rows(cleanup: ExitStack, options: argparse.Namespace) -> Iterator[Row]:
    folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="withy-bench-tpch-")))

    def start(cleanup: ExitStack, flags: Callable[[int], list[str]] = lambda _: [f"--files={folder}"]) -> Cluster:
        return Cluster(cleanup, options.withy.resolve(), _NODES, None, 120, flags=flags)

    sections = options.only or _SECTIONS
    tables.generate_tpch(options.scale, folder)
    data = [table for table in tables.tpch(folder) if table.name in ("customer", "orders", "lineitem")]
    duck = Duck()
    for table in data:
        duck.load(table)
        duck.save(table, folder)
        duck.attach(table, folder)
    chosen = (query for query in queries.tpch(options.tpch_packages) if query.name in ("Q1", "Q3", "Q6"))
    asked = {query.name: duck.reference(query.sql) for query in chosen}
    if "import" in sections:
        yield from _imports(start, data[-1], duck.reference(CHECKS["lineitem"]), options.imports)
    if "files" in sections:
        with ExitStack() as running:
            yield from _files(start(running), duck, data, asked, options.runs)
    if "slow" in sections:
        with ExitStack() as running:
            cluster = start(running)
            fill(cluster, data)
            yield from _slow_node(cluster, asked, options.runs)
    if "hot" in sections:
        with ExitStack() as running:
            cluster = start(running, lambda place: [f"--zone=zone-{place}"])
            yield from (_hot_key(cluster, clients) for clients in (4_096, 512, 64))


def main() -> None:
    parser = argparse.ArgumentParser(prog="spread.sh", description=__doc__)
    parser.add_argument("--withy", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--tpch-packages", type=Path, required=True, help="where those of tpch.txt are installed")
    parser.add_argument("--scale", type=float, default=1, help="TPC-H's scale factor")
    parser.add_argument("--runs", type=int, default=9, help="of each query")
    parser.add_argument("--imports", type=int, default=2, help="of each file")
    parser.add_argument("--only", choices=_SECTIONS, action="append", help="repeat it for more")
    options = parser.parse_args()
    print(HEADER)
    with ExitStack() as cleanup:
        for row in _rows(cleanup, options):
            print(row, flush=True)


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))
