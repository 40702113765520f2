"""The definitions of columns and checks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum

from withy._errors import InvalidArgument
from withy._values import Value, decode, encode, listed
from withy.v1 import catalog_pb2


class Default(Enum):
    """A default that is worked out for each row."""

    NOW = catalog_pb2.Column.NOW
    UUID = catalog_pb2.Column.UUID
    SERIAL = catalog_pb2.Column.SERIAL
    """A new id in SQL's INSERT. Other writes must give a value."""
    IDENTITY = catalog_pb2.Column.IDENTITY
    """As SERIAL, but SQL refuses a value of the user's."""


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    """bool, int, float, decimal(p,s), text, varchar(n), bytes, date, timestamp, uuid or json."""
    _: KW_ONLY
    not_null: bool = False
    default: Value | Default = None


def column_message(column: Column) -> catalog_pb2.Column:
    message = catalog_pb2.Column(name=column.name, type=column.type, not_null=column.not_null)
    if isinstance(column.default, Default):
        message.default_function = column.default.value
    elif column.default is not None:
        message.default_value.CopyFrom(encode(column.default))
    return message


def column_messages(columns: Mapping[str, str] | Sequence[Column]) -> list[catalog_pb2.Column]:
    if isinstance(columns, str):
        raise InvalidArgument("give columns as a dict of types by name, or as a list of Column")
    if isinstance(columns, Mapping):
        columns = [Column(name, type) for name, type in columns.items()]
    return [column_message(column) for column in columns]


def check_messages(checks: Mapping[str, str] | Sequence[str]) -> list[catalog_pb2.CheckConstraint]:
    if isinstance(checks, Mapping):
        return [catalog_pb2.CheckConstraint(name=name, expression=expression) for name, expression in checks.items()]
    return [catalog_pb2.CheckConstraint(expression=expression) for expression in listed(checks)]


def column_from(message: catalog_pb2.Column) -> Column:
    default = Default(message.default_function) if message.default_function else decode(message.default_value)
    type_name = f"varchar({message.max_chars})" if message.max_chars else message.type
    return Column(message.name, type_name, not_null=message.not_null, default=default)
