"""The summarizer is pretrained on a corpus of texts and their headlines.

A corpus has Gigaword's layout: one tokenized text per line, with sources and targets in parallel files.
"""

import gzip
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice, zip_longest
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sdrsic.decoding.summarizer import Summarizer, SummarizerSettings
from sdrsic.formats.curves import Recorder, record_nothing
from sdrsic.formats.vocabulary import END, SPECIALS, UNKNOWN, Ragged, Vocabulary
from sdrsic.metrics.rouge import rouge
from sdrsic.models.summarizer import PointerGenerator
from sdrsic.runtime.devices import to_device
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import say
from sdrsic.training.fit import Turn, fit

LAYOUTS = (
    {"train": ("train.article.txt", "train.title.txt"), "val": ("valid.article.txt", "valid.title.txt")},
    {
        "train": ("train.article.txt", "train.title.txt"),
        "val": ("valid.article.filter.txt", "valid.title.filter.txt"),
    },
    {"train": ("train.src.txt", "train.tgt.txt"), "val": ("dev.src.txt", "dev.tgt.txt")},
)
# Captions are scored without punctuation, so the summarizer reads it but learns not to write it.
PUNCTUATION = frozenset([*".,;:!?'`\"-()", "''", "``", "--", "...", "-lrb-", "-rrb-"])
CHUNK = 1 << 22  # ids handled at once, where a whole array's temporary would be too large

Files = tuple[Path, Path]

POOL = 50  # batches' worth of pairs that are sorted by length together
LEAD = 12  # words in the baseline summary: the start of the source


def find_corpus(folder: Path) -> dict[str, Files]:
    """Return the source and target files of the ``train`` and ``val`` splits, gzipped or not."""
    if not folder.is_dir():
        raise SdrsicError(f"{folder} is not a folder. Give the folder that holds the corpus's files.")
    for root in (folder, folder / "org_data", folder / "train"):
        present = {path.name.removesuffix(".gz"): path for path in sorted(root.glob("*.txt*"), reverse=True)}
        for layout in LAYOUTS:
            if all(name in present for names in layout.values() for name in names):
                return {split: (present[source], present[target]) for split, (source, target) in layout.items()}
    raise SdrsicError(
        f"{folder} holds no headline corpus. It needs train.article.txt, train.title.txt, valid.article.txt and "
        "valid.title.txt, or train.src.txt, train.tgt.txt, dev.src.txt and dev.tgt.txt. They may be gzipped."
    )


def read_pairs(files: Files) -> Iterator[tuple[list[str], list[str]]]:
    """Read the source and target words in lower case. A pair with an empty side teaches nothing and is left out."""
    found = False
    for number, (source, target) in enumerate(zip_longest(*map(_lines, files)), 1):
        if source is None or target is None:
            if (source or target).strip():
                short, long = files if source is None else files[::-1]
                raise SdrsicError(f"{short} ends before line {number}, but {long} goes on. Their lines must pair up.")
            continue
        words, headline = source.split(), [word for word in target.split() if word not in PUNCTUATION]
        if words and headline:
            found = True
            yield words, headline
    if not found:
        raise SdrsicError(f"{files[0]} and {files[1]} hold no pair of a text and its headline.")


def _lines(path: Path) -> Iterator[str]:
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="\n") as file:
            for line in file:
                yield line.lower()
    except UnicodeDecodeError:
        raise SdrsicError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise SdrsicError(f"{path} is damaged ({error}). Copy or download it again.") from None


@dataclass
class Corpus:
    """This holds the training pairs as ids. Every word has an id, but one outside the vocabulary can only be copied."""

    vocabulary: Vocabulary
    sources: Ragged
    targets: Ragged  # each ends in END, unless it was cut


