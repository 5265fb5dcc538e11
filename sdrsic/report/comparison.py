"""Two models' captions of the same images: the difference in each metric, with its interval."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import Any

from rich.table import Column

from sdrsic.data.predictions import References, match_predictions
from sdrsic.formats.dataset import read_captions
from sdrsic.formats.workspace import OUTSIDE, PREDICTIONS, TOKENS, Run
from sdrsic.metrics.base import STANDARD, TITLES
from sdrsic.metrics.scorer import Scorer
from sdrsic.metrics.significance import LEVEL, REPLICATES, Estimate, bootstrap
from sdrsic.report.results import model_name
from sdrsic.report.terminal import draw_table, number_column
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import read_json
from sdrsic.runtime.progress import say


@dataclass(frozen=True)
class Comparison:
    """Differences are B's score less A's."""

    names: tuple[str, str]
    seeds: tuple[int, int]
    images: int
    scores: dict[str, tuple[Estimate, Estimate]]

    def as_json(self) -> dict[str, Any]:
        metrics = {}
        for metric, (a, b) in self.scores.items():
            gain = b - a
            figures = {"a": a.value, "b": b.value, "difference": gain.value}
            figures["low"], figures["high"] = gain.interval
            rounded = {name: round(value, 2) + 0.0 for name, value in figures.items()}  # never -0.0
            metrics[metric] = rounded | {"p": round(gain.p, 4), "significant": gain.significant}
        a_side, b_side = ({"name": name, "seeds": seeds} for name, seeds in zip(self.names, self.seeds, strict=True))
        about = {"images": self.images, "replicates": REPLICATES, "confidence": LEVEL}
        return {"a": a_side, "b": b_side, **about, "metrics": metrics}

    def lines(self) -> Iterator[str]:
        for letter, name, seeds in zip("AB", self.names, self.seeds, strict=True):
            yield f"{letter}: {name}" + (f", mean of {seeds} seeds" if seeds > 1 else "")
        columns = [*map(number_column, ("A", "B", "B - A", f"{LEVEL}% interval", "p")), Column()]
        yield "\n" + draw_table(columns, (_row(metric, a, b) for metric, (a, b) in self.scores.items()))
        drawn = f"{self.images:,} images" + (" and the seeds" if max(self.seeds) > 1 else "")
        yield f"\nPaired bootstrap over {drawn}. If an interval holds 0, the difference may be chance."
        if single := [letter for letter, seeds in zip("AB", self.seeds, strict=True) if seeds == 1]:
            yield f"With one run of {' and '.join(single)}, the intervals leave out how much training again would vary."


def _row(metric: str, a: Estimate, b: Estimate) -> list[str]:
    gain = b - a
    return [
        TITLES[metric],
        *(f"{round(one.value, 2):.1f}" for one in (a, b)),  # rounded as the summary's are
        f"{gain.value:+z.1f}",
        "  {:+z.1f} to {:+z.1f}".format(*gain.interval),
        f"{gain.p:.3f}" if gain.p >= 0.001 else "<0.001",
        f" {'B' if gain.interval[0] > 0 else 'A'} is better" if gain.significant else "",
    ]


def compare_runs(
    a: Sequence[Run],
    b: Sequence[Run],
    metrics: Collection[str] = STANDARD,
    split: str = "test",
    root: Path = Path(),
) -> Comparison:
    """Compare two models of the workspace at ``root``, each given as its runs on one dataset."""
    references = read_captions(_here(root / TOKENS / a[0].dataset / f"{split}.json"))

    def captions(run: Run) -> list[str]:
        path = root / PREDICTIONS / run.name / f"{split}.json"
        if run.encoder == OUTSIDE and path.parent.exists() and not path.exists():
            raise SdrsicError(f"The file of {run.model} has no {split} captions. Add them, or compare on test.")
        found = {row["file_name"]: row["caption"] for row in read_json(_here(path))}
        if missing := [image for image in references if image not in found]:
            raise SdrsicError(f"{path} has no caption for {some(missing)}, so it is out of date. Run `sdrsic repro`.")
        return [found[image] for image in references]

    names = [model_name(runs[0]) for runs in (a, b)]
    if names[0] == names[1]:  # single seeds of one model
        names = [runs[0].name if len(runs) == 1 else model_name(runs[0]) for runs in (a, b)]
    models = {name: [captions(run) for run in runs] for name, runs in zip(names, (a, b), strict=True)}
    return compare_captions(models, list(references.values()), metrics)


def compare_files(a: Path, b: Path, references: References, columns: Sequence[str] = ()) -> Comparison:
    """Compare two files of predictions. ``columns`` has the predictions' column in both, or in each."""
    if len(columns) > 2:
        raise SdrsicError("Give --prediction-column once for both files, or twice: for A, then for B.")
    sides = zip((a, b), (columns[0], columns[-1]) if columns else (None, None), strict=True)
    files = {
        f"{path} ({column})" if column else str(path): match_predictions(path, references, column=column)
        for path, column in sides
    }
    captions = {name: dict(zip(found.images, found.captions, strict=True)) for name, found in files.items()}
    for name, other in permutations(files, 2):
        if missing := sorted(captions[other].keys() - captions[name].keys()):
            raise SdrsicError(
                f"{name} has no caption for {some(missing)}, which {other} has. Give both the same images."
            )
    first = next(iter(files.values()))
    truth = dict(sorted(zip(first.images, first.references, strict=True)))
    models = {name: [[found[image] for image in truth]] for name, found in captions.items()}
    comparison = compare_captions(models, list(truth.values()), STANDARD)

    shared = [note for note in first.notes if all(note in found.notes for found in files.values())]
    own = [f"{name}: {note}" for name, found in files.items() for note in found.notes if note not in shared]
    for note in own + shared:
        say(note)
    return comparison


def compare_captions(
    models: Mapping[str, list[list[str]]], references: list[list[str]], metrics: Collection[str]
) -> Comparison:
    """Two models, each with its runs' tokenized captions in the order of the references."""
    names = list(models)
    a, b = names[0], names[-1]  # the same, if a model is compared with itself
    if len(references) < 2:
        raise SdrsicError(f"{a} and {b} caption a single image, and a bootstrap needs many. Give a whole split.")
    with Scorer(metrics) as scorer:
        statistics = {name: [scorer.measure(run, references)[1] for run in runs] for name, runs in models.items()}
    estimates = bootstrap(statistics, metrics)
    scores = {metric: (estimate, estimates[b][metric]) for metric, estimate in estimates[a].items()}
    return Comparison((a, b), (len(models[a]), len(models[b])), len(references), scores)


def _here(path: Path) -> Path:
    if not path.exists():
        raise SdrsicError(f"{path} does not exist. Make it with `sdrsic repro`, or fetch it with `dvc pull`.")
    return path
