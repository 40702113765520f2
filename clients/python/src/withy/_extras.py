"""Optional dependencies, which are imported when first needed."""

import importlib
from types import ModuleType


def extra(module: str, name: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as cause:
        raise ImportError(f"this needs {module}; install withy with its extra, as withy[{name}]") from cause
