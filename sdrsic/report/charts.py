"""The geometry of the report's charts. assets/parts.html draws them as SVG."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from sdrsic.formats.workspace import OUTSIDE
from sdrsic.report.results import Result, against_baselines, read_rows
from sdrsic.report.tables import MINUS, signed

COLOURS = 10  # in assets/report.css
LEFT, RIGHT, TOP, BOTTOM = 44, 468, 10, 226  # of the plot, within a picture of 480 by 264


class Axis(NamedTuple):
    place: Callable[[float], float]
    ticks: dict[str, float]  # where each label goes


class Line(NamedTuple):
    title: str
    colour: int
    points: list[tuple[float, float]]
    dot: tuple[float, float]


class Chart(NamedTuple):
    title: str
    across: str
    x: Axis
    y: Axis
    lines: list[Line]
    legend: dict[str, int]


class Bar(NamedTuple):
    """A difference and its interval. Places are percentages of the width."""

    title: str
    baseline: str
    colour: int
    low: float
    value: float
    high: float
    text: str
    verdict: str


def colours(results: Iterable[Result]) -> dict[str, int]:
    """A model has one colour, whatever its encoder."""
    return {label: place % COLOURS for place, label in enumerate(dict.fromkeys(one.label for one in results))}


def axis(values: Sequence[float], start: float, end: float, whole: bool = False) -> Axis:
    """From a round number below the values to one above them, drawn from ``start`` to ``end``."""
    low, high = min(values), max(values)
    if low == high:
        margin = abs(low) / 5 or 1
        low, high = low - margin, high + margin
    power = 10 ** math.floor(math.log10((high - low) / 6))
    step = max(next(n * power for n in (1, 2, 5, 10) if n * power >= (high - low) / 6), int(whole))
    first, last = math.floor(low / step), math.ceil(high / step)

    def place(value: float) -> float:
        return round(start + (end - start) * (value / step - first) / (last - first), 1)

    return Axis(place, {f"{n * step:g}".replace("-", MINUS): place(n * step) for n in range(first, last + 1)})


def run_charts(
    results: list[Result], folder: Path, across: str, titles: dict[str, str], only: Collection[str] | None = None
) -> list[Chart]:
    """For each encoder and titled column of the runs' CSV files, a line per run or member that has it.

    A line's dot is at its best validation CIDEr, or else its end. ``only`` names the models to draw.
    """
    charts, colour = [], colours(results)
    encoders = dict.fromkeys(result.encoder for result in results if result.encoder != OUTSIDE)
    for encoder in encoders:
        files = {run: one.label for one in results if one.encoder == encoder for run in one.runs}
        files = {run: label for run, label in files.items() if only is None or run.model in only}
        rows = {run: read_rows(path) for run in files if (path := folder / f"{run.name}.csv").exists()}
        for column, title in titles.items():
            series = {
                (run, member): points
                for run in rows
                for member, own in groupby(rows[run], lambda row: row.get("member"))
                if (points := _points(own, across, column))
            }
            if not series:
                continue
            xs, ys = zip(*(point[:2] for points in series.values() for point in points), strict=True)
            x, y, lines = axis(xs, LEFT, RIGHT, whole=True), axis(ys, BOTTOM, TOP), []
            for (run, _), points in series.items():
                placed, merits = [(x.place(a), y.place(b)) for a, b, _ in points], [point[2] for point in points]
                lines.append(Line(run.name, colour[files[run]], placed, placed[merits.index(max(merits))]))
            legend = {files[run]: colour[files[run]] for run, _ in series}
            charts.append(Chart(f"{title}, {encoder}" if len(encoders) > 1 else title, across, x, y, lines, legend))
    return charts


def _points(rows: Iterable[dict[str, str]], across: str, column: str) -> list[tuple[float, float, float]]:
    full = (row for row in rows if row.get(across) and row.get(column) and math.isfinite(float(row[column])))
    return [(float(row[across]), float(row[column]), float(row.get("val_cider") or row[across])) for row in full]


def gain_bars(results: list[Result]) -> tuple[Axis, list[Bar]]:
    """Each model's gain in CIDEr over its baseline."""
    pairs, colour = against_baselines(results), colours(results)
    gains = [result.estimates["cider"] - base.estimates["cider"] for base, result in pairs]
    scale, bars = axis([0, *(end for gain in gains for end in (*gain.interval, gain.value))], 0, 100), []
    for (base, result), gain in zip(pairs, gains, strict=True):
        low, high = gain.interval
        verdict = ("better" if low > 0 else "worse") if gain.significant else "no clear difference"
        text = f"{signed(gain.value)} ({signed(low)} to {signed(high)})"
        places = scale.place(low), scale.place(gain.value), scale.place(high)
        bars.append(Bar(result.title, base.title, colour[result.label], *places, text, verdict))
    return scale, bars
