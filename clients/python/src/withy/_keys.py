"""The header `withy-keys`, in which a call names the keys that it gives values for.

A key's values go by position, so once the key has other columns they would name another row. A node refuses a call
whose header names an earlier key.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from withy._channel import Headers
from withy.v1 import catalog_pb2

# The id of `kv`, whose key never changes.
_KV = 1


@dataclass(frozen=True, order=True)
class KeyVersion:
    """Which columns a table's key has. Renames, new types and a new partitioning leave it as it is."""

    origin: int
    """The id that the table was created with."""
    version: int

    @classmethod
    def of(cls, definition: catalog_pb2.Table) -> KeyVersion:
        return cls(definition.lineage.origin or definition.id, definition.lineage.key_version)


def keys_header(keys: Iterable[KeyVersion]) -> Headers:
    items = [f"{key.origin}:{key.version}" for key in sorted(set(keys)) if key.origin != _KV]
    return (("withy-keys", ",".join(items)),) if items else ()
