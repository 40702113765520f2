"""Whether an answer is the reference's."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

Rows = list[tuple[Any, ...]]

_LAST_ORDER = re.compile(r"\border\s+by\s+([\w\s,]+?)(?:\s+limit\s+\d+)?\s*$", re.IGNORECASE)


@dataclass(frozen=True)
class Reference:
    sql: str
    columns: list[str]
    rows: Rows

    def difference(self, rows: Rows) -> str | None:
        """The rows must be the same, and in the same order but for those that ORDER BY leaves tied."""
        if len(rows) != len(self.rows):
            return f"{len(rows)} rows, not {len(self.rows)}"
        for got, wanted in zip(sorted(rows, key=_rank), sorted(self.rows, key=_rank), strict=True):
            if len(got) != len(wanted) or not all(map(_same, got, wanted)):
                return f"{got}, not {wanted}"
        order = _LAST_ORDER.search(self.sql)
        places = [self.columns.index(term.split()[0]) for term in order[1].split(",")] if order else []
        for number, (got, wanted) in enumerate(zip(rows, self.rows, strict=True), 1):
            if not all(_same(got[place], wanted[place]) for place in places):
                return f"row {number} is out of order: {got}, not {wanted}"
        return None


def _rank(row: tuple[Any, ...]) -> list[tuple[bool, Any]]:
    return [(cell is None, cell) for cell in row]


def _same(got: object, wanted: object) -> bool:
    """Exact, but for averages and quotients: DuckDB gives floats, and withy decimals of six places or more."""
    if isinstance(wanted, float) and isinstance(got, float | Decimal):
        return math.isclose(got, wanted, rel_tol=1e-9, abs_tol=1e-6)
    return got == wanted
