"""Listing and cancelling statements, and their timeouts."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import withy
from withy.v1 import catalog_pb2
from withy.v1.cluster_pb2 import Status
from withy.v1.query_pb2 import ListQueriesResponse, QueryInfo

from nodes import PATIENCE_S
from scripted import Scripted

ENDLESS = "select max(value % 7) from generate_series(1, 1000000000000)"


def listed(client, word):
    """Waits for the running statement that has `word`."""
    deadline = time.monotonic() + PATIENCE_S
    while not (found := [it for it in client.queries().running if word in it.text]):
        assert time.monotonic() < deadline, f"no statement has {word}"
        time.sleep(0.02)
    return found[0]


def test_a_statement_is_listed_and_cancelled(client, name):
    text = f"{ENDLESS} as {name}"
    with ThreadPoolExecutor() as pool:
        result = pool.submit(list, client.sql(text, statement_timeout=PATIENCE_S))
        query = listed(client, name)
        client.cancel_query(query.id)
        assert isinstance(result.exception(PATIENCE_S / 2), withy.QueryCancelled)
    assert (query.text, query.token) == (text, None)
    assert query.client.startswith("127.0.0.1:")


def test_an_id_that_is_not_running_is_not_found(client):
    with pytest.raises(withy.QueryNotFound):
        client.cancel_query("000000000000")


def test_a_cancelled_transaction_is_rolled_back_and_not_run_again(client, accounts, name):
    attempts = []

    def work(tx):
        tx.execute(f"update {name} set balance = 0 where id = 1")
        attempts.append(tx)
        tx.sql(f"{ENDLESS} as in_transaction", statement_timeout=PATIENCE_S)

    with ThreadPoolExecutor() as pool:
        result = pool.submit(client.transact, work)
        client.cancel_query(listed(client, "as in_transaction").id)
        assert isinstance(result.exception(PATIENCE_S / 2), withy.QueryCancelled)
    assert (len(attempts), accounts.get(1)["balance"]) == (1, 100)


def test_a_statement_timeout_ends_each_kind_of_statement(client, accounts, name):
    write = f"update {name} set balance = ({ENDLESS}) returning id"
    for run in [
        lambda: list(client.sql(ENDLESS, statement_timeout=0.1)),
        lambda: client.sql(ENDLESS, statement_timeout=timedelta(milliseconds=100)).to_arrow(),
        lambda: client.execute(write, statement_timeout=0.1),
        lambda: client.returning(write, statement_timeout=0.1),
        lambda: client.transact(lambda tx: tx.sql(ENDLESS, statement_timeout=0.1)),
        lambda: client.transact(lambda tx: tx.execute(write, statement_timeout=0.1)),
        lambda: client.transact(lambda tx: [tx.execute("set local statement_timeout = 100"), tx.sql(ENDLESS)]),
    ]:
        with pytest.raises(withy.QueryCancelled):
            run()
    assert [row["balance"] for row in accounts.scan()] == [100, 100]


def test_a_statement_timeout_is_checked(client):
    for timeout in (-1, 1e-9, float("nan"), float("inf"), "1s"):
        with pytest.raises(withy.InvalidArgument, match="statement_timeout"):
            client.sql("select 1", statement_timeout=timeout)
    for timeout in (0, timedelta(days=36_525)):
        assert list(client.sql("select 1 as n", statement_timeout=timeout)) == [{"n": 1}]


def test_every_field_of_a_listing_is_read():
    same = {"id": "i", "text": "t", "client": "c", "node": "n", "state": "s", "memory_bytes": 9}
    reply = ListQueriesResponse(
        running=[QueryInfo(**same, token="app", waits_for="a row", age_ms=1_500)],
        slowest=[QueryInfo(**same)],
        unreachable=["n3"],
    )
    with Scripted({"Query/ListQueries": lambda *_: reply}) as node, withy.Client(node.address) as client:
        assert client.queries() == withy.Queries(
            running=[withy.QueryInfo(**same, token="app", waits_for="a row", age=timedelta(seconds=1.5))],
            slowest=[withy.QueryInfo(**same, token=None, waits_for=None, age=timedelta(0))],
            unreachable=["n3"],
        )


def test_a_cluster_of_level_1_is_sent_nothing_that_it_would_ignore():
    answers = {
        "Cluster/GetStatus": lambda *_: Status(level=1),
        "Catalog/GetTable": lambda *_: catalog_pb2.Table(name="t"),
    }
    with Scripted(answers) as node, withy.Client(node.address) as client:
        for call in [
            client.queries,
            client.purge,
            lambda: client.cancel_query("000000000000"),
            lambda: list(client.sql("select 1", statement_timeout=1)),
            lambda: client.execute("delete from t", statement_timeout=1),
            lambda: client.returning("delete from t returning id", statement_timeout=1),
            lambda: client.table("t").create_index("i", ["n"], kind="local", where="n > 0"),
        ]:
            with pytest.raises(withy.Refused, match="level 2"):
                call()
