"""The report's tables, in one form that serves the page and its exports."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from sdrsic.metrics.names import BUILT_IN, DIAGNOSTIC_TITLES, STANDARD, TOPIC_TITLES, ScoreInfo
from sdrsic.metrics.recall import RANKS
from sdrsic.metrics.significance import LEVEL, Estimate, decimals_for
from sdrsic.report.published import SCORING, Published, cite, published, same_encoder, why_unofficial
from sdrsic.report.results import (
    DatasetResults,
    Result,
    RunResult,
    against_baselines,
    best_two,
    heading_of,
    score_decimals,
)
from sdrsic.workspace.grid import OUTSIDE

Column = ScoreInfo  # any column has a title, and may have a direction and a meaning

MINUS = "\N{MINUS SIGN}"
OVER_SEEDS = "A figure of several seeds is their mean ± standard deviation."
PERCENT = "From 0 to 100, and higher is better."
PERCENT_LOWER = "From 0 to 100, and lower is better."
DIAGNOSTICS = {
    name: Column(DIAGNOSTIC_TITLES[name], lower_is_better, meaning)
    for name, lower_is_better, meaning in [
        (
            "distinct",
            False,
            "The number of different captions, as a percentage of the test images. Up to 100, and higher is better: "
            "a model with few gives stock answers.",
        ),
        (
            "copied",
            True,
            f"The percentage of captions that occur word for word in training. {PERCENT_LOWER} A copy can be right.",
        ),
        (
            "broken",
            True,
            'The percentage of captions that break off at a word such as "with" or "a", which CIDEr can reward. '
            + PERCENT_LOWER,
        ),
    ]
}
BY_TOPIC = BUILT_IN | {
    name: Column(TOPIC_TITLES[name], meaning=f"{meaning} {PERCENT}")
    for name, meaning in {
        "topic_consistency": "The percentage of captions that LDA puts in the topic that was wanted.",
        "topic_f1": "The F1 of the topics predicted for the images, against the topics of their references.",
        "one_recall": "The percentage of images for which at least one predicted topic is a reference's.",
    }.items()
}
COHERENCE = (
    f"The mean NPMI of the topic's pairs of words. From {MINUS}1 to 1, and higher is better: it is {MINUS}1 if they "
    "never share a training caption, 0 if they do so by chance, and 1 if they always do."
)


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


class Line(NamedTuple):
    label: str
    cells: list[Cell]


class Table(NamedTuple):
    title: str
    columns: list[Column]
    groups: dict[str, list[Line]]  # by their headings, which may be empty
    notes: list[str]
    bold: str = ""  # says what bold figures mean, for the formats that have them
    corner: str = "Model"  # the title of the lines' labels

    @property
    def headings(self) -> list[str]:
        return list(map(heading_of, self.columns))

    @property
    def terms(self) -> list[Column]:
        """Return the columns that need explaining."""
        return [column for column in self.columns if column.meaning]

    @property
    def lines(self) -> list[Line]:
        return [line for lines in self.groups.values() for line in lines]


def tables_of(dataset: DatasetResults, recall: Collection[str]) -> dict[str, Table]:
    """Return a dataset's tables by name. One with nothing to show has no groups.

    ``recall`` names the models whose search by words is scored.
    """
    trained = [result for result in dataset.results if result.trained_here]
    return {
        "scores": _scores(dataset),
        "diagnostics": _diagnostics(dataset.results),
        "encoders": _encoders(dataset),
        "differences": _differences(dataset),
        "recall": _recall([result for result in trained if result.seeds[0].run.model in recall]),
        "epochs": _epochs(trained),
        "topics": _topics(dataset.topics),
        "by_topic": _by_topic(dataset),
    }


def gain_cell(gain: Estimate, decimals: int = 1) -> Cell:
    """Return the cell of a difference. It takes more decimals if an end of its interval would wrongly print as 0."""
    form = f"+z.{max(decimals, decimals_for(*gain.interval))}f"
    return Cell(gain.value, None, gain.interval, gain.significant, form)


def mean_line(label: str, seeds: Sequence[Sequence[float]]) -> Line:
    """Return a line with the mean and the standard deviation of each seed's figures."""
    columns = zip(*seeds, strict=True)
    return Line(label, [Cell(fmean(values), stdev(values) if len(values) > 1 else None) for values in columns])


def _means(results: list[Result], metric: str) -> list[float]:
    """Return the scores of the models that have one. METEOR is lacking if any seed was scored without Java."""
    return [result.means[metric] for result in results if metric in result.estimates]


