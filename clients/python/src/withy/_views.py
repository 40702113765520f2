"""The list of views. SQL creates and drops them."""

from __future__ import annotations

from dataclasses import dataclass

from withy import _levels
from withy._channel import Method
from withy._columns import Column, column_from
from withy._errors import Refused
from withy._retry import Caller
from withy.v1 import catalog_pb2

_LIST_VIEWS = Method("Catalog/ListViews", catalog_pb2.ListViewsResponse)


@dataclass(frozen=True)
class View:
    """A stored query, which statements and joins read as they do a table."""

    name: str
    query: str
    """The SELECT as it was written, whatever has been renamed since."""
    columns: tuple[Column, ...]
    sources: tuple[str, ...]
    """The present names of the tables and views that it reads."""
    location: str | None = None
    """For an external table, the file or folder with its rows. `query` is then the statement that made it."""


def list_views(caller: Caller) -> list[View]:
    try:
        _levels.require(caller, _levels.VIEWS)
    except Refused:
        # A cluster of level 1 has no views, and does not know the call.
        return []
    request = catalog_pb2.ListViewsRequest()
    views: list[View] = []
    while True:
        page = caller.call(_LIST_VIEWS, request)
        views.extend(map(_view_from, page.views))
        if not page.next_page_token:
            return views
        request.page_token = page.next_page_token


def _view_from(message: catalog_pb2.View) -> View:
    columns = tuple(map(column_from, message.columns))
    sources = tuple(source.name for source in message.sources)
    return View(message.name, message.query, columns, sources, message.files.location or None)
