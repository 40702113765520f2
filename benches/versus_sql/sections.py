"""The measurements. Each is a method of `Bench`, and leaves its figures in `Results`."""

import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from versus_sql import writes
from versus_sql.answers import Reference
from versus_sql.cluster import Cluster
from versus_sql.dataset import Dataset
from versus_sql.duck import Duck
from versus_sql.postgres import Postgres
from versus_sql.process import notice, run
from versus_sql.queries import Join, Query
from versus_sql.report import Line
from versus_sql.results import PUTS_PER_SECOND, WRITES_PER_SECOND, Results, State
from versus_sql.timing import Timing, measure
from versus_sql.writes import Period, Writer

_LEAST_SHARE_OF_RATE = 0.9
"""Below 1, since the writes that are in flight when a period ends do not count."""


@dataclass(frozen=True)
class Bench:
    cluster: Cluster
    duck: Duck
    dataset: Dataset
    sql_load: Path
    queries: list[Query]
    runs: int
    duration_s: float
    results: Results = field(default_factory=Results)
    _references: dict[str, Reference] = field(default_factory=dict)

    def first(self) -> None:
        """Times those queries that read only tables which no query has read yet."""
        read: set[str] = set()
        for query in self.queries:
            names = {table.name for table in self.dataset.tables if query.reads(table.name)}
            if not names & read:
                read |= names
                self._record(query, State.FIRST, self._once(query))

    def warm(self, other_build: Cluster | None) -> None:
        """Runs each query on one engine after another, so that they meet the machine in the same state."""
        engines: dict[State, Cluster | Duck] = {State.WARM: self.cluster, State.DUCKDB: self.duck}
        if other_build:
            engines[State.OTHER_BUILD] = other_build
        for query in self.queries:
            for state, engine in engines.items():
                timing = measure(partial(engine.query, query.sql), self._reference(query.sql), self.runs)
                self._record(query, state, timing)

    def cold(self) -> None:
        """Every query has run before, and each has a restart of its own."""
        for query in self.queries:
            self.cluster.restart()
            self._record(query, State.COLD, self._once(query))

    def join(self, join: Join, postgres: Postgres | None, *, cold: bool) -> None:
        ours = partial(self.cluster.join, join.withy_sql, join.strategy)
        reference = self._reference(join.sql)
        timings = {"withy": measure(ours, reference, self.runs)}
        strategies, rows_shuffled = self.cluster.last_join
        notes = [strategies, f"{rows_shuffled:,}"] if timings["withy"].median_ms else ["", ""]
        peer = postgres or self.duck
        timings[peer.version.split()[0]] = measure(partial(peer.query, join.sql), reference, self.runs)
        if cold:
            self.cluster.restart()
            timings["cold"] = measure(ours, reference, runs=1, warm_ups=0)
        line = Line(f"{join.label}, {join.strategy}", timings, notes)
        self.results.joins.append(line)
        for engine, timing in timings.items():
            self._check(f"{line.label}: {engine}", timing)

    def points(self) -> None:
        self.results.points_ms = json.loads(run([*self._program(), "points", f"{self.duration_s * 1_000:.0f}ms"]))
        for label, median_ms in self.results.points_ms.items():
            notice(f"{label}: {median_ms:.3f} ms")

    def puts(self, looped: list[Query]) -> None:
        """Times puts alone, and then beside whole rounds of the `looped` queries."""

        def loop() -> None:
            deadline = time.monotonic() + self.duration_s
            while time.monotonic() < deadline:
                for query in looped:
                    if (timing := self._once(query)).outcome:
                        self._check(f"{query.name} beside puts", timing)

        self.cluster.rest()
        with ExitStack() as cleanup:
            writer = Writer(cleanup, self._program(), [], self.duck)

            def put_during(work: Callable[[], None]) -> Period:
                return writer.during(work, [], PUTS_PER_SECOND)[1]

            put_during(partial(time.sleep, self.duration_s / 10))
            alone = put_during(partial(time.sleep, self.duration_s))
            beside = put_during(loop)
        self.results.puts = (alone, beside)
        for label, period in (("puts alone", alone), ("puts beside queries", beside)):
            notice(f"{label}: p99 {period.p99_ms:,.1f} ms")
            self._check_rate(label, [period], PUTS_PER_SECOND)

    def under_writes(self) -> None:
        """Times each query while all the writes go to the large tables that it reads, and while they go to the twins.

        The twins go first for all queries, so that those runs read tables which were never written. This changes
        the tables, so no other measurement can follow it.
        """
        with ExitStack() as cleanup:
            writer = Writer(cleanup, self._program(), self.dataset.written, self.duck)
            self.cluster.rest()
            for state in (State.WRITES_ELSEWHERE, State.WRITES):
                periods = [self._time_under_writes(query, state, writer) for query in self.queries]
                self._check_rate(state.value, periods, WRITES_PER_SECOND)
            writer.finish()
        self._check_after_writes()

    def _time_under_writes(self, query: Query, state: State, writer: Writer) -> Period:
        targets = [table.name for table in self.dataset.written if query.reads(table.name)]
        # While its own tables change, a query has no one right answer.
        reference = None
        if state is State.WRITES_ELSEWHERE:
            targets = [writes.twin_name(name) for name in targets]
            reference = self._reference(query.sql)
        ours = partial(self.cluster.query, query.sql)
        work = partial(measure, ours, reference, self.runs, least_s=self.duration_s / 10)
        timing, period = writer.during(work, targets, WRITES_PER_SECOND)
        self._record(query, state, timing)
        self.results.periods[query, state] = period
        return period

    def _check_after_writes(self) -> None:
        changed = 0
        for query in self.queries:
            before = self._references.pop(query.sql)
            changed += before.difference(self._reference(query.sql).rows) is not None
            self._check(f"{query.name}: after the writes", self._once(query))
        self.results.answers_changed = changed
        if not changed:
            notice("the writes changed no answer, so a stale one would have passed; choose more queries")

    def _program(self) -> list[str | Path]:
        return [self.sql_load, "--endpoints", self.cluster.endpoints]

    def _reference(self, sql: str) -> Reference:
        if sql not in self._references:
            self._references[sql] = self.duck.reference(sql)
        return self._references[sql]

    def _once(self, query: Query) -> Timing:
        return measure(partial(self.cluster.query, query.sql), self._reference(query.sql), runs=1, warm_ups=0)

    def _record(self, query: Query, state: State, timing: Timing) -> None:
        self.results.timings[query, state] = timing
        self._check(f"{query.name}: {state.value}", timing)

    def _check(self, label: str, timing: Timing) -> None:
        notice(f"{label}: {timing}")
        if timing.outcome:
            self.results.problems.append(f"{label}: {timing}")

    def _check_rate(self, label: str, periods: list[Period], wanted: int) -> None:
        if (rate := writes.rate(periods)) < _LEAST_SHARE_OF_RATE * wanted:
            self.results.problems.append(f"{label}: only {rate:,.0f} of {wanted:,} writes a second were acknowledged")
