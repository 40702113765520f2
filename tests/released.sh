# Sourced by the scripts that need the last release. Its source and its builds are kept in a cache
# outside the checkout.
# shellcheck shell=bash

RELEASED_COMMIT=7e9019b14da71299d483ae0761f15a27a16ae42b
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
released_cache="${XDG_CACHE_HOME:-$HOME/.cache}/withy-released/$RELEASED_COMMIT"

# Leaves the source in $released_cache/source.
unpack_released() {
    if [ ! -d "$released_cache/source" ]; then
        # It gets its name last, so that a run which is cut off leaves no half of it.
        rm -rf "$released_cache/unpacking"
        mkdir -p "$released_cache/unpacking"
        git -C "$checkout" archive "$RELEASED_COMMIT" | tar -x -C "$released_cache/unpacking"
        mv "$released_cache/unpacking" "$released_cache/source"
    fi
}

# find_released NAME [CARGO_FLAG..] sets $released to the absolute path of the released withy,
# without SQL. That is $WITHY_RELEASED if it is set, and otherwise a build with those flags, which
# is kept as NAME.
find_released() {
    if [ -n "${WITHY_RELEASED:-}" ]; then
        released="$(cd "$(dirname "$WITHY_RELEASED")" && pwd)/$(basename "$WITHY_RELEASED")"
        return
    fi
    released="$released_cache/$1"
    shift
    if [ ! -x "$released" ]; then
        unpack_released
        cargo build --manifest-path "$released_cache/source/Cargo.toml" --target-dir "$released_cache/target" \
            --package withy --release --locked --no-default-features "$@"
        cp "$released_cache/target/release/withy" "$released.new"
        mv "$released.new" "$released"
    fi
}
