#!/bin/sh
# Builds a release of withy and the benchmark named first, and runs that with the other arguments.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
name=$1
shift
build() {
    cargo build --release --manifest-path "$root/Cargo.toml" --target-dir "$target" "$@"
}

# Built together, the example's dependencies would add their features to the binary that is measured.
build -p withy
build -p withy-benches --all-features --example "$name"
exec "$target/release/examples/$name" --withy "$target/release/withy" "$@"
