"""For an index, `explore` also finds the tiles that show a thing or resemble one, and says what to mark next."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from PIL import Image
from pydantic import BaseModel, Field, FiniteFloat

from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.indexing.index import Index
from sdrsic.indexing.layers import Layer, layer_files, layer_names
from sdrsic.indexing.queries import BACKGROUND
from sdrsic.indexing.trust import describe_trust
from sdrsic.maps.collection import Collection, Numbers
from sdrsic.maps.mosaic import filled, meeting
from sdrsic.maps.results import read_results
from sdrsic.maps.warping import View
from sdrsic.results.reading import ImageFinder
from sdrsic.results.rows import Row
from sdrsic.runtime.errors import SdrsicError

MOST = 1000  # rows in one list
ALIKE = 48  # rows that "More like this" gives
ROUNDS = {"teach": 20, "check": 25}  # the tiles that each step asks about at one go
DURING = {
    "teach": "These are the tiles that the layer is least sure of. It learns from each yes and no.",
    "check": "These tiles are drawn at random. Your answers measure the layer, and do not teach it.",
}
UNCORRECTED = 500  # rows that are exported with the corrections, for training to hold out from
KEPT_LAYERS, IDEAS = 4, 6
FOUND = (255, 179, 0, 110)  # the colour of a layer that has more rows than the page


class Question(BaseModel):
    """This says what the page wants to show. ``text`` names a layer, and ``like`` is the number of an example row."""

    text: str = Field(default="", max_length=500)
    like: int | None = None
    list: Literal["found", "teach", "check", "marked", "like"] = "found"
    answered: int = Field(default=0, ge=0)  # in this round of teaching or checking
    date: str = ""
    box: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None = None  # its east may pass 180


class Mark(BaseModel):
    """This labels one row of a layer. None removes the label, and ``check`` says that the row was drawn at random."""

    text: str = Field(min_length=1, max_length=500)
    id: int
    label: bool | None
    check: bool = False


def open_collection(path: Path, given: ImagerySettings, model: Path | None, weights: Sequence[Any]) -> Collection:
    """Open an index, or else a table."""
    if path.is_dir():
        return IndexCollection(Index(path, model=model, weights=weights), given)
    results = read_results(path)
    return Collection.of_table(results, path, results.imagery.overridden(given))


class IndexCollection(Collection):
    script = "finding.js"

    def __init__(self, index: Index, given: ImagerySettings) -> None:
        files = pa.concat_tables(part.table.select(["image", "content", "date"]) for part in index.parts)
        imagery, corrections = index.imagery.overridden(given), index.folder / "corrections.json"
        super().__init__(
            index.folder.resolve().name, index.rows, files, index.bounds, ImageFinder(), imagery, corrections
        )
        self._index, self._lock = index, Lock()
        self._layers: dict[str, Layer] = {}  # the most recently used comes last
        self._stamp = self._layers_stamp()

    def data(self) -> dict[str, Any]:
        sample = self._stored(_even_sample(np.arange(len(self)), MOST))
        shares = {
            tag: np.mean([row.get("tags", {}).get(tag, 0) >= 0.5 for row in sample])
            for tag in self._index.manifest.tags
        }
        ideas = sorted((tag for tag, share in shares.items() if share), key=lambda tag: abs(shares[tag] - 0.15))[:IDEAS]
        corners = self.mosaics["picture"].corners()
        return self.for_page([], []) | {
            "index": True,
            "dates": self.dates,
            "corners": corners,
            "ideas": ideas,
            "rounds": ROUNDS,
        }

    def warm_up(self) -> None:
        """Load the text encoder while the user looks around. If that fails, the first query will say why."""
        with suppress(SdrsicError):
            self._index.space.own_texts([BACKGROUND])

    def answer(self, question: Question) -> dict[str, Any]:
        """Return the rows for the map and for the list, their counts, and what the user should do next."""
        with self._lock:
            layer, allowed = self._layer(question.text), self._allowed(question)
            chosen, scores = self._chosen(question, layer, allowed)
            on_map = listed = chosen[:MOST].tolist()
            if layer:
                marked = [number for number in reversed(layer.labels) if allowed[number]]
                on_map = [
                    *_among(layer.found(), allowed)[:MOST].tolist(),
                    *(n for n in marked[:MOST] if not layer.labels[n]),
                ]
                if question.list in ROUNDS:
                    left = max(1, ROUNDS[question.list] - question.answered)  # an audit is balanced only as a whole
                    listed = layer.ask(left) if question.list == "teach" else layer.audit(left)
                listed = marked[:MOST] if question.list == "marked" else listed
            elif question.like is None and len(chosen) > MOST:
                on_map = []  # the first thousand would look like all that there is
            numbers = list(dict.fromkeys(on_map + listed))
            rows = self._rows(numbers, layer, scores)
            return (
                self.for_page(numbers, rows)
                | (_progress(layer, question.list) if layer else {})
                | {
                    "map": on_map,
                    "list": listed,
                    "count": len(chosen),
                    "total": int(allowed.sum()),
                    "most": MOST,
                    "layers": [] if layer else layer_names(self._index),
                    "corrected": len(self.corrections.read()),
                }
            )

    def at(self, question: Question) -> dict[str, Any]:
        """Return the row at the point that ``box`` gives, if there is one. Of several dates, it is the latest."""
        with self._lock:
            near = np.flatnonzero(self._allowed(question))[:MOST] if question.box else np.zeros(0, int)
            if question.box and len(near):
                near = near[shapely.intersects_xy(self._index.shapes(near), *question.box[:2])]
                near = near[np.argsort(self._files["date"].take(near).fill_null("").to_numpy(), kind="stable")[-1:]]
            return self.for_page(near, self._rows(near, self._layer(question.text), {}))

    def mark(self, mark: Mark) -> None:
        """Save a label with the index. It is on disk when this returns."""
        self._stored([mark.id])
        with self._lock:
            if not (layer := self._layer(mark.text)):
                raise SdrsicError("Say what to find before you mark tiles.")
            layer.label({mark.id: mark.label}, audit=mark.check)
            self._stamp = self._layers_stamp()

    def layer_tile(self, question: Question, view: View) -> Image.Image:
        with self._lock:
            boxes = self.bounds[self._chosen(question, self._layer(question.text), self._allowed(question))[0]]
        return filled(view, boxes[meeting(boxes, view) & (boxes[:, 2] - boxes[:, 0] < 180)], FOUND)

    def export_answer(self, question: Question, style: str) -> bytes:
        """Return all the rows that the page counts, however few of them it lists."""
        with self._lock:
            layer = self._layer(question.text)
            chosen, scores = self._chosen(question, layer, self._allowed(question))
            rows = self._rows(chosen, layer, scores)
        name = "_".join("".join(letter if letter.isalnum() else " " for letter in question.text).split())[:50]
        is_valid = name[:1].isalpha() and not name.lower().startswith(("gpkg", "sqlite"))
        return self.export(rows, name if is_valid else f"tiles_{name}".strip("_"), style)

    def export_corrections(self) -> bytes:
        """Return the corrected rows, and an even sample of the more confident half of the others."""
        corrected = [n for n in self._index.lookup(list(self.corrections.read().values())) if n is not None]
        confidence = self._index.column("confidence")
        others = np.setdiff1d(np.flatnonzero(~(confidence < np.median(confidence))), corrected)
        return self.export(self.rows(sorted([*corrected, *_even_sample(others, UNCORRECTED)])), "corrections", "csv")

    def _layer(self, text: str) -> Layer | None:
        if (stamp := self._layers_stamp()) != self._stamp:  # another program has saved labels
            self._layers, self._stamp = {}, stamp
        if not (key := " ".join(text.lower().split())):
            return None
        layer = self._layers.pop(key, None) or Layer(self._index, text.strip())
        self._layers = dict([*self._layers.items(), (key, layer)][-KEPT_LAYERS:])
        return layer

    def _layers_stamp(self) -> set[tuple[int, int]]:
        return {(status.st_ino, status.st_mtime_ns) for status in map(Path.stat, layer_files(self._index))}

    def _allowed(self, question: Question) -> np.ndarray:
        """Return whether each row has the date and meets the box."""
        allowed = np.ones(len(self), bool)
        if question.date:
            allowed &= pc.starts_with(self._files["date"], question.date).fill_null(False).to_numpy()
        if question.box:
            (left, bottom, right, top), (west, south, east, north) = question.box, self.bounds.T
            across = ((west - left) % 360 <= right - left) | ((left - west) % 360 <= east - west)
            allowed &= across & (south <= top) & (north >= bottom)
        return allowed

    def _chosen(
        self, question: Question, layer: Layer | None, allowed: np.ndarray
    ) -> tuple[np.ndarray, dict[int, float]]:
        """Return the rows that answer the question, the best first, and their scores if they resemble an example."""
        if question.like is None:
            return _among(layer.found(), allowed) if layer else np.flatnonzero(allowed), {}
        self._stored([question.like])
        scores = self._index.scores(self._index.embeddings(np.array([question.like]))[0])
        best = _among(np.argsort(-scores, kind="stable"), allowed)[:ALIKE]
        return best, {number: round(float(scores[number]), 4) for number in best.tolist()}

    def _rows(self, numbers: Numbers, layer: Layer | None, scores: dict[int, float]) -> list[Row]:
        rows = self.corrected(layer.rows(numbers) if layer and len(numbers) else self._stored(numbers))
        return [row | {"score": scores[n]} if n in scores else row for n, row in zip(numbers, rows, strict=True)]


def _progress(layer: Layer, shown: str) -> dict[str, Any]:
    """Return how far the layer has come: its marks, the step to take next, and a sentence that says so."""
    marked = len(layer.labels)
    if shown in ROUNDS:  # each answer must be quick, and an estimate takes a second on a million rows
        return {"marked": marked, "next": shown, "advice": DURING[shown]}
    trust = layer.trust() if marked else None
    is_complete = marked == len(layer.probabilities)
    if is_complete or (trust and (trust["audited"] >= ROUNDS["check"] or not layer.audit(1))):
        step, advice = "export", "You have marked every tile." if is_complete else describe_trust(trust)
    elif marked < ROUNDS["teach"]:
        state = "It has learnt from your marks" if marked else "This is a first guess from your words"
        step, advice = "teach", f"{state}. Teach it by answering yes or no for {ROUNDS['teach']} tiles."
    else:
        step = "check"
        advice = f"Teach it more if the list looks wrong. Then check {ROUNDS['check']} random tiles to measure it."
    return {"marked": marked, "next": step, "advice": advice}


def _among(numbers: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    return numbers[allowed[numbers]]


def _even_sample(numbers: np.ndarray, count: int) -> np.ndarray:
    """Return at most so many of the numbers, evenly spaced."""
    return numbers[np.linspace(0, len(numbers) - 1, min(count, len(numbers))).astype(int)]
