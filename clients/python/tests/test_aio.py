"""The asyncio client against real nodes. Its logic is that of the blocking client, which the other files test."""

import asyncio
import threading
from contextlib import aclosing
from functools import wraps

import grpc
import pytest

import withy
from withy import Put, Txn
from withy.v1.query_pb2 import Activity

from nodes import PATIENCE_S

TWICE = '(module (func (export "twice") (param i64) (result i64) (i64.add (local.get 0) (local.get 0))))'


def in_loop(test):
    """Runs a coroutine as a test, with `aio` open. Whatever the loop would log as an error fails it."""

    async def run(**fixtures):
        logged = []
        asyncio.get_running_loop().set_exception_handler(lambda _, context: logged.append(context))
        async with fixtures["aio"]:
            await asyncio.wait_for(test(**fixtures), PATIENCE_S)
        return logged

    @wraps(test)
    def blocking(**fixtures):
        assert asyncio.run(run(**fixtures)) == []

    return blocking


@pytest.fixture
def aio(cluster):
    return withy.aio.Client(cluster.addresses, timeout=PATIENCE_S)


@in_loop
async def test_pages_the_fields_of_errors_and_running_statements(aio, accounts):
    table = await aio.table(accounts.name)
    first = await table.page(limit=1)
    assert [row["id"] async for row in table.scan(after=first.cursor)] == [2]
    with pytest.raises(withy.UniqueViolation) as caught:
        await aio.execute(f"insert into {table.name} values (1, 'cy', 0)", statement_timeout=PATIENCE_S)
    assert (caught.value.table, caught.value.key) == (table.name, (1,))
    async with aio.transaction() as tx:
        await tx.sql(f"select * from {table.name}")
        assert [it.state for it in (await aio.queries()).running if table.name in it.text] == ["idle in transaction"]
    with pytest.raises(withy.QueryNotFound):
        await aio.cancel_query("000000000000")


async def until(condition):
    while not await condition():
        await asyncio.sleep(0.01)


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@in_loop
async def test_tables_indexes_snapshots_and_jobs(aio, name):
    table = await aio.create_table(name, {"id": "int", "n": "int"}, key="id")
    await table.batch_write(Put({"id": id, "n": id % 2}) for id in range(5))
    index = await table.create_index(f"{name}_n", ["n"], kind="global-range")
    async with aio.snapshot(name) as snapshot:
        await table.batch_write(withy.Delete(row["id"]) async for row in index.find(equal=1))
        assert (await table.count(snapshot=snapshot), await table.count()) == (5, 3)
    assert [row["id"] async for row in table.scan(page_size=1)] == [0, 2, 4]
    assert (await table.set_not_null("n")).state == "done"

    async def bump(rows):
        return Txn().update(name, 0, set={"n": rows[0]["n"] + 1})

    assert await aio.modify([(name, 0)], bump)
    assert await aio.modify([(name, 2)], lambda _: Txn().delete(name, 2))
    assert await table.batch_get([0, 2]) == [{"id": 0, "n": 1}, None]


@in_loop
async def test_queries_and_functions(aio):
    query = aio.sql("select value as n from generate_series(1, 50000) order by 1")
    expected = list(range(1, 50_001))
    assert [row["n"] async for row in query] == expected
    assert [n async for batch in query.batches() for n in batch["n"].to_pylist()] == expected
    assert (await query.to_pandas())["n"].tolist() == expected
    await aio.create_function("twice", TWICE, args=["int"], returns="int")
    assert [it.result async for it in aio.call("twice", [(n,) for n in range(40)])] == list(range(0, 80, 2))
    await aio.drop_function("twice")


@in_loop
async def test_thousands_of_gets_take_no_threads(aio, name):
    await aio.put(name, "here")
    before = set(threading.enumerate())
    entries = await asyncio.gather(*(aio.get(name) for _ in range(3_000)))
    assert {entry.value for entry in entries} == {b"here"}
    assert set(threading.enumerate()) <= before


