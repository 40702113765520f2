import time

import grpc
import pytest

import withy
from withy._sync._topology import Topology
from withy.v1.kv_pb2 import ScanRequest, ScanResponse

from nodes import PATIENCE_S


def test_a_stale_read_needs_no_majority(own_cluster):
    with withy.Client(own_cluster.addresses[2], timeout=PATIENCE_S) as client:
        table = client.create_table("t", {"id": "int", "n": "int"}, key="id")
        table.put({"id": 1, "n": 7})
        table.create_index("by_n", ["n"], kind="global-range").wait()
    # A follower answers a read itself only once it has learned that it is up to date.
    with grpc.insecure_channel(own_cluster.addresses[2]) as channel:
        scan = channel.unary_unary("/withy.v1.Kv/Scan", ScanRequest.SerializeToString, ScanResponse.FromString)
        deadline = time.monotonic() + PATIENCE_S
        while list(scan(ScanRequest(table="t"), timeout=PATIENCE_S).nodes) != [3]:
            assert time.monotonic() < deadline
    own_cluster.kill(0)
    own_cluster.kill(1)
    with withy.Client(own_cluster.addresses[2], timeout=3) as client:
        stale = client.with_max_staleness(3_600)
        assert stale.get("nothing") is None
        assert stale.table("t").get(1) == stale.table("t").batch_get([1])[0] == {"id": 1, "n": 7}
        assert stale.index("by_n").count(equal=7) == 1
        with pytest.raises(withy.NoMajority):
            client.get("nothing")
        with pytest.raises(withy.NoMajority, match="within 1s"):
            client.with_max_staleness(1).get("nothing")


def test_a_read_goes_to_the_own_zone_or_else_to_a_node_that_is_less_busy(cluster):
    topology = Topology(cluster.addresses, PATIENCE_S, None, (), "here")
    topology.connect()
    first, second, third = map(topology.node_at, cluster.addresses)
    first.failed_at = second.failed_at = third.failed_at = float("-inf")
    assert topology.pick_reader() is first
    first.own_reads.update(range(20))
    assert topology.pick_reader() is second
    third.zone = "here"
    assert topology.pick_reader() is third
    topology.shun(third)
    assert topology.pick_reader() is second
    topology.close()
