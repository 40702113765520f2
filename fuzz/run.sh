#!/usr/bin/env bash
# Runs each named fuzz target, or all, for SECONDS. It needs cargo-fuzz, jq and a C++ compiler, and works on stable Rust.
# usage: fuzz/run.sh SECONDS [TARGET..]
set -euo pipefail
cd "$(dirname "$0")"
seconds=$1
shift

# The same versions as the product has.
cp ../Cargo.lock .
mkdir -p corpus/{manifests,syntax}
jq -c .contents ../tests/fixtures/0.1.0/saved/backup/manifest.json > corpus/manifests/seed
number=0
for text in "id int not null default 7, \"a b\" decimal(9,2), t timestamp default now(), u text default 'x'" \
    'hash:a,b' 'g >= 2024-01-31T09:30:00.5+01:00' 'd is not null' '{"id": 1, "i": [1.5e3, null]}' \
    '0f8fad5b-d9cb-469f-a165-70867728950e' '2024-02-29 23:59:59'; do
    printf %s "$text" > "corpus/syntax/seed-$((number += 1))"
done

targets=${*:-$(cargo fuzz list --fuzz-dir .)}
for target in $targets; do
    # The project has no unsafe code for a sanitizer to watch.
    cargo fuzz run --fuzz-dir . --sanitizer none "$target" -- -max_total_time="$seconds"
done
