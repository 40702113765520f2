"""One query on one engine."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from versus_sql.answers import Reference, Rows
from versus_sql.process import Failure, TimedOut


@dataclass(frozen=True)
class Timing:
    median_ms: float | None = None
    """None unless every run gave the right answer in time."""
    outcome: str = ""
    """Otherwise: `timeout`, `failed` or `wrong`."""
    detail: str = ""


def measure(query: Callable[[], Rows], reference: Reference, runs: int, warm_ups: int = 1) -> Timing:
    """The first runs warm the caches and are not counted. Every answer is checked."""
    times_ms = []
    for _ in range(warm_ups + runs):
        began = time.perf_counter()
        try:
            rows = query()
        except TimedOut:
            return Timing(outcome="timeout", detail="no answer within the timeout")
        except Failure as failure:
            return Timing(outcome="failed", detail=str(failure))
        times_ms.append((time.perf_counter() - began) * 1_000)
        if difference := reference.difference(rows):
            return Timing(outcome="wrong", detail=difference)
    return Timing(statistics.median(times_ms[warm_ups:]))
