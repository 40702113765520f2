"""Keys, rows and packed values as docs/formats.md and docs/api.md lay them out, a column at a time.

Each function takes arrays in their `stored_type`, and gives an array with the bytes of each row. A null gives none.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_BYTES = pa.large_binary()
_SIGN = np.uint64(1 << 63)
_PACKED_KINDS = ["null", "bool", "int", "float", "decimal", "text", "bytes", "date", "timestamp", "uuid", "json"]
_LENGTH_DELIMITED = 2


def joined(*parts: pa.Array | bytes) -> pa.Array:
    """The parts of each row, end to end. At least one is an array."""
    pieces = [pa.scalar(it, _BYTES) if isinstance(it, bytes) else it for it in (*parts, b"")]
    return pc.binary_join_element_wise(*pieces)


def flat(rows: pa.Array) -> bytes:
    """All rows, end to end."""
    offsets = np.frombuffer(rows.buffers()[1], np.int64)
    return bytes(rows.buffers()[2][offsets[rows.offset] : offsets[rows.offset + len(rows)]])


def sized(rows: pa.Array) -> pa.Array:
    """Each after its length as a varint."""
    return joined(_varints(pc.binary_length(rows).to_numpy().astype(np.uint64)), rows)


def field(number: int, rows: pa.Array) -> pa.Array:
    """Each as that field of a protobuf message."""
    return joined(varint(number << 3 | _LENGTH_DELIMITED), sized(rows))


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def serial_keys(prefix: bytes, numbers: NDArray[np.int64]) -> pa.Array:
    """Keys for rows that have none. As uuids, after a prefix of 8 bytes, they take the partitions in turn."""
    return joined(prefix, _fixed(numbers.astype(">u8")))


def key_part(values: pa.Array, kind: str) -> pa.Array:
    """The values, of which none is null, as they are in a key."""
    match kind:
        case "int" | "timestamp":
            return _fixed((_numbers(values, np.uint64) ^ _SIGN).astype(">u8"))
        case "date":
            return _fixed((_numbers(values, np.uint32) ^ np.uint32(1 << 31)).astype(">u4"))
        case "decimal":
            return _fixed((_words(values)[:, ::-1] ^ np.array([_SIGN, 0], np.uint64)).astype(">u8"))
        case "float":
            floats = _numbers(values, np.float64)
            bits = np.where(floats == 0, 0.0, floats).view(np.uint64)
            ranks = np.where(bits & _SIGN, ~bits, bits | _SIGN)
            return _fixed(np.where(np.isnan(floats), ~np.uint64(0), ranks).astype(">u8"))
        case "text" | "bytes":
            return joined(pc.replace_substring(values.cast(_BYTES), b"\0", b"\0\xff"), b"\0\1")
    return _cells(values, kind)


def bodies(columns: Sequence[tuple[pa.Array, str]], rows: int) -> pa.Array:
    """Stored rows, from their bits for NULL on. Each column outside the key comes with its kind."""
    nulls = np.zeros((rows, len(columns)), np.bool_)
    for place, (values, _) in enumerate(columns):
        nulls[:, place] = values.is_null().to_numpy(zero_copy_only=False)
    bits = _fixed(np.packbits(nulls, axis=1, bitorder="little"))
    return joined(bits, *(_unless_null(values, _cells(values, kind), b"") for values, kind in columns))


def packed(columns: Sequence[tuple[pa.Array, str]]) -> pa.Array:
    """The `packed_values` of rows."""
    parts = []
    for values, kind in columns:
        head = bytes([_PACKED_KINDS.index(kind), *([values.type.scale] if kind == "decimal" else [])])
        parts.append(_unless_null(values, joined(head, _cells(values, kind)), b"\0"))
    return joined(*parts)


def _cells(values: pa.Array, kind: str) -> pa.Array:
    """The values as they are in a row. What stands for a null means nothing."""
    match kind:
        case "bool":
            return _fixed(values.fill_null(False).to_numpy(zero_copy_only=False).astype(np.uint8))
        case "int" | "timestamp":
            return _varints(_zigzag(_numbers(values, np.int64)))
        case "date":
            return _varints(_zigzag(_numbers(values, np.int32).astype(np.int64)))
        case "float":
            return _fixed(_numbers(values, np.float64).astype("<f8"))
        case "decimal":
            return _decimal_cells(_words(values).view(np.int64))
        case "uuid":
            return values.cast(_BYTES)
    return sized(values.cast(_BYTES).fill_null(b""))


def _decimal_cells(words: NDArray[np.int64]) -> pa.Array:
    low, high = words[:, 0], words[:, 1]
    if np.array_equal(high, low >> 63):
        return _varints(_zigzag(low))
    units = (int.from_bytes(pair.tobytes(), "little", signed=True) for pair in words)
    return pa.array([varint(it << 1 ^ it >> 127) for it in units], _BYTES)


def _unless_null(values: pa.Array, cells: pa.Array, null: bytes) -> pa.Array:
    return pc.if_else(values.is_valid(), cells, pa.scalar(null, _BYTES)) if values.null_count else cells


def _numbers(values: pa.Array, dtype: type[np.generic]) -> NDArray[Any]:
    return np.frombuffer(values.buffers()[1], dtype, values.offset + len(values))[values.offset :]


def _words(decimals: pa.Array) -> NDArray[np.uint64]:
    """The low and the high half of each."""
    words = np.frombuffer(decimals.buffers()[1], np.uint64, 2 * (decimals.offset + len(decimals)))
    return words.reshape(-1, 2)[decimals.offset :]


def _zigzag(numbers: NDArray[np.int64]) -> NDArray[np.uint64]:
    return (numbers << 1 ^ numbers >> 63).view(np.uint64)


def _varints(numbers: NDArray[np.uint64]) -> pa.Array:
    width = len(varint(int(numbers.max())))
    rests = numbers[:, None] >> np.arange(0, 7 * width, 7, dtype=np.uint64)
    digits = rests.astype(np.uint8) & 0x7F
    is_used = rests != 0
    is_used[:, 0] = True
    digits[:, :-1] |= is_used[:, 1:].view(np.uint8) << 7
    return _rows(digits[is_used], is_used.sum(axis=1))


def _fixed(items: NDArray[Any]) -> pa.Array:
    """The bytes of each element, or of each row of a matrix."""
    return _rows(items, np.full(len(items), items.nbytes // len(items)))


def _rows(data: NDArray[Any], lengths: NDArray[np.int64]) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
    return pa.Array.from_buffers(_BYTES, len(lengths), [None, pa.py_buffer(offsets), pa.py_buffer(data.tobytes())])
