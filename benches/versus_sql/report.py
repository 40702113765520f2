"""The figures as Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from versus_sql.timing import Timing


@dataclass(frozen=True)
class Line:
    label: str
    timings: dict[str, Timing]
    """By engine."""
    notes: Sequence[str] = ()


def table(title: str, lines: Sequence[Line], notes: Sequence[str] = ()) -> str:
    """The first engine's time is divided by each other's."""
    first, *others = engines = list(lines[0].timings)
    header = [title, *(f"{engine}, ms" for engine in engines), *(f"{first} ÷ {other}" for other in others), *notes]
    rows = [header]
    for line in lines:
        times = [time_cell(timing) for timing in line.timings.values()]
        ratios = [ratio_cell(line.timings[first], line.timings[other]) for other in others]
        rows.append([line.label, *times, *ratios, *line.notes])
    return markdown(rows)


def markdown(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header."""
    text = [f"| {' | '.join(row)} |" for row in rows]
    text.insert(1, "|---|" + "--:|" * (len(rows[0]) - 1))
    return "\n".join(text)


def mean(timings: Sequence[Timing]) -> Timing:
    """The geometric mean. There is none if any time is missing."""
    times_ms = [timing.median_ms for timing in timings if timing.median_ms]
    return Timing(geometric_mean(times_ms)) if len(times_ms) == len(timings) else Timing()


def time_cell(timing: Timing) -> str:
    return f"{timing.median_ms:,.1f}" if timing.median_ms else timing.outcome


def ratio_cell(ours: Timing, theirs: Timing) -> str:
    return f"{ours.median_ms / theirs.median_ms:.2f}" if ours.median_ms and theirs.median_ms else ""
