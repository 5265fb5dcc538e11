"""Captioning files into an output, which a later run of the same request resumes or adds to."""

import hashlib
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sdrsic.decoding.captioner import say_cut
from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.inference.batch import Files, Job, Pictures, run
from sdrsic.inference.describing import with_confidence, with_topics
from sdrsic.inference.inputs import model_hashes
from sdrsic.inference.model import Model
from sdrsic.inference.output import LAYERS, Inputs, columns_of, open_output, writer_for
from sdrsic.runtime.devices import keep_freed_memory, rank
from sdrsic.runtime.progress import say


class Request(NamedTuple):
    """`sdrsic caption`'s arguments, once they are checked."""

    images: list[str]
    alone: bool  # a single file was given
    ids: dict[str, int | str] | None
    style: str
    output: Path | None
    overwrite: bool
    model: Path | None
    weights: list[Path] | None
    imagery: ImagerySettings
    beam: int | None
    consensus: int | None
    confidence: bool
    min_confidence: float | None
    attention: Path | None
    topics: bool
    topic: str | None
    tiled: bool
    placed: bool  # the format puts each row on a map
    tile: int | None
    overlap: int
    bbox: str | None


def caption_files(asked: Request, load: Callable[..., Model]) -> int:
    """Every rank runs this, and the first writes. Returns how many images or tiles failed."""
    keep_freed_memory()
    images, style, output, tiled, least = asked.images, asked.style, asked.output, asked.tiled, asked.min_confidence
    imagery = asked.imagery.model_dump()
    loaded = load(asked.model, weights=asked.weights, beam=asked.beam, consensus=asked.consensus, **imagery)
    encoder, captioner = loaded.encoder, loaded.captioner
    if by_topic := asked.topics or asked.topic is not None:
        describe = with_topics(captioner, loaded.lda, asked.topic)
    else:
        describe = with_confidence(captioner, least or 0, bool(asked.attention))
        if asked.confidence or least or (tiled and style != "text"):
            loaded.say_uncalibrated()
    job: Job = Files(images, encoder)
    if tiled:
        from sdrsic.imagery.ground import Box
        from sdrsic.inference.scenes import Scenes

        box = None if asked.bbox is None else Box.parse(asked.bbox)
        job = Scenes(images, encoder, asked.tile, asked.overlap, box, asked.placed, captioner.tile_metres)
    writer = writer_for(style, tiled, by_topic, asked.alone, asked.ids, asked.confidence)
    layer = (style, columns_of(tiled, by_topic, asked.confidence)) if style in LAYERS else None
    inputs = Inputs(images, partial(_identity, loaded.folder, job, asked))
    pictures = Pictures(asked.attention, images, encoder) if asked.attention else None
    lengths: Counter[int] = Counter()
    with (
        nullcontext()
        if rank()
        else open_output(output, inputs, writer.head, writer.tail, asked.overwrite, layer) as out
    ):
        if out and out.finished:
            say(f"{output} is already complete. --overwrite would make it again.")
        elif out and out.added:
            say(f"{output}: adding {out.added:,} new file{'s' * (out.added > 1)}")
        elif out and out.tally.steps:
            say(f"{output}: resuming after {out.tally.steps:,} of {len(job):,}")
        tally = run(job, encoder, describe, writer, out, lengths, pictures)
    say_cut(captioner.settings, lengths, loaded.folder)
    if tiled or output:
        counts = {"captioned": tally.steps - tally.empty - tally.failed, "empty": tally.empty, "failed": tally.failed}
        say(("Tiles: " if tiled else "Images: ") + ", ".join(f"{n:,} {kind}" for kind, n in counts.items() if n))
    if least is not None:
        say(f"Left {tally.unsure:,} of {tally.rows:,} captions empty, with a confidence below {least:g}.")
    return tally.failed


def _identity(model: Path, job: Job, asked: Request, files: int) -> str:
    """A hash of all that the rows of the first so many files depend on."""
    options: list[object] = [asked.style, asked.topics, asked.topic, asked.imagery, asked.alone, asked.attention]
    if (asked.beam, asked.consensus) != (None, None):
        options += [asked.beam, asked.consensus]
    if asked.ids:
        options.append({image: asked.ids[image] for image in asked.images[:files]})
    if asked.confidence or asked.min_confidence:
        options += [asked.confidence, asked.min_confidence]
    return hashlib.sha256(ascii((model_hashes(model), job.identity(files), tuple(options))).encode()).hexdigest()
