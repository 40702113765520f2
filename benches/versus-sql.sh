#!/bin/sh
# Measures joins, TPC-H or an import on withy, PostgreSQL and DuckDB, and prints Markdown tables.
#
# It needs Linux, Python 3.11 or later, and PostgreSQL (Debian: apt-get install postgresql); the rest comes from PyPI.
# It builds a release of withy unless WITHY_BINARY names one. With WITHY_DATA set to a folder that holds nycflights13,
# it joins flights and planes too. The status is 0 only if every answer came in time, and equals DuckDB's.
# See --help for the flags.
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

if [ -z "${WITHY_BINARY:-}" ]; then
    target=${CARGO_TARGET_DIR:-$root/target}
    cargo build --release --manifest-path "$root/Cargo.toml" --target-dir "$target" -p withy
    WITHY_BINARY=$target/release/withy
fi

export PYTHONPATH="$root/benches" PYTHONPYCACHEPREFIX="$cache/bytecode"
exec "$venv/bin/python" -m versus_sql --withy "$WITHY_BINARY" --tpch-packages "$venv/tpch" "$@"
