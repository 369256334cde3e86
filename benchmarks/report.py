"""Repeats a scenario's cases, and prints them as a Markdown table."""

import statistics
import sys
from collections.abc import Callable, Iterable
from typing import Any

Figures = dict[str, float]
Case = tuple[dict[str, Any], Callable[[], Figures]]
"""What sets it apart, and how to measure it once."""
Row = dict[str, Any]


def measure(cases: Iterable[Case], runs: int) -> list[Row]:
    """The tools take turns, so that a slow spell of the machine falls on all of them."""
    listed = [({"case": labels, "runs": []}, run) for labels, run in cases]
    for _ in range(runs):
        for row, run in listed:
            row["runs"].append(figures := run())
            print(row["case"], {name: round(value, 3) for name, value in figures.items()}, file=sys.stderr)
    return [row for row, _ in listed]


def median(row: Row, name: str) -> float:
    return statistics.median(run[name] for run in row["runs"])


def table(rows: list[Row]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row["runs"][0]))
    lines = [[*rows[0]["case"], *names], ["---"] * (len(rows[0]["case"]) + len(names))]
    for row in rows:
        labels = [f"{label:,}" if isinstance(label, int) else label for label in row["case"].values()]
        lines.append([*labels, *(_cell(row, name) if name in row["runs"][0] else "" for name in names)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(row: Row, name: str) -> str:
    """The median, then the least and the most."""
    values = [run[name] for run in row["runs"]]
    least, most = _number(min(values)), _number(max(values))
    return _number(median(row, name)) + ("" if least == most else f" ({least}–{most})")


def _number(value: float) -> str:
    places = 0 if value >= 110 or value == int(value) else 1 if value >= 1 else 2 if value >= 0.1 else 3
    return f"{value:,.{places}f}"
