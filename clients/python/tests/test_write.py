"""`Client.write`: new tables that appear whole, keys that come twice or are taken, and data larger than memory."""

import asyncio
import threading

import numpy
import pandas
import pyarrow as pa
import pytest

import withy
from withy._bulk.staging import Staging
from withy.v1.catalog_pb2 import DropTableRequest, DropTableResponse, Table

from nodes import PATIENCE_S
from scripted import Scripted, refuse


@pytest.fixture
def small_runs(monkeypatch):
    for constant, value in [("sorter._RUN_BYTES", 20_000), ("sorter._PIECE_BYTES", 500), ("source._CHUNK_ROWS", 300)]:
        monkeypatch.setattr(f"withy._bulk.{constant}", value)


def shuffled(count):
    ids = numpy.random.default_rng(1).permutation(count)
    return pa.table({"id": ids, "word": [f"w{id % 7}" for id in ids]})


def has_table(client, name):
    return name in [table.name for table in client.tables()]


@pytest.mark.parametrize("partition", ["hash", "range", "replicated"])
def test_every_row_of_many_runs_arrives(client, name, small_runs, partition):
    assert client.write(name, shuffled(5_000).to_reader(7), key=["word", "id"], partition=partition) == 5_000
    table = client.table(name)
    assert (table.key, table.partition) == (("word", "id"), partition)
    assert [(row["word"], row["id"]) for row in table.scan()] == sorted((f"w{id % 7}", id) for id in range(5_000))


def test_rows_with_no_key_are_appended(client, name):
    assert [client.write(name, pa.table({"n": [1] * 12_000})) for _ in range(2)] == [12_000] * 2
    assert client.table(name).count() == 24_000


def test_a_named_index_is_written_and_empty_data_makes_a_table(client, name):
    frame = pandas.DataFrame({"id": [7], "n": [1]}).set_index("id")
    assert [client.write(name, rows, key="id") for rows in (frame[:0], frame[:0], frame)] == [0, 0, 1]
    assert list(client.table(name).scan()) == [{"id": 7, "n": 1}]


@pytest.mark.parametrize("on_duplicate", ["error", "skip", "replace"])
def test_a_key_that_comes_twice_is_named_and_nothing_is_written(client, name, small_runs, on_duplicate):
    rows = shuffled(5_000)
    data = pa.concat_tables([rows, rows.slice(3, 1)])
    said = f"rows 3 and 5000 both have the key id={rows['id'][3]};"
    with pytest.raises(withy.UniqueViolation, match=said):
        client.write(name, data, key="id", on_duplicate=on_duplicate)
    table = client.create_table(name, {"id": "int", "word": "text"}, key="id")
    with pytest.raises(withy.UniqueViolation, match=said):
        client.write(name, data, on_duplicate=on_duplicate)
    assert table.count() == 0


def test_a_key_that_is_taken_stops_the_write_or_is_skipped_or_replaced(client, accounts):
    def write(ids, **options):
        return client.write(accounts.name, pa.table({"balance": [len(ids)] * len(ids), "id": ids}), **options)

    with pytest.raises(withy.WriteStopped, match="row 1, with the key id=2") as stopped:
        write([3, 2])
    assert (stopped.value.written, type(stopped.value.failure)) == (1, withy.UniqueViolation)
    assert write([2, 3, 4], on_duplicate="skip") == write([1], on_duplicate="replace") == 1
    assert [(row["owner"], row["balance"]) for row in accounts.scan()] == [(None, 1), ("bo", 100), (None, 2), (None, 3)]


def test_skipping_hides_no_other_failure(client, name):
    table = client.create_table(name, {"id": "int", "n": "int"}, key="id", checks=["n > 0"])
    with pytest.raises(withy.WriteStopped, match="id=2") as stopped:
        client.write(name, pa.table({"id": [1, 2], "n": [1, 0]}), on_duplicate="skip")
    assert (type(stopped.value.failure), stopped.value.written, table.count()) == (withy.CheckViolation, 1, 1)


