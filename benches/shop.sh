#!/bin/sh
# Measures indexes on expressions, filters on JSON, and reloads, and prints a Markdown table.
#
# It needs Linux, Python 3.11 or later and PostgreSQL's server; the rest comes from PyPI. It builds a release of withy
# unless WITHY_BINARY names one. The status is 0 only if every answer is right. See --help for the flags.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
. "$root/benches/versus_sql/setup.sh"
exec "$venv/bin/python" -m versus_sql.shop --withy "$WITHY_BINARY" "$@"
