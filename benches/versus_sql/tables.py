"""The tables that every engine loads, from the same files and with the same types and keys."""

import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path


@dataclass(frozen=True)
class Table:
    name: str
    file: Path
    """CSV with a header, perhaps gzipped."""
    columns: dict[str, str]
    """withy's types by name, in the file's order."""
    key: str
    partition: str = "hash"
    null: str = ""

    def definition(self) -> str:
        """For PostgreSQL and DuckDB, whose `int` is narrower and whose `timestamp` has no zone."""
        wide = {"int": "bigint", "timestamp": "timestamptz"}
        columns = ", ".join(f'"{name}" {wide.get(kind, kind)}' for name, kind in self.columns.items())
        return f"create table {self.name} ({columns}, primary key ({self.key}))"


# Columns that are not named here are text.
_TPCH_TYPES = {
    "int": ("key", "linenumber", "size", "availqty", "shippriority"),
    "decimal(15,2)": ("acctbal", "price", "supplycost", "quantity", "discount", "tax"),
    "date": ("date",),
}
_TPCH_LAYOUT = {
    "region": ("r_regionkey", "replicated"),
    "nation": ("n_nationkey", "replicated"),
    "supplier": ("s_suppkey", "hash"),
    "customer": ("c_custkey", "hash"),
    "part": ("p_partkey", "hash"),
    "partsupp": ("ps_partkey,ps_suppkey", "hash:ps_partkey"),
    "orders": ("o_orderkey", "hash"),
    "lineitem": ("l_orderkey,l_linenumber", "hash:l_orderkey"),
}


def generate_tpch(scale: float, folder: Path) -> None:
    generator = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([generator, "csv", "--quiet", "--scale-factor", str(scale), "--output-dir", folder], check=True)


def tpch(folder: Path) -> list[Table]:
    """`folder` holds what `generate_tpch` wrote."""
    tables = []
    for name, (key, partition) in _TPCH_LAYOUT.items():
        file = folder / f"{name}.csv"
        with file.open() as lines:
            columns = {column: _tpch_type(column) for column in lines.readline().strip().split(",")}
        tables.append(Table(name, file, columns, key, partition))
    return tables


def _tpch_type(column: str) -> str:
    return next((kind for kind, endings in _TPCH_TYPES.items() if column.endswith(endings)), "text")


def orders_by_customer(tables: list[Table]) -> Table:
    """For withy alone: `orders` lies beside its line items, so only a join with this copy has rows to move."""
    orders = next(table for table in tables if table.name == "orders")
    return replace(orders, name="orders_by_customer", key="o_custkey,o_orderkey", partition="hash:o_custkey")


def flights(folder: Path) -> list[Table]:
    """`folder` holds nycflights13."""
    flight = _typed(
        "year month day dep_time sched_dep_time dep_delay arr_time sched_arr_time arr_delay carrier:text flight "
        "tailnum:text origin:text dest:text air_time distance hour minute time_hour:timestamp"
    )
    plane = _typed("tailnum:text year type:text manufacturer:text model:text engines seats speed engine:text")
    return [
        Table("flights", folder / "nycflights13/flights.csv.gz", flight, "carrier,flight,time_hour", null="NA"),
        Table("planes", folder / "nycflights13/planes.csv", plane, "tailnum", null="NA"),
    ]


def _typed(columns: str) -> dict[str, str]:
    return {name: kind or "int" for name, _, kind in (column.partition(":") for column in columns.split())}
