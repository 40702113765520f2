#!/usr/bin/env bash
# Upgrades clusters of the last release to this checkout, node by node and under checked load.
# docs/testing.md has more.
#
# It builds the release unless WITHY_RELEASED names its binary, and installs the released Python
# client unless WITHY_RELEASED_PYTHON names, by its absolute path, a Python that has it. Arguments
# go to `cargo test`.
set -euo pipefail
# shellcheck source=tests/released.sh
source "$(dirname "$0")/released.sh"

find_released withy
export WITHY_RELEASED="$released"

if [ -z "${WITHY_RELEASED_PYTHON:-}" ]; then
    venv="$released_cache/venv"
    if [ ! -e "$venv/complete" ]; then
        unpack_released
        python3 -m venv --clear "$venv"
        client="$released_cache/source/clients/python"
        "$venv/bin/pip" install --quiet --constraint "$client/requirements.txt" "$client"
        touch "$venv/complete"
    fi
    export WITHY_RELEASED_PYTHON="$venv/bin/python"
fi

cd "$checkout"
cargo test --workspace --test cluster "$@" chaos::upgrade -- --ignored --nocapture --test-threads 1
