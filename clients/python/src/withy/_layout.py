"""How a table's rows are spread."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from withy._errors import InvalidArgument
from withy._values import Scalar, chosen, encode_values, listed
from withy.v1.catalog_pb2 import Alteration, Table

Partitioning: TypeAlias = Literal["hash", "range", "round-robin", "replicated"]

PARTITIONINGS = {
    "hash": Table.HASH,
    "range": Table.RANGE,
    "round-robin": Table.ROUND_ROBIN,
    "replicated": Table.REPLICATED,
}


def partitioning_of(definition: Table) -> str:
    return Table.Partitioning.Name(definition.partitioning).lower().replace("_", "-")


def layout_alterations(
    key: Sequence[str] | None, partition: Partitioning | None, hash_columns: Sequence[str], split_at: Sequence[Scalar]
) -> list[Alteration]:
    alterations = [] if key is None else [Alteration(set_key=Alteration.Key(columns=listed(key)))]
    layout = Alteration.Layout(hash_columns=listed(hash_columns), split_at=encode_values(split_at))
    if partition is not None:
        layout.partitioning = chosen("partition", partition, PARTITIONINGS)
    elif layout.hash_columns:
        layout.partitioning = Table.HASH
    elif layout.split_at:
        layout.partitioning = Table.RANGE
    if layout.partitioning:
        alterations.append(Alteration(set_partitioning=layout))
    if not alterations:
        raise InvalidArgument("give a new key, partition, hash_columns or split_at")
    return alterations
