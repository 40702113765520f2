"""Draws the charts of docs/performance.md, so that each figure is written once.

An image `charts/NAME.svg` shows the table above it: a bar for each row's Ratio, and a mark at its Target if it has one.
With `--check` nothing is written, and the status is 1 if a chart differs from its table.
"""

import argparse
import re
import sys
from dataclasses import dataclass
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
TABLE_AND_IMAGE = re.compile(r"((?:^\|.*\n)+)\n!\[(.+)\]\((charts/[\w-]+\.svg)\)$", re.MULTILINE)
LABELS_PX, BARS_PX, ROW_PX = 400, 350, 22


@dataclass(frozen=True)
class Bar:
    label: str
    ratio: float
    bound: str
    """`≥`, `≤` or nothing."""
    target: float

    @property
    def colour(self) -> str:
        if not self.bound:
            return "#8b949e"
        is_met = self.ratio >= self.target if self.bound == "≥" else self.ratio <= self.target
        return "#2f6fb3" if is_met else "#d9822b"


def bars(table: str) -> list[Bar]:
    header, _, *rows = ([cell.strip(" *") for cell in line[1:-1].split("|")] for line in table.splitlines())
    named = [(row[0].replace("`", ""), dict(zip(header, row, strict=True))) for row in rows]
    return [
        Bar(label, float(cells["Ratio"]), cells.get("Target", "")[:1], float(cells.get("Target", "")[1:] or 0))
        for label, cells in named
        if cells["Ratio"]
    ]


def draw(title: str, rows: list[Bar]) -> str:
    scale = BARS_PX / max(max(bar.ratio, bar.target) for bar in rows)
    width, height = LABELS_PX + BARS_PX + 10, ROW_PX * (len(rows) + 3)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif"'
        ' font-size="12">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text x="8" y="18" font-weight="bold">{escape(title)}</text>',
    ]
    for place, bar in enumerate(rows):
        top, length, mark = ROW_PX * place + 32, bar.ratio * scale, bar.target * scale
        lines += [
            f'<text x="{LABELS_PX - 48}" y="{top + 12}" text-anchor="end">{escape(bar.label)}</text>',
            f'<rect x="{LABELS_PX}" y="{top}" width="{length:.0f}" height="15" fill="{bar.colour}"/>',
            f'<text x="{LABELS_PX - 6}" y="{top + 12}" text-anchor="end" font-weight="bold">{bar.ratio:g}</text>',
        ]
        if bar.bound:
            lines.append(f'<rect x="{LABELS_PX + mark - 1:.0f}" y="{top - 2}" width="2" height="19"/>')
    legend = "A black mark is a target. Blue meets it, and orange misses it."
    lines.append(f'<text x="8" y="{height - 10}" fill="#57606a">{legend}</text>')
    return "\n".join([*lines, "</svg>\n"])


def main() -> int:
    parser = argparse.ArgumentParser(description="Draws the charts of docs/performance.md from its tables.")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a chart is outdated")
    only_checks = parser.parse_args().check
    for table, title, name in TABLE_AND_IMAGE.findall((DOCS / "performance.md").read_text("utf-8")):
        chart, file = draw(title, bars(table)), DOCS / name
        if not only_checks:
            file.write_text(chart, "utf-8")
        elif not file.exists() or file.read_text("utf-8") != chart:
            print(f"docs/{name} differs from its table; run benches/charts.py", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