@in_loop
async def test_rival_transactions_all_commit(aio, accounts):
    async def pay(tx):
        (row,) = await tx.sql(f"select balance from {accounts.name} where id = 1")
        return await tx.execute(f"update {accounts.name} set balance = $1 where id = 1", [row["balance"] + 1])

    assert await asyncio.gather(*(aio.transact(pay) for _ in range(6))) == [1] * 6
    assert accounts.get(1)["balance"] == 106


@pytest.mark.parametrize("where", ["between statements", "in a statement"])
@in_loop
async def test_a_cancelled_transaction_rolls_back(aio, accounts, where):
    written = asyncio.Event()

    async def work():
        async with aio.transaction() as tx:
            await tx.sql(f"select id from {accounts.name} where id = 1 for update")
            await tx.execute(f"update {accounts.name} set balance = 0 where id = 1")
            written.set()
            if where == "in a statement":
                await tx.sql(f"select id from {accounts.name} where id = 2 for update")
            await asyncio.Future()

    async def is_free():
        try:
            async with aio.transaction() as tx:
                return await tx.sql(f"select id from {accounts.name} where id = 1 for update nowait")
        except withy.LockHeld:
            return False

    async with aio.transaction() as rival:
        await rival.sql(f"select id from {accounts.name} where id = 2 for update")
        task = asyncio.create_task(work())
        await written.wait()
        assert not await is_free()
        await cancel(task)
    # A node would free the row of an idle transaction after 60 s anyway.
    await asyncio.wait_for(until(is_free), 45)
    assert accounts.get(1)["balance"] == 100


@in_loop
async def test_a_cancelled_waiter_leaves_the_locks_queue(aio, name):
    async def has_places(count):
        return await (await aio.table("withy_locks")).count(equal=name) == count

    async with aio.lock(name, ttl=3_600):
        waiter = asyncio.create_task(aio.lock(name, ttl=3_600))
        await until(lambda: has_places(2))
        await cancel(waiter)
        assert await has_places(1)
    lock = await aio.lock(name, wait=False)
    assert await aio.txn(Txn().holding(lock).put("kv", {"key": name, "value": b""}))
    await lock.release()
    assert await lock.wait_lost()


@in_loop
async def test_a_watch_outlasts_a_cancelled_wait_and_ends_when_closed(aio, name):
    async with aio.watch(prefix=name) as watch:
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(anext(watch), 0.05)
        await aio.put(name, "new")
        assert (await anext(watch)).row["value"] == b"new"
        assert await watch.poll() is None
        waiting = asyncio.ensure_future(anext(watch, "ended"))
        await aio.get(name)
    assert await waiting == "ended"


@in_loop
async def test_a_query_that_is_left_or_cancelled_ends_on_its_node(aio, cluster):
    async def runs(count):
        total = 0
        for address in cluster.addresses:
            async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
                total += (
                    await channel.unary_unary("/withy.v1.Query/GetActivity", None, Activity.FromString)(b"")
                ).queries
        return total == count

    endless = "from generate_series(1, 1000000000000)"
    task = asyncio.create_task(aio.sql(f"select max(value % 7) {endless}").to_arrow())
    await until(lambda: runs(1))
    await cancel(task)
    await until(lambda: runs(0))
    async with aclosing(aiter(aio.sql(f"select value {endless}"))) as rows:
        assert await anext(rows) == {"value": 1}
        assert await runs(1)
    await until(lambda: runs(0))


def test_calls_and_a_watch_go_on_when_their_node_dies(own_cluster):
    async def main():
        async with withy.aio.Client(own_cluster.addresses[0], timeout=PATIENCE_S) as client:
            table = await client.create_table("t", {"id": "int", "n": "int"}, key="id")
            await table.put({"id": 1, "n": 0})
            async with table.watch() as watch:
                adds = [asyncio.create_task(table.update(1, add={"n": 1})) for _ in range(100)]
                await adds[0]
                own_cluster.kill(0)
                await asyncio.gather(*adds)
                seen = [(await watch.poll(PATIENCE_S)).row["n"] for _ in adds]
            return seen, (await table.get(1))["n"]

    assert asyncio.run(main()) == (list(range(1, 101)), 100)
