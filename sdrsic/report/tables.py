"""The report's tables, in one form for the page and for its exports.

They set the workspace's scores beside those published for the official test splits, which assets/published.csv lists.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from sdrsic.metrics.names import DIAGNOSTIC_TITLES, TITLES, TOPIC_TITLES
from sdrsic.metrics.recall import RANKS
from sdrsic.metrics.significance import LEVEL, Estimate, decimals_for
from sdrsic.report.results import Result, against_baselines, best_two, read_by_topic, read_log, read_rows
from sdrsic.report.standalone import ASSETS
from sdrsic.runtime.files import read_json
from sdrsic.workspace.grid import OUTSIDE
from sdrsic.workspace.paths import METRICS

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
OVER_SEEDS = "A figure of several seeds is their mean ± standard deviation."
PERCENT = "From 0 to 100, and higher is better."
DEFINITIONS = {  # by the title of their column
    "Distinct": "The number of different captions, as a percentage of the test images. Up to 100, and higher is "
    "better: few mean stock answers.",
    "Copied": "The percentage of captions that occur word for word in training. From 0 to 100, and lower is better, "
    "though a copy can be right.",
    "Broken": 'The percentage of captions that break off at a word such as "with" or "a", which CIDEr can reward. '
    "From 0 to 100, and lower is better.",
    "Consistency": f"The percentage of captions that LDA puts in the topic that was wanted. {PERCENT}",
    "Topic F1": f"The F1 of the topics predicted for the images, against the topics of their references. {PERCENT}",
    "One-recall": f"The percentage of images for which at least one predicted topic is a reference's. {PERCENT}",
    "Coherence": f"The mean NPMI of the topic's pairs of words. From {MINUS}1 to 1, and higher is better: it is "
    f"{MINUS}1 if they never share a training caption, 0 if they do so by chance, and 1 if they always do.",
    "Mean recall": f"The mean of the other columns. {PERCENT}",
}


class Published(NamedTuple):
    source: str
    model: str
    encoder: str
    scores: dict[str, float]


class Cell(NamedTuple):
    value: float | str = ""
    spread: float | None = None
    interval: tuple[float, float] | None = None
    bold: bool = False
    form: str = "z.1f"  # of its numbers

    @property
    def value_text(self) -> str:
        return self.value if isinstance(self.value, str) else self._number(self.value)

    @property
    def spread_text(self) -> str:
        return "" if self.spread is None else f" ± {self._number(self.spread)}"

    @property
    def interval_text(self) -> str:
        return " to ".join(map(self._number, self.interval or ()))

    def _number(self, value: float) -> str:
        return format(value, self.form).replace("-", MINUS)


class Row(NamedTuple):
    label: str
    cells: list[Cell]


class Table(NamedTuple):
    title: str
    columns: list[str]
    groups: dict[str, list[Row]]  # by their headings, which may be empty
    notes: list[str]
    definitions: Mapping[str, str] = DEFINITIONS
    corner: str = "Model"  # the title of the rows' labels

    @property
    def terms(self) -> dict[str, str]:
        return {column: self.definitions[column] for column in self.columns if column in self.definitions}

    @property
    def rows(self) -> list[Row]:
        return [row for rows in self.groups.values() for row in rows]


def tables_of(
    dataset: str, results: list[Result], metrics: Collection[str], recall: Collection[str]
) -> dict[str, Table]:
    """By their places on the page. One with nothing to show has no groups. ``recall`` names the models that search."""
    shown = [name for name in TITLES if name in metrics and any(name in result.estimates for result in results)]
    return {
        "scores": _scores(dataset, results, shown),
        "diagnostics": _diagnostics(results),
        "encoders": _encoders(dataset, shown),
        "differences": _differences(results, shown),
        "recall": _recall([one for one in results if one.runs[0].model in recall and one.encoder != OUTSIDE]),
        "epochs": _epochs(results),
        "topics": _topics(dataset),
        "by_topic": _by_topic(dataset, results),
    }


def gain_cell(gain: Estimate) -> Cell:
    return Cell(gain.value, None, gain.interval, gain.significant, f"+z.{decimals_for(*gain.interval)}f")


def mean_row(label: str, seeds: Sequence[Sequence[float]]) -> Row:
    """From each seed's figures."""
    columns = zip(*seeds, strict=True)
    return Row(label, [Cell(fmean(values), stdev(values) if len(values) > 1 else None) for values in columns])


def _scores(dataset: str, results: list[Result], metrics: Sequence[str]) -> Table:
    best = {name: max(one.means.get(name, 0) for one in results) for name in metrics}

    def cell(result: Result, metric: str) -> Cell:
        if metric not in result.estimates:  # METEOR, if a seed was scored without Java
            return Cell()
        mean, interval = result.means[metric], result.estimates[metric].interval
        return Cell(mean, result.spreads.get(metric), interval, bold=len(results) > 1 and mean == best[metric])

    groups: dict[str, list[Row]] = {}
    for result in results:
        seeds = f", mean of {len(result.runs)} seeds" if len(result.runs) > 1 else ""
        row = Row(result.title, [cell(result, metric) for metric in metrics])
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
    ranges = "Scores are ×100, and higher is better. CIDEr runs from 0 to 1,000, and the others up to 100."
    notes = [ranges, note + " The best of these is bold." * (len(results) > 1)] + [SCORING] * bool(theirs)
    return Table("Scores on the test split", _titles(metrics), groups | _grouped(dataset, theirs, metrics), notes)


