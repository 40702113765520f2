# Read by the scripts beside this folder, once they have set `root`. It makes the Python environment `venv`, and sets
# WITHY_BINARY if that is not set.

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

export PYTHONPATH="$root/benches" PYTHONPYCACHEPREFIX="$cache/bytecode"
