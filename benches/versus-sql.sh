#!/bin/sh
# Measures SQL or an import on withy, PostgreSQL and DuckDB, and prints Markdown tables.
#
# It needs Linux, Python 3.11 or later, and PostgreSQL (Debian: apt-get install postgresql); the rest comes from PyPI.
# It builds a release of withy unless WITHY_BINARY names one, and of the example sql_load unless WITHY_SQL_LOAD does.
# With WITHY_DATA set to a folder that holds nycflights13, it queries the flights too. The status is 0 only if every
# answer came in time and equals DuckDB's, and the writes kept their rate. A missed target only shows in the tables.
# TMPDIR must be on a real disk for syncs to cost anything. See --help for the flags.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
. "$root/benches/versus_sql/setup.sh"
if [ -z "${WITHY_SQL_LOAD:-}" ]; then
    build -p withy-benches --all-features --example sql_load
    WITHY_SQL_LOAD=$target/release/examples/sql_load
fi

exec "$venv/bin/python" -m versus_sql --withy "$WITHY_BINARY" --sql-load "$WITHY_SQL_LOAD" \
    --tpch-packages "$venv/tpch" "$@"
