"""Lookups through an index."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from withy._channel import Method
from withy._errors import IndexNotFound, IndexNotReady
from withy._records import Page
from withy._values import Row
from withy.aio import _runtime
from withy.aio._retry import Caller
from withy.aio._scan import ScanOptions, Source
from withy.v1 import catalog_pb2

if TYPE_CHECKING:
    from typing_extensions import Unpack

GET_INDEX = Method("Catalog/GetIndex", catalog_pb2.Index)
_POLL_S = 0.1


class Index:
    """One index, from `Client.index` or `Table.create_index`."""

    def __init__(self, caller: Caller, definition: catalog_pb2.Index) -> None:
        self._source = Source(caller, "", definition.name)
        self.name: str = definition.name
        self.table: str = definition.table
        self.columns: tuple[str, ...] = tuple(definition.columns)
        """Each is a column's name, or an expression in SQL."""
        self.unique: bool = definition.unique
        self.where: str | None = definition.condition or None
        """For a partial index, the condition in SQL that its rows meet."""

    def find(self, **options: Unpack[ScanOptions]) -> AsyncIterator[Row]:
        """Reads rows in the index's order.

        Unless it reads a snapshot, a row whose indexed values change meanwhile may be missed or come twice.
        """
        return self._source.rows(options)

    async def page(self, **options: Unpack[ScanOptions]) -> Page:
        """Reads up to `limit` rows as `find` does, with a cursor for `after`. It may lie among rows of one term."""
        return await self._source.page(options)

    async def count(self, **options: Unpack[ScanOptions]) -> int:
        """Counts the rows that `find` would return."""
        return await self._source.count(options)

    async def wait(self, timeout: float | None = None) -> None:
        """Returns once it is built. Raises what the build failed with, or `IndexNotReady` after `timeout` seconds."""
        began = time.monotonic()
        request = catalog_pb2.GetIndexRequest(name=self.name)
        while (state := (await self._source.caller.call(GET_INDEX, request)).state) != "ready":
            if state == "dropping":
                raise IndexNotFound(f"index {self.name} was dropped")
            if timeout is not None and time.monotonic() - began >= timeout:
                raise IndexNotReady(f"index {self.name} is still being built after {timeout:g} s")
            await _runtime.sleep(_POLL_S)

    def __repr__(self) -> str:
        return f"<withy.Index {self.name!r} of {self.table!r}>"
