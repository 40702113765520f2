import pytest

import withy

from nodes import PATIENCE_S, Cluster


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Shared, so it must be left whole."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def client(cluster):
    with withy.Client(cluster.addresses, timeout=PATIENCE_S) as client:
        yield client


@pytest.fixture
def own_cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def name(request):
    """Of a table or a key that no other test has."""
    return "".join(letter if letter.isalnum() else "_" for letter in request.node.name.lower())


@pytest.fixture
def accounts(client, name):
    table = client.create_table(name, {"id": "int", "owner": "text", "balance": "int"}, key="id")
    table.batch_write(withy.Put({"id": id, "owner": owner, "balance": 100}) for id, owner in [(1, "ada"), (2, "bo")])
    return table


@pytest.fixture(scope="session")
def shop(client):
    """Customer 3 has no sale, sale 13 has no customer, and sale 14 has one who is unknown."""
    customers = client.create_table("customers", {"id": "int", "name": "text"}, key="id")
    customers.batch_write(withy.Put({"id": id, "name": name}) for id, name in [(1, "Ada"), (2, "Bo"), (3, "Cy")])
    sales = client.create_table("sales", {"id": "int", "customer": "int", "price": "decimal(8,2)"}, key="id")
    rows = [(10, 1, "1.50"), (11, 1, "2.25"), (12, 2, "4.00"), (13, None, "8.00"), (14, 9, "16.00")]
    sales.batch_write(withy.Put({"id": id, "customer": customer, "price": price}) for id, customer, price in rows)
