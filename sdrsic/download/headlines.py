"""Google's sentence compression set, as a corpus of sentences and headlines in Gigaword's layout."""

import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import Path

from sdrsic.download.output import Output, unusable
from sdrsic.download.remote import MAX_BYTES
from sdrsic.runtime import progress
from sdrsic.text.tokenizer import tokenize, without_brackets

CHUNK = 1 << 20  # characters
MAX_RECORD = 16 << 20


def unpack_headlines(files: list[Path], output: Output) -> None:
    """The first file, the publisher's evaluation set, becomes the validation split."""
    with progress("Tokenizing", len(files)) as advance:
        for split, paths in (("valid", files[:1]), ("train", files[1:])):
            pairs: list[tuple[str, str]] = []
            for path in paths:
                pairs.extend(_pairs(path))
                advance(1)
            # The captions' tokenizer and a closing full stop: the form in which the summarizer will get captions.
            output.write(f"{split}.article.txt", (f"{text} .\n".encode() for text, _ in pairs), paths[0])
            output.write(f"{split}.title.txt", (f"{title}\n".encode() for _, title in pairs), paths[0])


def _pairs(path: Path) -> Iterator[tuple[str, str]]:
    """A pair with an empty side is left out, as the corpus's reader would."""
    for number, record in enumerate(filter(str.strip, _records(path)), 1):
        try:
            content = json.loads(record)
        except json.JSONDecodeError as error:
            raise unusable(path, f"record {number} is not valid JSON ({error})") from None
        match content:
            case {"graph": {"sentence": str(sentence)}, "headline": str(headline)}:
                text, title = (without_brackets(tokenize(side)) for side in (sentence, headline))
                if text and title:
                    yield text, title
            case _:
                raise unusable(path, f"record {number} lacks its `graph.sentence` or its `headline`")


def _records(path: Path) -> Iterator[str]:
    """The texts between blank lines. They are mostly parse trees, too large to keep."""
    rest, size = "", 0
    try:
        with gzip.open(path, "rt", encoding="utf-8") as file:
            while chunk := file.read(CHUNK):
                *whole, rest = (rest + chunk).split("\n\n")
                size += len(chunk)
                if len(rest) > MAX_RECORD or size > MAX_BYTES:
                    raise unusable(path, "it expands further than any real copy does")
                yield from whole
    except (gzip.BadGzipFile, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise unusable(path, f"it is damaged ({error})") from None
    yield rest
