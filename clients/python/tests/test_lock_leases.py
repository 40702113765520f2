"""What a waiter and a holder do when a node answers late, refuses or is silent."""

import signal
import threading
import time
from contextlib import contextmanager

import pytest

import withy
from withy.v1.lock_pb2 import LockRequest, LockResponse, UnlockRequest, UnlockResponse

from nodes import PATIENCE_S
from scripted import Scripted, break_off, refuse


def held(fence):
    return lambda _: LockResponse(fence=fence, held=True)


def queued(fence):
    return lambda _: LockResponse(fence=fence)


def refusal(reason):
    return lambda context: refuse(context, reason)


def hang(context):
    ended = threading.Event()
    if context.add_callback(ended.set):
        ended.wait(PATIENCE_S)
    break_off(context)


@contextmanager
def answering(*steps):
    """Each step answers one Lock call, and the last repeats. Yields a client, the calls and the fences given up."""
    requests, unlocked = [], []

    def lock(body, context):
        requests.append(LockRequest.FromString(body))
        return steps[min(len(requests), len(steps)) - 1](context)

    def unlock(body, _):
        unlocked.append(UnlockRequest.FromString(body).fence)
        return UnlockResponse()

    node = Scripted({"Kv/Lock": lock, "Kv/Unlock": unlock})
    with node, withy.Client(node.address, timeout=PATIENCE_S) as client:
        yield client, requests, unlocked


def test_a_waiter_that_lost_its_place_queues_again():
    steps = [break_off, queued(5), refusal("LOCK_LOST"), queued(8), held(8)]
    with answering(*steps) as (client, requests, unlocked), client.lock("name", ttl=600) as lock:
        assert (lock.fence, lock.held, lock.wait_lost(0)) == (8, True, False)
    assert [it.fence for it in requests] == [0, 0, 5, 0, 8]
    assert requests[0].request_id == requests[1].request_id != requests[3].request_id != ""
    assert (unlocked, lock.held) == ([8], False)


@pytest.mark.parametrize(("wait", "step"), [(False, queued(5)), (False, refusal("LOCK_HELD")), (0.05, queued(5))])
def test_a_caller_that_will_wait_no_longer_is_refused(wait, step):
    with answering(step) as (client, requests, unlocked), pytest.raises(withy.LockHeld):
        client.lock("name", wait=wait)
    assert requests[0].wait == bool(wait)
    assert unlocked == [5] or not wait


@pytest.mark.parametrize("before", [[], [queued(5)]], ids=["first call", "later call"])
def test_an_interrupted_waiter_gives_its_place_up(before):
    def interrupt(context):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        hang(context)

    # SIGINT itself is ignored in a background job.
    usual = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with answering(*before, interrupt, queued(5)) as (client, requests, unlocked), pytest.raises(KeyboardInterrupt):
            client.lock("name", ttl=600)
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert unlocked == [5]
    assert len({it.request_id for it in requests if not it.fence}) == 1


def test_a_holder_renews_through_failures():
    renewed = threading.Event()

    def last(context):
        renewed.set()
        return held(5)(context)

    steps = [held(5), break_off, refusal("NO_MAJORITY"), held(5), held(5), last]
    with answering(*steps) as (client, requests, _), client.lock("name", ttl=3) as lock:
        assert renewed.wait(PATIENCE_S)
        assert lock.held
    assert {(it.fence, it.wait, it.request_id) for it in requests[1:]} == {(5, False, "")}


@pytest.mark.parametrize("step", [refusal("LOCK_LOST"), refusal("UNAUTHENTICATED"), queued(5), break_off, hang])
def test_a_holder_learns_of_its_loss(step):
    with (
        answering(held(5), step) as (client, _, unlocked),
        pytest.raises(withy.LockLost),
        client.lock("name", ttl=2) as lock,
    ):
        assert lock.wait_lost(PATIENCE_S)
        assert not lock.held
    assert unlocked == [5]


class Clock:
    """Stands for the module `time`, and can jump ahead."""

    ahead_s = 0

    def monotonic(self):
        return time.monotonic() + self.ahead_s

    def after(self, seconds, step):
        def late(context):
            self.ahead_s += seconds
            return step(context)

        return late


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr("withy._sync._lock.time", clock)
    return clock


def test_the_ttl_counts_from_when_the_call_was_sent(clock):
    with answering(clock.after(600, held(5)), hang) as (client, _, _):
        lock = client.lock("name", ttl=1000)
        assert lock.held
        clock.ahead_s = 901
        assert not lock.held


def test_an_answer_that_came_too_late_is_not_trusted(clock):
    with answering(clock.after(1000, held(5)), refusal("LOCK_LOST"), held(8)) as (client, _, _):
        assert client.lock("name", ttl=1000).fence == 8


@pytest.mark.parametrize("options", [{"ttl": 0.5}, {"ttl": 86_401}, {"wait": -1}, {"wait": None}, {"name": 5}])
def test_bad_arguments_are_refused(options):
    with answering(held(5)) as (client, _, _), pytest.raises(withy.InvalidArgument):
        client.lock(**{"name": "name", **options})
