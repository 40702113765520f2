"""Lengths of time, which callers give as seconds or as a `timedelta`."""

from __future__ import annotations

from datetime import timedelta
from numbers import Real
from typing import Literal, TypeAlias

from google.protobuf import duration_pb2

from withy._errors import InvalidArgument
from withy.v1 import catalog_pb2

Duration: TypeAlias = float | timedelta
"""A number is seconds."""
History: TypeAlias = Duration | Literal["auto", "off"]
"""How long a table's changes are kept for watches. With `auto`, for 24 hours once it is watched."""

_LONGEST_S = 36_525 * 86_400


def seconds(what: str, duration: object) -> float:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if isinstance(duration, Real) and not isinstance(duration, bool):
        try:
            return float(duration)
        except OverflowError:
            raise InvalidArgument(f"{what} is too many seconds") from None
    raise InvalidArgument(f"{what} is a number of seconds or a timedelta, not {duration!r}")


def duration_message(length_s: float) -> duration_pb2.Duration:
    message = duration_pb2.Duration()
    message.FromTimedelta(timedelta(seconds=length_s))
    return message


def ttl_message(ttl: Duration | None) -> duration_pb2.Duration | None:
    if ttl is None:
        return None
    ttl_s = seconds("ttl", ttl)
    if not 0.001 <= ttl_s <= _LONGEST_S:
        raise InvalidArgument(f"ttl must be between 1 ms and 100 years, not {ttl_s:g} s")
    return duration_message(ttl_s)


def statement_timeout_message(timeout: Duration | None) -> duration_pb2.Duration | None:
    """0 means no limit, as in `SET statement_timeout`."""
    timeout_s = 0 if timeout is None else seconds("statement_timeout", timeout)
    if timeout_s == 0:
        return None
    if not 0.001 <= timeout_s <= _LONGEST_S:
        raise InvalidArgument(f"statement_timeout must be 0, or between 1 ms and 100 years, not {timeout_s:g} s")
    return duration_message(timeout_s)


def history_message(history: History) -> catalog_pb2.History:
    if history == "auto":
        return catalog_pb2.History(mode=catalog_pb2.History.AUTO)
    if history == "off":
        return catalog_pb2.History(mode=catalog_pb2.History.OFF)
    keep_s = seconds("a history other than 'auto' and 'off'", history)
    if not 1 <= keep_s <= _LONGEST_S:
        raise InvalidArgument(f"a history must be kept for between 1 second and 100 years, not {keep_s:g} s")
    return catalog_pb2.History(mode=catalog_pb2.History.KEPT, keep=duration_message(keep_s))


def history_from(message: catalog_pb2.History) -> timedelta | Literal["auto", "watched", "off"]:
    match message.mode:
        case catalog_pb2.History.KEPT:
            return message.keep.ToTimedelta()
        case catalog_pb2.History.WATCHED:
            return "watched"
        case catalog_pb2.History.OFF:
            return "off"
    return "auto"
