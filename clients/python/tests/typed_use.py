"""The types that users of each client see. mypy checks this file, and nothing runs it."""

from collections.abc import AsyncIterator, Iterator

import pandas
from typing_extensions import assert_type

import withy


def blocking(client: withy.Client, frame: pandas.DataFrame) -> None:
    assert_type(client.get("key"), withy.Entry | None)
    assert_type(client.table("t").scan(limit=1), Iterator[withy.Row])
    assert_type(client.table("t").page(limit=1, after=None).cursor, str | None)
    assert_type(client.queries().running, list[withy.QueryInfo])
    assert_type(client.call("f", [(1,)]), Iterator[withy.Called])
    assert_type(client.transact(lambda tx: tx.execute("")), int)
    assert_type(client.write("t", frame, key=["id"]), int)
    with client.lock("name", ttl=3) as lock, client.watch(prefix="p") as watch:
        assert_type(lock, withy.Lock)
        assert_type(next(watch), withy.Event)
        withy.Txn().holding(lock)
    client.lock("name", ttl="long")  # type: ignore[arg-type]


async def awaiting(client: withy.aio.Client, frame: pandas.DataFrame) -> None:
    assert_type(await client.get("key"), withy.Entry | None)
    assert_type((await client.table("t")).scan(limit=1), AsyncIterator[withy.Row])
    assert_type(client.call("f", [(1,)]), AsyncIterator[withy.Called])
    assert_type(await client.transact(lambda tx: tx.execute("")), int)
    assert_type(await client.write("t", frame, key=["id"]), int)
    assert_type(await (await client.index("i")).page(limit=1), withy.Page)
    assert_type(await client.execute("", statement_timeout=1.5), int)
    assert_type(await client.snapshot(), withy.aio.Snapshot)
    async with client.lock("name", ttl=3) as lock, client.watch(prefix="p") as watch:
        assert_type(lock, withy.aio.Lock)
        assert_type(await anext(watch), withy.Event)
        withy.Txn().holding(lock)
    await client.lock("name", ttl="long")  # type: ignore[arg-type]
