"""Bringing an index up to date: encoding the files that it lacks, and describing its rows with the current model."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sdrsic.decoding.captioner import BATCH
from sdrsic.decoding.matching import Matcher, unit
from sdrsic.encoders.extract import batch_size
from sdrsic.formats.features import Layout
from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.indexing.binding import Binding, bind
from sdrsic.indexing.inventory import Inventory, as_stored
from sdrsic.indexing.manifest import LostManifest, Manifest, ModelRecord, is_index
from sdrsic.indexing.parts import EMPTY, FEATURES, FULL, HASH, LAYER, Part, Span, pending_parts
from sdrsic.indexing.version1 import read_version1
from sdrsic.inference.loop import Failures, Finished, Job, count_tiles, run_jobs
from sdrsic.runtime.devices import keep_freed_memory, rank
from sdrsic.runtime.errors import SdrsicError, plural
from sdrsic.runtime.files import PARTIAL, exclusive, write_bytes
from sdrsic.runtime.progress import progress, say
from sdrsic.runtime.torchrun import from_first

SAVE_EVERY = 256  # tiles, which is the most that a killed run loses


class Request(NamedTuple):
    """These are the arguments of `sdrsic index`. A setting that is None stands for the index's own."""

    paths: list[str]
    folder: Path
    model: str | None
    weights: list[str]
    device: str | None
    imagery: ImagerySettings
    tile: int | None
    overlap: int | None
    date: str | None
    prune: bool

    @property
    def flags(self) -> dict[str, Any]:
        """Return the settings that a new index keeps."""
        return {"imagery": self.imagery, "tile": self.tile, "overlap": self.overlap or 0}


def update(asked: Request) -> dict[str, Any]:
    """Update the index and return the counts. Under torchrun every rank encodes, and the first alone writes."""
    folder, is_first = asked.folder, rank() == 0
    if not is_index(folder) and (folder.is_file() or any(not one.name.startswith(".") for one in folder.glob("*"))):
        raise SdrsicError(f"{folder} already exists, and is not an index. Give a new folder as --output.")
    with _writing(folder) if is_first else nullcontext():
        recorded, stored = _open(asked)
        binding = bind(asked, recorded, stored)
        writer = Writer(asked, binding, recorded, stored) if is_first else None
        jobs = from_first(lambda: writer.jobs() if writer else [])
        if jobs:
            keep_freed_memory()
            model = binding.model
            model.say_uncalibrated()
            with progress("Indexing", count_tiles(jobs)) as advance:
                for batch in run_jobs(jobs, binding.plan, model.encoder, model.describer()):
                    if writer:
                        writer.add(batch)
                    advance(len(batch))
        return from_first(lambda: writer.publish() if writer else {})


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    """Keep other runs out, and clear away what a killed one left."""
    with exclusive(folder / ".lock", f"Another process is writing {folder}. Wait for it, or end it: its work is kept."):
        for place in (folder, folder / LAYER, folder / FEATURES):
            for leftover in place.glob(f".*{PARTIAL}"):
                leftover.unlink()
        yield


def _open(asked: Request) -> tuple[Manifest | None, list[Part]]:
    """Return the manifest and all the parts, pending ones too. An index without parts is bound to nothing yet."""
    if not is_index(folder := asked.folder):
        return None, []
    try:
        manifest = Manifest.read(folder)
    except LostManifest:
        names = sorted(path.stem for path in folder.glob(f"{FEATURES}/{HASH}.arrow"))
        model = ModelRecord(folder=asked.model, sha256="")
        manifest = Manifest(format=2 if names else 1, model=model, parts=names, **asked.flags)
    manifest, parts = read_version1(folder, manifest) if manifest.format == 1 else (manifest, [])
    for name in [*manifest.parts, *pending_parts(folder, manifest.pending)]:
        if (folder / FEATURES / f"{name}.arrow").exists():
            parts.append(Part.open(folder, name))
        elif (rows := folder / LAYER / f"{name}.parquet").exists():
            raise SdrsicError(
                f"{folder / FEATURES / name}.arrow is missing. Copy the index again. Or delete {rows} too, which gives "
                "up its rows, and index the imagery again."
            )
    return manifest if parts or manifest.parts else None, parts


