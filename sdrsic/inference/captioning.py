"""Captioning files and folders into an output, which a later run resumes or adds to."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sdrsic.imagery.ground import Box
from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.imagery.plan import find_imagery
from sdrsic.imagery.sources import is_url
from sdrsic.imagery.tiles import Tile
from sdrsic.inference.attention import AttentionFolder, draw_attention
from sdrsic.inference.journal import Journal
from sdrsic.inference.loop import Failures, Finished, Job, count_tiles, run_jobs
from sdrsic.inference.model import open_model
from sdrsic.results.rows import Row
from sdrsic.results.writing import FORMATS, TABLES, Format, Output
from sdrsic.runtime.devices import keep_freed_memory, rank
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import say
from sdrsic.runtime.torchrun import from_first


class Options(NamedTuple):
    """The arguments of `sdrsic caption` that its rows depend on, beside the images and the model."""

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
    options, is_first = asked.options, rank() == 0
    found = find_imagery(asked.paths, [options.attention] if options.attention else [])
    if found.errors and (not found.sources or any(not (is_url(path) or Path(path).exists()) for path in asked.paths)):
        raise SdrsicError(found.errors[0])
    found.say_left_out()
    sources, failures = {source.name: source for source in found.sources}, Failures(found.errors)
    ids = _image_ids(list(sources), asked.references, asked.file) if asked.references else {}

    model = open_model(asked.model, asked.device, asked.weights, options.imagery, options.search)
    if options.tags and not model.captioner.tag_names:
        raise SdrsicError(
            f"{model.folder} has no tags. Leave out --tags, or train a model with `tags` in its settings."
        )
    least, columns = options.min_confidence or 0, _columns(asked)
    describe = (
        model.topic_describer(options.topic) if options.by_topic else model.describer(least, bool(options.attention))
    )
    if "confidence" in columns or least:
        model.say_uncalibrated()
    placed = FORMATS[options.format].placed
    plan = model.plan(
        tile=options.tile, overlap=options.overlap or 0, box=options.box, whole=not options.tiled, placed=placed
    )
    scenes = failures.attempt(lambda name: plan.scene(sources[name]), sources, needs_one=options.tiled)
    if options.box and scenes and not any(map(len, scenes.values())):
        raise plan.outside(scenes.values())
    contents = (
        failures.attempt(lambda name: sources[name].content(), scenes) if "content" in columns or asked.file else {}
    )
    pictures = AttentionFolder(options.attention, list(sources)) if options.attention and is_first else None

    def rows_of(tile: Finished) -> list[Row]:
        name = tile.scene.source.name
        extra = {"content": contents.get(name)} | ({"image_id": ids[name]} if ids else {})
        for row in tile.outcome.rows:
            if pictures and row["caption"]:
                pictures.save(name, draw_attention(plan.picture(tile.scene.source), row["caption"], row["attention"]))
        rows = (row | extra | {"model_caption": row["caption"]} for row in tile.outcome.rows)
        wanted = ("image", "image_id", *columns)
        return [{name: row[name] for name in wanted if row.get(name) is not None} for row in rows]

    job = hashlib.sha256(ascii((model.digest, options, bool(ids))).encode()).hexdigest()
    with Journal(asked.output if is_first else None, columns, job, asked.overwrite) as journal:
        totals = {name: len(scene) for name, scene in scenes.items() if name in contents or not asked.file}
        left = from_first(lambda: journal.resume(list(sources), contents, totals))
        jobs = [Job(scenes[name], numbers) for name, numbers in left.items()]

        def batches() -> Iterator[list[tuple[str, int, list[Row]]]]:
            for batch in run_jobs(jobs, plan, model.encoder, describe):
                for tile in batch:
                    if tile.outcome.error:
                        failures.add(tile.scene.source.name, tile.outcome.error)
                yield [(tile.scene.source.name, tile.number, rows_of(tile)) for tile in batch if not tile.outcome.error]

        rows = journal.record(batches(), "Captioning", count_tiles(jobs))
    model.say_cut(rows)
    if options.tiled or asked.file:
        done, empty = journal.count()
        failed = sum(totals.values()) - done + len(sources) - len(totals)
        counts = {"captioned": done - empty, "empty": empty, "failed": failed}
        say(
            ("Tiles: " if options.tiled else "Images: ") + ", ".join(f"{n:,} {kind}" for kind, n in counts.items() if n)
        )
    if options.min_confidence is not None:
        unsure = sum(not row["caption"] for row in rows)
        say(f"Left {unsure:,} of {len(rows):,} captions empty, with a confidence below {least:g}.")
    return rows, list(failures.by_file.values())


def _columns(asked: Request) -> list[str]:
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
    from sdrsic.data.annotations import load_annotations
    from sdrsic.data.predictions import match_entries
    from sdrsic.data.reading import ReadOptions

    annotated = load_annotations(references, ReadOptions(), [output] if output else []).entries
    matched = zip(images, match_entries(images, annotated, references), strict=True)
    return {image: entry.name if entry.number is None else entry.number for image, entry in matched}
