"""DuckDB, in this process and in memory. Its answers are the reference."""

import duckdb

from versus_sql.answers import Reference, Rows
from versus_sql.tables import Table


class Duck:
    def __init__(self) -> None:
        self._connection = duckdb.connect()
        self.version = f"DuckDB {duckdb.__version__}"

    def load(self, table: Table) -> None:
        self._connection.execute(table.definition())
        source = "read_csv($1, header = true, all_varchar = true, nullstr = $2)"
        self._connection.execute(f"insert into {table.name} from {source}", [str(table.file), table.null])
        self._connection.execute(f"analyze {table.name}")

    def query(self, sql: str) -> Rows:
        return self._connection.execute(sql).fetchall()

    def reference(self, sql: str) -> Reference:
        result = self._connection.execute(sql)
        return Reference(sql, [column[0] for column in result.description], result.fetchall())
