"""The rows of a table that holds one measurement against another."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from versus_sql.answers import Reference, Rows
from versus_sql.process import Failure
from versus_sql.timing import measure

HEADER = "| Case | Measured | Against | Ratio | Target |\n|---|---|---|---|---|"


@dataclass(frozen=True)
class Row:
    what: str
    measured: float
    against: float
    unit: str
    target: float | None = None
    """The most for the ratio of times, and the least for that of rates."""

    def __str__(self) -> str:
        ratio = self.measured / self.against
        verdict = ""
        if self.target:
            is_met = ratio <= self.target if self.unit == "ms" else ratio >= self.target
            verdict = f"{self.target:g}, {'met' if is_met else 'missed'}"
        figures = f"{self.measured:,.0f} {self.unit} | {self.against:,.0f} {self.unit}"
        return f"| {self.what} | {figures} | {ratio:.2f} | {verdict} |"


def median_ms(engine: Callable[[str], Rows], reference: Reference, runs: int, warm_ups: int = 1) -> float:
    timing = measure(partial(engine, reference.sql), reference, runs, warm_ups)
    if timing.median_ms is None:
        raise Failure(f"{timing}: {reference.sql}")
    return timing.median_ms
