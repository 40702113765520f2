"""pgbench on three withy nodes, and on PostgreSQL with two standbys of which any one must sync."""

import argparse
import os
import re
import resource
import signal
import socket
import struct
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from versus_sql.process import (
    Failure,
    PostgresFolder,
    Server,
    address_of,
    free_port,
    notice,
    postgres_programs,
    run,
    serve,
)

_TARGETS = {"tpcb-like": 1.0, "simple-update": 1.0, "select-only": 0.5}
"""withy's rate over that of PostgreSQL when serializable."""
_LEVELS = ("serializable", "read committed")
_IDLE_CONNECTIONS = 1_000
_IDLE_TARGET_MB = 100


def _start_withy(cleanup: ExitStack, binary: Path) -> tuple[Server, str]:
    """Gives the first node, and its address."""
    folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="withy-bench-")))
    nodes: list[tuple[Server, str]] = []

    def start(name: str) -> tuple[Server, str]:
        command: list[str | Path] = [binary, "start", "--listen", "127.0.0.1:0", "--data-dir", name, "--output", "json"]
        command += ["--join", nodes[0][1]] if nodes else []
        node = cleanup.enter_context(serve(command, folder / f"{name}.log", signal.SIGKILL))
        return node, address_of(node)

    for name in ("a", "b", "c"):
        nodes.append(start(name))
    run([binary, "--endpoints", nodes[0][1], "status", "--wait", "--timeout", "120s"])
    return nodes[0]


def _start_postgres(cleanup: ExitStack) -> str:
    """Gives the primary's URL. Its settings are the defaults, but for the standbys."""
    folder = PostgresFolder(cleanup)
    os.environ["PGPASSWORD"] = folder.password
    settings: dict[str, object] = {"synchronous_standby_names": "ANY 1 (*)"}

    def has_standbys(count: int) -> bool | None:
        query = "select count(*) from pg_stat_replication where sync_state = 'quorum'"
        try:
            return int(run([postgres_programs() / "psql", "-XAtc", query, url])) == count or None
        except Failure:
            return None

    port = free_port()
    url = f"postgres://bench@127.0.0.1:{port}/postgres"
    primary = folder.serve("data", port, settings)
    primary.wait_for("PostgreSQL to start", lambda: has_standbys(0))
    for name in ("standby-1", "standby-2"):
        folder.run("pg_basebackup", "--dbname", url, "--pgdata", name, "--write-recovery-conf", "--checkpoint=fast")
        folder.serve(name, free_port(), settings)
    primary.wait_for("the standbys to follow", lambda: has_standbys(2))
    return url


def _idle_cost_mb(node: Server, address: str) -> float:
    host, _, port = address.rpartition(":")
    startup = struct.pack("!i", 3 << 16) + b"user\0bench\0database\0withy\0\0"
    before = node.resident_mb()
    with ExitStack() as connections:
        for _ in range(_IDLE_CONNECTIONS):
            connection = connections.enter_context(socket.create_connection((host, int(port)), timeout=30))
            connection.sendall(struct.pack("!i", len(startup) + 4) + startup)
            received = b""
            while not received.endswith(b"Z\0\0\0\5I"):
                if not (part := connection.recv(4096)):
                    raise Failure(f"a connection was refused: {received!r}")
                received += part
        return node.resident_mb() - before


def _rate(url: str, script: str, level: str, options: argparse.Namespace) -> float:
    """Transactions a second. One that conflicts is run again until the time is up."""
    notice(f"{script}, {level}, on {url}")
    os.environ["PGOPTIONS"] = "-c default_transaction_isolation=" + level.replace(" ", "\\ ")
    flags = f"-b {script} -M prepared -c {options.clients} -j 2 -T {options.seconds} --max-tries 0".split()
    report = run([postgres_programs() / "pgbench", *flags, url])
    if not (rate := re.search(r"^tps = ([\d.]+)", report, re.MULTILINE)):
        raise Failure(f"pgbench gave no rate:\n{report}")
    return float(rate[1])


def _initialize(url: str, scale: int) -> None:
    notice(f"filling {url}")
    run([postgres_programs() / "pgbench", "--initialize", f"--scale={scale}", url])


def main() -> None:
    parser = argparse.ArgumentParser(prog="pgbench.sh", description=__doc__)
    parser.add_argument("--withy", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--scale", type=int, default=10, help="100,000 accounts each")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=int, default=30, help="of each run")
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with ExitStack() as cleanup:
        node, address = _start_withy(cleanup, options.withy.resolve())
        idle_mb = _idle_cost_mb(node, address)
        url = f"postgres://{address}/withy"
        _initialize(url, options.scale)
        ours = {script: _rate(url, script, _LEVELS[0], options) for script in _TARGETS}
    with ExitStack() as cleanup:
        url = _start_postgres(cleanup)
        _initialize(url, options.scale)
        theirs = {script: [_rate(url, script, level, options) for level in _LEVELS] for script in _TARGETS}

    print("| Script | withy | PostgreSQL, serializable | Ratio | Target | PostgreSQL, read committed |")
    print("|---|---|---|---|---|---|")
    for script, target in _TARGETS.items():
        serializable, committed = theirs[script]
        ratio = ours[script] / serializable
        verdict = f"{target:g}, {'met' if ratio >= target else 'missed'}"
        print(f"| {script} | {ours[script]:,.0f} | {serializable:,.0f} | {ratio:.2f} | {verdict} | {committed:,.0f} |")
    print(f"\n{_IDLE_CONNECTIONS:,} idle connections cost {idle_mb:.0f} MB; the target is under {_IDLE_TARGET_MB}.")


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))
