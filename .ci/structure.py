"""Checks the structure of every crate. CONTRIBUTING.md gives the reasons.

1. No import cycle joins two top-level modules of a crate.
2. A type's own methods stand in one file.

It reads the source as text, so it needs no build. Name crates to check only those.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parent.parent
# Unit tests and fuzz targets may reach anything, and nothing imports them.
EXEMPT = {"tests", "fuzz"}
# Stands for the items that `lib.rs` or `main.rs` defines itself.
CRATE_ROOT = "(the crate's root)"

NOT_CODE = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | \bb?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])'""",
    re.VERBOSE | re.DOTALL,
)
INLINE_TESTS = re.compile(r"^#\[cfg\(test\)\]\nmod \w+ \{\n.*?^\}", re.MULTILINE | re.DOTALL)
RELATIVE_PATH = re.compile(r"\b(crate::|(?:super::)+)")
INHERENT_IMPL = re.compile(r"^impl(?:<[^{]*?>)? (?:\w+::)*(\w+)(?:<[^{]*>)?\s*(?:where[^{]*)?\{", re.MULTILINE)
DEFINITION = re.compile(r"^(?:pub(?:\([\w ]+\))? )?(?:struct|enum) (\w+)", re.MULTILINE)


def code_of(file: Path) -> str:
    """The file without comments, literals and its inline tests."""
    return INLINE_TESTS.sub("", NOT_CODE.sub(" ", file.read_text()))


def first_names(tree: str) -> Iterator[str]:
    """The first segment of each path in the `a::b` or `{a::b, c::{d, e}}` that `tree` starts with."""
    depth = 0
    starts_path = True
    for token in re.finditer(r"\w+|[{},*]", tree):
        text = token.group()
        if text == "{":
            depth += 1
        elif text == "}":
            depth -= 1
        elif text == ",":
            starts_path = depth == 1
        elif starts_path:
            yield text
            starts_path = False
        if depth == 0:
            return


def owners(root: str) -> dict[str, str]:
    """For each name that the crate's root declares or imports, the top-level module that it comes from."""
    modules = {name: name for name in re.findall(r"\bmod (\w+);", root)}
    names = dict(modules)
    for module, tree in re.findall(r"\buse (?:self::|crate::)?(\w+)(::[^;]+);", root):
        for name in re.findall(r"\w+", tree):
            names.setdefault(name, modules.get(module, f"the crate {module}"))
    return names


def imports(source: Path) -> dict[str, dict[str, Path]]:
    """For each top-level module, those that it uses, each with a file that does."""
    root_file = source / "lib.rs" if (source / "lib.rs").exists() else source / "main.rs"
    root = code_of(root_file)
    names = owners(root)
    graph: dict[str, dict[str, Path]] = defaultdict(dict)
    for module in set(re.findall(r"\b(\w+)::", re.sub(r"\buse [^;]+;", "", root))):
        if names.get(module) == module:
            graph[CRATE_ROOT][module] = root_file
    for file in sorted(source.rglob("*.rs")):
        path = [part for part in file.relative_to(source).with_suffix("").parts if part != "mod"]
        if file == root_file or EXEMPT & set(path):
            continue
        code = code_of(file)
        for match in RELATIVE_PATH.finditer(code):
            if match.group() != "crate::" and match.group().count("super") < len(path):
                continue
            for name in first_names(code[match.end() :]):
                used = names.get(name, CRATE_ROOT)
                if used != path[0]:
                    graph[path[0]].setdefault(used, file)
    return graph


def cycles(source: Path) -> Iterator[str]:
    graph = imports(source)
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            cycle = error.args[1][::-1]
            # Taking the cycle out lets the next one show.
            steps = [f"{graph[user].pop(used).relative_to(source)} uses {used}" for user, used in pairwise(cycle)]
            yield f"an import cycle: {', '.join(steps)}"


def spread_methods(source: Path) -> Iterator[str]:
    code = {file: code_of(file) for file in sorted(source.rglob("*.rs"))}
    defined = {file: set(DEFINITION.findall(text)) for file, text in code.items()}
    extended = {file: set(INHERENT_IMPL.findall(text)) for file, text in code.items()}
    for file, names in extended.items():
        # A type that a macro or a build script defines is at home wherever its methods are, if that is one file.
        for name in sorted(names - defined[file]):
            for other in code:
                if other != file and name in defined[other] | extended[other]:
                    yield f"{file.relative_to(source)} and {other.relative_to(source)} both have parts of {name}"
                    break


def main() -> int:
    crates = sys.argv[1:] or tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]
    faults = [
        f"{crate}: {fault}"
        for crate in crates
        for check in (cycles, spread_methods)
        for fault in check(ROOT / crate / "src")
    ]
    print(
        "\n".join(faults) or "No import cycle joins two top-level modules, and each type's methods stand in one file."
    )
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
