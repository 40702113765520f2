"""The figures of a run, and the tables that show them. A table has only what was measured."""

from dataclasses import dataclass, field
from enum import Enum

from versus_sql import report, writes
from versus_sql.queries import SUITES, Query
from versus_sql.report import Line, ratio_cell, time_cell
from versus_sql.timing import Timing
from versus_sql.writes import Period

WRITES_PER_SECOND = 1_000
PUTS_PER_SECOND = 500


class State(Enum):
    """What a query was timed on. The values head the columns, in this order."""

    FIRST = "First"
    COLD = "Cold"
    WARM = "Warm"
    DUCKDB = "DuckDB"
    OTHER_BUILD = "Other build"
    WRITES_ELSEWHERE = "Writes elsewhere"
    WRITES = "Under writes"


@dataclass(frozen=True)
class Ratio:
    of: State
    over: State
    target: str = ""

    @property
    def title(self) -> str:
        return f"{self.of.value} ÷ {self.over.value}"


_RATIOS = [
    Ratio(State.WARM, State.DUCKDB, "≤ 2"),
    Ratio(State.COLD, State.DUCKDB, "≤ 10"),
    Ratio(State.WRITES, State.WRITES_ELSEWHERE, "≤ 1.5"),
    Ratio(State.WARM, State.OTHER_BUILD),
]
_POINT_TARGETS = {"A prepared SELECT by key": "≤ 2"}
_PUTS_TARGET = "≤ 5"


@dataclass
class Results:
    timings: dict[tuple[Query, State], Timing] = field(default_factory=dict)
    periods: dict[tuple[Query, State], Period] = field(default_factory=dict)
    answers_changed: int | None = None
    """How many queries have another answer after the writes."""
    joins: list[Line] = field(default_factory=list)
    points_ms: dict[str, float] = field(default_factory=dict)
    """By kind of request. The first is a get."""
    puts: tuple[Period, Period] | None = None
    """Alone, and beside queries."""
    problems: list[str] = field(default_factory=list)

    def markdown(self) -> str:
        parts = [report.table("Join", self.joins, ["Strategy", "Rows shuffled"])] if self.joins else []
        if self.timings:
            parts.append(self._query_table())
        if self.periods:
            parts.append(self._about_writes())
        if self.puts:
            alone, beside = (writes.rate([period]) for period in self.puts)
            parts.append(f"Puts ran at {alone:,.0f} a second alone, and at {beside:,.0f} beside the queries.")
        if rows := [*self._point_rows(), *self._mean_rows(), *self._put_rows()]:
            parts.append(report.markdown([["", "ms", "Against, ms", "Ratio", "Target"], *rows]))
        return "\n\n".join(parts)

    def _suites(self) -> dict[str, list[Query]]:
        timed = [query for query, state in self.timings if state is State.WARM]
        suites = {suite: [query for query in timed if query.suite == suite] for suite in SUITES.values()}
        return {suite: queries for suite, queries in suites.items() if queries}

    def _states(self) -> list[State]:
        measured = {state for _, state in self.timings}
        return [state for state in State if state in measured]

    def _ratios(self) -> list[Ratio]:
        return [ratio for ratio in _RATIOS if {ratio.of, ratio.over} <= set(self._states())]

    def _mean(self, queries: list[Query], state: State) -> Timing:
        timings = [self.timings.get((query, state), Timing()) for query in queries]
        return timings[0] if len(timings) == 1 else report.mean(timings)

    def _rate(self, queries: list[Query], state: State) -> str:
        return f"{writes.rate([self.periods[query, state] for query in queries]):,.0f}"

    def _query_table(self) -> str:
        header = ["Query, ms", *(state.value for state in self._states()), *(it.title for it in self._ratios())]
        rows = [[*header, "Writes a second"] if self.periods else header]
        for suite, queries in self._suites().items():
            rows += [self._query_row(query.label, [query]) for query in queries]
            rows.append(self._query_row(f"**Geometric mean, {suite}**", queries))
        return report.markdown(rows)

    def _query_row(self, label: str, queries: list[Query]) -> list[str]:
        means = {state: self._mean(queries, state) for state in self._states()}
        ratios = [ratio_cell(means[ratio.of], means[ratio.over]) for ratio in self._ratios()]
        rates = [self._rate(queries, State.WRITES)] if self.periods else []
        return [label, *map(time_cell, means.values()), *ratios, *rates]

    def _about_writes(self) -> str:
        queries = [query for query, state in self.periods if state is State.WRITES]
        return (
            f"Of {WRITES_PER_SECOND:,} writes a second, {self._rate(queries, State.WRITES)} were acknowledged in the "
            f"queries' tables and {self._rate(queries, State.WRITES_ELSEWHERE)} elsewhere.\n"
            f"They changed {self.answers_changed} of the {len(queries)} answers, and all were checked again afterwards."
        )

    def _mean_rows(self) -> list[list[str]]:
        rows = []
        for ratio in self._ratios():
            for suite, queries in self._suites().items():
                ours = self._mean(queries, ratio.of)
                theirs = self._mean(queries, ratio.over)
                figures = [time_cell(ours), time_cell(theirs), ratio_cell(ours, theirs)]
                rows.append([f"{ratio.title}, {suite}", *figures, ratio.target])
        return rows

    def _point_rows(self) -> list[list[str]]:
        if not self.points_ms:
            return []
        (_, get_ms), *statements = self.points_ms.items()
        return [
            _short_row(f"{label} ÷ a get", median_ms, get_ms, _POINT_TARGETS.get(label, ""))
            for label, median_ms in statements
        ]

    def _put_rows(self) -> list[list[str]]:
        if not self.puts:
            return []
        alone, beside = self.puts
        return [_short_row("p99 of puts beside a loop of queries ÷ alone", beside.p99_ms, alone.p99_ms, _PUTS_TARGET)]


def _short_row(label: str, ours_ms: float, theirs_ms: float, target: str) -> list[str]:
    """For times that need two decimals."""
    return [label, f"{ours_ms:,.2f}", f"{theirs_ms:,.2f}", f"{ours_ms / theirs_ms:.2f}", target]
