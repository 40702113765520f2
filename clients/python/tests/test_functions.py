import pytest

import withy

from nodes import PATIENCE_S

SHARE = '(module (func (export "share") (param i64 i64) (result i64) (i64.div_s (local.get 0) (local.get 1))))'


def test_a_function_is_stored_called_and_dropped(client):
    client.create_function("share", SHARE, args=["int", "int"], returns="int")
    assert withy.Function("share", ("int", "int"), "int") in client.functions()
    assert list(client.sql("select share(12, 4) as n")) == [{"n": 3}]
    calls = list(client.call("share", [(12, 4), (1, 0), (None, 1), (1,)]))
    assert [it.result for it in calls] == [3, None, None, None]
    assert [type(it.error) for it in calls] == [type(None), withy.InvalidArgument] * 2
    assert {it.node for it in client.call("share", [(1, 1)] * 9, nodes=[calls[0].node])} == {calls[0].node}
    with pytest.raises(withy.NodeNotFound):
        client.call("share", [], nodes=["nobody"])
    client.drop_function("share")
    with pytest.raises(withy.FunctionNotFound):
        client.call("share", [])


def test_the_calls_of_a_node_that_dies_are_made_elsewhere(own_cluster):
    with withy.Client(own_cluster.addresses, timeout=PATIENCE_S) as client:
        client.create_function("share", SHARE, args=["int", "int"], returns="int")

        def calls():
            for number in range(300):
                if number == 100:
                    own_cluster.kill(1)
                yield 2 * number, 2

        results = list(client.call("share", calls()))
    assert [it.result for it in results] == list(range(300))
    assert len({it.node for it in results[100:]}) == 2
