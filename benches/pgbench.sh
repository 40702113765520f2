#!/bin/sh
# Runs pgbench on three withy nodes and on PostgreSQL with two standbys, and prints a Markdown table.
#
# It needs Linux, Python 3.11 or later, and PostgreSQL (Debian: apt-get install postgresql). It builds a release of withy
# unless WITHY_BINARY names one. TMPDIR must be on a real disk for syncs to cost anything. See --help for the flags.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
if [ -z "${WITHY_BINARY:-}" ]; then
    target=${CARGO_TARGET_DIR:-$root/target}
    cargo build --release --manifest-path "$root/Cargo.toml" --target-dir "$target" -p withy
    WITHY_BINARY=$target/release/withy
fi
PYTHONPATH="$root/benches" exec python3 -B -m versus_sql.pgbench --withy "$WITHY_BINARY" "$@"
