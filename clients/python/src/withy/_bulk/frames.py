"""A pandas DataFrame as an Arrow table.

pyarrow guesses at a column of Python objects, and may cut a time to its date or give a dict the keys of others. So such
a column is converted here, by the classes of all its values.
"""

from __future__ import annotations

from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from withy._bulk.types import DECIMAL_DIGITS, blaming, marked
from withy._errors import InvalidArgument
from withy._values import Json

# A class comes before those that it derives from.
_CLASSES: dict[str, tuple[type, ...]] = {
    "bool": (bool, np.bool_),
    "duration": (np.timedelta64,),
    "int": (int, np.integer),
    "float": (float, np.float32),
    "decimal": (Decimal,),
    "text": (str,),
    "bytes": (bytes, bytearray, memoryview),
    "timestamp": (datetime,),
    "date": (date,),
    "uuid": (UUID,),
    "json": (Json, dict, list),
}


def table_of(frame: pd.DataFrame) -> pa.Table:
    """The levels of the index that have names come first. NaN, NaT and NA are null."""
    index = frame.index
    levels = [(name, index.get_level_values(at).to_series()) for at, name in enumerate(index.names) if name is not None]
    fields: list[pa.Field] = []
    arrays: list[pa.Array] = []
    for name, values in [*levels, *frame.items()]:
        if not isinstance(name, str):
            raise InvalidArgument(f"a column's name is text, not {name!r}")
        with blaming(name):
            array, mark = _array_of(values)
        arrays.append(array)
        fields.append(marked(name, array.type, mark) if mark else pa.field(name, array.type))
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _array_of(series: pd.Series[Any]) -> tuple[pa.Array, str]:
    """With `uuid` or `json` if Arrow's type does not tell that."""
    dtype = series.dtype.categories.dtype if isinstance(series.dtype, pd.CategoricalDtype) else series.dtype
    if not pd.api.types.is_object_dtype(dtype):
        return pa.array(series, from_pandas=True), ""
    values = [None if missing else value for value, missing in zip(series, series.isna(), strict=True)]
    kinds = {_kind_of(kind) for kind in set(map(type, values)) - {type(None)}}
    if kinds == {"uuid"}:
        return pa.array([it and it.bytes for it in values], pa.binary(16)), "uuid"
    if kinds == {"json"}:
        texts = [None if it is None else (it if isinstance(it, Json) else Json.of(it)).text for it in values]
        return pa.array(texts, pa.large_string()), "json"
    if kinds == {"timestamp"}:
        if any(getattr(it, "nanosecond", 0) for it in values):
            raise ValueError("a value is finer than a microsecond")
        return pa.array(values, pa.timestamp("us", "UTC")), ""
    if kinds and kinds <= {"int", "decimal"}:
        return _exact_numbers([int(it) if isinstance(it, np.integer) else it for it in values], kinds), ""
    if kinds == {"int", "float"}:
        return pa.array(values, pa.float64()), ""
    if len(kinds) > 1:
        raise TypeError(f"it mixes {' and '.join(sorted(kinds))}")
    return pa.array(values), ""


def _kind_of(value_class: type) -> str:
    for kind, classes in _CLASSES.items():
        if issubclass(value_class, classes):
            return kind
    raise TypeError(f"no type of column holds a {value_class.__name__}")


def _exact_numbers(values: list[Any], kinds: set[str]) -> pa.Array:
    """Decimals get every digit that a column can have, so that later rows may be larger."""
    if kinds == {"int"} and all(it is None or -(2**63) <= it < 2**63 for it in values):
        return pa.array(values, pa.int64())
    exponents = {it.as_tuple().exponent for it in values if isinstance(it, Decimal)}
    if "F" in exponents:
        raise ValueError("a decimal is infinite")
    scale = -min([0, *map(int, exponents)])
    return pa.array(values, pa.decimal128(DECIMAL_DIGITS, min(scale, DECIMAL_DIGITS)))
