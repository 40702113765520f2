"""What a shop asks of three nodes: indexes on expressions, filters on JSON, and nightly reloads."""

import argparse
import csv
import json
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg

from versus_sql.answers import Reference
from versus_sql.cluster import Cluster
from versus_sql.postgres import Postgres
from versus_sql.process import Failure, notice
from versus_sql.ratios import HEADER, Row, median_ms
from versus_sql.tables import Table

_SECTIONS = ("indexes", "json", "reload")
_COLORS = ("red", "green", "blue", "black", "white", "yellow", "grey", "brown", "pink", "teal")
_FILTERS = ("attrs->>'color' = 'red'", """attrs @> '{"color": "red"}'""", "(attrs->'size'->>'width')::int < 10")
_LOOKUPS = 5_000
_PLANNED_LOOKUPS = 300


def _ms(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1_000


def _products(file: Path, rows: int, changed_every: int = 0) -> Table:
    """The same rows each time, in a shuffled order, but for the prices of those that are changed."""
    dice = random.Random(1)
    with file.open("w", newline="") as out:
        writer = csv.writer(out)
        writer.writerow(("id", "name", "price", "attrs"))
        for key in dice.sample(range(rows), rows):
            size = {"width": dice.randrange(100), "height": dice.randrange(100)}
            tags = [f"tag{dice.randrange(50)}" for _ in range(3)]
            brand = f"brand {dice.randrange(1_000)}"
            attrs = {"brand": brand, "size": size, "color": dice.choice(_COLORS), "tags": tags}
            price = dice.randrange(10_000) + (changed_every > 0 and key % changed_every == 0)
            writer.writerow((key, f"product {key}", price, json.dumps(attrs, separators=(",", ":"))))
    return Table("products", file, {"id": "int", "name": "text", "price": "int", "attrs": "json"}, "id")


def _index_ms(cluster: Cluster, file: Path, rows: int, term: str) -> tuple[float, ...]:
    """The times of the puts, of the lookups, and of those in a transaction."""
    cluster.command("sql", "create table people (id int primary key, email text)")
    cluster.command("sql", f"create unique index on people ({term})")
    puts_ms = _ms(lambda: cluster.command("import", file, "--table", "people"))
    cluster.rest()
    wanted = random.Random(2).choices(range(rows), k=_LOOKUPS)
    address = cluster.endpoints.split(",")[cluster.leader()]
    with psycopg.connect(f"postgres://{address}/withy", autocommit=True) as connection:

        def look_up(keys: list[int]) -> None:
            for key in keys:
                found = connection.execute(f"select id from people where {term} = %s", [f"person{key}@example.org"])
                if found.fetchall() != [(key,)]:
                    raise Failure(f"a lookup by {term} found another row")

        lookups_ms = _ms(lambda: look_up(wanted))
        with connection.transaction():
            planned_ms = _ms(lambda: look_up(wanted[:_PLANNED_LOOKUPS]))
    cluster.command("sql", "drop table people")
    return puts_ms, lookups_ms, planned_ms


def _indexes(cluster: Cluster, folder: Path, rows: int) -> Iterator[Row]:
    file = folder / "people.csv"
    file.write_text("id,email\n" + "".join(f"{key},person{key}@example.org\n" for key in range(rows)))
    times = [_index_ms(cluster, file, rows, term) for term in ("lower(email)", "email") * 3]
    cases = (
        f"{rows:,} puts under",
        f"{_LOOKUPS:,} lookups through",
        f"In a transaction, {_PLANNED_LOOKUPS} lookups through",
    )
    for place, what in enumerate(cases):
        computed, plain = (statistics.median(run[place] for run in times[first::2]) for first in (0, 1))
        yield Row(f"{what} an index on lower(email), against one on email", computed, plain, "ms", 1.2)


def _filters(cleanup: ExitStack, cluster: Cluster, table: Table) -> Iterator[Row]:
    postgres = Postgres(cleanup, 120)
    postgres.load(replace(table, columns=table.columns | {"attrs": "jsonb"}))
    postgres.settle()
    cluster.load(table)
    cluster.rest()
    for condition in _FILTERS:
        sql = f"select count(*), sum(price) from products where {condition}"
        reference = Reference(sql, [], postgres.query(sql))
        theirs = median_ms(postgres.query, reference, 9)
        if condition == _FILTERS[0]:
            first = median_ms(cluster.query, reference, 1, warm_ups=0)
            yield Row("The first filter on JSON, with no columns cached", first, theirs, "ms")
        ours = median_ms(cluster.query, reference, 9, warm_ups=3)
        yield Row(f"`{condition}`, against PostgreSQL", ours, theirs, "ms", 1)


def _reloads(cluster: Cluster, table: Table, rows: int) -> Iterator[Row]:
    changed = _products(table.file.with_name("changed.csv"), rows, 100).file
    first_ms = _ms(lambda: cluster.load(table))
    before = cluster.versions(table.name)
    cluster.rest()

    def reload(file: Path, *flags: str) -> float:
        return _ms(lambda: cluster.command("import", file, "--table", table.name, *flags))

    reload_ms = reload(changed, "--on-duplicate", "update", "--delete-missing")
    pairs = zip(before, cluster.versions(table.name), strict=True)
    written = [key for key, (old, new) in enumerate(pairs) if old != new]
    if written != list(range(0, rows, 100)):
        raise Failure(f"the reload wrote {len(written)} rows, which are not those that differ")
    yield Row(f"A reload of {rows:,} rows of which 1% differ, against their import", reload_ms, first_ms, "ms", 1.5)
    yield Row("The same with --replace-table", reload(table.file, "--replace-table"), first_ms, "ms")


def _section(cleanup: ExitStack, name: str, options: argparse.Namespace, table: Table) -> Iterator[Row]:
    notice(f"measuring {name}")
    cluster = Cluster(cleanup, options.withy.resolve(), 3, None, 120)
    if name == "indexes":
        return _indexes(cluster, table.file.parent, options.rows // 10)
    return _filters(cleanup, cluster, table) if name == "json" else _reloads(cluster, table, options.rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="shop.sh", description=__doc__)
    parser.add_argument("--withy", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--rows", type=int, default=1_000_000, help="of products; there are a tenth as many people")
    parser.add_argument("--only", choices=_SECTIONS, action="append", help="repeat it for more")
    options = parser.parse_args()
    print(HEADER)
    with TemporaryDirectory(prefix="withy-bench-shop-") as folder:
        table = _products(Path(folder, "products.csv"), options.rows)
        for name in options.only or _SECTIONS:
            with ExitStack() as cleanup:
                for row in _section(cleanup, name, options, table):
                    print(row, flush=True)


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))
