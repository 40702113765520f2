#!/bin/sh
# Installs the drivers that the tests of PostgreSQL's protocol use, into the folder that is named.
# It needs Python, Node.js, a JDK, and Debian's libpostgresql-jdbc-java.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
folder=$1
wanted=$(cat "$0" "$here/requirements.txt" "$here/rust/Cargo.lock" "$here/rust/src/main.rs" | cksum)
[ "$(cat "$folder/complete" 2>/dev/null)" = "$wanted" ] && exit 0
mkdir -p "$folder"
python3 -m venv --clear "$folder/venv"
"$folder/venv/bin/pip" install --quiet --no-compile -r "$here/requirements.txt"
npm install --silent --no-package-lock --prefix "$folder" pg@8
cp /usr/share/java/postgresql.jar "$folder"
cargo build --quiet --locked --manifest-path "$here/rust/Cargo.toml" --target-dir "$folder/target"
cp "$folder/target/debug/tokio-postgres-check" "$folder"
echo "$wanted" >"$folder/complete"
