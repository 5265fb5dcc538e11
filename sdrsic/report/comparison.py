"""Two models' captions of the same images: the difference in each metric, with its interval."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, permutations, starmap
from pathlib import Path
from typing import Any

from rich.table import Column

from sdrsic.data.captions.entries import Entry
from sdrsic.data.predictions import References, match_predictions
from sdrsic.formats.dataset import SPLITS, read_captions, read_splits
from sdrsic.metrics.base import DECIMALS
from sdrsic.metrics.names import BUILT_IN, STANDARD, ScoreInfo
from sdrsic.metrics.scorer import Scorer
from sdrsic.metrics.significance import LEVEL, REPLICATES, Estimate, bootstrap, decimals_for
from sdrsic.report.results import model_name, score_decimals
from sdrsic.report.terminal import draw_table, number_column
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import read_json
from sdrsic.runtime.params import PARAMS
from sdrsic.runtime.progress import say
from sdrsic.workspace.grid import OUTSIDE, Grid, Run
from sdrsic.workspace.paths import DATASETS, PREDICTIONS, TOKENS, feature_file

ALL, UNSPLIT = "all", "no split"


@dataclass(frozen=True)
class Comparison:
    """Two models' scores. A difference is B's score minus A's."""

    names: tuple[str, str]
    seeds: tuple[int, int]
    images: int
    scores: dict[str, tuple[Estimate, Estimate]]
    info: Mapping[str, ScoreInfo] = field(default_factory=BUILT_IN.copy)

    def as_json(self) -> dict[str, Any]:
        """Return the plain data that `sdrsic.compare` gives."""
        metrics: dict[str, dict[str, Any]] = {}
        for metric, (a, b) in self.scores.items():
            gain = b - a
            figures = {"a": a.value, "b": b.value, "difference": gain.value}
            figures["low"], figures["high"] = gain.interval
            rounded = {name: round(value, DECIMALS) + 0.0 for name, value in figures.items()}  # never -0.0
            metrics[metric] = rounded | {"p": round(gain.p, DECIMALS), "significant": gain.significant}
            metrics[metric] |= {"title": self.info[metric].title, "lower_is_better": self.info[metric].lower_is_better}
        a_side, b_side = ({"name": name, "seeds": seeds} for name, seeds in zip(self.names, self.seeds, strict=True))
        about = {"images": self.images, "replicates": REPLICATES, "confidence": LEVEL}
        return {"a": a_side, "b": b_side, **about, "metrics": metrics}

    def lines(self) -> Iterator[str]:
        return comparison_lines(self.as_json())


def comparison_lines(found: Mapping[str, Any]) -> Iterator[str]:
    """Yield the text for a comparison that is given as plain data."""
    seeds = {letter: found[letter.lower()]["seeds"] for letter in "AB"}
    for letter, count in seeds.items():
        yield f"{letter}: {found[letter.lower()]['name']}" + (f", mean of {count} seeds" if count > 1 else "")
    columns = [*map(number_column, ("A", "B", "B - A", f"{LEVEL}% interval", "p")), Column()]
    yield "\n" + draw_table(columns, starmap(_row, found["metrics"].items()))
    drawn = f"{found['images']:,} images" + (" and the seeds" if max(seeds.values()) > 1 else "")
    yield f"\nPaired bootstrap over {drawn}. If an interval holds 0, the difference may be chance."
    if any(figures["lower_is_better"] for figures in found["metrics"].values()):
        yield "For a score with ↓, lower is better."
    if single := [letter for letter, count in seeds.items() if count == 1]:
        yield f"With one run of {' and '.join(single)}, the intervals leave out how much training again would vary."


