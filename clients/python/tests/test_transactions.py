from concurrent.futures import ThreadPoolExecutor

import pytest

import withy
from withy import Condition, Txn


def balances(accounts):
    return [row["balance"] for row in accounts.scan()]


def test_it_commits_only_while_its_conditions_hold(client, accounts, name):
    transfer = (
        Txn()
        .when(name, 2, Condition(exists=True))
        .when(name, 1, Condition(where=[("balance", ">=", 60)]))
        .update(name, 1, add={"balance": -60})
        .update(name, 2, add={"balance": 60})
        .put("kv", {"key": name, "value": b"paid"})
        .get(name, 1)
        .delete(name, 9)
    )
    first, second = client.txn(transfer), client.txn(transfer)
    assert first and not second
    assert [first.results[place]["balance"] for place in (0, 1, 3)] == [40, 160, 100]
    assert (first.results[4], second.failed_condition) == (None, 1)
    assert (balances(accounts), client.get(name).value) == ([40, 160], b"paid")


def test_a_refused_write_undoes_the_others(client, accounts, name):
    with pytest.raises(withy.RowNotFound):
        client.txn(Txn().delete(name, 1).update(name, 9, add={"balance": 1}))
    assert balances(accounts) == [100, 100]


def test_modify_loses_no_update_between_threads(client, accounts, name):
    def move_one(rows):
        one, two = (row["balance"] for row in rows)
        return Txn().update(name, 1, set={"balance": one - 1}).update(name, 2, set={"balance": two + 1})

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(lambda _: client.modify([(name, 1), (name, 2)], move_one), range(20)))
    assert balances(accounts) == [80, 120]


def test_modify_starts_over_when_a_missing_row_appears(client, accounts, name):
    seen = []

    def change(rows):
        seen.append(rows[0])
        if rows[0] is None:
            accounts.put({"id": 3})
        return Txn().when(name, 9, Condition(exists=True))

    assert client.modify([(name, 3)], change).failed_condition == 0
    assert seen == [None, {"id": 3, "owner": None, "balance": None}]
