"""Which rows to read, and the pages of a scan or a find. Each page is a request, so a failover loses no place."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import TypedDict

from withy._channel import Method
from withy._errors import InvalidArgument
from withy._records import Page
from withy._values import Filter, Key, Row, compact_rows, encode, encode_filters, encode_values, listed
from withy.aio._retry import Caller
from withy.aio._snapshot import Snapshot
from withy.v1 import kv_pb2

_SCAN = Method("Kv/Scan", kv_pb2.ScanResponse)
_FIND = Method("Kv/Find", kv_pb2.ScanResponse)
_PAGE_ROWS = 1_000
_MOST_PAGE_ROWS = 10_000


class ScanOptions(TypedDict, total=False):
    """The keywords of `scan`, `find`, `page` and `count`. The first four are over the key's columns, or the index's."""

    equal: Key
    """Whole values of leading columns."""
    prefix: str | bytes
    """The start of the next column."""
    start: Key
    """The lowest values, included, of the columns after `equal`."""
    stop: Key
    """The values of the columns after `equal` that rows stay below."""
    where: Sequence[Filter]
    """All must hold."""
    columns: Sequence[str]
    """By default, all but `_id`."""
    reverse: bool
    """From the highest key down. `start` and `stop` keep their meaning."""
    unordered: bool
    """Any order will do, which is faster on a hash table."""
    limit: int | None
    after: str | None
    """The `cursor` of a `Page` to go on from. All else but `limit` and `page_size` must be as it was then."""
    page_size: int
    snapshot: Snapshot | None


@dataclass(frozen=True)
class Source:
    """A table, or one of its indexes."""

    caller: Caller
    table: str
    """Empty for an index, which stays good when its table is renamed."""
    index: str | None = None

    def rows(self, options: ScanOptions) -> AsyncIterator[Row]:
        pages = self._pages(self._request(options, count_only=False), options)
        return (row async for page in pages for row in compact_rows(page.rows, list(page.column_names)))

    async def page(self, options: ScanOptions) -> Page:
        if options.get("limit") == 0:
            raise InvalidArgument("the limit of a page must be 1 or more")
        request = self._request(options, count_only=False)
        rows: list[Row] = []
        cursor = ""
        async for page in self._pages(request, options):
            rows.extend(compact_rows(page.rows, list(page.column_names)))
            cursor = page.next_page_token
        if cursor:
            # One more page tells whether a row is left, unless filters pass so few that it ends with none.
            request.page_token = cursor
            request.page_size = 1
            beyond = await self._fetch(request)
            if not beyond.rows:
                cursor = beyond.next_page_token
        return Page(rows, cursor or None)

    async def count(self, options: ScanOptions) -> int:
        return sum([page.count async for page in self._pages(self._request(options, count_only=True), options)])

    def _request(self, options: ScanOptions, *, count_only: bool) -> kv_pb2.ScanRequest:
        if unknown := options.keys() - ScanOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if (options.get("limit") or 0) < 0 or options.get("page_size", 1) < 1:
            raise InvalidArgument("limit must be 0 or more, and page_size 1 or more")
        snapshot = options.get("snapshot")
        request = kv_pb2.ScanRequest(
            table=self.table,
            equal=encode_values(options.get("equal", ())),
            prefix=encode(options["prefix"]) if "prefix" in options else None,
            to=encode_values(options.get("stop", ())),
            filters=encode_filters(options.get("where", ())),
            columns=listed(options.get("columns", ())),
            reverse=options.get("reverse", False),
            unordered=options.get("unordered", False),
            page_token=options.get("after") or "",
            count_only=count_only,
            compact=True,
            snapshot=snapshot.id if snapshot else "",
            max_staleness=None if snapshot else self.caller.max_staleness,
        )
        # The name of this field is a keyword of Python.
        getattr(request, "from").extend(encode_values(options.get("start", ())))
        return request

    async def _pages(self, request: kv_pb2.ScanRequest, options: ScanOptions) -> AsyncIterator[kv_pb2.ScanResponse]:
        """It holds `options` to the end, and so their snapshot."""
        limit = options.get("limit")
        left = 2**63 if limit is None else limit
        while left > 0:
            request.page_size = min(options.get("page_size", _PAGE_ROWS), _MOST_PAGE_ROWS, left)
            page = await self._fetch(request)
            page.count = min(page.count, left)
            del page.rows[page.count :]
            left -= page.count
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def _fetch(self, request: kv_pb2.ScanRequest) -> kv_pb2.ScanResponse:
        if self.index is None:
            return await self.caller.read(_SCAN, request)
        return await self.caller.read(_FIND, kv_pb2.FindRequest(index=self.index, scan=request))