def load_corpus(files: Files, vocabulary_size: int, source_length: int, target_length: int) -> Corpus:
    """Read the files once, never holding their text: Gigaword's 3.8 million pairs take 0.6 GB."""
    ids: dict[str, int] = defaultdict(count(len(SPECIALS)).__next__, dict.fromkeys(SPECIALS, UNKNOWN))
    sources, targets, source_lengths, target_lengths = (array("i") for _ in range(4))
    for source, target in read_pairs(files):
        sources.extend(map(ids.__getitem__, source[:source_length]))
        targets.extend([*map(ids.__getitem__, target), END][:target_length])
        source_lengths.append(min(len(source), source_length))
        target_lengths.append(min(len(target) + 1, target_length))

    # Renumber by frequency, in place.
    flat = [np.frombuffer(values, np.int32) for values in (sources, targets)]
    chunks = [values[start : start + CHUNK] for values in flat for start in range(0, len(values), CHUNK)]
    counts = np.zeros(len(ids), np.int64)
    for chunk in chunks:
        counts += np.bincount(chunk, minlength=len(ids))
    counts[: len(SPECIALS)] = counts.max() + 1
    commonest = np.argsort(-counts, kind="stable")
    rank = commonest.argsort().astype(np.int32)
    for chunk in chunks:
        chunk[:] = rank[chunk]

    words = list(ids)
    return Corpus(
        Vocabulary(words[index] for index in commonest[:vocabulary_size]),
        Ragged(flat[0], np.array(source_lengths)),
        Ragged(flat[1], np.array(target_lengths)),
    )


@dataclass
class HeadlineTask:
    summarizer: Summarizer
    corpus: Corpus
    validation: list[tuple[list[str], list[str]]]
    pairs: int | None = None  # per epoch; None for all

    @property
    def model(self) -> PointerGenerator:
        return self.summarizer.model

    def batches(self, size: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Return random batches whose sources are of like length, so that attention sees little padding."""
        order = rng.permutation(len(self.corpus.sources))[: self.pairs]
        batches = []
        for pool in np.split(order, range(POOL * size, len(order), POOL * size)):
            by_length = pool[np.argsort(self.corpus.sources.lengths[pool], kind="stable")]
            batches += np.split(by_length, range(size, len(pool), size))
        return [batches[index] for index in rng.permutation(len(batches))]

    def loss(self, rows: np.ndarray) -> Tensor:
        """Return the loss of Eq. 13 in See et al."""
        sides = (
            to_device(side.padded(rows), self.summarizer.device) for side in (self.corpus.sources, self.corpus.targets)
        )
        likelihood, repetition = self.model(*sides)
        return likelihood + self.summarizer.settings.coverage.weight * repetition

    def words(self, rows: np.ndarray) -> float:
        return float(self.corpus.targets.lengths[rows].sum())

    def validate(self) -> dict[str, float]:
        length = self.summarizer.settings.source_length
        summaries = self.summarizer.summarize([source[:length] for source, _ in self.validation])
        scores = rouge(summaries, [target for _, target in self.validation])
        return {f"val_{name}": value for name, value in scores.items()}


def headline_task(folder: Path, settings: SummarizerSettings, device: torch.device) -> HeadlineTask:
    """Read the corpus, and make an untrained summarizer with its vocabulary."""
    files = find_corpus(folder)
    validation = list(islice(read_pairs(files["val"]), settings.validation_pairs))
    say(f"Reading {folder}")
    corpus = load_corpus(files["train"], settings.vocabulary_size, settings.source_length, settings.target_length)
    say(f"{len(corpus.sources):,} pairs, {len(corpus.vocabulary):,} words")
    torch.manual_seed(settings.seed)
    return HeadlineTask(Summarizer(settings, corpus.vocabulary, device), corpus, validation)


def pretrain(task: HeadlineTask, work: Path | None = None, record: Recorder = record_nothing) -> dict[str, float]:
    """Fit without coverage, and then briefly with it. Return the validation scores of the weights that are kept."""
    settings = task.summarizer.settings
    history = fit(task, settings, Turn(settings.seed, "summarizer", work and work / "main.pt", record=record))
    if settings.coverage.pairs:
        task.model.use_coverage, task.pairs = True, settings.coverage.pairs
        schedule = settings.model_copy(update={"epochs": 1, "learning_rate": settings.coverage.learning_rate})
        history = fit(task, schedule, Turn(settings.seed + 1, "coverage", work and work / "coverage.pt", record=record))

    kept = history.rows[history.best_epoch - 1]
    scores = {name.removeprefix("val_"): value for name, value in kept.items() if name.startswith("val_")}
    leads = [[word for word in source if word not in PUNCTUATION][:LEAD] for source, _ in task.validation]
    scores["lead_rouge1"] = rouge(leads, [target for _, target in task.validation])["rouge1"]
    return {name: round(value, 2) for name, value in scores.items()}
