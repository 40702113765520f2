"""Locks on real nodes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import withy
from withy import Txn

from nodes import PATIENCE_S


def test_a_held_lock_is_refused_and_guards_writes(client, name):
    with client.lock(name, ttl=PATIENCE_S) as first:
        for wait in (False, 0.1):
            with pytest.raises(withy.LockHeld):
                client.lock(name, ttl=PATIENCE_S, wait=wait)
        write = Txn().holding(first).put("kv", {"key": name, "value": b"first"})
        assert first.held and client.txn(write)
    # It would be refused if one of those that gave up had kept its place.
    with client.lock(name, ttl=PATIENCE_S, wait=False) as second:
        assert second.fence > first.fence
        assert (first.held, client.txn(write).failed_condition) == (False, 0)


def test_waiters_are_served_in_order(client, name):
    served = []

    def queue(number):
        with client.lock(name, ttl=PATIENCE_S):
            served.append(number)

    with ThreadPoolExecutor(3) as threads, client.lock(name, ttl=PATIENCE_S):
        waiters = []
        with client.table("withy_locks").watch(equal=name, initial=True) as places:
            fences = set()
            for number in range(3):
                waiters.append(threads.submit(queue, number))
                while len(fences) < number + 2:
                    fences.add(places.poll(PATIENCE_S).key[1])
        assert served == []
    assert [waiter.result() for waiter in waiters] == [None] * 3
    assert served == [0, 1, 2]


def test_a_dead_holders_lock_passes_on(cluster, client, name):
    with withy.Client(cluster.addresses, timeout=PATIENCE_S) as dying:
        first = dying.lock(name, ttl=3)
    with client.lock(name, ttl=PATIENCE_S, wait=PATIENCE_S) as second:
        assert not first.held
        assert second.fence > first.fence
        assert not client.txn(Txn().holding(first).put("kv", {"key": name, "value": b"late"}))


def test_a_lock_is_renewed_after_its_node_dies(own_cluster):
    with withy.Client(own_cluster.addresses[0], timeout=PATIENCE_S) as client, client.lock("name", ttl=30) as lock:
        own_cluster.kill(0)
        with client.table("withy_locks").watch(equal=("name", lock.fence)) as place:
            assert place.poll(PATIENCE_S).op == "put"
        assert lock.held
