"""The report's charts are SVG within the page. assets/report.css colours them, so that they follow dark mode.

Matplotlib draws the curves. The gains are rows of the page's own grid, which a phone rearranges, so for them it only
chooses the ticks, and assets/parts.html draws each interval as a line.
"""

import io
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple
from xml.etree import ElementTree

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sdrsic.report.results import Log, Result, against_baselines, best_two
from sdrsic.report.tables import MINUS, gain_cell
from sdrsic.workspace.grid import OUTSIDE

COLOURS = 10  # in assets/report.css
DOT = 8  # points across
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
    "lines.markeredgewidth": 0,
    "xtick.bottom": False,
    "ytick.left": False,
}
TRAINING = {"val_cider": "Validation CIDEr", "loss": "Training loss"}  # the charts' titles, by the logs' columns
GUIDANCE = {"alpha": "Mean \N{GREEK SMALL LETTER ALPHA}", "guided_words": "Guided words, %"}
NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
NAMESPACES = {"": "http://www.w3.org/2000/svg", "xlink": "http://www.w3.org/1999/xlink"}


class Dot(NamedTuple):
    x: float
    y: float
    tip: str
    size: float = DOT


class Curve(NamedTuple):
    name: str
    x: Sequence[float]
    y: Sequence[float]
    dots: Sequence[Dot] = ()
    warm_up: bool = False  # such a curve is dashed


class Chart(NamedTuple):
    title: str
    across: str
    svg: str
    legend: dict[str, int]  # each model's colour
    warm_up: bool  # whether any curve is dashed


class Bar(NamedTuple):
    """This is a difference with its interval. ``low``, ``value`` and ``high`` are percentages of the chart's width."""

    title: str
    baseline: str
    colour: int
    low: float
    value: float
    high: float
    text: str
    verdict: str
    tied: bool  # the gain is shown as 0


def colours(results: Iterable[Result]) -> dict[str, int]:
    """Return the number of each model's colour, which is the same whatever its encoder."""
    return {label: place % COLOURS for place, label in enumerate(dict.fromkeys(one.label for one in results))}


def encoder_charts(
    results: list[Result], title: str, across: str, curves_of: Callable[[Result], Iterable[Curve]], ideal: bool = False
) -> Iterator[Chart]:
    """Yield a chart for each encoder whose models have any curves."""
    colour, encoders = colours(results), dict.fromkeys(one.encoder for one in results if one.encoder != OUTSIDE)
    for encoder in encoders:
        curves = [(one.label, curve) for one in results if one.encoder == encoder for curve in curves_of(one)]
        if curves:
            svg = draw_curves([(colour[label], curve) for label, curve in curves], across, ideal)
            legend = {label: colour[label] for label, _ in curves}
            warm_up = any(curve.warm_up for _, curve in curves)
            yield Chart(f"{title}, {encoder}" if len(encoders) > 1 else title, across, svg, legend, warm_up)


def training_charts(results: list[Result]) -> list[Chart]:
    """Return charts with a curve for each run or member of an ensemble, and a dot at the epoch that it kept."""

    def curves_of(column: str, result: Result) -> Iterator[Curve]:
        for seed in result.seeds:
            for member, rows in enumerate(seed.curves):
                name = seed.run.name + f", member {member + 1}" * (len(seed.curves) > 1)
                warm_up = seed.warm_up_epochs()
                if points := _points(rows[:warm_up], "epoch", column):
                    yield Curve(f"{name}: warm-up", list(points), list(points.values()), warm_up=True)
                if points := _points(rows[max(warm_up - 1, 0) :], "epoch", column):  # it starts where that one ends
                    kept = [epoch for epoch in seed.kept_epochs()[member : member + 1] if epoch in points]
                    dots = [Dot(epoch, points[epoch], f"{name}: epoch {epoch} was kept") for epoch in kept]
                    yield Curve(name, list(points), list(points.values()), dots)

    return _column_charts(results, TRAINING, "epoch", curves_of)


