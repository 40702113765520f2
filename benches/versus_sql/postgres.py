"""One PostgreSQL server, in a folder and on a port of its own."""

import gzip
import os
import secrets
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg

from versus_sql.answers import Rows
from versus_sql.process import TimedOut, free_port, postgres_programs, run, serve
from versus_sql.tables import Table


class Postgres:
    def __init__(self, cleanup: ExitStack, timeout_s: float) -> None:
        programs = postgres_programs()
        folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="withy-bench-postgres-")))
        password = secrets.token_hex()
        (folder / "password").write_text(password)
        # It refuses to run as root.
        user = "postgres" if os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)
            shutil.chown(folder / "password", user)
        # The C locale orders text by its bytes, as the other two do.
        flags = ["--username=bench", "--pwfile=password", "--auth=scram-sha-256", "--locale=C", "--encoding=UTF8"]
        run([programs / "initdb", "--no-sync", *flags, "data"], user=user, cwd=folder)

        port = free_port()
        settings = {**_tuning(), "port": port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        flags = [f"--{name}={value}" for name, value in settings.items()]
        command: list[str | Path] = [programs / "postgres", "-D", "data", *flags]
        server = cleanup.enter_context(serve(command, folder / "postgres.log", signal.SIGQUIT, user))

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
