#!/bin/sh
# Measures Parquet files, reads from any replica, and queries beside a slow node, and prints a Markdown table.
#
# It needs Linux and Python 3.11 or later; the rest comes from PyPI. It builds a release of withy unless WITHY_BINARY
# names one. The status is 0 only if every answer equals DuckDB's. See --help for the flags.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
. "$root/benches/versus_sql/setup.sh"
exec "$venv/bin/python" -m versus_sql.spread --withy "$WITHY_BINARY" --tpch-packages "$venv/tpch" "$@"
