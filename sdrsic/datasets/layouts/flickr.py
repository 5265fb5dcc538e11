"""Flickr8k's and Flickr30k's text files of captions, and Kaggle's copy of Flickr8k's."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator

from sdrsic.core.errors import SdrsicError
from sdrsic.datasets.reading.entry import Entry, as_name
from sdrsic.datasets.reading.source import Source

SUFFIXES = (".txt", ".token", ".csv", ".tsv")
TOKEN = re.compile(r"([^\t#]+)#\d+(?:[\t ](.*))?")  # 1000268201.jpg#0, a tab, the caption
FIRST_TOKEN = re.compile(r"[^\t#]+#\d+\t|[^\s#]+\.\w+#\d+ ")
PIPES = re.compile(r"([^|]+)\|\s*\d+\s*\|?(.*)")  # one row of Flickr30k's results.csv lacks its second bar


def read(source: Source) -> list[Entry] | None:
    first = source.head.lstrip().partition("\n")[0]
    header = first.replace(" ", "").lower()
    if FIRST_TOKEN.match(first) and ".lemma." not in source.path.name:  # Flickr8k ships its captions lemmatized, too
        rows = _matches(source, TOKEN, 0, "IMAGE#N, a tab and a caption")
    elif header == "image_name|comment_number|comment":
        rows = _matches(source, PIPES, 1, "IMAGE|N|caption")
    elif header == "image,caption" and source.path.name == "captions.txt" and (kaggle := _kaggle(source)):
        rows = iter(kaggle)
    else:
        return None

    captions = defaultdict(list)
    for name, caption in rows:
        captions[name].append(caption.strip())
    return [Entry(name, None, None, texts) for name, texts in captions.items()]


def _matches(source: Source, pattern: re.Pattern[str], skip: int, form: str) -> Iterator[tuple[str, str]]:
    lines = [(number, line) for number, line in enumerate(source.text.split("\n"), 1) if line.strip()]
    for number, line in lines[skip:]:
        if not (found := pattern.fullmatch(line)):
            raise SdrsicError(f"{source}: line {number} should be {form}.")
        yield as_name(found[1], f"{source}: line {number}"), found[2] or ""


def _kaggle(source: Source) -> list[tuple[str, str]] | None:
    """Some copies do not quote a caption's commas. A file that is not one Flickr photo per line is a table."""
    lines = [line for line in source.text.split("\n") if line.strip()][1:]
    if not all(re.match(r"\d+(_[0-9a-f]+)?\.jpg,", line) for line in lines):
        return None
    return [(name, ",".join(parts)) for line in lines for name, *parts in csv.reader([line])]
