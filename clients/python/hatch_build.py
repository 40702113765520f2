"""Generates two parts of a wheel: `withy.v1` from the .proto files, and `withy._sync` from `withy.aio`.

The second is the technique known as unasync. It keeps every line in its place, so a line number in a traceback of the
blocking client is good for the source. A source archive gets the .proto files instead.
"""

import re
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_BLOCKING_NAMES = {
    "AsyncGenerator": "Generator",
    "AsyncIterator": "Iterator",
    "StopAsyncIteration": "StopIteration",
    "__aenter__": "__enter__",
    "__aexit__": "__exit__",
    "__aiter__": "__iter__",
    "__anext__": "__next__",
    "aclosing": "closing",
    "aio": "_sync",
    "anext": "next",
}
_TOKEN = re.compile(
    r"""
    (?P<prose> \#[^\n]* | "{3}.*?"{3} | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' )
    | (?P<keyword> (?:async|await)[ ] )
    | Awaitable\[ (?P<awaited>\w+) \]
    | \w+
    """,
    re.VERBOSE | re.DOTALL,
)


def blocking(source: str) -> str:
    """A module of `withy.aio`, as the blocking client has it."""

    def replace(token: re.Match[str]) -> str:
        return "" if token["keyword"] else token["awaited"] or _BLOCKING_NAMES.get(token[0], token[0])

    return _TOKEN.sub(replace, source)


class Generated(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        protos = root / "proto" if (root / "proto").is_dir() else root.parents[1] / "proto"
        if self.target_name == "sdist":
            build_data["force_include"][str(protos / "withy/v1")] = "proto/withy/v1"
            return
        self.folder = TemporaryDirectory()
        out = Path(self.folder.name)
        flags = [f"-I{protos}", f"-I{files('grpc_tools') / '_proto'}", f"--python_out={out}", f"--pyi_out={out}"]
        if protoc.main(["protoc", *flags, *map(str, sorted(protos.glob("withy/v1/*.proto")))]) != 0:
            raise RuntimeError(f"protoc could not compile the files in {protos}")
        (out / "withy/v1/__init__.py").write_text('"""The messages of the gRPC API."""\n')
        build_data["force_include"][str(out / "withy/v1")] = "withy/v1"
        for module in sorted((root / "src/withy/aio").glob("*.py")):
            if not (root / "src/withy/_sync" / module.name).exists():
                (out / module.name).write_text(blocking(module.read_text("utf-8")), "utf-8")
                build_data["force_include"][str(out / module.name)] = f"withy/_sync/{module.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self.target_name != "sdist":
            self.folder.cleanup()
