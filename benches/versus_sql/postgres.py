"""One PostgreSQL server, in a folder and on a port of its own."""

import gzip
import os
from contextlib import ExitStack

import psycopg

from versus_sql.answers import Rows
from versus_sql.process import PostgresFolder, TimedOut, free_port
from versus_sql.tables import Table


class Postgres:
    def __init__(self, cleanup: ExitStack, timeout_s: float) -> None:
        folder = PostgresFolder(cleanup)
        password = folder.password
        port = free_port()
        server = folder.serve("data", port, _tuning())

        def connect() -> psycopg.Connection | None:
            try:
                return psycopg.connect(
                    host="127.0.0.1", port=port, user="bench", password=password, dbname="postgres", autocommit=True
                )
            except psycopg.OperationalError:
                return None

        self._connection = server.wait_for("PostgreSQL to start", connect)
        cleanup.callback(self._connection.close)
        self._timeout_ms = max(round(timeout_s * 1_000), 1)
        self.version = f"PostgreSQL {self.query('show server_version')[0][0].split()[0]}"

    def load(self, table: Table) -> None:
        self._connection.execute(table.definition())
        statement = f"copy {table.name} from stdin (format csv, header, null '{table.null}')"
        with (
            gzip.open(table.file) if table.file.suffix == ".gz" else table.file.open("rb") as file,
            self._connection.cursor().copy(statement) as copy,
        ):
            while block := file.read(1 << 20):
                copy.write(block)

    def settle(self) -> None:
        """Ends the work that loading left, and starts the timeout."""
        self._connection.execute("vacuum analyze")
        self._connection.execute("checkpoint")
        self._connection.execute(f"set statement_timeout = {self._timeout_ms}")

    def query(self, sql: str) -> Rows:
        try:
            # Planned each time, as in the other two.
            return self._connection.execute(sql, prepare=False).fetchall()
        except psycopg.errors.QueryCanceled:
            raise TimedOut from None


def _tuning() -> dict[str, object]:
    """For one session that reads warm data. The shares of memory are those of its manual."""
    memory_mib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    cores = len(os.sched_getaffinity(0))
    return {
        "shared_buffers": f"{memory_mib // 4}MB",
        "effective_cache_size": f"{memory_mib * 3 // 4}MB",
        "work_mem": f"{memory_mib // 64}MB",
        "maintenance_work_mem": f"{memory_mib // 16}MB",
        "max_wal_size": "8GB",
        "random_page_cost": 1.1,
        "max_worker_processes": max(cores, 8),
        "max_parallel_workers": cores,
        "max_parallel_workers_per_gather": cores,
        # Compiling costs more than it saves on queries this short.
        "jit": "off",
    }
