"""Arrow's types as columns' types. A value is converted only if nothing of it is lost."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from withy._columns import Column
from withy._errors import InvalidArgument
from withy._values import Json

DECIMAL_DIGITS = 38

_STORED = {
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "text": pa.large_string(),
    "bytes": pa.large_binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "uuid": pa.binary(16),
    "json": pa.large_string(),
}
_KINDS = {
    "bool": [pa.types.is_boolean],
    "int": [pa.types.is_integer],
    "float": [pa.types.is_floating],
    "decimal": [pa.types.is_decimal],
    "text": [pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view],
    "bytes": [pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view, pa.types.is_fixed_size_binary],
    "date": [pa.types.is_date],
    "timestamp": [pa.types.is_timestamp],
    "json": [pa.types.is_struct, pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list],
}
_EXTENSIONS = {"arrow.uuid": "uuid", "arrow.json": "json"}
# The kinds of values that each kind of column takes, beside its own.
_TAKES = {
    "int": {"float", "decimal"},
    "float": {"int"},
    "decimal": {"int"},
    "date": {"timestamp"},
    "timestamp": {"date"},
    "uuid": {"text", "bytes"},
    "json": {"text"},
}
_STRING_OR_SPACE = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")|[ \t\r\n]+')


@contextmanager
def blaming(column: str) -> Iterator[None]:
    """Refuses what a conversion fails with, under the column's name."""
    try:
        yield
    except (InvalidArgument, TypeError, ValueError, OverflowError, RecursionError, NotImplementedError) as cause:
        raise InvalidArgument(f"column {column} cannot be stored exactly: {cause}") from None


def kind_of(type_name: str) -> str:
    """A column's type without its size."""
    return type_name.partition("(")[0].replace("varchar", "text")


def stored_type(type_name: str) -> pa.DataType:
    """The one Arrow type in which the values of such a column are encoded."""
    if decimal := re.fullmatch(r"decimal\((\d+),(\d+)\)", type_name):
        return pa.decimal128(int(decimal[1]), int(decimal[2]))
    if re.fullmatch(r"varchar\(\d+\)", type_name):
        return _STORED["text"]
    if type_name not in _STORED:
        raise ValueError(f"a type is decimal(p,s), varchar(n), {', '.join(_STORED)}, and not {type_name!r}")
    return _STORED[type_name]


def marked(name: str, storage: pa.DataType, kind: str) -> pa.Field:
    """A field of `uuid` or `json`. Not every pyarrow has a type for these, but all keep the mark."""
    return pa.field(name, storage, metadata={"ARROW:extension:name": f"arrow.{kind}"})


def natural_type(field: pa.Field) -> str:
    """The type that a new table gives the field."""
    kind, values = _kind_in(field), _value_type(field.type)
    if kind is None:
        raise TypeError("it holds only nulls, so give its type in `types`")
    if kind != "decimal":
        return kind
    scale = max(values.scale, 0)
    precision = max(values.precision + scale - values.scale, scale)
    return f"decimal({min(precision, DECIMAL_DIGITS)},{min(scale, DECIMAL_DIGITS)})"


def convert(values: pa.Array, field: pa.Field, column: Column) -> pa.Array:
    """The values of `field`, in the `stored_type` of `column`."""
    source, kind, target = _kind_in(field), kind_of(column.type), stored_type(column.type)
    values = _plain(values)
    if column.not_null and values.null_count:
        raise ValueError("it has a null, which a key or a `not null` column refuses")
    if values.null_count == len(values):
        return pa.nulls(len(values), target)
    if source != kind and source not in _TAKES.get(kind, ()):
        raise TypeError(f"a column of {column.type} does not take {field.type}")
    if kind == "json":
        texts = (_json_text(value) for value in values.to_pylist())
        return pa.array(texts, target)
    if kind == "uuid" and source == "text":
        return pa.array([None if text is None else UUID(text).bytes for text in values.to_pylist()], target)
    if kind in ("date", "timestamp"):
        return _times(values, kind)
    if (source, kind) == ("int", "decimal"):
        values = values.cast(pa.decimal128(DECIMAL_DIGITS, 0))
    values = values.cast(target)
    if column.type.startswith("varchar") and pc.max(pc.utf8_length(values)).as_py() > int(column.type[8:-1]):
        raise ValueError(f"a value is too long for {column.type}")
    return values


def _value_type(arrow: pa.DataType) -> pa.DataType:
    is_encoded = pa.types.is_dictionary(arrow) or pa.types.is_run_end_encoded(arrow)
    return arrow.value_type if is_encoded else arrow


def _kind_in(field: pa.Field) -> str | None:
    """It is `None` for Arrow's type of nothing but nulls."""
    values = _value_type(field.type)
    mark = getattr(values, "extension_name", (field.metadata or {}).get(b"ARROW:extension:name", b"").decode())
    if mark in _EXTENSIONS:
        return _EXTENSIONS[mark]
    if pa.types.is_null(values):
        return None
    for kind, tests in _KINDS.items():
        if any(test(values) for test in tests):
            return kind
    raise TypeError(f"no type of column holds {values}")


def _plain(values: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        entries = _plain(values.dictionary)
        return entries.take(values.indices)
    if pa.types.is_run_end_encoded(values.type):
        return _plain(pc.run_end_decode(values))
    if isinstance(values, pa.ExtensionArray):
        return values.storage
    if pa.types.is_string_view(values.type):
        return values.cast(pa.large_string())
    return values.cast(pa.large_binary()) if pa.types.is_binary_view(values.type) else values


def _times(values: pa.Array, kind: str) -> pa.Array:
    """A time with no zone is in UTC, and a date is its midnight there."""
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    times = values.cast(pa.timestamp("us"))
    lowest, highest = pc.min_max(times.view(pa.int64())).as_py().values()
    if lowest < pa.scalar(datetime.min).value or highest > pa.scalar(datetime.max).value:
        raise ValueError("a value lies outside the years 1 to 9999")
    stored = times.cast(_STORED[kind])
    if not stored.cast(times.type).equals(times):
        raise ValueError("a value has a time of day, which a date does not hold")
    return stored


def _json_text(value: object) -> str | None:
    """As a node stores it: with every digit, and no space between its tokens."""
    if not isinstance(value, str):
        return None if value is None else Json.of(value).text
    json.loads(value, parse_int=str, parse_float=str, parse_constant=_refuse_constant)
    return _STRING_OR_SPACE.sub(r"\1", value)


def _refuse_constant(word: str) -> None:
    raise ValueError(f"JSON has no {word}")
