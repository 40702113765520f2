"""Generates `withy.v1` from the .proto files for a wheel, and puts those files into a source archive."""

from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Messages(BuildHookInterface[Any]):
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

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self.target_name != "sdist":
            self.folder.cleanup()
