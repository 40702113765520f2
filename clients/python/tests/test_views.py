"""Listing and reading views."""

import withy
from withy.v1 import catalog_pb2, cluster_pb2

from scripted import Scripted


def test_a_view_is_listed_and_read_and_follows_renames(client, accounts, name):
    view_name = f"{name}_view"
    client.execute(f"create view {view_name} as select id, owner from {name} where id > 1")
    accounts.rename(f"{name}_2")
    accounts.rename_column("owner", "holder")
    (view,) = (view for view in client.views() if view.name == view_name)
    assert [(column.name, column.type) for column in view.columns] == [("id", "int"), ("owner", "text")]
    assert view.sources == (accounts.name,)
    assert "id > 1" in view.query
    assert list(client.sql(f"select * from {view_name}")) == [{"id": 2, "owner": "bo"}]
    joined = client.join(view_name, accounts.name, on="id", columns=["owner", "balance"])
    assert list(joined) == [{"owner": "bo", "balance": 100}]
    client.execute(f"drop view {view_name}")
    assert view not in client.views()


def test_scripted_views_come_in_pages():
    pages = {"": {"views": [{"name": "a"}], "next_page_token": "more"}, "more": {"views": [{"name": "b"}]}}

    def list_views(body, _):
        return catalog_pb2.ListViewsResponse(**pages[catalog_pb2.ListViewsRequest.FromString(body).page_token])

    with Scripted({"Catalog/ListViews": list_views}) as node, withy.Client(node.address) as client:
        assert [view.name for view in client.views()] == ["a", "b"]


def test_scripted_level_1_has_no_views():
    with Scripted({"Cluster/GetStatus": lambda *_: cluster_pb2.Status()}) as node, withy.Client(node.address) as client:
        assert client.views() == []
