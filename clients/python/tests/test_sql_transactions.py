"""SQL that writes, alone and in transactions, on a real cluster."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import withy

from nodes import PATIENCE_S


def balances(runner, name):
    return [row["balance"] for row in runner.sql(f"select balance from {name} order by id")]


@pytest.mark.usefixtures("accounts")
def test_a_lone_write_gives_its_count_or_its_rows(client, name):
    assert client.execute(f"update {name} set balance = balance * 2") == 2
    assert client.execute(f"update {name} set balance = 0 where id = $1", [9]) == 0
    assert client.execute(f"update {name} set owner = 'Ada' where id = 1 returning balance as count") == 1
    assert client.returning(f"delete from {name} where id = ? returning owner, balance", [2]) == [
        {"owner": "bo", "balance": 200}
    ]
    assert client.execute(f"truncate {name}") == 0
    assert balances(client, name) == []


@pytest.mark.usefixtures("accounts")
def test_a_block_sees_its_own_writes_and_commits_at_its_end(client, name):
    with client.transaction() as tx:
        assert tx.execute(f"update {name} set balance = balance - $1 where id = 1", [30]) == 1
        assert tx.sql(f"insert into {name} values (3, 'cy', 30) returning owner") == [{"owner": "cy"}]
        assert (balances(tx, name), balances(client, name)) == ([70, 100, 30], [100, 100])
    assert balances(client, name) == [70, 100, 30]


@pytest.mark.usefixtures("accounts")
def test_an_exception_or_a_rollback_discards_the_writes(client, name):
    with pytest.raises(ZeroDivisionError), client.transaction() as tx:
        tx.execute(f"delete from {name}")
        raise ZeroDivisionError
    with client.transaction() as tx:
        tx.execute(f"delete from {name}")
        tx.rollback()
        with pytest.raises(withy.InvalidArgument, match="ended"):
            tx.execute(f"delete from {name}")
    assert balances(client, name) == [100, 100]


@pytest.mark.usefixtures("accounts")
def test_after_an_error_a_transaction_commits_nothing(client, name):
    tx = client.transaction()
    tx.execute(f"delete from {name} where id = 2")
    with pytest.raises(withy.UniqueViolation):
        tx.execute(f"insert into {name} values (1, 'twin', 0)")
    with pytest.raises(withy.TransactionFailed):
        tx.sql("select 1")
    with pytest.raises(withy.TransactionFailed):
        tx.commit()
    assert balances(client, name) == [100, 100]


@pytest.mark.usefixtures("accounts")
def test_a_savepoint_undoes_an_error_and_what_came_after_it(client, name):
    with client.transaction() as tx:
        tx.execute(f"update {name} set balance = 1 where id = 1")
        tx.execute("savepoint before")
        tx.execute(f"update {name} set balance = 2 where id = 2")
        with pytest.raises(withy.TableNotFound):
            tx.sql("select * from nowhere")
        tx.execute("rollback to before")
    assert balances(client, name) == [1, 100]


def test_a_check_holds_in_sql_and_in_puts(client, name):
    client.execute(f"create table {name} (id bigint primary key, n bigint check (n >= 0))")
    client.execute(f"insert into {name} values (1, 0)")
    with pytest.raises(withy.CheckViolation), client.transaction() as tx:
        tx.execute(f"update {name} set n = n - 1")
    with pytest.raises(withy.CheckViolation):
        client.table(name).put({"id": 2, "n": -1})


def test_a_transaction_whose_read_no_longer_holds_fails(client, accounts, name):
    with pytest.raises(withy.SerializationFailure), client.transaction() as tx:
        total = sum(balances(tx, name))
        accounts.update(1, add={"balance": 1})
        tx.execute(f"insert into {name} values (3, 'total', $1)", [total])
    assert accounts.get(3) is None


@pytest.mark.usefixtures("accounts")
def test_a_row_is_held_until_its_transaction_ends(client, name):
    take = f"select id from {name} where id = 1 for update nowait"
    with client.transaction() as holder:
        holder.sql(take)
        with pytest.raises(withy.LockHeld), client.transaction() as tx:
            tx.sql(take)
        holder.rollback()
    assert client.transact(lambda tx: tx.sql(take)) == [{"id": 1}]


@pytest.mark.usefixtures("accounts")
def test_transact_loses_no_update_under_contention(client, name):
    def increment(tx):
        (row,) = tx.sql(f"select balance from {name} where id = 1")
        tx.execute(f"update {name} set balance = $1 where id = 1", [row["balance"] + 1])
        return row["balance"]

    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(client.transact, [increment] * 40))
    assert sorted(seen) == list(range(100, 140))
    assert balances(client, name) == [140, 100]


def test_transact_starts_over_when_its_node_dies(own_cluster):
    calls = []

    def work(tx):
        calls.append(tx.execute("insert into numbers values (1)"))
        if len(calls) == 1:
            own_cluster.kill(0)
        tx.execute("insert into numbers values (2)")

    with withy.Client(own_cluster.addresses[0], timeout=PATIENCE_S) as client:
        numbers = client.create_table("numbers", {"n": "int"}, key="n")
        client.transact(work)
        assert len(calls) > 1
        assert [row["n"] for row in numbers.scan()] == [1, 2]
