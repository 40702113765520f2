"""A watch's stream, broken in each way. No event may be skipped or given twice."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from threading import Event

import pytest

import withy
from withy.v1.watch_pb2 import WatchEvent, WatchRequest, WatchResponse

from nodes import PATIENCE_S
from scripted import Scripted, break_off, refuse


def mark(cursor, complete=0):
    return WatchResponse(cursor=cursor, complete_version=complete)


def events(*keys, op=WatchEvent.PUT, complete=0):
    each = [WatchEvent(op=op, key_values=[{"int_value": key}], cursor=f"at {key}") for key in keys]
    return WatchResponse(events=each, cursor=f"past {keys[-1]}", complete_version=complete)


def hang(context):
    ended = Event()
    if context.add_callback(ended.set):
        ended.wait(2 * PATIENCE_S)


def refusal(reason):
    return lambda context: refuse(context, reason)


def playing(*attempts):
    """Each attempt is a list of messages, and of functions that act on the call. The last attempt repeats."""
    requests = []

    def answer(body, context):
        requests.append(WatchRequest.FromString(body))
        for step in attempts[min(len(requests), len(attempts)) - 1]:
            if callable(step):
                step(context)
            else:
                yield step

    return Scripted({"Kv/Watch": answer}), requests


@contextmanager
def answering(*attempts, timeout=PATIENCE_S):
    node, requests = playing(*attempts)
    with node, withy.Client(node.address, timeout=timeout) as client:
        yield client, requests


def keys(watch, count):
    return [watch.poll(PATIENCE_S).key[0] for _ in range(count)]


@pytest.mark.parametrize("end", [[break_off], [refusal("NO_MAJORITY")], []], ids=["broken", "refused", "cut"])
def test_it_goes_on_after_the_last_cursor(end):
    attempts = [
        [mark("start"), *end],
        [mark("start"), events(1, 2, op=WatchEvent.ROW), *end],
        [mark("past 2"), events(3), mark("later"), *end],
        [mark("later"), events(4), hang],
    ]
    with answering(*attempts) as (client, requests), client.watch(prefix="p", initial=True) as watch:
        assert keys(watch, 4) == [1, 2, 3, 4]
    assert [(it.initial, it.after) for it in requests] == [
        (True, ""),
        (False, "start"),
        (False, "past 2"),
        (False, "later"),
    ]
    assert {it.prefix.text_value for it in requests} == {"p"}


def test_its_cursor_never_runs_ahead_of_what_it_gave():
    with answering([mark("start"), events(1, 2, complete=9), hang]) as (client, _), client.watch() as watch:
        assert watch.cursor == "start"
        next(watch)
        assert (watch.cursor, watch.complete_version) == ("at 1", 0)
        next(watch)
        assert (watch.cursor, watch.complete_version) == ("past 2", 9)
        assert watch.poll() is None


def test_progress_follows_each_message():
    attempt = [mark("start"), events(1, complete=5), mark("later", 6), hang]
    with answering(attempt) as (client, _), client.watch(progress=True) as watch:
        given = [(it.op, it.cursor, it.version) for it in islice(watch, 4)]
    assert given == [("progress", "start", 0), ("put", "at 1", 0), ("progress", "past 1", 5), ("progress", "later", 6)]


def test_a_silent_node_is_left_for_another(monkeypatch):
    monkeypatch.setattr("withy._sync._watch._SILENCE_S", 0.5)
    silent, _ = playing([mark("start"), hang])
    other, requests = playing([mark("start"), events(1), hang])
    with silent, other, withy.Client([silent.address, other.address], timeout=PATIENCE_S) as client:
        with client.watch(after="start") as watch:
            assert keys(watch, 1) == [1]
        assert requests[0].after == "start"


def test_a_slow_consumer_is_no_silence(monkeypatch):
    with answering([mark("start"), events(1), events(2), events(3), hang]) as (client, requests):
        watch = client.watch()
        for key in [1, 2, 3]:
            # As if the consumer had been away for an hour, during which the next message came.
            stream = watch._feed._stream
            stream._answers.put(stream._answers.get(timeout=PATIENCE_S))
            monkeypatch.setattr(stream, "asked_at", stream.asked_at - 3600)
            assert keys(watch, 1) == [key]
    assert len(requests) == 1


def test_it_outlasts_the_clients_timeout_only_once_it_has_begun():
    with answering([refusal("NO_MAJORITY")], timeout=2) as (client, _), pytest.raises(withy.NoMajority):
        client.watch()
    outage = [[refusal("NO_MAJORITY")]] * 16
    with answering([mark("start")], *outage, [mark("start"), events(1), hang], timeout=2) as (client, _):
        assert keys(client.watch(), 1) == [1]


@pytest.mark.parametrize(
    "kind",
    [withy.CursorExpired, withy.TableNotFound, withy.TableChanged, withy.Unauthenticated, withy.PermissionDenied],
)
def test_a_refusal_ends_it(kind):
    with answering([mark("start"), events(1), refusal(kind.reason)], [refusal(kind.reason)]) as (client, requests):
        watch = client.watch()
        assert keys(watch, 1) == [1]
        for _ in range(2):
            with pytest.raises(kind):
                next(watch)
        with pytest.raises(kind):
            client.watch()
    assert len(requests) == 2


@pytest.mark.parametrize("then", [[hang], [break_off]], ids=["waiting", "reconnecting"])
def test_another_thread_closes_it(then):
    reached = Event()
    attempts = [[mark("start")], [lambda _: reached.set(), *then]]
    with answering(*attempts) as (client, _), ThreadPoolExecutor(1) as threads, client.watch() as watch:
        rest = threads.submit(list, watch)
        assert reached.wait(PATIENCE_S)
        watch.close()
        assert rest.result(PATIENCE_S) == []


def test_dropping_it_cancels_the_call():
    ended = Event()
    with answering([lambda context: context.add_callback(ended.set), mark("start"), hang]) as (client, _):
        client.watch()
        assert ended.wait(PATIENCE_S)


def test_closing_the_client_fails_it():
    with answering([mark("start"), hang]) as (client, _), client.watch() as watch:
        client.close()
        with pytest.raises(withy.InvalidArgument, match="closed"):
            watch.poll(PATIENCE_S)


def test_a_message_may_be_over_8_mib():
    message = events(1)
    for row in (message.events[0].row, message.events[0].old):
        row.columns["value"].bytes_value = bytes(4 << 20)
    with answering([mark("start"), message, hang]) as (client, _), client.watch() as watch:
        event = watch.poll(PATIENCE_S)
    assert len(event.row["value"]) == len(event.old["value"]) == 4 << 20


@pytest.mark.parametrize("options", [{"after": ""}, {"after": "cursor", "initial": True}])
def test_an_unclear_start_is_refused(options):
    with answering([]) as (client, _), pytest.raises(withy.InvalidArgument):
        client.watch(**options)
