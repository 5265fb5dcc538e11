"""The report's charts, as SVG within the page. assets/report.css colours them, so that they follow dark mode.

Matplotlib draws the curves. The gains are rows of the page's own grid, which a phone rearranges, so for them it only
chooses the ticks, and assets/parts.html draws each interval as a line.
"""

import io
import math
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sdrsic.formats.workspace import OUTSIDE
from sdrsic.report.results import Result, against_baselines, read_rows
from sdrsic.report.tables import MINUS, signed

COLOURS = 10  # in assets/report.css
INCHES = (480 / 72, 264 / 72)  # the SVG's unit is a point
MARGINS = {"left": 0.09, "right": 0.975, "bottom": 0.15, "top": 0.96}
BINS, STEPS = 6, (1, 2, 5, 10)  # of an axis: the most gaps between ticks, and their round sizes
STYLE = {
    "svg.fonttype": "none",  # real text, and not its outlines
    "svg.hashsalt": "sdrsic",  # the same ids in every run
    "font.size": 12,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.autolimit_mode": "round_numbers",
    "axes.formatter.useoffset": False,
    "axes.xmargin": 0,
    "axes.ymargin": 0,
    "grid.linewidth": 1,
    "lines.markersize": 7,
    "lines.markeredgewidth": 0,
    "xtick.bottom": False,
    "ytick.left": False,
}
NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
NAMESPACES = {"": "http://www.w3.org/2000/svg", "xlink": "http://www.w3.org/1999/xlink"}


class Curve(NamedTuple):
    """One column of the log of a run, or of a member of its ensemble."""

    run: str
    colour: int
    x: Sequence[float]
    y: Sequence[float]
    dot: int  # the place of its best validation CIDEr, or else of its end


class Chart(NamedTuple):
    title: str
    across: str
    svg: str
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


def run_charts(
    results: list[Result], folder: Path, across: str, titles: dict[str, str], only: Collection[str] | None = None
) -> list[Chart]:
    """For each encoder and titled column of the runs' CSV files, a curve per run or member that has it.

    ``only`` names the models to draw.
    """
    charts, colour = [], colours(results)
    encoders = dict.fromkeys(result.encoder for result in results if result.encoder != OUTSIDE)
    for encoder in encoders:
        labels = {
            run.name: result.label
            for result in results
            for run in result.runs
            if run.encoder == encoder and (only is None or run.model in only)
        }
        logs = {run: read_rows(path) for run in labels if (path := folder / f"{run}.csv").exists()}
        for column, title in titles.items():
            curves = [
                curve
                for run, rows in logs.items()
                for _, member in groupby(rows, lambda row: row.get("member"))
                if (curve := _curve(run, colour[labels[run]], member, across, column))
            ]
            if curves:
                heading = f"{title}, {encoder}" if len(encoders) > 1 else title
                legend = {labels[curve.run]: curve.colour for curve in curves}
                charts.append(Chart(heading, across, draw_curves(curves, across), legend))
    return charts


def _curve(run: str, colour: int, rows: Iterable[dict[str, str]], across: str, column: str) -> Curve | None:
    full = [row for row in rows if row.get(across) and row.get(column) and math.isfinite(float(row[column]))]
    if not full:
        return None
    x, y = ([float(row[name]) for row in full] for name in (across, column))
    merits = [float(row.get("val_cider") or row[across]) for row in full]
    return Curve(run, colour, x, y, merits.index(max(merits)))


def draw_curves(curves: Sequence[Curve], across: str) -> str:
    """An ``<svg>`` element. It starts from Matplotlib's defaults, so that a user's own settings change no byte."""
    svg = io.StringIO()
    with matplotlib.style.context(["default", STYLE]):
        figure = Figure(INCHES, frameon=False)
        axes = figure.subplots(subplot_kw={"frameon": False}, gridspec_kw=MARGINS)
        for number, curve in enumerate(curves):
            axes.plot(curve.x, curve.y, "o-", markevery=[curve.dot], clip_on=False, gid=f"curve{number}")
        axes.xaxis.set_major_locator(MaxNLocator(BINS, steps=STEPS, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(BINS, steps=STEPS))
        axes.set_xlabel(across)
        figure.savefig(svg, format="svg", metadata=NO_METADATA)
    return _inline(svg.getvalue(), {f"curve{number}": curve for number, curve in enumerate(curves)})


def _inline(document: str, curves: dict[str, Curve]) -> str:
    """Give each curve its colour's class and a tooltip. Groups lose their ids, which every chart would repeat."""
    for prefix, uri in NAMESPACES.items():
        ElementTree.register_namespace(prefix, uri)
    svg = ElementTree.fromstring(document)
    for group in svg.findall(".//g[@id]", NAMESPACES):
        if curve := curves.get(group.attrib.pop("id")):
            group.set("class", f"curve c{curve.colour}")
            ElementTree.SubElement(group, "title").text = curve.run
    return ElementTree.tostring(svg, encoding="unicode")


def gain_bars(results: list[Result]) -> tuple[dict[str, float], list[Bar]]:
    """Where each tick goes, by its label, and each model's gain in CIDEr over its baseline. One tick is 0."""
    pairs, colour = against_baselines(results), colours(results)
    gains = [result.estimates["cider"] - base.estimates["cider"] for base, result in pairs]
    ends = [0, *(end for gain in gains for end in (*gain.interval, gain.value))]
    least = min(ends) + 1  # so that there is an axis even if no model differs
    ticks = MaxNLocator(BINS, steps=STEPS).tick_values(min(ends), max(*ends, least))

    def place(value: float) -> float:
        return round(100 * float((value - ticks[0]) / (ticks[-1] - ticks[0])), 1)

    bars = []
    for (base, result), gain in zip(pairs, gains, strict=True):
        low, high = gain.interval
        verdict = ("better" if low > 0 else "worse") if gain.significant else "no clear difference"
        text = f"{signed(gain.value)} ({signed(low)} to {signed(high)})"
        places = place(low), place(gain.value), place(high)
        bars.append(Bar(result.title, base.title, colour[result.label], *places, text, verdict))
    return {f"{round(tick, 9):zg}".replace("-", MINUS): place(tick) for tick in ticks}, bars
