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

    def __str__(self) -> str:
        figure = f"{self.median_ms:,.1f} ms" if self.median_ms else self.outcome
        return f"{figure} ({self.detail})" if self.detail else figure


def measure(
    query: Callable[[], Rows], reference: Reference | None, runs: int, warm_ups: int = 1, least_s: float = 0
) -> Timing:
    """The first runs warm the caches and are not counted. More runs are added until `least_s` have passed.

    Every answer is checked, if there is a reference.
    """
    times_ms: list[float] = []
    deadline = time.perf_counter() + least_s
    while len(times_ms) < warm_ups + runs or time.perf_counter() < deadline:
        began = time.perf_counter()
        try:
            rows = query()
        except TimedOut:
            return Timing(outcome="timeout", detail="no answer within the timeout")
        except Failure as failure:
            return Timing(outcome="failed", detail=str(failure))
        times_ms.append((time.perf_counter() - began) * 1_000)
        if reference and (difference := reference.difference(rows)):
            return Timing(outcome="wrong", detail=difference)
    detail = f"{len(times_ms)} runs with any warm-up, the slowest {max(times_ms):,.1f} ms" if times_ms[1:] else ""
    return Timing(statistics.median(times_ms[warm_ups:]), detail=detail)
