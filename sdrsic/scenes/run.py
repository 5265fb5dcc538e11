"""A job through a model and into its output, a batch at a time."""

import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext

import numpy as np

from sdrsic.api import Model
from sdrsic.core.errors import SdrsicError
from sdrsic.features.encoder import Encoder
from sdrsic.features.extract import encode_batches
from sdrsic.runtime import progress, say
from sdrsic.scenes.jobs import Job, Row
from sdrsic.scenes.output import Printed, Saved, Tally
from sdrsic.scenes.pictures import Pictures
from sdrsic.scenes.writers import Writer

Describe = Callable[[np.ndarray], list[list[Row]]]  # from a batch of features to each image's captions


def describer(model: Model, by_topic: bool, topic: str | None, attention: bool = False) -> Describe:
    if attention:
        look = model._looking()
        return lambda batch: [[{"caption": text, "attention": maps}] for text, maps in look(batch)]
    if not by_topic:
        return lambda batch: [[{"caption": text, "confidence": round(p, 4)}] for text, p in model._scored(batch)]
    under = model._topical(topic)
    return lambda batch: [
        [vars(caption) | {"probability": round(caption.probability, 4)} for caption in found] for found in under(batch)
    ]


def run(
    job: Job,
    encoder: Encoder,
    describe: Describe,
    writer: Writer,
    output: Printed | Saved,
    pictures: Pictures | None = None,
) -> Tally:
    """Go on from where the output is. That is the end of a batch, so the batches are those of an unbroken run."""
    read, rows = output.tally, output.tally.rows
    for message in read.errors:
        say(f"Error: {message}")
    if output.finished:
        return read

    def readable(advance: Callable[[int], None]) -> Iterator[tuple[tuple[Row, Tally], np.ndarray]]:
        nonlocal read
        for place, pixels in job.steps(read.steps):
            advance(1)
            read = read._replace(steps=read.steps + 1, empty=read.empty + (pixels is None))
            if isinstance(pixels, SdrsicError):
                is_new = not ("x" in place and read.errors and read.errors[-1].startswith(f"{place['image']} "))
                if is_new:
                    say(f"Error: {pixels}")
                read = read._replace(failed=read.failed + 1, errors=read.errors + (str(pixels),) * is_new)
            elif pixels is not None:
                yield (place, read), pixels

    on_screen = isinstance(output, Printed) and sys.stdout.isatty()  # the captions show the progress themselves
    with nullcontext(lambda _: None) if on_screen else progress("Captioning", len(job) - read.steps) as advance:
        for labels, features in encode_batches(encoder, readable(advance)):
            captions = zip(labels, describe(features), strict=True)
            batch = [place | row for (place, _), found in captions for row in found]
            if pictures:
                for row in batch:
                    pictures.save(row)
            text, rows = writer.rows(batch, rows), rows + len(batch)
            output.add(text, labels[-1][1]._replace(rows=rows))
    output.add("", read := read._replace(rows=rows), last=True)
    return read
