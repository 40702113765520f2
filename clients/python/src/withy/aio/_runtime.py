"""Waiting and background work, on asyncio. `withy._sync._runtime` has the same names, on threads.

A wait that is cancelled loses nothing. Whatever a finalizer calls may be called from any thread, since the garbage
collector runs in any.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
import math
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar

T = TypeVar("T")
P = ParamSpec("P")
Handle = TypeVar("Handle", bound=AbstractAsyncContextManager[Any, None])

Items: TypeAlias = Iterable[T] | AsyncIterable[T]
Mutex = asyncio.Lock
sleep = asyncio.sleep
offload = asyncio.to_thread

# The loop holds its tasks only weakly.
_background: set[asyncio.Task[Any]] = set()


def on_loop(loop: asyncio.AbstractEventLoop, action: Callable[[], object]) -> None:
    """Runs `action` in the loop's thread, at once if this is that thread. A closed loop has nobody to tell."""
    if asyncio._get_running_loop() is loop:
        action()
        return
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(action)


class Event:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._was_set: asyncio.Future[None] = self._loop.create_future()
        self._is_set = False

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        self._is_set = True
        on_loop(self._loop, self._wake)

    async def wait(self, timeout: float | None) -> bool:
        """Whether it was set in time."""
        if not self._is_set:
            await asyncio.wait([self._was_set], timeout=None if timeout == math.inf else timeout)
        return self._is_set

    def _wake(self) -> None:
        if not self._was_set.done():
            self._was_set.set_result(None)


class Queue(Generic[T]):
    """It has no bound, and one consumer."""

    def __init__(self) -> None:
        self._items: deque[T] = deque()
        self._filled = Event()

    def put(self, item: T) -> None:
        self._items.append(item)
        self._filled.set()

    async def get(self, timeout: float | None) -> T | None:
        """Returns `None` if nothing comes in time."""
        self._filled = Event()
        if not self._items:
            await self._filled.wait(timeout)
        return self._items.popleft() if self._items else None


def spawn(name: str, work: Callable[P, Coroutine[Any, Any, T]], *args: P.args, **kwargs: P.kwargs) -> asyncio.Task[T]:
    """Runs `work` in the background."""
    task = asyncio.create_task(work(*args, **kwargs), name=name)
    _background.add(task)
    task.add_done_callback(_background.discard)
    return task


async def finish(work: Callable[P, Coroutine[Any, Any, T]], *args: P.args, **kwargs: P.kwargs) -> T:
    """Runs a clean-up, which goes on in the background if the caller is cancelled meanwhile."""
    return await asyncio.shield(spawn("withy-finish", work, *args, **kwargs))


def if_blocking(work: Callable[[], Awaitable[None]]) -> None:
    """Does nothing. It is for work in a constructor, which only the blocking client can wait for."""


async def resolve(value: T | Awaitable[T]) -> T:
    """The result of a user's function, which may be a coroutine function or not."""
    return await value if inspect.isawaitable(value) else value


async def each(items: Items[T]) -> AsyncIterator[T]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item


class Opening(Coroutine[Any, Any, Handle]):
    """A coroutine that gives a handle. `async with` awaits it, and then enters the handle."""

    def __init__(self, opening: Coroutine[Any, Any, Handle]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, Handle]:
        return self._opening.__await__()

    def send(self, value: Any) -> Any:
        return self._opening.send(value)

    def throw(self, *error: Any) -> Any:
        return self._opening.throw(*error)

    def close(self) -> None:
        self._opening.close()

    async def __aenter__(self) -> Handle:
        self._handle = await self._opening
        await self._handle.__aenter__()
        return self._handle

    async def __aexit__(self, *raised: Any) -> None:
        await self._handle.__aexit__(*raised)


def opens(method: Callable[P, Coroutine[Any, Any, Handle]]) -> Callable[P, Opening[Handle]]:
    """Lets a method's result be used by `async with`, as well as by `await`."""

    @functools.wraps(method)
    def opening(*args: P.args, **kwargs: P.kwargs) -> Opening[Handle]:
        return Opening(method(*args, **kwargs))

    return opening


def streams(method: Callable[P, Awaitable[AsyncIterator[T]]]) -> Callable[P, AsyncIterator[T]]:
    """Lets `async for` take the iterator that a method returns, with no `await` before it."""

    @functools.wraps(method)
    async def streaming(*args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        async for item in await method(*args, **kwargs):
            yield item

    return streaming
