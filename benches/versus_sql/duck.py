"""DuckDB, in this process and in memory. Its answers are the reference."""

from pathlib import Path

import duckdb

from versus_sql.answers import Reference, Rows
from versus_sql.tables import Table


class Duck:
    def __init__(self) -> None:
        self._connection = duckdb.connect()
        self._connection.execute("set TimeZone = 'UTC'")
        self.version = f"DuckDB {duckdb.__version__}"

    def load(self, table: Table) -> None:
        self._fill(table, "read_csv($1, header = true, all_varchar = true, nullstr = $2)", str(table.file), table.null)

    def save(self, table: Table, folder: Path) -> None:
        self._connection.table(table.name).write_parquet(str(folder / f"{table.name}.parquet"))

    def restore(self, table: Table, folder: Path) -> None:
        self._fill(table, "read_parquet($1)", str(folder / f"{table.name}.parquet"))

    def attach(self, table: Table, folder: Path) -> None:
        """Makes the table a view of the file that `save` wrote."""
        self._connection.execute(f"drop table {table.name}")
        self._connection.read_parquet(str(folder / f"{table.name}.parquet")).create_view(table.name)

    def _fill(self, table: Table, source: str, *parameters: str) -> None:
        self._connection.execute(table.definition())
        self._connection.execute(f"insert into {table.name} from {source}", parameters)
        self._connection.execute(f"analyze {table.name}")

    def write_sample(self, table: Table, rows: int, file: Path) -> None:
        """Writes CSV of rows that are spread at random over the table."""
        sample = self._connection.sql(f"from {table.name} order by hash({table.key}) limit {rows}")
        sample.write_csv(str(file), header=True, na_rep=table.null)

    def replay(self, table: Table, stored: Path, deleted: Path) -> None:
        """The files are JSON Lines of whole rows: those that were inserted or updated, and those that are gone."""
        texts = ", ".join(f"'{name}': 'varchar'" for name in table.columns)
        source = f"read_json($1, format = 'newline_delimited', columns = {{{texts}}})"
        for file in (deleted, stored):
            self._connection.execute(f"create or replace temp table changed as from {table.name} limit 0")
            self._connection.execute(f"insert into changed from {source}", [str(file)])
            self._connection.execute(
                f"delete from {table.name} where ({table.key}) in (select {table.key} from changed)"
            )
        self._connection.execute(f"insert into {table.name} from changed")

    def query(self, sql: str) -> Rows:
        return self._connection.execute(sql).fetchall()

    def reference(self, sql: str) -> Reference:
        result = self._connection.execute(sql)
        return Reference(sql, [column[0] for column in result.description], result.fetchall())
