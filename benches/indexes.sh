#!/bin/sh
# Measures what indexes cost and save on withy nodes on this machine, and prints a Markdown table.
#
# TMPDIR must be on a real disk for syncs to cost anything. See --help for the flags.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
build() {
    cargo build --release --manifest-path "$root/Cargo.toml" --target-dir "$target" "$@"
}

# Built together, the example's dependencies would add their features to the binary that is measured.
build -p withy
build -p withy-benches --example indexes
exec "$target/release/examples/indexes" --withy "$target/release/withy" "$@"
