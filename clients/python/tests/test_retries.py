"""What is sent again, and what is reported, for each run of failures."""

import time
from itertools import chain, repeat

import pytest

import withy
from withy.v1 import catalog_pb2, kv_pb2

from scripted import Scripted, break_off, refuse


def put_through(outcomes, timeout=60):
    """Returns the version or the error, and each attempt's request id. The last outcome repeats."""
    script, ids = chain(outcomes, repeat(outcomes[-1])), []

    def answer(body, context):
        ids.append(kv_pb2.PutRequest.FromString(body).request_id)
        if (outcome := next(script)) == "broken":
            break_off(context)
        return kv_pb2.PutResponse(version=7) if outcome == "done" else refuse(context, outcome)

    with Scripted({"Kv/Put": answer}) as node, withy.Client(node.address, timeout=timeout) as client:
        try:
            return client.put("key", "value"), ids
        except withy.Error as error:
            return error, ids


def test_every_attempt_has_the_same_request_id():
    version, ids = put_through(["NO_MAJORITY", "broken", "OVERLOADED", "OUTCOME_UNKNOWN", "done"])
    assert (version, len(ids), len(set(ids))) == (7, 5, 1)
    assert ids[0] not in ("", put_through(["done"])[1][0])


@pytest.mark.parametrize(
    ("reason", "kind"),
    [("CONDITION_FAILED", withy.ConditionFailed), ("QUERY_CANCELLED", withy.QueryCancelled), ("NEWER", withy.Error)],
)
def test_a_refusal_is_not_retried(reason, kind):
    error, ids = put_through([reason, "done"])
    assert (type(error), error.reason, len(ids)) == (kind, reason, 1)


@pytest.mark.parametrize(
    ("outcomes", "kind"),
    [
        (["NO_MAJORITY"], withy.NoMajority),
        (["broken", "NO_MAJORITY"], withy.OutcomeUnknown),
        (["OUTCOME_UNKNOWN", "DISK_FULL"], withy.OutcomeUnknown),
        (["broken", "QUERY_INTERRUPTED"], withy.OutcomeUnknown),
        (["broken", "TABLE_NOT_FOUND"], withy.OutcomeUnknown),
        (["broken", "INVALID_ARGUMENT"], withy.OutcomeUnknown),
        (["broken", "CONDITION_FAILED"], withy.ConditionFailed),
    ],
)
def test_a_write_that_may_be_applied_is_never_said_to_have_failed(outcomes, kind):
    assert type(put_through(outcomes, timeout=4)[0]) is kind


def test_closing_the_client_leaves_a_write_under_way_unknown():
    def answer(_, context):
        client.close()
        break_off(context)

    with Scripted({"Kv/Put": answer}) as node, withy.Client(node.address, timeout=60) as client:
        with pytest.raises(withy.OutcomeUnknown):
            client.put("key", "value")
        with pytest.raises(withy.InvalidArgument):
            client.put("key", "value")


@pytest.mark.parametrize("comment", ["/* a /* b */ c */", "-- /* a\n", "/* -- */"])
def test_a_write_behind_a_comment_is_not_taken_for_a_query(comment):
    with Scripted({}) as node, withy.Client(node.address) as client, pytest.raises(withy.InvalidArgument):
        client.sql(f"{comment} insert into towns values (1)")


def test_a_write_is_not_repeated_once_its_id_may_be_forgotten(monkeypatch):
    monkeypatch.setattr("withy._sync._retry._RETRY_WINDOW_S", 0)
    error, ids = put_through(["broken", "done"])
    assert (type(error), len(ids)) == (withy.OutcomeUnknown, 1)


def test_a_node_that_is_slower_than_the_first_attempt_gets_its_answer_through(monkeypatch):
    def answer(*_):
        time.sleep(0.3)
        return kv_pb2.PutResponse(version=7)

    with Scripted({"Kv/Put": answer}) as node, withy.Client(node.address, timeout=60) as client:
        monkeypatch.setattr("withy._sync._retry._FIRST_ATTEMPT_S", 0.2)
        assert client.put("key", "value") == 7


def test_a_call_that_the_node_lacks_is_named_so():
    with Scripted({}) as node, withy.Client(node.address) as client, pytest.raises(withy.Unimplemented):
        client.get("key")


TABLE = {"Catalog/GetTable": lambda *_: catalog_pb2.Table(name="t")}


def test_a_batch_is_repeated_byte_for_byte_and_keeps_its_doubts():
    bodies = []

    def answer(body, context):
        bodies.append(body)
        if len(bodies) == 1:
            break_off(context)
        refusals = [{"failure": {"reason": reason}} for reason in ("TABLE_NOT_FOUND", "CONDITION_FAILED")]
        return kv_pb2.BatchWriteResponse(results=[{"version": 7}, *refusals])

    with Scripted({**TABLE, "Kv/BatchWrite": answer}) as node, withy.Client(node.address, timeout=60) as client:
        with pytest.raises(withy.BatchFailed) as failed:
            client.table("t").batch_write(withy.Update(id, set=dict.fromkeys("abcdef", 1)) for id in range(3))
        assert list(map(type, failed.value.results)) == [int, withy.OutcomeUnknown, withy.ConditionFailed]
    first, second = bodies
    assert first == second


def test_a_batch_whose_source_fails_tells_what_was_written(monkeypatch):
    ids = []

    def answer(body, _):
        ids.append(kv_pb2.BatchWriteRequest.FromString(body).request_id)
        return kv_pb2.BatchWriteResponse(results=[{"version": 7}])

    def writes(count):
        yield from map(withy.Delete, range(count))
        raise withy.QueryInterrupted("the scan broke off")

    monkeypatch.setattr("withy._sync._batch._PART_WRITES", 1)
    with Scripted({**TABLE, "Kv/BatchWrite": answer}) as node, withy.Client(node.address, timeout=60) as client:
        with pytest.raises(withy.QueryInterrupted):
            client.table("t").batch_write(writes(1))
        with pytest.raises(withy.BatchFailed) as failed:
            client.table("t").batch_write(writes(3))
    assert list(map(type, failed.value.results)) == [int, int, withy.QueryInterrupted]
    assert len(ids) == len(set(ids)) == 2


def test_an_index_that_was_made_is_not_said_to_have_failed():
    answers = {
        "Catalog/CreateIndex": lambda *_: catalog_pb2.Index(name="i", table="t"),
        "Catalog/GetIndex": lambda _, context: refuse(context, "NO_MAJORITY"),
    }
    with Scripted({**TABLE, **answers}) as node, withy.Client(node.address, timeout=4) as client:
        table = client.table("t")
        with pytest.raises(withy.OutcomeUnknown, match="was made"):
            table.create_index("i", ["a"], kind="local")
