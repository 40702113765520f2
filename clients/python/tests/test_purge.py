"""Purges. A real one takes half a minute, so a scripted node plays the failures."""

import secrets
from contextlib import suppress

import pytest

import withy
from withy.v1.cluster_pb2 import PurgeRequest, PurgeResponse

from nodes import PATIENCE_S, Cluster
from scripted import Scripted, refuse


def is_on_disk(folder, secret):
    for path in folder.rglob("*"):
        # The node deletes files meanwhile.
        with suppress(FileNotFoundError):
            if path.is_file() and secret in path.read_bytes():
                return True
    return False


def test_a_purge_erases_a_deleted_value_and_keeps_the_others(tmp_path):
    secret, waits = secrets.token_bytes(24), []
    with Cluster(tmp_path, size=1) as cluster, withy.Client(cluster.addresses, timeout=PATIENCE_S) as client:
        client.put("kept", "value")
        client.put("erased", secret)
        client.delete("erased")
        assert is_on_disk(tmp_path, secret)
        client.purge(timeout=2 * PATIENCE_S, on_wait=waits.append)
        assert not is_on_disk(tmp_path, secret)
        assert client.get("kept").value == b"value"
    assert waits


def test_a_purge_keeps_its_state_through_an_outage():
    states, waits = [], []

    def answer(body, context):
        states.append(PurgeRequest.FromString(body).state)
        if len(states) <= 2:
            return PurgeResponse(state=b"begun", waiting_for=["node n2"])
        return PurgeResponse(done=True) if len(waits) > 1 else refuse(context, "NO_MAJORITY")

    with Scripted({"Cluster/Purge": answer}) as node, withy.Client(node.address, timeout=2) as client:
        client.purge(timeout=PATIENCE_S, on_wait=waits.append)
    assert (states[0], set(states[1:])) == (b"", {b"begun"})
    assert waits[:2] == [["node n2"], ["the cluster to answer: no_majority"]]


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (lambda *_: PurgeResponse(waiting_for=["node n2"]), withy.OutcomeUnknown, "waits for node n2"),
        (lambda _, context: refuse(context, "PERMISSION_DENIED"), withy.PermissionDenied, "permission_denied"),
    ],
)
def test_a_purge_ends_at_its_timeout_or_at_a_refusal(answer, kind, words):
    with (
        Scripted({"Cluster/Purge": answer}) as node,
        withy.Client(node.address) as client,
        pytest.raises(kind, match=words),
    ):
        client.purge(timeout=0.1)