@pytest.mark.parametrize(
    ("data", "options", "said"),
    [
        (pa.table({"id": [5, None]}), {}, "column id"),
        (pa.table({"id": [5], "age": [1]}), {}, "no column age"),
        (pa.table({"owner": ["cy"]}), {}, "no column id"),
        (pa.table([[5], [6]], ["id", "id"]), {}, "two columns"),
        (pa.table({"id": [5]}), {"key": "owner"}, "exists with the key"),
        (pa.table({"id": [5]}), {"partition": "range"}, "exists with the partition"),
        (pa.table({"id": [5]}), {"types": {"id": "float"}}, "exists as int"),
        (pa.table({"id": [5]}), {"on_duplicate": "ignore"}, "on_duplicate"),
        (pandas.DataFrame([[5]]), {}, "name is text"),
        (pa.chunked_array([[5]]), {}, "is no table"),
        ([{"id": 5}], {}, "not list"),
    ],
)
def test_what_does_not_suit_the_table_is_refused(client, accounts, data, options, said):
    with pytest.raises(withy.BadRequest, match=said):
        client.write(accounts.name, data, **options)
    assert accounts.count() == 2


def test_a_table_is_hidden_while_it_loads_and_dropped_if_that_fails(client, name, monkeypatch):
    blocks = Staging.blocks

    def watched(staging, version):
        for block in blocks(staging, version):
            with pytest.raises(withy.Refused, match="being imported"):
                client.table(name).count()
            yield block

    monkeypatch.setattr(Staging, "blocks", watched)
    with pytest.raises(withy.LimitExceeded):
        client.write(name, pa.table({"id": [1, 2], "v": [bytes(2 << 20), bytes(5 << 20)]}), key="id")
    assert not has_table(client, name)


def test_a_reader_that_fails_leaves_no_table(client, name):
    def batches():
        yield from shuffled(10).to_batches()
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        client.write(name, pa.RecordBatchReader.from_batches(shuffled(1).schema, batches()), key="id")
    assert not has_table(client, name)


def test_a_reader_is_not_held_in_memory(client, name, monkeypatch):
    monkeypatch.setattr("withy._bulk.sorter._RUN_BYTES", 1 << 20)
    monkeypatch.setattr("withy._bulk.sorter._PIECE_BYTES", 8 << 10)
    ids = numpy.random.default_rng(1).permutation(64_000).reshape(64, -1)
    batches = (pa.record_batch({"id": part, "v": [bytes(1_000)] * len(part)}) for part in ids)
    reader = pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64(), "v": pa.binary()}), batches)
    usual = pa.default_memory_pool()
    before, held = usual.bytes_allocated(), []
    concat = pa.concat_tables

    def measured(tables):
        held.append(max(usual.bytes_allocated() - before, sum(it.nbytes for it in tables)))
        return concat(tables)

    monkeypatch.setattr(pa, "concat_tables", measured)
    assert client.write(name, reader, key="id") == client.table(name).count() == 64_000
    assert max(held) < 24 << 20
    client.drop_table(name)


def test_the_asyncio_client_writes_too(cluster, name):
    async def main():
        async with withy.aio.Client(cluster.addresses, timeout=PATIENCE_S) as client:
            first = await client.write(name, shuffled(100).to_pandas(), key="id")
            return first, await client.write(name, shuffled(150).to_reader(), on_duplicate="skip")

    assert asyncio.run(main()) == (100, 50)


def test_a_cancelled_load_drops_its_table():
    loading, dropped = threading.Event(), []

    def load(_, context):
        ended = threading.Event()
        context.add_callback(ended.set)
        loading.set()
        ended.wait(PATIENCE_S)
        refuse(context, "UNREACHABLE")

    def drop(body, _):
        dropped.append(DropTableRequest.FromString(body).hidden_table_id)
        return DropTableResponse()

    async def main(address):
        async with withy.aio.Client(address, timeout=PATIENCE_S) as client:
            task = asyncio.create_task(client.write("t", shuffled(1), key="id"))
            assert await asyncio.to_thread(loading.wait, PATIENCE_S)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    answers = {
        "Catalog/GetTable": lambda _, context: refuse(context, "TABLE_NOT_FOUND"),
        "Catalog/CreateTable": lambda *_: Table(name="t", id=9, version=1),
        "Kv/LoadBlock": load,
        "Catalog/DropTable": drop,
    }
    with Scripted(answers) as node:
        asyncio.run(main(node.address))
    assert dropped == [9]
