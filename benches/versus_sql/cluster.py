"""withy nodes with default settings, unless their memory is given.

Flight SQL runs the queries. Joins go through `Query/Sql`, which can force a strategy and tells what moved.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Callable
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
from versus_sql.process import Failure, Server, TimedOut, address_of, notice, run, serve
from versus_sql.tables import Table

_REPLICATED_GROUP = 2
"""Every node reads its own copy, so who leads it does not matter."""
_RESTING_CPU_S = 0.1
"""What an idle node may use in a second."""
_LONGEST_REST_S = 60


class Cluster:
    def __init__(
        self,
        cleanup: ExitStack,
        binary: Path,
        nodes: int,
        memory: str | None,
        timeout_s: float,
        saved: Path | None = None,
        flags: Callable[[int], list[str]] = lambda _place: [],
    ) -> None:
        """With `saved`, the nodes start from a copy of what `save` left there. `flags` gives those of each node."""
        self._binary = binary
        self._flags = [flags(place) + (["--memory", memory] if memory else []) for place in range(nodes)]
        self._timeout_s = timeout_s
        self._messages = _compile("withy/v1/query.proto")
        self.version = run([binary, "--version"]).strip()
        self.last_join = ("", 0)
        """Its strategies, and the rows that it shuffled."""
        self._folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="withy-bench-")))
        self._running = cleanup.enter_context(ExitStack())
        self._connections = cleanup.enter_context(ExitStack())
        self._nodes: list[Server] = []
        self._addresses: list[str] = []
        if saved:
            _copy(saved, self._folder)
            self._addresses = json.loads((saved / "addresses.json").read_text())
            self._resume()
        else:
            for place in range(nodes):
                join = ["--join", self._addresses[0]] if place else []
                self._addresses.append(address_of(self._launch(place, "127.0.0.1:0", join)))
            self._connect()

    @property
    def endpoints(self) -> str:
        return ",".join(self._addresses)

    @property
    def nodes(self) -> list[Server]:
        return self._nodes

    def leader(self) -> int:
        """The place of the node that leads the hash partitions, which must lie in one group."""
        (name,) = {row["leader"] for row in self.command("partition", "list", "--table", "kv")}
        (address,) = (node["address"] for node in self.command("status")[0]["nodes"] if node["name"] == name)
        return self._addresses.index(address)

    def restart(self) -> None:
        """Stops all nodes with SIGTERM and starts them, so that they have nothing in memory."""
        self._stop()
        self._resume()

    def save(self, folder: Path) -> None:
        """Restarts the nodes, and copies their folders meanwhile."""
        self._stop()
        _copy(self._folder, folder)
        (folder / "addresses.json").write_text(json.dumps(self._addresses))
        self._resume()

    def _stop(self) -> None:
        # A node that stops gives open connections some seconds to end.
        self._connections.close()
        for node in self._nodes:
            node.send(signal.SIGTERM)
        for node in self._nodes:
            node.wait_for_exit()
        self._nodes.clear()
        self._running.close()

    def _resume(self) -> None:
        for place, address in enumerate(self._addresses):
            self._launch(place, address, [])
        for node in self._nodes:
            address_of(node)
        self._connect()

    def send_queries_to(self, place: int) -> None:
        self._connections.close()
        self._connect(place)

    def _connect(self, place: int = 0) -> None:
        self.settle()
        options = {timeout.value: str(self._timeout_s) for timeout in _TIMEOUTS}
        self._flight = self._connections.enter_context(
            flight.connect(f"grpc://{self._addresses[place]}", conn_kwargs=options, autocommit=True)
        )
        channel = grpc.insecure_channel(self._addresses[place], [("grpc.enable_http_proxy", 0)])
        self._sql: grpc.UnaryStreamMultiCallable[bytes, Any] = self._connections.enter_context(channel).unary_stream(
            "/withy.v1.Query/Sql", None, self._messages.QueryResponse.FromString
        )

    def _launch(self, place: int, address: str, flags: list[str]) -> Server:
        folder = self._folder / f"node-{place + 1}"
        command: list[str | Path] = [self._binary, "start", "--listen", address, "--data-dir", folder]
        command += ["--output", "json", *self._flags[place], *flags]
        node = self._running.enter_context(serve(command, folder.with_suffix(".log"), signal.SIGKILL))
        self._nodes.append(node)
        return node

    def command(self, *arguments: str | Path) -> list[Any]:
        """The objects that the command line prints."""
        printed = run([self._binary, "--output", "json", "--endpoints", self.endpoints, *arguments])
        return [json.loads(line) for line in printed.splitlines()]

    def load(self, table: Table) -> None:
        columns = ", ".join(f"{name} {kind}" for name, kind in table.columns.items())
        flags = ["--key", table.key, "--partition", table.partition, "--columns", columns]
        flags += ["--null", table.null] if table.null else []
        self.command("import", table.file, "--table", table.name, *flags)

    def versions(self, table: str) -> list[int]:
        """Those of all its rows, in key order."""
        messages = _compile("withy/v1/kv.proto")
        with grpc.insecure_channel(self._addresses[0], [("grpc.enable_http_proxy", 0)]) as channel:
            scan: grpc.UnaryStreamMultiCallable[bytes, Any]
            scan = channel.unary_stream("/withy.v1.Kv/StreamScan", None, messages.ScanResponse.FromString)
            pages = scan(messages.ScanRequest(table=table).SerializeToString())
            return [row.version for page in pages for row in page.rows]

    def settle(self) -> None:
        """Waits until the cluster is healthy, and every node leads a group if there are enough."""

        def leading() -> bool | None:
            nodes = self.command("status", "--wait", "--timeout", "120s")[0]["nodes"]
            groups = {row["group"] for row in self.command("partition", "list")}
            groups.discard(_REPLICATED_GROUP)
            return sum(node["leaders"] > 0 for node in nodes) >= min(len(nodes), len(groups)) or None

        self._nodes[-1].wait_for("the leaders to be spread", leading)

    def rest(self) -> None:
        """Waits until the nodes are next to idle, so that compactions are not counted in what follows."""
        for _ in range(_LONGEST_REST_S):
            before = [node.cpu_s() for node in self._nodes]
            time.sleep(1)
            if all(node.cpu_s() - cpu_s <= _RESTING_CPU_S for node, cpu_s in zip(self._nodes, before, strict=True)):
                return
        notice(f"the nodes are still busy after {_LONGEST_REST_S} s; going on")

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


def _copy(source: Path, target: Path) -> None:
    run(["cp", "--archive", "--reflink=auto", "--no-target-directory", source, target])
    # Otherwise the copy would be written back during a measurement, and slow its syncs.
    os.sync()


def _compile(proto: str) -> Any:
    sys.path.insert(0, str(Path(__file__).parents[2] / "proto"))
    return grpc.protos(proto)


def _rows(table: pyarrow.Table) -> Rows:
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))
