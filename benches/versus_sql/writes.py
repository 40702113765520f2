"""Steady writes, which the example `sql_load` sends.

Each large table has a *twin*: a table of the same columns that holds a sample of its rows. The writer picks its rows
from that sample. No query reads a twin, so the same writes sent there show what sharing the machine alone costs.
"""

import json
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from versus_sql.duck import Duck
from versus_sql.process import Failure
from versus_sql.tables import Table

Done = TypeVar("Done")
_SAMPLE_ROWS = 50_000


@dataclass(frozen=True)
class Change:
    serial: str
    """The column of the key in which an inserted row has a new value."""
    updated: str
    """The columns that an update sets."""


CHANGES = {
    "lineitem": Change(
        "l_linenumber",
        "l_quantity l_extendedprice l_discount l_returnflag l_linestatus l_shipdate l_commitdate l_receiptdate",
    ),
    "orders": Change("o_orderkey", "o_orderstatus o_totalprice o_orderdate o_orderpriority o_comment"),
    "partsupp": Change("ps_suppkey", "ps_availqty ps_supplycost"),
    "flights": Change("flight", "dep_time dep_delay arr_time arr_delay air_time tailnum"),
}
"""By the table that is written. Every query reads at least one of these."""


def twin_name(table: str) -> str:
    return f"twin_of_{table}"


def make_twin(table: Table, duck: Duck, folder: Path) -> Table:
    name = twin_name(table.name)
    twin = replace(table, name=name, file=folder / f"{name}.csv")
    duck.write_sample(table, _SAMPLE_ROWS, twin.file)
    return twin


@dataclass(frozen=True)
class Period:
    seconds: float
    acknowledged: int
    """Before the period ended."""
    p99_ms: float


def rate(periods: Sequence[Period]) -> float:
    """Acknowledged writes a second."""
    return sum(period.acknowledged for period in periods) / sum(period.seconds for period in periods)


class Writer:
    def __init__(self, cleanup: ExitStack, program: Sequence[str | Path], tables: list[Table], duck: Duck) -> None:
        """It can write `tables` and their twins."""
        self._tables = tables
        self._duck = duck
        self._folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="withy-bench-writes-")))
        specs = [self._spec(table, name) for table in tables for name in (table.name, twin_name(table.name))]
        command = [*program, "write", self._folder, json.dumps(specs)]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        cleanup.enter_context(self._child)
        cleanup.callback(self._child.kill)
        self._receive()

    def _spec(self, table: Table, target: str) -> dict[str, object]:
        change = CHANGES[table.name]
        return {
            "table": target,
            "sample": twin_name(table.name),
            "key": table.key.split(","),
            "updated": change.updated.split(),
            "serial": change.serial,
            "next_serial": self._duck.query(f"select max({change.serial}) + 1 from {table.name}")[0][0],
        }

    def during(self, work: Callable[[], Done], tables: list[str], per_second: int) -> tuple[Done, Period]:
        """Writes to `tables` in turn while `work` runs. With no tables, it puts new keys."""
        self._send(json.dumps({"tables": tables, "per_second": per_second}))
        done = work()
        self._send("")
        return done, Period(**self._receive())

    def finish(self) -> None:
        """Ends the writer, and makes its changes in DuckDB too."""
        self._child.communicate()
        if self._child.returncode != 0:
            raise Failure(f"the writer ended with {self._child.returncode}")
        for table in self._tables:
            stored = self._folder / f"{table.name}.stored.jsonl"
            deleted = self._folder / f"{table.name}.deleted.jsonl"
            self._duck.replay(table, stored, deleted)

    def _send(self, line: str) -> None:
        assert self._child.stdin
        try:
            self._child.stdin.write(f"{line}\n".encode())
        except BrokenPipeError:
            raise Failure(f"the writer ended with {self._child.wait()}") from None

    def _receive(self) -> Any:
        assert self._child.stdout
        if line := self._child.stdout.readline():
            return json.loads(line)
        raise Failure(f"the writer ended with {self._child.wait()}")
