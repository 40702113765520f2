"""withy nodes with default settings, apart from their memory.

Flight SQL runs TPC-H. Joins go through `Query/Sql`, which can force a strategy and tells what moved.
"""

import json
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import adbc_driver_flightsql.dbapi as flight
import grpc
import pyarrow
from adbc_driver_flightsql import ConnectionOptions
from adbc_driver_manager import AdbcStatusCode

from versus_sql.answers import Rows
from versus_sql.process import Failure, TimedOut, run, serve
from versus_sql.tables import Table

_REPLICATED_GROUP = 2
"""Every node reads its own copy, so who leads it does not matter."""


class Cluster:
    def __init__(self, cleanup: ExitStack, binary: Path, nodes: int, memory: str, timeout_s: float) -> None:
        self._binary = binary
        self._memory = memory
        self._timeout_s = timeout_s
        self._addresses = ["127.0.0.1:0"] * nodes
        self._messages = _compile("withy/v1/query.proto")
        self.version = run([binary, "--version"]).strip()
        self.last_join = ("", 0)
        """Its strategies, and the rows that it shuffled."""
        self._folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="withy-bench-")))
        self._running = cleanup.enter_context(ExitStack())
        self.restart()

    def restart(self) -> None:
        """Kills any nodes that run and starts all, so that they have nothing in memory."""
        self._running.close()
        for place, address in enumerate(self._addresses):
            self._addresses[place] = self._start_node(self._folder / f"node-{place + 1}", address, joins=place > 0)
        self.settle()

        options = {timeout.value: str(self._timeout_s) for timeout in _TIMEOUTS}
        self._flight = self._running.enter_context(
            flight.connect(f"grpc://{self._addresses[0]}", conn_kwargs=options, autocommit=True)
        )
        channel = grpc.insecure_channel(self._addresses[0], [("grpc.enable_http_proxy", 0)])
        self._sql: grpc.UnaryStreamMultiCallable[bytes, Any] = self._running.enter_context(channel).unary_stream(
            "/withy.v1.Query/Sql", None, self._messages.QueryResponse.FromString
        )

    def _start_node(self, folder: Path, address: str, *, joins: bool) -> str:
        command: list[str | Path] = [self._binary, "start", "--listen", address, "--memory", self._memory]
        command += ["--output", "json", "--data-dir", folder, *(["--join", self._addresses[0]] if joins else [])]
        node = self._newest = self._running.enter_context(serve(command, folder.with_suffix(".log"), signal.SIGKILL))
        report = node.wait_for(f"{folder.name} to serve", lambda: line if "\n" in (line := node.printed()) else None)
        return str(json.loads(report)["address"])

    def _output(self, *arguments: str | Path) -> str:
        return run([self._binary, "--output", "json", "--endpoints", ",".join(self._addresses), *arguments])

    def _command(self, *arguments: str | Path) -> Any:
        return json.loads(self._output(*arguments))

    def load(self, table: Table) -> None:
        columns = ", ".join(f"{name} {kind}" for name, kind in table.columns.items())
        flags = ["--key", table.key, "--partition", table.partition, "--columns", columns]
        flags += ["--null", table.null] if table.null else []
        self._command("import", table.file, "--table", table.name, *flags)

    def settle(self) -> None:
        """Waits until the cluster is healthy, and every node leads a group if there are enough."""

        def leading() -> bool | None:
            nodes = self._command("status", "--wait", "--timeout", "120s")["nodes"]
            groups = {json.loads(row)["group"] for row in self._output("partition", "list").splitlines()}
            groups.discard(_REPLICATED_GROUP)
            return sum(node["leaders"] > 0 for node in nodes) >= min(len(nodes), len(groups)) or None

        self._newest.wait_for("the leaders to be spread", leading)

    def query(self, sql: str) -> Rows:
        try:
            with self._flight.cursor() as cursor:
                # The cursor's own `execute` would prepare the statement first, and so plan it twice.
                cursor.adbc_statement.set_sql_query(sql)
                stream, _ = cursor.adbc_statement.execute_query()
                return _rows(pyarrow.RecordBatchReader.from_stream(stream).read_all())
        except (flight.Error, pyarrow.ArrowException, OSError) as error:
            if getattr(error, "status_code", None) == AdbcStatusCode.TIMEOUT or "DeadlineExceeded" in str(error):
                raise TimedOut from None
            raise Failure(str(error)) from None

    def join(self, sql: str, strategy: str) -> Rows:
        request = self._messages.SqlRequest(sql=sql, strategy=strategy.upper(), format="ARROW")
        try:
            parts = list(self._sql(request.SerializeToString(), self._timeout_s))
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise TimedOut from None
            raise Failure(error.details() or error.code().name) from None
        if not parts or not parts[-1].HasField("stats"):
            raise Failure("the result ended without its stats")
        self.last_join = (", ".join(parts[-1].stats.strategies), parts[-1].stats.rows_shuffled)
        return _rows(pyarrow.ipc.open_stream(b"".join(part.arrow for part in parts)).read_all())


_TIMEOUTS = (ConnectionOptions.TIMEOUT_QUERY, ConnectionOptions.TIMEOUT_FETCH)


def _compile(proto: str) -> Any:
    sys.path.insert(0, str(Path(__file__).parents[2] / "proto"))
    return grpc.protos(proto)


def _rows(table: pyarrow.Table) -> Rows:
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))
