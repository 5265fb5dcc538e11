"""Captioning files and folders into an output, which a later run resumes or adds to."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sdrsic.imagery.ground import Box
from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.imagery.sources import is_url
from sdrsic.imagery.tiles import Tile
from sdrsic.inference.attention import AttentionFolder, draw_attention
from sdrsic.inference.journal import Batch, Journal
from sdrsic.inference.loop import Describe, Finished, Job, count_tiles, find_sources, run_jobs
from sdrsic.inference.model import open_model
from sdrsic.results.rows import Row
from sdrsic.results.writing import FORMATS, TABLES, Format, Output
from sdrsic.runtime.devices import keep_freed_memory, rank
from sdrsic.runtime.errors import SdrsicError, plural
from sdrsic.runtime.progress import say
from sdrsic.runtime.torchrun import from_first


class Options(NamedTuple):
    """These arguments of `sdrsic caption` decide its rows, together with the images and the model."""

    format: Format
    imagery: ImagerySettings
    search: dict[str, int]
    confidence: bool
    min_confidence: float | None
    tags: bool
    attention: Path | None
    topics: bool
    topic: int | str | None
    tile: int | None
    overlap: int | None
    box: Box | None

    @property
    def by_topic(self) -> bool:
        return self.topics or self.topic is not None

    @property
    def tiled(self) -> bool:
        return FORMATS[self.format].placed or (self.tile, self.overlap, self.box) != (None, None, None)

    def check(self) -> None:
        if self.topics and self.topic is not None:
            raise SdrsicError("--topics captions every topic found, and --topic only one. Give one of the two.")
        if self.format == Format.COCO and (self.topics or self.tiled):
            several = "--topics" if self.topics else "tiles"
            raise SdrsicError(f"COCO results hold one caption per image. With {several}, use --format json or csv.")
        if self.format == Format.COCO and (self.confidence or self.tags):
            extra = "confidence" if self.confidence else "tags"
            raise SdrsicError(f"COCO results hold no {extra}. With --{extra}, use --format json or csv.")
        if self.attention and (self.tiled or self.by_topic):
            raise SdrsicError("--attention draws whole images with one caption each. Leave out the tiles and topics.")
        if self.attention and self.attention.exists() and not self.attention.is_dir():
            raise SdrsicError(f"--attention is {self.attention}: it should be a folder for the pictures.")
        if self.by_topic and (self.confidence or self.min_confidence is not None or self.tags):
            raise SdrsicError("A caption by topic has its topic's probability, and no confidence or tags. Ask for one.")


class Request(NamedTuple):
    paths: list[str]
    options: Options
    output: Output | None
    overwrite: bool
    references: Path | None
    model: str | None
    device: str | None
    weights: list[str]

    @property
    def file(self) -> Path | None:
        return self.output.path if self.output else None


def caption_files(asked: Request) -> tuple[list[Row], list[str]]:
    """Return the rows and the errors. Under torchrun every rank captions, and the first alone writes."""
    keep_freed_memory()
    run, options = Captioning(asked), asked.options
    job = hashlib.sha256(ascii((run.model.digest, options, bool(asked.references))).encode()).hexdigest()
    with Journal(asked.output if rank() == 0 else None, run.columns, job, asked.overwrite) as journal:
        totals = {name: len(scene) for name, scene in run.scenes.items()}
        left = from_first(lambda: journal.resume(list(run.sources), run.contents, totals))
        jobs = [Job(run.scenes[name], numbers) for name, numbers in left.items()]
        rows = journal.record(run.batches(jobs), "Captioning", count_tiles(jobs))

    run.model.say_cut(rows)
    if options.tiled or asked.file:
        done, empty = journal.count()
        failed = sum(totals.values()) - done + len(run.sources) - len(totals)
        counts = {"captioned": done - empty, "empty": empty, "failed": failed}
        listed = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
        say(f"{'Tiles' if options.tiled else 'Images'}: {listed}")
    if (least := options.min_confidence) is not None:
        unsure = sum(not row["caption"] for row in rows)
        say(f"Left {unsure:,} of {plural(len(rows), 'caption')} empty, with a confidence below {least:g}.")
    return rows, list(run.failures.by_file.values())


class Captioning:
    """This captions the files of one request. Creating it makes every check that needs no pixels."""

    def __init__(self, asked: Request) -> None:
        options, self.columns = asked.options, _columns(asked)
        self.sources, self.failures = find_sources(asked.paths, [options.attention] if options.attention else [])
        self._ids = _image_ids(list(self.sources), asked.references, asked.file) if asked.references else {}
        self.model = open_model(asked.model, asked.device, asked.weights, options.imagery, options.search)
        self._describe = self._describer(options)
        tiling = {"tile": options.tile, "overlap": options.overlap or 0, "box": options.box}
        self._plan = self.model.plan(**tiling, whole=not options.tiled, placed=FORMATS[options.format].placed)
        self.scenes = self.failures.attempt(self._plan.scene, self.sources, needs_one=options.tiled)
        if options.box and not any(map(len, self.scenes.values())):
            raise self._plan.outside(self.scenes.values())
        self.contents = dict[str, str]()
        if asked.file or "content" in self.columns:
            self.contents = self.failures.attempt(lambda scene: scene.source.content(), self.scenes)
            self.scenes = {name: self.scenes[name] for name in self.contents}
        folder = options.attention if rank() == 0 else None
        self._drawings = AttentionFolder(folder, list(self.sources)) if folder else None

    def _describer(self, options: Options) -> Describe:
        model = self.model
        if options.tags and not model.captioner.tag_names:
            raise SdrsicError(
                f"{model.folder} has no tags. Leave out --tags, or train the model again to give it some."
            )
        if options.by_topic:
            return model.topic_describer(options.topic)
        if "confidence" in self.columns or options.min_confidence:
            model.say_uncalibrated()
        return model.describer(options.min_confidence or 0, bool(options.attention))

    def batches(self, jobs: Sequence[Job]) -> Iterator[Batch]:
        """Yield the tiles that succeed, and report the others."""
        for batch in run_jobs(jobs, self._plan, self.model.encoder, self._describe) if jobs else ():
            for tile in batch:
                if tile.outcome.error:
                    self.failures.add(tile.scene.source.name, tile.outcome.error)
            yield [(tile.scene.source.name, tile.number, self._rows(tile)) for tile in batch if not tile.outcome.error]

    def _rows(self, tile: Finished) -> list[Row]:
        source, rows = tile.scene.source, []
        for row in tile.outcome.rows:
            if self._drawings and row["caption"]:
                drawing = draw_attention(self._plan.picture(source), row["caption"], row["attention"])
                self._drawings.save(source.name, drawing)
            row |= {"model_caption": row["caption"], "content": self.contents.get(source.name)}
            row["image_id"] = self._ids.get(source.name)
            rows.append({name: row[name] for name in ("image", "image_id", *self.columns) if row.get(name) is not None})
        return rows


def _columns(asked: Request) -> list[str]:
    """Return the output's columns. Those that training needs are added wherever the rows may be corrected."""
    options, (first, *others) = asked.options, asked.paths
    is_text = options.format == Format.TEXT and asked.output is not None
    is_kept = options.format in TABLES or (asked.file is not None and not is_text and options.format != Format.COCO)
    wanted = {
        "image": not (is_text and not others and (is_url(first) or Path(first).is_file())),
        **dict.fromkeys(Tile._fields, options.tiled),
        "caption": True,
        **dict.fromkeys(("topic", "words", "probability"), options.by_topic),
        "confidence": options.confidence or (options.tiled and not is_text and not options.by_topic),
        "tags": options.tags,
        "date": options.tiled and not is_text,
        **dict.fromkeys(("model_caption", "content"), is_kept),
        "geometry": FORMATS[options.format].placed or (options.tiled and not asked.output),
    }
    return [name for name, is_wanted in wanted.items() if is_wanted]


def _image_ids(images: list[str], references: Path, output: Path | None) -> dict[str, int | str]:
    """Return each image's id in the annotations. The output may lie among them, and is not one of them."""
    from sdrsic.data.captions.annotations import load_annotations
    from sdrsic.data.captions.entries import ReadOptions
    from sdrsic.data.predictions import match_entries

    annotated = load_annotations(references, ReadOptions(), [output] if output else []).entries
    matched = zip(images, match_entries(images, annotated, references), strict=True)
    return {image: entry.name if entry.number is None else entry.number for image, entry in matched}
