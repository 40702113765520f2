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
package=$root/benches/versus_sql
cache=${XDG_CACHE_HOME:-$HOME/.cache}/withy-python

venv=$cache/versus-sql-$({ python3 -VV; cat "$package"/*.txt; } | cksum | cut -d' ' -f1)
if [ ! -e "$venv/complete" ]; then
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --no-compile --requirement "$package/requirements.txt" >&2
    "$venv/bin/pip" install --quiet --no-compile --target "$venv/tpch" --requirement "$package/tpch.txt" >&2
    touch "$venv/complete"
fi

target=${CARGO_TARGET_DIR:-$root/target}
build() {
    cargo build --release --manifest-path "$root/Cargo.toml" --target-dir "$target" "$@"
}
if [ -z "${WITHY_BINARY:-}" ]; then
    build -p withy
    WITHY_BINARY=$target/release/withy
fi
if [ -z "${WITHY_SQL_LOAD:-}" ]; then
    build -p withy-benches --all-features --example sql_load
    WITHY_SQL_LOAD=$target/release/examples/sql_load
fi

export PYTHONPATH="$root/benches" PYTHONPYCACHEPREFIX="$cache/bytecode"
exec "$venv/bin/python" -m versus_sql --withy "$WITHY_BINARY" --sql-load "$WITHY_SQL_LOAD" \
    --tpch-packages "$venv/tpch" "$@"