def guidance_charts(results: list[Result]) -> list[Chart]:
    """Return charts of how much the summaries counted at each step of a caption, with a curve for each guided run."""

    def curves_of(column: str, result: Result) -> Iterator[Curve]:
        for seed in result.seeds:
            if points := _points(seed.guidance, "step", column):
                yield Curve(seed.run.name, list(points), list(points.values()))

    return _column_charts(results, GUIDANCE, "step", curves_of)


def _column_charts(
    results: list[Result], titles: dict[str, str], across: str, curves_of: Callable[[str, Result], Iterable[Curve]]
) -> list[Chart]:
    return [
        chart
        for column, title in titles.items()
        for chart in encoder_charts(results, title, across, partial(curves_of, column))
    ]


def _points(rows: Log, across: str, column: str) -> dict[float, float]:
    return {row[across]: row[column] for row in rows if across in row and math.isfinite(row.get(column, math.nan))}


def draw_curves(curves: Sequence[tuple[int, Curve]], across: str, ideal: bool = False) -> str:
    """Return an ``<svg>`` element of curves, each given with its colour. ``ideal`` adds a diagonal from 0 to 100.

    It starts from Matplotlib's defaults, so that a user's own settings change no byte.
    """
    svg, marks = io.StringIO(), dict[str, tuple[str, str]]()
    with matplotlib.style.context(["default", STYLE]):
        figure = Figure(INCHES, frameon=False)
        axes = figure.subplots(subplot_kw={"frameon": False}, gridspec_kw=MARGINS)

        def plot(x: Sequence[float], y: Sequence[float], classes: str, tip: str, size: float = 0) -> None:
            marks[gid := f"mark{len(marks)}"] = classes, tip
            axes.plot(x, y, "o" if size else "-", markersize=size, clip_on=False, gid=gid)

        if ideal:
            plot([0, 100], [0, 100], "ideal", "Perfect calibration")
        for colour, curve in curves:
            plot(
                curve.x,
                curve.y,
                f"curve c{colour}" + " warm-up" * curve.warm_up,
                curve.name,
                DOT / 2 * (len(curve.x) == 1),
            )
        for colour, curve in curves:
            for dot in curve.dots:
                plot([dot.x], [dot.y], f"dot c{colour}", dot.tip, dot.size)
        axes.xaxis.set_major_locator(MaxNLocator(BINS, steps=STEPS, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(BINS, steps=STEPS))
        axes.set_xlabel(across)
        figure.savefig(svg, format="svg", metadata=NO_METADATA)
    return _inline(svg.getvalue(), marks)


def _inline(document: str, marks: dict[str, tuple[str, str]]) -> str:
    """Give each mark its classes and its tooltip. Groups lose their ids, which every chart would repeat."""
    for prefix, uri in NAMESPACES.items():
        ElementTree.register_namespace(prefix, uri)
    svg = ElementTree.fromstring(document)
    for group in svg.findall(".//g[@id]", NAMESPACES):
        if mark := marks.get(group.attrib.pop("id")):
            group.attrib["class"], ElementTree.SubElement(group, "title").text = mark
    return ElementTree.tostring(svg, encoding="unicode")


def gain_bars(results: list[Result]) -> tuple[dict[str, float], list[Bar]]:
    """Return the place of each tick by its label, one of which is 0, and the bars of the gains in CIDEr.

    The first gain is the best model's over the runner-up, and the rest are those over the baselines.
    """
    first, colour = best_two(results), colours(results)
    titles = {result.title for result in first}
    pairs = [first, *(pair for pair in against_baselines(results) if {result.title for result in pair} != titles)]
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
        cell = gain_cell(gain)
        text = f"{cell.value_text} ({cell.interval_text})"
        tied = not gain.significant and not round(gain.value, 1)
        places = place(low), place(gain.value), place(high)
        bars.append(Bar(result.title, base.title, colour[result.label], *places, text, verdict, tied))
    return {f"{round(tick, 9):zg}".replace("-", MINUS): place(tick) for tick in ticks}, bars
