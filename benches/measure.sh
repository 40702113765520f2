#!/bin/sh
# Builds a release of withy and the benchmark named first, and runs that with the other arguments.
# If WITHY_BINARY names a withy, that one is measured, and only the benchmark is built.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
name=$1
shift
build() {
    cargo build --release --manifest-path "$root/Cargo.toml" --target-dir "$target" "$@"
}

# Built together, the example's dependencies would add their features to the binary that is measured.
if [ -z "${WITHY_BINARY:-}" ]; then
    build -p withy
    WITHY_BINARY=$target/release/withy
fi
build -p withy-benches --all-features --example "$name"
exec "$target/release/examples/$name" --withy "$WITHY_BINARY" "$@"
