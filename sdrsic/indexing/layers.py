"""A layer holds every tile that shows a thing. It is found from some words, and from yes and no labels.

It is a logistic regression on the rows' embeddings, which starts from what the words and tags say. Each label is kept
in `DIR/layers` with its tile's features, so it still teaches after the tile has gone, and in another index.
"""

import base64
import hashlib
import re
import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import minimize

from sdrsic.indexing.index import Index
from sdrsic.indexing.queries import Query, logit, sigmoid
from sdrsic.indexing.trust import Audit
from sdrsic.results.rows import COLUMNS, Row
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import exclusive, read_versioned, write_json

FORMAT, FOLDER = 1, "layers"
PLACE = ("image", "content", "x", "y")  # the columns by which a label finds its row
# The standard deviations of the prior on the regression's weights: for the embedding, the first guess and the bias.
EMBEDDING, START, BIAS = 8.0, 0.6, 1.5
SAMPLE = 2000  # rows from which the mean embedding is taken
ALIKE = 0.5  # how strongly `ask` passes over a tile that resembles one that it has chosen


class Layer:
    """This fits, saves and audits one layer of an open index. Threads may not share it."""

    def __init__(self, index: Index, name: str, text: str | None = None) -> None:
        """Open the saved layer of this name, or begin one for ``text``, which is by default the name."""
        self.index, self.name, self._path = index, name, _path(index.folder, name)
        stored = _read(self._path)
        self.text: str = stored.get("text", text or name)
        if text and _plain(text) not in (_plain(self.text), _plain(name)):
            raise SdrsicError(f"The layer {name!r} is for {self.text!r}. Give another --name, or use those words.")
        self._query = Query(index, self.text)
        self._start = logit(np.exp(self._query.log_probabilities()).clip(1e-12, 1 - 1e-9))
        sample = np.unique(np.linspace(0, len(index) - 1, SAMPLE).astype(int))
        self._centre = index.own_embeddings(sample).mean(0)
        self._learn(stored.get("labels", []))

    def _learn(self, records: list[dict[str, Any]]) -> None:
        """Fit the regression to the saved labels, and set every row's probability."""
        self._records, self._numbers = records, self.index.lookup(records)
        known = [(number, record) for number, record in zip(self._numbers, records, strict=True) if number is not None]
        self.labels: dict[int, bool] = {number: record["label"] for number, record in known}
        self._audited = {number: record["label"] for number, record in known if record.get("audit")}
        scores = self._start
        if taught := [pair for pair in zip(self._numbers, records, strict=True) if not pair[1].get("audit")]:
            starts = np.array([record["start"] if number is None else self._start[number] for number, record in taught])
            embeddings = np.stack([self._embedding(*pair) for pair in taught]) - self._centre
            inputs = np.c_[EMBEDDING * embeddings, START * starts, np.full(len(taught), BIAS)]
            weights = fit_logistic(inputs, starts, np.array([record["label"] for _, record in taught]))
            direction = (EMBEDDING * weights[:-2]).astype(np.float32)
            learnt = self.index.own_scores(direction) - self._centre @ direction
            scores = (1 + START * weights[-2]) * self._start + learnt + BIAS * weights[-1]
        self._scores = scores
        self.probabilities: np.ndarray = sigmoid(scores)
        self.probabilities[list(self.labels)] = list(self.labels.values())

    def _embedding(self, number: int | None, record: Mapping[str, Any]) -> np.ndarray:
        return _decoded(record["embedding"]) if number is None else self.index.own_embeddings(np.array([number]))[0]

    def label(self, labels: Mapping[int, bool | None], audit: bool = False) -> None:
        """Save labels, which are given by their rows' numbers, and learn from them. None removes a label.

        The labels of an ``audit`` measure the layer and do not teach it. That still holds when one is corrected later.
        """
        given = np.array([number for number, label in labels.items() if label is not None], int)
        embeddings = list(self.index.own_embeddings(given)) if len(given) else []
        new = [
            {name: row[name] for name in PLACE if name in row}
            | {
                "label": bool(labels[number]),
                "audit": audit or number in self._audited,
                "start": float(self._start[number]),
                "embedding": _encoded(own),
            }
            for number, row, own in zip(given.tolist(), self.index.rows(given), embeddings, strict=True)
        ]
        self._save(new, set(labels))

    def label_rows(self, rows: Sequence[Row]) -> None:
        """Save the ``label`` of each row that has one. The rows may have passed through a spreadsheet."""
        given = [row for row in rows if row.get("label") is not None]
        if rows and not given:
            raise SdrsicError(
                "None of the labels' rows has a `label`. Put yes or no in that column for each tile that you checked."
            )
        numbers = self.index.lookup([{"image": ""} | row for row in given])
        answers: dict[int, Row] = {}
        for number, row in zip(numbers, given, strict=True):
            if number is None:
                raise SdrsicError(
                    f"{self.index.folder} lacks {numbers.count(None):,} of the labelled rows, such as {_name(row)}. "
                    "Label rows that `find` or `search` gave for this index, and keep their image, x and y."
                )
            if answers.setdefault(number, row)["label"] != row["label"]:
                raise SdrsicError(f"{_name(row)} is labelled both yes and no. Keep one of its rows.")
        changed = {number: row for number, row in answers.items() if self.labels.get(number) != row["label"]}
        for audit in (False, True):
            if labels := {n: row["label"] for n, row in changed.items() if _is_true(row.get("audit")) == audit}:
                self.label(labels, audit)

    def adopt(self, other: Index) -> None:
        """Learn from the labels of another index's layer of this name. Labels that are already here count first."""
        stored = _read(_require_saved(other, self.name))
        if not other.space.is_like(self.index.space):
            raise SdrsicError(f"{other.folder} was made with another encoder, so its labels mean nothing here.")
        here = set(map(_place, self._records))
        self._save([record | {"audit": False} for record in stored["labels"] if _place(record) not in here], set())

    def _save(self, new: list[dict[str, Any]], replaced: set[int]) -> None:
        """Add records to those on disk, which another process may have changed since they were read."""
        with exclusive(self._path.with_name(".lock"), f"Another process is saving {self._path}. Try again."):
            records = _read(self._path).get("labels", [])
            numbers = self._numbers if records == self._records else self.index.lookup(records)
            records = [record for record, number in zip(records, numbers, strict=True) if number not in replaced] + new
            write_json(self._path, {"format": FORMAT, "name": self.name, "text": self.text, "labels": records}, None)
        self._learn(records)

    def found(self, min_probability: float = 0.5) -> np.ndarray:
        """Return the numbers of the layer's rows, the likeliest first."""
        numbers = np.flatnonzero(self.probabilities >= min_probability)
        return numbers[np.lexsort((-self._scores[numbers], -self.probabilities[numbers]))]

    def ask(self, count: int) -> list[int]:
        """Return the unlabelled rows that are most worth labelling: the least certain, and not all alike."""
        doubt = -np.abs(self._scores)
        doubt[list(self.labels)] = -np.inf
        count = min(count, len(doubt) - len(self.labels))
        pool = np.argsort(-doubt, kind="stable")[: min(4 * count, len(doubt) - len(self.labels))]
        if not count:
            return []
        vectors = self.index.own_embeddings(pool) - self._centre
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
        worth, likeness, chosen = -np.arange(len(pool)) / len(pool), np.zeros(len(pool)), []
        for _ in range(count):
            chosen.append(best := int(np.argmax(worth - ALIKE * likeness)))
            worth[best], likeness = -np.inf, np.maximum(likeness, vectors @ vectors[best])
        return pool[chosen].tolist()

    def audit(self, count: int, min_probability: float = 0.5) -> list[int]:
        """Return rows drawn at random from inside and outside the layer, to be labelled as an audit."""
        return sorted(self._audit(min_probability).next_rows(count), key=self._ranks.__getitem__)

    def trust(self, min_probability: float = 0.5) -> dict[str, Any] | None:
        """Return the audit's estimates of the precision and the misses, or None if there has been no audit."""
        return self._audit(min_probability).estimate()

    def _audit(self, threshold: float) -> Audit:
        taught = {number: label for number, label in self.labels.items() if number not in self._audited}
        return Audit(sigmoid(self._scores), threshold, self._ranks, taught, self._audited)

    @cached_property
    def _ranks(self) -> np.ndarray:
        """Give each row a random number that depends on its tile, and not on its position in the index."""
        seed, places = zlib.crc32(_plain(self.name).encode()), zip(*map(self.index.column, PLACE[1:]), strict=True)
        digests = (
            hashlib.blake2b(f"{seed} {content} {x:.0f} {y:.0f}".encode(), digest_size=8) for content, x, y in places
        )
        return np.frombuffer(b"".join(digest.digest() for digest in digests), np.uint64)

    def rows(self, numbers: Sequence[int] | np.ndarray) -> list[Row]:
        """Return rows with their ``probability``, any ``label``, and the ``spot`` where the thing most likely is."""
        wanted = np.asarray(numbers, int)
        rows = self.index.rows(wanted)
        for number, row, spot in zip(wanted.tolist(), rows, self._spots(wanted), strict=True):
            row["probability"] = round(float(self.probabilities[number]), 4)
            row |= {"label": self.labels[number]} if number in self.labels else {}
            row |= {"spot": spot} if spot else {}
        return rows

    def _spots(self, numbers: np.ndarray) -> list[str | None]:
        """Return each row's cell that fits the words best, as its four edges in fractions of the picture."""
        wanted = [own for own, term in zip(self._query.directions, self._query.terms, strict=True) if term.wanted]
        if not (self.index.has_cells and wanted and len(numbers)):
            return [None] * len(numbers)
        blocks = np.array_split(numbers, 1 + len(numbers) // SAMPLE)
        best = np.concatenate([self.index.cell_scores(np.mean(wanted, 0), block).argmax(1) for block in blocks])
        side = self.index.manifest.encoder["grid"]
        boxes = (np.array([cell % side, cell // side, cell % side + 1, cell // side + 1]) / side for cell in best)
        return [" ".join(f"{edge:.3g}" for edge in box) for box in boxes]


def fit_logistic(inputs: np.ndarray, offsets: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the likeliest weights under a standard normal prior. ``offsets`` are added to the examples' log-odds."""

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds = offsets + inputs @ weights
        loss = np.logaddexp(0, np.where(labels, -odds, odds)).sum() + weights @ weights / 2
        return loss, inputs.T @ (sigmoid(odds) - labels) + weights

    return minimize(loss_and_gradient, np.zeros(inputs.shape[1]), jac=True, method="L-BFGS-B", tol=1e-12).x


def layer_files(index: Index) -> list[Path]:
    return list((index.folder / FOLDER).glob("*.json"))


def layer_names(index: Index) -> list[str]:
    return sorted(_read(path)["name"] for path in layer_files(index))


def text_of(index: Index, name: str) -> str:
    """Return the words of a saved layer."""
    return _read(_require_saved(index, name))["text"]


def forget_layer(index: Index, name: str) -> None:
    """Delete a saved layer with its labels."""
    _require_saved(index, name).unlink()


def _require_saved(index: Index, name: str) -> Path:
    if not (path := _path(index.folder, name)).exists():
        raise SdrsicError(f"{index.folder} has no layer {name!r}. It has: {some(layer_names(index), 10) or 'none'}.")
    return path


def saved_layers(index: Index) -> dict[str, np.ndarray]:
    """Return every row's probability in each saved layer, by the layer's name."""
    return {name: Layer(index, name).probabilities for name in layer_names(index)}


def layers_table(index: Index) -> list[Row]:
    """Return all the rows, with a column of probabilities for each saved layer, which never replaces a known one."""
    columns = {_column_for(name): own.round(4).tolist() for name, own in saved_layers(index).items()}
    return [row | {name: own[number] for name, own in columns.items()} for number, row in enumerate(index.rows())]


def _column_for(name: str) -> str:
    return f"{name} layer" if name.lower() in COLUMNS else name


def _plain(text: str) -> str:
    return " ".join(text.lower().split())


def _path(folder: Path, name: str) -> Path:
    """Return a layer's file. Any text may name a layer, so the file is named by its plain letters and a hash."""
    letters = re.sub(r"[^a-z0-9]+", "-", _plain(name))[:40].strip("-")
    digest = hashlib.sha256(ascii(_plain(name)).encode())
    return folder / FOLDER / f"{letters or 'layer'}-{digest.hexdigest()[:8]}.json"


def _read(path: Path) -> dict[str, Any]:
    return read_versioned(path, FORMAT) if path.exists() else {}


def _name(row: Row) -> str:
    return row.get("image", "a row without an image") + (f" at x={row['x']}, y={row.get('y')}" if "x" in row else "")


def _is_true(cell: object) -> bool:
    return str(cell).strip().lower() not in ("none", "nan", "", "false", "0", "0.0", "no")


def _place(record: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(map(record.get, PLACE[1:]))


def _encoded(embedding: np.ndarray) -> str:
    return base64.b64encode(embedding.astype("<f2").tobytes()).decode()


def _decoded(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<f2").astype(np.float32)
