#!/usr/bin/env bash
# Lints all Python, then builds the wheel, checks its types, and tests it against real nodes.
# It needs Python 3.11 or later, and writes nothing into the checkout.
set -euo pipefail

if [ $# -eq 0 ] || [ ! -f "$1" ] || [ ! -x "$1" ]; then
    echo "usage: $0 WITHY_BINARY [PYTEST_ARGUMENT..]" >&2
    exit 2
fi
WITHY_BINARY="$(cd "$(dirname "$1")" && pwd)/$(basename "$1")"
shift
export WITHY_BINARY
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
bench="$root/benches/versus_sql"
cache="${XDG_CACHE_HOME:-$HOME/.cache}/withy-python"
export PYTHONPYCACHEPREFIX="$cache/bytecode"

venv="$cache/venv-$({ python3 -VV; cat "$here/requirements.txt" "$bench/requirements.txt"; } | cksum | cut -d' ' -f1)"
if [ ! -e "$venv/complete" ]; then
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --no-compile -r "$here/requirements.txt" -r "$bench/requirements.txt"
    touch "$venv/complete"
fi

cd "$root"
"$venv/bin/ruff" check --no-cache .
"$venv/bin/ruff" format --no-cache --check .

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# The wheel is built from the source archive, which shows that the archive is whole.
"$venv/bin/python" -m build --no-isolation --outdir dist "$here" >build.log 2>&1 || { cat build.log >&2; exit 1; }
wheel=$(echo dist/*.whl)
# The dry run checks what the wheel requires. It is installed apart, since checkouts share the venv.
"$venv/bin/pip" install --quiet --no-index --dry-run "${wheel}[pandas]"
"$venv/bin/pip" install --quiet --no-index --no-deps --no-compile --target site "$wheel"

# The source is checked as installed, where the generated messages lie beside it.
mypy=("$venv/bin/mypy" --strict --config-file "$here/pyproject.toml")
"${mypy[@]}" --cache-dir "$cache/mypy" site/withy "$here/hatch_build.py" "$here/tests/typed_use.py"
"${mypy[@]}" --cache-dir "$cache/mypy-bench" "$bench" "$root/benches/charts.py" "$root/.ci/structure.py"

PYTHONPATH="$work/site" "$venv/bin/pytest" --quiet -p no:cacheprovider --basetemp "$work/data" "$here/tests" "$@"
