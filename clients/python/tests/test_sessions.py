"""A transaction's stream, broken at each moment. No statement may run outside it, and no COMMIT twice."""

from contextlib import contextmanager
from threading import Event

import pytest

import withy
from withy.v1.query_pb2 import SessionResponse, SqlRequest

from nodes import PATIENCE_S
from scripted import Scripted, break_off

WRITE = "update t set n = 1"
DONE = SessionResponse(part={"stats": {"attempts": 1}, "rows_written": 1}, state="IN_TRANSACTION")
ENDED = SessionResponse(part={"stats": {"attempts": 1}})
LOST = SessionResponse(failure={"reason": "SERIALIZATION_FAILURE"})


@contextmanager
def answering(*calls, timeout=PATIENCE_S):
    """Each call has a response, or a function that acts on it, for each statement. Yields a client and the SQL."""
    heard = []

    def answer(requests, context):
        steps, statements = calls[min(len(heard), len(calls) - 1)], []
        heard.append(statements)
        for body, step in zip(requests, steps, strict=False):
            statements.append(SqlRequest.FromString(body).sql)
            yield step(context) if callable(step) else step

    with Scripted({"Query/Session": answer}) as node, withy.Client(node.address, timeout=timeout) as client:
        yield client, heard


def write(tx):
    return tx.execute(WRITE)


def test_the_first_statement_is_sent_again_with_its_begin():
    with answering([DONE, break_off], [DONE, DONE, ENDED]) as (client, heard), client.transaction() as tx:
        assert write(tx) == 1
    assert heard == [["begin", WRITE], ["begin", WRITE, "commit"]]


def test_a_broken_transaction_takes_no_more_statements():
    with answering([DONE, DONE, break_off]) as (client, heard):
        tx = client.transaction()
        write(tx)
        with pytest.raises(withy.Unreachable):
            write(tx)
        with pytest.raises(withy.TransactionFailed):
            write(tx)
        with pytest.raises(withy.TransactionFailed):
            tx.commit()
    assert heard == [["begin", WRITE, WRITE]]


def test_a_commit_whose_answer_is_lost_is_not_run_again():
    with answering([DONE, DONE, break_off]) as (client, heard), pytest.raises(withy.OutcomeUnknown):
        client.transact(write)
    assert len(heard) == 1


def test_a_commit_that_lost_is_run_again_until_the_timeout():
    with answering([DONE, DONE, LOST], [DONE, DONE, ENDED]) as (client, heard):
        assert (client.transact(write), len(heard)) == (1, 2)
    with answering([DONE, DONE, LOST], timeout=2) as (client, _), pytest.raises(withy.SerializationFailure):
        client.transact(write)


def test_no_statement_ends_the_transaction():
    with answering([DONE, DONE, ENDED]) as (client, heard), client.transaction() as tx:
        write(tx)
        with pytest.raises(withy.InvalidArgument, match="commit"):
            tx.execute("END")
    assert heard == [["begin", WRITE, "commit"]]


def test_dropping_a_transaction_ends_its_call():
    ended = Event()

    def watch_call(context):
        context.add_callback(ended.set)
        return DONE

    with answering([DONE, watch_call, DONE]) as (client, _):
        write(client.transaction())
        assert ended.wait(PATIENCE_S)


def test_a_node_without_sessions_is_to_be_upgraded():
    with Scripted({}) as node, withy.Client(node.address) as client, pytest.raises(withy.Refused, match="upgrade"):
        client.transact(write)
