"""The report's tables, in one form for the page, and written from it as Markdown and LaTeX.

They set the workspace's scores beside those published for the official test splits, which assets/published.csv lists.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sdrsic.formats.workspace import OUTSIDE
from sdrsic.metrics.base import DIAGNOSTIC_TITLES, TITLES, TOPIC_TITLES
from sdrsic.metrics.significance import LEVEL, Estimate
from sdrsic.report.results import Result, against_baselines, read_by_topic, read_rows

ASSETS = Path(__file__).with_name("assets")
MINUS = "\N{MINUS SIGN}"
PAPER_TABLES = {"sydney": ("II", "V"), "ucm": ("III", "VI"), "rsicd": ("IV", "VII")}  # of encoders, and of methods
SOURCES = {
    "methods": "Sumbul, Nayak and Demir 2021, Table {1}: NIC and SD-RSIC with the best encoder",
    "encoders": "Sumbul, Nayak and Demir 2021, Table {0}",
    "rerun": "A public rerun of those authors' code (memento0ageru1/SD-RSIC on GitHub)",
    "later": "Later vision-language models: the SkyEyeGPT paper's table, and RS-LLaVA at second hand",
    "topics": "Zhou, Mao and Wang 2017, Tables 1 and 2, with VGG",
}
SCORING = (
    "Published rows were not all scored as ours are. The rerun of SD-RSIC's code compares lower-case captions with "
    "capitalised references, which probably explains the paper's low UCM and Sydney figures, so beating them proves "
    "little. Its row under standard scoring is the fair one. SkyEyeGPT's high BLEU beside low CIDEr suggests another "
    "scorer. All of them apply only to the official test split."
)

LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # or the line break before them would take them as its option
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    MINUS: "$-$",
}


class Published(NamedTuple):
    source: str
    model: str
    encoder: str
    scores: dict[str, float]


class Cell(NamedTuple):
    value: str = ""
    spread: str = ""
    interval: str = ""
    bold: bool = False


class Row(NamedTuple):
    label: str
    cells: list[Cell]


class Table(NamedTuple):
    title: str
    columns: list[str]
    groups: dict[str, list[Row]]  # by their headings
    notes: list[str]


def tables_of(dataset: str, results: list[Result], metrics: Collection[str]) -> dict[str, Table]:
    """Those that have something to show, by their places on the page."""
    shown = [name for name in TITLES if name in metrics and any(name in result.estimates for result in results)]
    tables = {
        "scores": _scores(dataset, results, shown),
        "diagnostics": _diagnostics(results),
        "differences": _differences(results, shown),
        "encoders": _encoders(dataset, shown),
        "by_topic": _by_topic(dataset, results),
    }
    return {name: table for name, table in tables.items() if table.groups}


def signed(value: float) -> str:
    return f"{value:+z.1f}".replace("-", MINUS)


def _scores(dataset: str, results: list[Result], metrics: Sequence[str]) -> Table:
    best = {name: max(one.means.get(name, 0) for one in results) for name in metrics}

    def cell(result: Result, metric: str) -> Cell:
        if metric not in result.estimates:  # METEOR, if a seed was scored without Java
            return Cell()
        mean, interval = result.means[metric], "{:.1f} to {:.1f}".format(*result.estimates[metric].interval)
        spread = f"{result.spreads[metric]:.1f}" if metric in result.spreads else ""
        return Cell(f"{mean:.1f}", spread, interval, bold=len(results) > 1 and mean == best[metric])

    groups: dict[str, list[Row]] = {}
    for result in results:
        seeds = f", mean of {len(result.runs)} seeds" if len(result.runs) > 1 else ""
        row = Row(result.label, [cell(result, metric) for metric in metrics])
        heading = "Outside predictions" if result.encoder == OUTSIDE else f"This workspace: {result.encoder}{seeds}"
        groups.setdefault(heading, []).append(row)
    theirs = [
        row
        for row in published(dataset)
        if row.source != "topics" and (not row.encoder or any(same_encoder(row.encoder, r.encoder) for r in results))
    ]
    interval = f"the {LEVEL}% interval of a bootstrap over the {len(results[0].scored[0].captions):,} test images"
    if any(result.spreads for result in results):
        note = f"Mean ± standard deviation over seeds, with {interval} and the seeds."
    else:
        note = f"Each score has {interval}."
    notes = [note + " The best of these is bold." * (len(results) > 1)] + [SCORING] * bool(theirs)
    return Table("Scores on the test split", _titles(metrics), groups | _grouped(dataset, theirs, metrics), notes)


def _diagnostics(results: list[Result]) -> Table:
    rows = [_plain(result.title, result.means, list(DIAGNOSTIC_TITLES)) for result in results]
    note = (
        "Few distinct captions, or many copied from training, mean stock answers. "
        'A broken caption ends on a word such as "with" or "a", which CIDEr can reward.'
    )
    return Table(
        "What the scores may hide", list(DIAGNOSTIC_TITLES.values()), {"Percent of test captions": rows}, [note]
    )


def _differences(results: list[Result], metrics: Sequence[str]) -> Table:
    def cell(base: Estimate | None, other: Estimate | None) -> Cell:
        if not base or not other:
            return Cell()
        gain = other - base
        return Cell(signed(gain.value), "", " to ".join(map(signed, gain.interval)), gain.significant)

    groups: dict[str, list[Row]] = {}
    for base, result in against_baselines(results):
        cells = [cell(base.estimates.get(metric), result.estimates.get(metric)) for metric in metrics]
        groups.setdefault(f"Gain over {base.title}", []).append(Row(result.title, cells))
    notes = [
        f"Paired bootstrap. A difference is bold if its {LEVEL}% interval leaves out zero, "
        "which among many comparisons some will by chance."
    ]
    if any(len(result.runs) == 1 for result in results):
        notes.append("For a model with one seed, the intervals leave out how much training again would vary.")
    return Table("Differences between models", _titles(metrics), groups, notes)


def _encoders(dataset: str, metrics: Sequence[str]) -> Table:
    rows = [row for row in published(dataset) if row.encoder]
    return Table("Published scores by encoder", _titles(metrics), _grouped(dataset, rows, metrics), [])


def _by_topic(dataset: str, results: list[Result]) -> Table:
    """Shown if there is a topic model or a published figure to set it against."""
    stored = read_by_topic(dataset)
    ours = {one.title: scores for one in results if (scores := stored.get(one.encoder, {}).get(one.label))}
    theirs = [row for row in published(dataset) if row.source == "topics"]
    metrics = [name for name in TITLES | TOPIC_TITLES if any(name in scores for scores in ours.values())]
    groups = {}
    if ours and (theirs or "topic_f1" in metrics):
        groups = {"This workspace": [_plain(title, scores, metrics) for title, scores in ours.items()]}
        groups |= _grouped(dataset, theirs, metrics)
    note = (
        "Each test image's references are grouped by topic, and one caption is scored against each group. A topic "
        "model is told the group's topic; other models repeat their one caption. Scores depend on the grouping."
    )
    return Table("Scores by topic", _titles(metrics), groups, [note])


def published(dataset: str) -> list[Published]:
    found = []
    for row in read_rows(ASSETS / "published.csv"):
        if row.pop("dataset") == dataset.lower():
            about = row.pop("source"), row.pop("model"), row.pop("encoder")
            found.append(Published(*about, {metric: float(value) for metric, value in row.items() if value}))
    return found


def cite(dataset: str, source: str) -> str:
    return SOURCES[source].format(*PAPER_TABLES.get(dataset.lower(), ()))


def same_encoder(theirs: str, ours: str) -> bool:
    """The paper's InceptionV3 is torchvision's inception_v3."""
    return theirs.lower() == ours.lower().replace("_", "")


def _grouped(dataset: str, rows: Iterable[Published], metrics: Sequence[str]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        label = f"{row.model}, {row.encoder}" if row.encoder else row.model
        groups.setdefault(cite(dataset, row.source), []).append(_plain(label, row.scores, metrics))
    return groups


def _plain(label: str, scores: Mapping[str, float], metrics: Sequence[str]) -> Row:
    return Row(label, [Cell(f"{scores[metric]:.1f}") if metric in scores else Cell() for metric in metrics])


def _titles(metrics: Sequence[str]) -> list[str]:
    return [(TITLES | TOPIC_TITLES)[metric] for metric in metrics]


def markdown(tables: Iterable[Table]) -> str:
    return "\n\n".join("\n".join(_markdown(table)) for table in tables) + "\n"


def latex(tables: Iterable[Table]) -> str:
    header = r"% Needs \usepackage{booktabs} and \usepackage{graphicx}."
    return "\n\n".join([header, *("\n".join(_latex(table)) for table in tables)]) + "\n"


def _figure(cell: Cell) -> str:
    return f"{cell.value} ± {cell.spread}" if cell.spread else cell.value


def _markdown(table: Table) -> Iterator[str]:
    def text(plain: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(plain.split()))

    def figure(cell: Cell) -> str:
        return (f"**{_figure(cell)}**" if cell.bold else _figure(cell)) + (f" ({cell.interval})" * bool(cell.interval))

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    yield f"## {text(table.title)}\n"
    yield line(["Model", *map(text, table.columns)])
    yield line(["---", *["---:"] * len(table.columns)])
    for heading, rows in table.groups.items():
        yield line([f"*{text(heading)}*", *[""] * len(table.columns)])
        yield from (line([text(row.label), *map(figure, row.cells)]) for row in rows)
    yield from (f"\n{text(note)}" for note in table.notes)


def _latex(table: Table) -> Iterator[str]:
    def text(plain: str) -> str:
        return " ".join(plain.split()).translate(str.maketrans(LATEX))

    def figure(cell: Cell) -> str:
        return rf"\textbf{{{text(_figure(cell))}}}" if cell.bold else text(_figure(cell))

    def line(cells: Iterable[str]) -> str:
        return rf"{' & '.join(cells)} \\"

    yield r"\begin{table*}"
    yield r"\centering"
    yield rf"\caption{{{text(' '.join([f'{table.title}.', *table.notes]))}}}"
    yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}"
    yield r"\toprule"
    yield line(["Model", *map(text, table.columns)])
    for heading, rows in table.groups.items():
        yield r"\midrule"
        yield line([rf"\multicolumn{{{1 + len(table.columns)}}}{{l}}{{\emph{{{text(heading)}}}}}"])
        for row in rows:
            yield line([text(row.label), *map(figure, row.cells)])
            if any(cell.interval for cell in row.cells):
                yield line(["", *(rf"{{\scriptsize {text(cell.interval)}}}" for cell in row.cells)])
    yield from (r"\bottomrule", r"\end{tabular}}", r"\end{table*}")
