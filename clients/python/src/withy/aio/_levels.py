"""The check of the cluster's level: the version of the protocol that all its nodes speak.

A node of level 1 ignores a field that it does not know, and reports success. So a newer field is sent only after this
check. A level never falls, so a client stops asking once it has seen one that is high enough.
"""

from __future__ import annotations

from dataclasses import dataclass

from withy._channel import Method
from withy._errors import Refused
from withy.aio._retry import Caller
from withy.v1 import cluster_pb2

GET_STATUS = Method("Cluster/GetStatus", cluster_pb2.Status)


@dataclass(frozen=True)
class Feature:
    level: int
    name: str


EXPIRY = Feature(2, "a time to live")
HISTORY = Feature(2, "a watch or a history")
LOCKS = Feature(2, "a lock")
SQL_TRANSACTIONS = Feature(2, "an SQL transaction")
CHECKS = Feature(2, "a CHECK constraint")
ALTER_TABLE = Feature(2, "changing a table's shape")
VIEWS = Feature(2, "a view")
STALE_READS = Feature(2, "a read with a bound on its staleness")
HIDDEN_TABLES = Feature(2, "a bulk write to a new table")
FUNCTIONS = Feature(2, "a user's function")
COMPUTED_INDEXES = Feature(2, "an index on an expression, or on some rows")
RUNNING_QUERIES = Feature(2, "listing, cancelling or timing out statements")
PURGE = Feature(2, "a purge")


async def require(caller: Caller, feature: Feature) -> None:
    if caller.topology.level >= feature.level:
        return
    status = await caller.call(GET_STATUS, cluster_pb2.GetStatusRequest())
    if status.level >= feature.level:
        caller.topology.level = status.level
        return
    behind = [node.name for node in status.nodes if node.level < feature.level]
    remedy = f"upgrade {', '.join(behind)} first" if behind else "every node has it, so try again in a moment"
    raise Refused(f"{feature.name} needs the cluster at level {feature.level}; {remedy}")