def _scores(dataset: DatasetResults) -> Table:
    results, metrics = dataset.results, dataset.metrics

    def cell(result: Result, metric: str) -> Cell:
        if metric not in result.estimates:
            return Cell()
        mean, means = result.means[metric], _means(results, metric)
        best, decimals = (min if metrics[metric].lower_is_better else max)(means), score_decimals(metric, means)
        bold = len(means) > 1 and round(mean, decimals) == round(best, decimals)  # two that print alike share it
        return Cell(mean, result.spreads.get(metric), result.estimates[metric].interval, bold, f"z.{decimals}f")

    def heading(result: Result) -> str:
        if result.encoder == OUTSIDE:
            return "Outside predictions"
        origin = f"Trained on {one.train}, tested on {one.test}" if (one := result.transfer) else "This workspace"
        return f"{origin}: {result.encoder}" + f", mean of {len(result.seeds)} seeds" * (len(result.seeds) > 1)

    groups: dict[str, list[Line]] = {}
    for result in results:
        groups.setdefault(heading(result), []).append(Line(result.title, [cell(result, name) for name in metrics]))
    interval = f"the {LEVEL}% interval of a bootstrap over the {dataset.audit['splits']['test']:,} test images"
    if any(result.spreads for result in results):
        drawn = f"Each score is the mean ± standard deviation over seeds, with {interval} and the seeds."
    else:
        drawn = f"Each score has {interval}."
    rows = [
        row
        for row in published(dataset.name)
        if row.source != "topics" and (not row.encoder or any(same_encoder(row.encoder, r.encoder) for r in results))
    ]
    theirs, caveats = _published(dataset, rows, metrics, [SCORING])
    bold = "The best figure in each column is bold" + ", leaving the published ones aside" * bool(theirs) + "."
    notes = [*_scales(metrics), drawn, *caveats]
    return Table("Scores on the test split", list(metrics.values()), groups | theirs, notes, bold * (len(results) > 1))


def _scales(metrics: Mapping[str, Column]) -> list[str]:
    """Say on which scale the scores are, and in which direction they are better."""
    notes = []
    if own := [column.title for name, column in metrics.items() if name not in BUILT_IN]:
        notes.append(f"This workspace's own metrics keep their own scales: {', '.join(own)}.")
    if len(own) < len(metrics):
        ranges = ": CIDEr runs from 0 to 1,000, and the others up to 100" * ("cider" in metrics)
        notes.append(f"{'The other scores' if own else 'Scores'} are ×100{ranges}.")
    lower = _lower(metrics)
    return [" ".join([*notes, f"Higher is better, except for {lower}." if lower else "Higher is better."])]


def _lower(metrics: Mapping[str, Column]) -> str:
    return ", ".join(column.title for column in metrics.values() if column.lower_is_better)


def _diagnostics(results: list[Result]) -> Table:
    lines = [_plain(result.title, result.means, DIAGNOSTICS) for result in results]
    return Table("What the scores may hide", list(DIAGNOSTICS.values()), {"Percent of test captions": lines}, [])


def _differences(dataset: DatasetResults) -> Table:
    results, metrics = dataset.results, dataset.metrics

    def cell(base: Result, result: Result, metric: str) -> Cell:
        if metric not in base.estimates or metric not in result.estimates:
            return Cell()
        decimals = score_decimals(metric, _means(results, metric))
        return gain_cell(result.estimates[metric] - base.estimates[metric], decimals)

    def line(base: Result, result: Result) -> Line:
        return Line(result.title, [cell(base, result, metric) for metric in metrics])

    groups: dict[str, list[Line]] = {}
    notes = [
        f"Each figure is the model's score minus the other's, with the {LEVEL}% interval of a paired bootstrap. "
        "Among many comparisons, some intervals will leave out zero by chance."
    ]
    if lower := _lower(metrics):
        notes.append(f"Lower is better for {lower}, so a negative difference is an improvement there.")
    if len(results) > 2:  # two models are compared anyway, since one is the other's baseline
        second, best = best_two(results)
        groups[f"The best in CIDEr against the runner-up, {second.title}"] = [line(second, best)]
        notes.append("The best and the runner-up are picked by these same test scores, which favours the best.")
    for base, result in against_baselines(results):
        groups.setdefault(f"Difference from {base.title}", []).append(line(base, result))
    if any(len(result.seeds) == 1 for result in results):
        notes.append("For a model with one seed, the intervals leave out how much training again would vary.")
    bold = "A difference is bold if its interval leaves out zero, whether it is for the better or the worse."
    return Table("Differences between models", list(metrics.values()), groups, notes, bold)


def _encoders(dataset: DatasetResults) -> Table:
    metrics = {name: column for name, column in dataset.metrics.items() if name in STANDARD}
    groups, caveats = _published(dataset, [row for row in published(dataset.name) if row.encoder], metrics, [SCORING])
    return Table("Published scores by encoder", list(metrics.values()), groups, caveats)