def _row(metric: str, figures: Mapping[str, Any]) -> list[str]:
    low, high, p = figures["low"], figures["high"], figures["p"]
    decimals = score_decimals(metric, [figures["a"], figures["b"]])
    form = f"+z.{max(decimals, decimals_for(low, high))}f"
    return [
        figures["title"] + " ↓" * figures["lower_is_better"],
        *(f"{figures[side]:z.{decimals}f}" for side in "ab"),
        format(figures["difference"], form),
        f"  {low:{form}} to {high:{form}}",
        f"{p:.3f}" if p >= 0.001 else "<0.001",
        f" {'A' if (low > 0) == figures['lower_is_better'] else 'B'} is better" if figures["significant"] else "",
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
    with workspace_scorer(root, a[0].dataset, metrics) as scorer:
        return compare_captions(models, list(references.values()), scorer, list(references))


def compare_files(
    a: Path, b: Path, references: References, scorer: Scorer, columns: Sequence[str] = (), split: str | None = None
) -> dict[str, Comparison]:
    """Compare two files of predictions on each split that they cover, or on one.

    ``columns`` names the predictions' column: once for both files, or once for each.
    """
    if len(columns) > 2:
        raise SdrsicError("Give --prediction-column once for both files, or twice: for A, then for B.")
    sides = zip((a, b), (columns[0], columns[-1]) if columns else (None, None), strict=True)
    files = {
        f"{path} ({column})" if column else str(path): match_predictions(path, references, column=column)
        for path, column in sides
    }
    captions = {name: dict(zip(found.images, found.captions, strict=True)) for name, found in files.items()}
    covered = {name: by_split(found.images, references, split) for name, found in files.items()}
    for name, other in permutations(files, 2):
        if missing := sorted(set(chain(*covered[other].values())) - captions[name].keys()):
            raise SdrsicError(
                f"{name} has no caption for {some(missing)}, which {other} has. Give both the same images."
            )
    first, comparisons = next(iter(files.values())), {}
    truth = dict(zip(first.images, first.references, strict=True))
    for part, images in next(iter(covered.values())).items():
        images.sort()
        models = {name: [[found[image] for image in images]] for name, found in captions.items()}
        comparisons[part] = compare_captions(models, [truth[image] for image in images], scorer, images)

    shared = [note for note in first.notes if all(note in found.notes for found in files.values())]
    own = [f"{name}: {note}" for name, found in files.items() for note in found.notes if note not in shared]
    for note in own + shared:
        say(note)
    return comparisons


def by_split(images: Sequence[str], references: References, split: str | None) -> dict[str, list[str]]:
    """Group the predicted images by their split. A score over a mix of splits would say little about any of them.

    ``split`` keeps one split alone, or is ``all`` to put every image in one group.
    """
    if split == ALL:
        return {ALL: list(images)}
    split_of = {entry.name: entry.split or UNSPLIT for entry in references.entries}
    groups = {part: [image for image in images if split_of[image] == part] for part in (*SPLITS, UNSPLIT)}
    groups = {part: members for part, members in groups.items() if members}
    if split and split not in groups:
        raise SdrsicError(
            f"No predicted image is in the {split} split of {references.source}: they are in {', '.join(groups)}. "
            "Choose another --split, or leave it out."
        )
    return {split: groups[split]} if split else groups


def workspace_dataset(root: Path, results: Path) -> str:
    """Return the grid's only dataset, or the dataset whose run wrote these results."""
    datasets = []
    if (root / PARAMS).exists():
        grid = Grid.read(root)
        datasets = [run.dataset for run in grid.runs() if run.name == results.parent.name] or grid.datasets
    if len(datasets) != 1 or not (root / DATASETS / datasets[0] / "captions.json").exists():
        raise SdrsicError(f"Which references does {results} go with? Give them as --references ANNOTATIONS.")
    return datasets[0]


def workspace_scorer(root: Path, dataset: str, metrics: Collection[str]) -> Scorer:
    """Return a scorer that gives the same figures as the workspace's `score` stage."""
    features = root / feature_file(dataset, Grid.read(root).encoders[0])
    return Scorer.of_dataset(metrics, root, root / TOKENS / dataset, features)


def workspace_references(root: Path, dataset: str) -> References:
    source = root / DATASETS / dataset / "captions.json"
    captions, splits = read_captions(source), read_splits(source.with_name("splits.json"))
    entries = [
        Entry(name, number, split, captions[name])
        for split, images in splits.items()
        for name, number in images.items()
    ]
    return References(str(source), entries, [])


def compare_captions(
    models: Mapping[str, list[list[str]]], references: list[list[str]], scorer: Scorer, images: Sequence[str] = ()
) -> Comparison:
    """Compare two models, each given as its runs' tokenized captions in the order of the references."""
    names = list(models)
    a, b = names[0], names[-1]  # the same, if a model is compared with itself
    if len(references) < 2:
        raise SdrsicError(
            f"{a} and {b} caption a single image, and a bootstrap needs many. Choose a whole split with --split."
        )
    statistics = {name: [scorer.measure(run, references, images)[1] for run in runs] for name, runs in models.items()}
    estimates = bootstrap(statistics, scorer.names)
    scores = {name: (estimates[a][name], estimates[b][name]) for name in scorer.names if name in estimates[a]}
    return Comparison((a, b), (len(models[a]), len(models[b])), len(references), scores, scorer.info)


def _here(path: Path) -> Path:
    if not path.exists():
        raise SdrsicError(f"{path} does not exist. Make it with `sdrsic repro`, or fetch it with `dvc pull`.")
    return path
