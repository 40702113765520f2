"""The list of views. SQL creates and drops them."""

from __future__ import annotations

from withy._channel import Method
from withy._columns import column_from
from withy._errors import Refused
from withy._records import View
from withy.aio import _levels
from withy.aio._retry import Caller
from withy.v1 import catalog_pb2

_LIST_VIEWS = Method("Catalog/ListViews", catalog_pb2.ListViewsResponse)


async def list_views(caller: Caller) -> list[View]:
    try:
        await _levels.require(caller, _levels.VIEWS)
    except Refused:
        # A cluster of level 1 has no views, and does not know the call.
        return []
    request = catalog_pb2.ListViewsRequest()
    views: list[View] = []
    while True:
        page = await caller.call(_LIST_VIEWS, request)
        views.extend(map(_view_from, page.views))
        if not page.next_page_token:
            return views
        request.page_token = page.next_page_token


def _view_from(message: catalog_pb2.View) -> View:
    columns = tuple(map(column_from, message.columns))
    sources = tuple(source.name for source in message.sources)
    return View(message.name, message.query, columns, sources, message.files.location or None)
