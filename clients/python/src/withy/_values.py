"""Python values as cells, keys, rows and filters, and back. Nothing is rounded on the way."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from numbers import Integral
from typing import Any, Literal, TypeAlias, TypeVar
from uuid import UUID

from google.protobuf.timestamp_pb2 import Timestamp

from withy._errors import InvalidArgument
from withy.v1 import kv_pb2, value_pb2


@dataclass(frozen=True)
class Json:
    """A `json` value. It stays text, so that a row that is read and put back keeps every digit.

    `Json("null")` is JSON's null, and `None` is NULL.
    """

    text: str

    @classmethod
    def of(cls, value: object) -> Json:
        """Serialises a Python value."""
        try:
            return cls(json.dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":"), default=_plain))
        except (TypeError, ValueError) as cause:
            raise InvalidArgument(f"the value is not JSON: {cause}") from None

    def load(self) -> Any:
        """Parses it."""
        return json.loads(self.text)


Scalar: TypeAlias = bool | int | float | Decimal | str | bytes | date | datetime | UUID
Value: TypeAlias = Scalar | Json | dict[str, Any] | list[Any] | None
Key: TypeAlias = Scalar | Sequence[Scalar]
"""One value, or a tuple with one for each column."""
Filter: TypeAlias = tuple[str, Literal["=", "!=", "<", "<=", ">", ">=", "is", "is not"], Value]
"""Such as `("age", ">=", 18)` or `("town", "is not", None)`."""


class Row(Mapping[str, Any]):
    """A row's values by column name. It equals a dict with the same items."""

    __slots__ = ("_cells", "expires", "version")

    def __init__(self, cells: dict[str, Any], version: int = 0, expires: datetime | None = None) -> None:
        self._cells = cells
        self.version = version
        """Rises with every write to the key. It is 0 in a query's rows, and in those that an index answers alone."""
        self.expires = expires
        """When the row expires, if it does. Scans, finds and queries leave it `None`; ask them for `_expires`."""

    def __getitem__(self, column: str) -> Any:
        return self._cells[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)

    def __repr__(self) -> str:
        expires = "" if self.expires is None else f", expires={self.expires!r}"
        return f"Row({self._cells!r}, version={self.version}{expires})"


Choice = TypeVar("Choice")
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def encode(value: object) -> value_pb2.Value:
    try:
        return _encode(value)
    except (TypeError, ValueError) as cause:
        raise InvalidArgument(f"this {type(value).__name__} cannot be stored: {cause}") from None


def _is_numpy(value: object) -> bool:
    """Whether it is a scalar of NumPy. A program that has one has imported NumPy, so this module need not."""
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.generic)


def _plain(scalar: Any) -> object:
    """The Python value that equals a scalar of NumPy."""
    if _is_numpy(scalar):
        item = scalar.item()
        # A duration, or a time that no datetime holds, would pass for a plain count of its units.
        is_count = scalar.dtype.kind in "mM" and isinstance(item, int)
        if not is_count and not _is_numpy(item):
            return item
    raise TypeError(f"no type of column holds a {type(scalar).__name__} such as {scalar!r:.60}")


