"""A query's stream, cut and broken in each way. Part of a result must never pass for all of it."""

from contextlib import contextmanager
from threading import Event

import pyarrow
import pytest

import withy
from withy.v1.query_pb2 import QueryResponse, SqlRequest

from nodes import PATIENCE_S
from scripted import Scripted, break_off, refuse

NUMBERS = [2**62 + 1, None, 3]
END = QueryResponse(stats={"attempts": 1, "strategies": ["lookup"]})
COUNT = QueryResponse(columns=[{"name": "count", "type": "int"}], rows=[{"values": [{"int_value": 2}]}])
READERS = {
    "rows": lambda query: [row["n"] for row in query],
    "batches": lambda query: [n for batch in query.batches() for n in batch["n"].to_pylist()],
    "arrow": lambda query: query.to_arrow()["n"].to_pylist(),
    "pandas": lambda query: list(query.to_pandas()["n"].to_numpy(object, na_value=None)),
}
each_reader = pytest.mark.parametrize("read", READERS.values(), ids=READERS)


def parts():
    """All but the end, with rows in both formats. Arrow's bytes are cut with no regard for its messages."""
    table, sink = pyarrow.table({"n": NUMBERS}), pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=1)
    stream = sink.getvalue().to_pybytes()
    size = len(stream) // len(NUMBERS) + 1
    return [QueryResponse(columns=[{"name": "n", "type": "int"}])] + [
        QueryResponse(rows=[{"values": [{"int_value": n}]}], arrow=stream[place * size :][:size])
        for place, n in enumerate(NUMBERS)
    ]


@contextmanager
def answering(*attempts):
    """Each attempt is a list of parts, and of functions that act on the call. Yields a client and the requests."""
    requests = []

    def answer(body, context):
        requests.append(SqlRequest.FromString(body))
        for step in attempts[len(requests) - 1]:
            if callable(step):
                step(context)
            else:
                yield step

    with Scripted({"Query/Sql": answer}) as node, withy.Client(node.address, timeout=PATIENCE_S) as client:
        yield client, requests


@each_reader
def test_a_query_that_fails_before_its_rows_runs_again(read):
    with answering([parts()[0], break_off], [*parts(), END]) as (client, _):
        query = client.sql("select n")
        assert read(query) == NUMBERS
    assert (query.columns, query.stats.strategies) == ({"n": "int"}, ["lookup"])


@each_reader
@pytest.mark.parametrize("attempt", [[*parts()[:3], break_off], parts()[:3], parts()], ids=["broken", "cut", "no end"])
def test_a_result_that_breaks_off_is_an_error(read, attempt):
    with answering(attempt) as (client, requests):
        query = client.sql("select n")
        with pytest.raises(withy.QueryInterrupted):
            read(query)
    assert (query.stats, len(requests)) == (None, 1)


def test_closing_the_iterator_cancels_the_call():
    ended = Event()
    attempt = [lambda context: context.add_callback(ended.set), *parts(), lambda _: ended.wait(2 * PATIENCE_S)]
    with answering(attempt) as (client, _):
        rows = iter(client.sql("select n"))
        assert next(rows) == {"n": NUMBERS[0]}
        rows.close()
        assert ended.wait(PATIENCE_S)


def test_a_statement_that_writes_keeps_its_request_id():
    with answering([COUNT, break_off], [COUNT, END]) as (client, requests):
        with pytest.raises(withy.InvalidArgument, match="execute"):
            client.sql("-- select\ninsert into t values (1), (2)")
        assert client.execute("insert into t values (1), (2)") == 2
    first, second = requests
    assert first.request_id and first == second


def refusal(reason):
    return lambda context: refuse(context, reason)


@pytest.mark.parametrize("first", [[refusal("QUERY_INTERRUPTED")], [COUNT, refusal("SNAPSHOT_EXPIRED")], [COUNT]])
def test_an_interrupted_insert_gets_its_first_answer(first):
    with answering(first, [COUNT, END]) as (client, requests):
        assert client.execute("insert into t select * from u") == 2
    assert requests[0] == requests[1]


@pytest.mark.parametrize("reason", ["UNIQUE_VIOLATION", "OVERFLOW", "LIMIT_EXCEEDED", "INVALID_ARGUMENT"])
def test_the_refusal_of_a_repeated_insert_settles_nothing(reason):
    with answering([break_off], [refusal(reason)], [refusal(reason)]) as (client, _):
        with pytest.raises(withy.OutcomeUnknown):
            client.execute("insert into t select * from t")
        with pytest.raises(withy.Error) as refused:
            client.execute("insert into t select * from t")
    assert refused.value.reason == reason
