import asyncio
import json
from datetime import timedelta

import asyncpg
import pytest


def run(url, check):
    """A pool resets each connection that it gets back, with statements of its own."""

    async def main():
        async with asyncpg.create_pool(url, min_size=1, max_size=1) as pool:
            await pool.execute("drop table if exists t")
            async with pool.acquire() as db:
                await check(db)

    asyncio.run(main())


def test_every_type_there_and_back(url, every_type):
    columns, expected = every_type
    expected = [
        (*row[:-1], None if row[-1] is None else json.dumps(row[-1], separators=(",", ":"), ensure_ascii=False))
        for row in expected
    ]

    def plain(record):
        # asyncpg reads the first and the last timestamps as they are sent, but writes them as infinities.
        return (*record[:7], *record[9:])

    async def check(db):
        await db.execute(f"create table t ({columns})")
        marks = ", ".join(f"${number}" for number in range(1, 10))
        insert = f"insert into t (id, flag, ratio, price, name, code, raw, token, doc) values ({marks})"
        await db.executemany(insert, [plain(row) for row in expected])
        await db.execute("update t set day = $1, at = $2 where id = 1", *expected[1][7:9])
        by_id = await db.prepare("select * from t where id = $1")
        assert [plain(tuple(await by_id.fetchrow(row[0]))) for row in expected] == [plain(row) for row in expected]
        assert tuple(await by_id.fetchrow(1)) == expected[1]
        await db.execute("delete from t")
        assert await db.copy_records_to_table("t", records=expected[1:3]) == "COPY 2"
        assert [tuple(row) for row in await db.fetch("select * from t order by id")] == expected[1:3]

    run(url, check)


def test_inferred_parameters_arrays_and_cursors(url):
    async def check(db):
        await db.execute("create table t (id int primary key, name text)")
        assert (
            await db.execute("insert into t select n, 'n' || n from generate_series(1, 5000) s(n)") == "INSERT 0 5000"
        )
        assert await db.fetchval("select count(*) from t where id = any($1)", [1, 2, 9999]) == 2
        assert await db.fetchval("select id from t where name = any($1::text[]) limit $2", ["n7"], 1) == 7
        assert await db.fetchval("select $1::interval * 2", timedelta(hours=1)) == timedelta(hours=2)
        assert await db.fetchval("select $1::int + 1", None) is None
        async with db.transaction():
            cursor = await db.cursor("select id from t order by id")
            assert [row["id"] for row in await cursor.fetch(2)] == [1, 2]
            await db.execute("update t set name = null where id = 3")
            assert len(await cursor.fetch(10_000)) == 4998

    run(url, check)


def test_a_batch_is_whole_or_nothing_and_a_changed_table_is_prepared_again(url):
    async def check(db):
        await db.execute("create table t (id int primary key)")
        with pytest.raises(asyncpg.UniqueViolationError) as raised:
            await db.executemany("insert into t values ($1)", [(1,), (2,), (1,)])
        assert raised.value.constraint_name == "t_pkey"
        with pytest.raises(asyncpg.UndefinedTableError):
            await db.fetch("select * from nope where id = $1", 1)
        assert await db.fetch("select * from t") == []
        await db.execute("insert into t values (1)")
        await db.execute("alter table t alter id type text")
        assert await db.fetchval("select * from t") == "1"

    run(url, check)