def _encode_numpy(scalar: Any) -> value_pb2.Value:
    if scalar.dtype.name == "datetime64[ns]" and (nanos := scalar.item()) is not None:
        return value_pb2.Value(timestamp_value=Timestamp(seconds=nanos // 10**9, nanos=nanos % 10**9))
    return _encode(_plain(scalar))


def _encode(value: object) -> value_pb2.Value:
    if _is_numpy(value):
        return _encode_numpy(value)
    match value:
        case None:
            return value_pb2.Value()
        case str():
            return value_pb2.Value(text_value=value)
        case bool():
            return value_pb2.Value(bool_value=value)
        case int() | Integral():
            whole = int(value)
            fits = -(2**63) <= whole < 2**63
            return value_pb2.Value(int_value=whole) if fits else value_pb2.Value(decimal_value=str(whole))
        case float():
            return value_pb2.Value(float_value=value)
        case bytes() | bytearray() | memoryview():
            return value_pb2.Value(bytes_value=bytes(value))
        case Decimal():
            return value_pb2.Value(decimal_value=format(value, "f"))
        case datetime():
            since = (value.replace(tzinfo=timezone.utc) if value.utcoffset() is None else value) - _EPOCH
            # A timestamp of pandas can be finer than a column, which only a filter takes.
            nanos = since.microseconds * 1_000 + getattr(value, "nanosecond", 0)
            return value_pb2.Value(timestamp_value=Timestamp(seconds=since.days * 86_400 + since.seconds, nanos=nanos))
        case date():
            return value_pb2.Value(date_value=value.isoformat())
        case UUID():
            return value_pb2.Value(uuid_value=str(value))
        case Json():
            return value_pb2.Value(json_value=value.text)
        case dict() | list():
            return value_pb2.Value(json_value=Json.of(value).text)
    raise TypeError("no type of column holds it")


def _datetime(time: Timestamp) -> datetime:
    return _EPOCH + timedelta(seconds=time.seconds, microseconds=time.nanos // 1_000)


def expiry_of(message: value_pb2.Row | kv_pb2.GetResponse) -> datetime | None:
    return _datetime(message.expire_time) if message.HasField("expire_time") else None


_READERS: dict[str, Callable[[Any], Value]] = {
    "null_value": lambda _: None,
    "decimal_value": Decimal,
    "date_value": date.fromisoformat,
    "timestamp_value": _datetime,
    "uuid_value": UUID,
    "json_value": Json,
}


def decode(value: value_pb2.Value) -> Any:
    kind = value.WhichOneof("kind")
    if kind is None:
        return None
    cell, read = getattr(value, kind), _READERS.get(kind)
    return read(cell) if read else cell


def encode_values(values: Key) -> list[value_pb2.Value]:
    return [encode(value) for value in values] if isinstance(values, tuple | list) else [encode(values)]


def encode_key(key: Key) -> list[value_pb2.Value]:
    # The API would take a key of no values for the empty key of `kv`.
    if not (values := encode_values(key)):
        raise InvalidArgument("a key needs one value for each of its columns")
    return values


def encode_cells(cells: Mapping[str, Value] | None) -> dict[str, value_pb2.Value]:
    return {name: encode(value) for name, value in (cells or {}).items()}


_COMPARISONS = {
    "=": value_pb2.Filter.EQUAL,
    "!=": value_pb2.Filter.NOT_EQUAL,
    "<": value_pb2.Filter.LESS,
    "<=": value_pb2.Filter.LESS_OR_EQUAL,
    ">": value_pb2.Filter.GREATER,
    ">=": value_pb2.Filter.GREATER_OR_EQUAL,
    "is": value_pb2.Filter.IS_NULL,
    "is not": value_pb2.Filter.IS_NOT_NULL,
}


def encode_filters(filters: Iterable[Filter]) -> list[value_pb2.Filter]:
    return [_encode_filter(test) for test in filters]


def _encode_filter(test: object) -> value_pb2.Filter:
    match test:
        case (str(column), str(sign), value) if sign in _COMPARISONS and sign.startswith("is") == (value is None):
            return value_pb2.Filter(column=column, comparison=_COMPARISONS[sign], value=encode(value))
    raise InvalidArgument(f"{test!r} is not a filter; give a list such as [('age', '>=', 18), ('town', 'is', None)]")


def listed(names: Iterable[str]) -> list[str]:
    """One name, or several."""
    return [names] if isinstance(names, str) else list(names)


def chosen(what: str, word: str, choices: Mapping[str, Choice]) -> Choice:
    if word not in choices:
        raise InvalidArgument(f"{what} is one of {', '.join(choices)}, not {word!r}")
    return choices[word]


def named_row(row: value_pb2.Row, version: int, order: Sequence[str] = ()) -> Row:
    """Columns that are not in `order` come last, by name."""
    cells = {name: decode(row.columns[name]) for name in order if name in row.columns}
    cells.update((name, decode(row.columns[name])) for name in sorted(row.columns.keys() - cells.keys()))
    return Row(cells, version, expiry_of(row))


def compact_rows(rows: Iterable[value_pb2.Row], names: Sequence[str]) -> Iterator[Row]:
    return (Row(dict(zip(names, map(decode, row.values), strict=True)), row.version) for row in rows)
