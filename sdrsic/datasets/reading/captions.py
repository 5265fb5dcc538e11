"""Captions within the limits, on one line, and without the empty ones."""

import re
from dataclasses import replace

from sdrsic.core.errors import SdrsicError
from sdrsic.datasets.reading.entry import Entry
from sdrsic.datasets.reading.problems import Problem, noted

MAX_LENGTH = 5000  # characters
MAX_CAPTIONS = 200  # of one image
# What other programs leave in a caption: a tokenizer's marks, and a terminal's colours.
MARKER = re.compile(r"</?(?:unk|pad|start|end|s|sos|bos|eos)>|\x1b\[[0-9;]*m", re.IGNORECASE)


def require_limits(entries: list[Entry], where: str) -> None:
    for entry in entries:
        if len(entry.captions) > MAX_CAPTIONS:
            raise SdrsicError(
                f"{where}: {entry.name} has {len(entry.captions):,} captions, and the limit is {MAX_CAPTIONS}. "
                "Remove some; or, if that is not an image's name, give --image-column."
            )
        if (length := max(map(len, entry.captions), default=0)) > MAX_LENGTH:
            raise SdrsicError(
                f"{where}: a caption of {entry.name} has {length:,} characters, and the limit is {MAX_LENGTH:,}. "
                "Shorten it."
            )


def clean(entries: list[Entry]) -> tuple[list[Entry], list[Problem]]:
    """A caption of punctuation alone stays: published scores on RSICD count one as a reference."""
    kept, marked, empty, mute, wordless = [], [], [], [], []
    for entry in entries:
        marked += [entry.name for text in entry.captions if MARKER.search(text)]
        texts = [text for text in map(_one_line, entry.captions) if text]
        empty += [entry.name] * (len(entry.captions) - len(texts))
        bare = [entry.name for text in texts if not any(map(str.isalnum, text))]
        if len(bare) == len(texts):
            mute.append(entry.name)
        else:
            wordless += bare
            kept.append(entry if texts == entry.captions else replace(entry, captions=texts))
    return kept, [
        *noted("empty_captions", empty, "{} empty [caption is|captions are] dropped."),
        *noted("uncaptioned_images", mute, "{} [image has|images have] no caption, and [is|are] left out."),
        *noted("wordless_captions", wordless, "{} [caption has|captions have] no word, and [is|are] not trained on."),
        *noted("marked_captions", marked, "{} [caption has|captions have] a mark such as <unk>, which is removed."),
    ]


def _one_line(text: str) -> str:
    lines = [line for line in MARKER.sub("\n", text).splitlines() if line.strip()]
    return text if lines == [text] else " ".join(map(str.strip, lines))
