"""The data of a run: generated and loaded, or copied from a folder in which an earlier run kept it.

What is kept is the state just after the import. Runs work on a copy, so each starts with no writes and no cache.
"""

import json
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from versus_sql import tables, writes
from versus_sql.cluster import Cluster
from versus_sql.duck import Duck
from versus_sql.process import Failure, notice


class Dataset:
    def __init__(self, cleanup: ExitStack, scale: float, real_data: Path | None, keep: Path | None) -> None:
        self._keeps = keep is not None
        self._folder = keep or Path(cleanup.enter_context(TemporaryDirectory(prefix="withy-bench-tpch-")))
        self._description = json.dumps({"scale": scale, "flights": real_data is not None})
        self._manifest = self._folder / "manifest.json"
        """Written last, so it shows that the rest is whole."""
        self._is_kept = self._manifest.exists()
        if not self._is_kept:
            self._folder.mkdir(parents=True, exist_ok=True)
            if any(self._folder.iterdir()):
                raise Failure(f"{self._folder} is not empty and holds no finished load; name a new or empty folder")
            tables.generate_tpch(scale, self._folder)
        elif (kept := self._manifest.read_text()) != self._description:
            raise Failure(f"{self._folder} holds {kept}, and this run needs {self._description}")
        self.tables = tables.tpch(self._folder) + (tables.flights(real_data) if real_data else [])
        if missing := [table.file for table in self.tables if not table.file.is_file()]:
            raise Failure(f"{missing[0]} is missing")
        self.written = [table for table in self.tables if table.name in writes.CHANGES]

    def open(self, start: Callable[[Path | None], Cluster], *, for_joins: bool) -> tuple[Duck, Cluster]:
        """Both hold all the tables. The nodes have just started, and have never run a query."""
        duck = Duck()
        saved = self._folder / "nodes"
        for table in self.tables:
            notice(f"loading {table.name} into DuckDB")
            if self._is_kept:
                duck.restore(table, self._folder)
            else:
                duck.load(table)
        if self._is_kept:
            notice("copying the kept nodes")
            return duck, start(saved)

        cluster = start(None)
        twins = [writes.make_twin(table, duck, self._folder) for table in self.written]
        by_customer = [tables.orders_by_customer(self.tables)] if for_joins or self._keeps else []
        fill(cluster, [*self.tables, *twins, *by_customer])
        if self._keeps:
            for table in self.tables:
                duck.save(table, self._folder)
            cluster.save(saved)
            self._manifest.write_text(self._description)
        else:
            cluster.restart()
        return duck, cluster


def fill(cluster: Cluster, data: list[tables.Table]) -> None:
    for table in data:
        notice(f"importing {table.name}")
        cluster.load(table)
    cluster.settle()
    cluster.rest()