def _recall(results: list[Result]) -> Table:
    ways = {"text_to_image": "Image", "image_to_text": "Caption"}
    columns = {f"{way}_r{k}": Column(f"{found} R@{k}") for way, found in ways.items() for k in RANKS}
    columns["mean_recall"] = Column("Mean recall", meaning=f"The mean of the other columns. {PERCENT}")
    lines = []
    for result in results:
        seeds = [[seed.recall[name] for name in columns] for seed in result.seeds if seed.recall]
        lines.append(mean_line(result.title, seeds) if seeds else _plain(result.title, {}, columns))
    notes = [
        "Image R@k is the percentage of test captions that find their own image among the first k, and Caption R@k "
        f"that of test images which find one of their own captions. {PERCENT}",
        "A caption's only right image is its own, even where another has the same sentence.",
        OVER_SEEDS,
    ]
    if absent := [seed.run.name for result in results for seed in result.seeds if not seed.recall]:
        notes.append(f"These runs are left out, since the recall stage has not run for them: {', '.join(absent)}.")
    return Table("Retrieval recall on the test split", list(columns.values()), {"": lines} if lines else {}, notes)


def _epochs(results: list[Result]) -> Table:
    def cell(seed: RunResult) -> Cell:
        if not (kept := seed.kept_epochs()):
            return Cell("not recorded")
        if not seed.curves:
            return Cell(", ".join(map(str, kept)))
        if "epoch" not in seed.curves[0][0]:
            return Cell("no epochs")
        counts = ", ".join(f"{epoch} of {len(rows)}" for epoch, rows in zip(kept, seed.curves, strict=True))
        warm_up = seed.warm_up_epochs()
        return Cell(counts + f" (warm-up: {warm_up})" * bool(warm_up))

    lines = [
        Line(result.title, list(map(cell, result.seeds)))
        for result in results
        if any(seed.kept_epochs() for seed in result.seeds)
    ]
    note = (
        "Each figure is the epoch whose weights were kept, of those that ran, for each member of an ensemble. That "
        "epoch has the best validation CIDEr, or is the last of an annealed run. Epochs of warm-up count in both "
        "numbers, but are never kept."
    )
    columns = [Column(f"Seed {seed.run.seed}") for result in results[:1] for seed in result.seeds]
    return Table("Epochs kept", columns, {"Training": lines} if lines else {}, [note])


def _topics(topics: list[dict[str, str]]) -> Table:
    def line(topic: dict[str, str]) -> Line:
        coherence = Cell(float(topic["coherence"]), form="z.2f") if topic["coherence"] else Cell()
        return Line(topic["topic"], [Cell(topic["words"]), Cell(int(topic["captions"]), form=",d"), coherence])

    lines = [line(topic) for topic in sorted(topics, key=lambda topic: -int(topic["captions"]))]
    columns = [Column("Words"), Column("Captions"), Column("Coherence", meaning=COHERENCE)]
    return Table("LDA's topics of the training captions", columns, {"": lines} if lines else {}, [], corner="Topic")


def _by_topic(dataset: DatasetResults) -> Table:
    """Return the scores by topic, if there is a topic model or a published figure to set them against."""
    ours = [result for result in dataset.results if result.by_topic]
    metrics = {name: column for name, column in BY_TOPIC.items() if any(name in one.by_topic for one in ours)}
    rows = [row for row in published(dataset.name) if row.source == "topics"]
    theirs, caveats = _published(dataset, rows, metrics, ["Published rows apply only to the official test split."])
    groups = {}
    if ours and (rows or "topic_f1" in metrics):
        groups = {"This workspace": [_plain(one.title, one.by_topic, metrics) for one in ours]} | theirs
    note = (
        "Each test image's references are grouped by topic, and one caption is scored against each group. A topic "
        "model is told the group's topic; other models repeat their one caption. Scores depend on the grouping."
    )
    return Table("Scores by topic", list(metrics.values()), groups, [note, *caveats])


def _published(
    dataset: DatasetResults, rows: Iterable[Published], metrics: Collection[str], caveats: list[str]
) -> tuple[dict[str, list[Line]], list[str]]:
    """Return published rows by their source, with their ``caveats``. On another split, only say why they are absent."""
    groups: dict[str, list[Line]] = {}
    for row in rows:
        if row.scores.keys() & metrics:
            label = f"{row.model}, {row.encoder}" if row.encoder else row.model
            groups.setdefault(cite(dataset.name, row.source), []).append(_plain(label, row.scores, metrics))
    if groups and (reason := why_unofficial(dataset.name, dataset.audit)):
        return {}, [f"Published scores are left out. They apply only to the official split, and {reason}."]
    return groups, caveats if groups else []


def _plain(label: str, scores: Mapping[str, float], metrics: Iterable[str]) -> Line:
    return Line(label, [Cell(scores.get(metric, "")) for metric in metrics])