def _diagnostics(results: list[Result]) -> Table:
    rows = [_plain(result.title, result.means, list(DIAGNOSTIC_TITLES)) for result in results]
    return Table("What the scores may hide", list(DIAGNOSTIC_TITLES.values()), {"Percent of test captions": rows}, [])


def _differences(results: list[Result], metrics: Sequence[str]) -> Table:
    def row(base: Result, result: Result) -> Row:
        theirs, ours = base.estimates, result.estimates
        cells = [
            gain_cell(ours[name] - theirs[name]) if name in ours and name in theirs else Cell() for name in metrics
        ]
        return Row(result.title, cells)

    groups: dict[str, list[Row]] = {}
    notes = [
        f"Paired bootstrap. A difference is bold if its {LEVEL}% interval leaves out zero, "
        "which among many comparisons some will by chance."
    ]
    if len(results) > 2:  # two are compared below
        second, best = best_two(results)
        groups[f"The best in CIDEr over the runner-up, {second.title}"] = [row(second, best)]
        notes.append("The best and the runner-up are picked by these same test scores, which favours the best.")
    for base, result in against_baselines(results):
        groups.setdefault(f"Gain over {base.title}", []).append(row(base, result))
    if any(len(result.runs) == 1 for result in results):
        notes.append("For a model with one seed, the intervals leave out how much training again would vary.")
    return Table("Differences between models", _titles(metrics), groups, notes)


def _encoders(dataset: str, metrics: Sequence[str]) -> Table:
    rows = [row for row in published(dataset) if row.encoder]
    return Table("Published scores by encoder", _titles(metrics), _grouped(dataset, rows, metrics), [])


def _recall(results: list[Result]) -> Table:
    ways = {"text_to_image": "Image", "image_to_text": "Caption"}
    titles = {f"{way}_r{k}": f"{found} R@{k}" for way, found in ways.items() for k in RANKS}
    titles["mean_recall"] = "Mean recall"
    rows, absent = [], []
    for result in results:
        paths = [METRICS / "recall" / f"{run.name}.json" for run in result.runs]
        absent += [path.stem for path in paths if not path.exists()]
        seeds = [read_json(path)["test"] for path in paths if path.exists()]
        figures = [[scores[name] for name in titles] for scores in seeds]
        rows.append(mean_row(result.title, figures) if seeds else Row(result.title, [Cell()] * len(titles)))
    notes = [
        "Image R@k is the percentage of test captions that find their own image among the first k, and Caption R@k "
        f"that of test images which find one of their own captions. {PERCENT}",
        "A caption's only right image is its own, even where another has the same sentence.",
        OVER_SEEDS,
    ]
    if absent:
        notes.append(f"Left out, since the recall stage has not run for them: {', '.join(absent)}.")
    return Table("Retrieval recall on the test split", list(titles.values()), {"": rows} if rows else {}, notes)


def _epochs(results: list[Result]) -> Table:
    seeds = list(dict.fromkeys(run.seed for result in results for run in result.runs if run.encoder != OUTSIDE))

    def cell(kept: list[int], members: list[list[dict[str, float]]]) -> Cell:
        if not kept:
            return Cell("not recorded")
        if not members:
            return Cell(", ".join(map(str, kept)))
        if "epoch" not in members[0][0]:
            return Cell("no epochs")
        return Cell(", ".join(f"{epoch} of {rows[-1]['epoch']}" for epoch, rows in zip(kept, members, strict=True)))

    groups: dict[str, list[Row]] = {}
    for result in results:
        if any(kept := [details.kept_epochs() for details in result.details]):
            cells = [cell(epochs, read_log("curves", run)) for epochs, run in zip(kept, result.runs, strict=True)]
            groups.setdefault("Training", []).append(Row(result.title, cells))
    note = (
        "The epoch whose weights were kept, of those that ran, for each member of an ensemble. It has the best "
        "validation CIDEr, or is the last of an annealed run."
    )
    return Table("Epochs kept", [f"Seed {seed}" for seed in seeds], groups, [note])


def _topics(dataset: str) -> Table:
    def row(topic: dict[str, str]) -> Row:
        coherence = Cell(float(topic["coherence"]), form="z.2f") if topic["coherence"] else Cell()
        return Row(topic["topic"], [Cell(topic["words"]), Cell(int(topic["captions"]), form=",d"), coherence])

    topics = read_rows(path) if (path := METRICS / "topics" / f"{dataset}.csv").exists() else []
    rows = [row(topic) for topic in sorted(topics, key=lambda topic: -int(topic["captions"]))]
    columns = ["Words", "Captions", "Coherence"]
    return Table("LDA's topics of the training captions", columns, {"": rows} if rows else {}, [], corner="Topic")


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
    return Row(label, [Cell(scores.get(metric, "")) for metric in metrics])


def _titles(metrics: Sequence[str]) -> list[str]:
    return [(TITLES | TOPIC_TITLES)[metric] for metric in metrics]
