"""Waiting and background work, on threads. `withy.aio._runtime` has the same names, and says what each is for."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from queue import Empty, SimpleQueue
from typing import Generic, ParamSpec, TypeAlias, TypeVar

T = TypeVar("T")
P = ParamSpec("P")

Items: TypeAlias = Iterable[T]
Event = threading.Event
Mutex = threading.Lock
sleep = time.sleep


class Queue(Generic[T]):
    def __init__(self) -> None:
        self._items: SimpleQueue[T] = SimpleQueue()

    def put(self, item: T) -> None:
        self._items.put(item)

    def get(self, timeout: float | None) -> T | None:
        try:
            return self._items.get(timeout=None if timeout == math.inf else timeout)
        except Empty:
            return None


def spawn(name: str, work: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
    threading.Thread(target=work, args=args, kwargs=kwargs, name=name, daemon=True).start()


def _call(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    return work(*args, **kwargs)


def _unchanged(value: T) -> T:
    return value


def each(items: Items[T]) -> Iterator[T]:
    return iter(items)


offload = finish = if_blocking = _call
resolve = opens = streams = _unchanged