class Writer:
    """This makes one update's changes to the folder. Readers see none of them until ``publish``."""

    def __init__(self, asked: Request, binding: Binding, recorded: Manifest | None, parts: list[Part]) -> None:
        self._asked, self._binding, self._folder, self._parts = asked, binding, asked.folder, parts
        self._model, self._manifest = binding.model, binding.manifest
        self._matcher = Matcher.of(self._model.captioner, binding.manifest.encoder)
        self._failures, self._unsaved, self._added, self._described = Failures(), list[Finished](), 0, 0
        self._inventory = Inventory(asked, recorded, parts, self._failures)
        if not recorded:
            self._write_manifest([])

    def jobs(self) -> list[Job]:
        """Return the tiles that have no row yet."""
        inventory = self._inventory
        scenes = self._failures.attempt(
            self._binding.plan.scene, {name: inventory.sources[name] for name in inventory.unfinished}
        )
        return [Job(scene, inventory.tiles_to_do(name, len(scene))) for name, scene in scenes.items()]

    def add(self, batch: Iterable[Finished]) -> None:
        """Take a batch's tiles. One that could not be read is not recorded, so the next run tries it again."""
        for tile in batch:
            if tile.outcome.error:
                self._failures.add(as_stored(tile.scene.source.name), tile.outcome.error)
            else:
                self._unsaved.append(tile)
        if len(self._unsaved) > SAVE_EVERY - batch_size(self._model.encoder):
            self._save()

    def _save(self) -> None:
        tiles, self._unsaved, spans, rows = self._unsaved, [], list[Span](), []
        for scene, number, outcome in tiles:
            image = as_stored(scene.source.name)
            content = self._inventory.contents[image]
            spans.append(Span(image, content, len(scene), number, number + 1))
            rows += [row | {"content": content} for row in outcome.rows]
        if rows:
            features = np.stack([tile.outcome.features for tile in tiles if tile.outcome.features is not None])
            part = Part.of(rows, self._matcher.images(features), spans, self._model.digest)
            part = part.with_features(features, Layout.of(self._manifest.encoder, self._manifest.feature_width))
        else:
            part = Part.of([], EMPTY, spans, self._model.digest)
        part.write(
            self._folder,
            name := f"{self._manifest.pending}{len(self._parts):07}-{part.name}",
            layer=not self._manifest.parts,
        )
        self._parts.append(Part.open(self._folder, name))
        self._added += len(rows)

    def publish(self) -> dict[str, Any]:
        """Write the parts that changed, list them in the manifest, and only then delete the ones that they replace."""
        if self._unsaved:
            self._save()
        inventory, names, rows, bare = self._inventory, [], 0, 0
        kept = inventory.files_to_keep(self._parts)
        stale = sum(len(part) for part in self._parts if part.model != self._model.digest and part.has_features)
        with progress("Describing", stale) as advance:
            parts = (part.keeping(kept, inventory.dates) for part in self._parts)
            for part in _consolidated(self._described_anew(part, advance) for part in parts if part.spans):
                part.write(self._folder, part.name)
                names.append(part.name)
                rows, bare = rows + len(part), bare + len(part) * (not part.has_features)
        self._write_manifest(names, is_update=names != self._manifest.parts)
        self._delete_all_but(names)
        inventory.save_stamps()
        if bare:
            say(f"An earlier release kept no features for {plural(bare, 'row')}. Index the imagery again to add them.")
        counts = inventory.counts(self._failures.by_file)
        errors = list(self._failures.by_file.values())
        return {"rows": rows, "added": self._added, "described": self._described, **counts, "errors": errors}

    def _described_anew(self, part: Part, advance: Callable[[int], None]) -> Part:
        """Return the part as the current model describes it, from its stored features."""
        digest, matcher = self._model.digest, self._matcher
        if not len(part):
            return part.described([], EMPTY, digest)
        if not part.has_features:
            return self._with_own_embeddings(part)
        if part.model == digest:
            return part
        describe, rows, vectors = self._model.describer(), [], []
        for block in np.split(np.arange(len(part)), range(BATCH, len(part), BATCH)):
            features = part.features(block)
            rows += [
                old | {"tags": None} | new for old, (new,) in zip(part.rows(block), describe(features), strict=True)
            ]
            vectors.append(matcher.images(features))
            advance(len(block))
        self._described += len(rows)
        return part.described(rows, np.concatenate(vectors), digest)

    def _with_own_embeddings(self, part: Part) -> Part:
        """Fit rows that have no features to the current model. They keep the encoder's own part of each embedding."""
        digest, tower, embeddings = self._model.digest, self._matcher.tower, part.embeddings()
        width = self._matcher.images(np.ones((1, self._manifest.feature_width), np.float32)).shape[1]
        if not tower or (part.model, embeddings.shape[1]) == (digest, width):
            return part
        length = 0.5**0.5 if width > tower.width else 1  # as in the other rows, whose match has the rest
        own = np.pad(length * unit(embeddings[:, : tower.width]), ((0, 0), (0, width - tower.width)))
        return part.described(part.rows(), own, digest)

    def _write_manifest(self, parts: list[str], is_update: bool = False) -> None:
        manifest = self._manifest
        if manifest.match and self._matcher.learnt and not (self._folder / manifest.match).exists():
            write_bytes(self._folder / manifest.match, self._matcher.learnt.to_bytes())
        # While a copied index waits for its imagery, its paths are still those of its former home.
        home = manifest.home if manifest.home and self._inventory.lacks_all else str(self._folder.resolve())
        changes = {"parts": parts, "updates": manifest.updates + is_update, "home": home}
        manifest.model_copy(update=changes).write(self._folder)

    def _delete_all_but(self, names: Sequence[str]) -> None:
        files = chain(*map(self._folder.glob, (f"{FEATURES}/*{HASH}.*", f"{LAYER}/*{HASH}.parquet")))
        for path in files:
            if path.stem not in names and path != self._folder / (self._manifest.match or ""):
                path.unlink()


def _consolidated(parts: Iterable[Part]) -> Iterator[Part]:
    """Join small parts into full ones, since a few large files open much faster than many small ones."""
    waiting: dict[bool, list[Part]] = defaultdict(list)
    for part in parts:
        if len(part) >= FULL:
            yield part
            continue
        (group := waiting[kind := part.has_features or not len(part)]).append(part)
        if sum(map(len, group)) >= FULL:
            yield Part.joined(waiting.pop(kind))
    yield from map(Part.joined, waiting.values())
