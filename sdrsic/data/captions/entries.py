"""What all the readers share: their options, the file that they read, and the entries and problems that they find."""

import codecs
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from pydantic import Field, field_validator

from sdrsic.imagery.images import SUFFIXES
from sdrsic.imagery.tiles import Tile
from sdrsic.results.files import SavedFile, as_text, printable
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.params import Settings

EXAMPLES = 10  # of a problem

MAX_NAME = 1000  # characters
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval", "evaluation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
SECOND_VIEW = {"after", "post", "later", "b", "2"}
NO_PAIRS = "sdrsic captions single images, and cannot learn from pairs of images, as of before and after a change."
CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

MAX_LENGTH = 5000  # characters
MAX_CAPTIONS = 200  # of one image
# What other programs leave in a caption: a terminal's colours, and a tokenizer's marks of start, end and padding.
COLOUR = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\(B)")
EDGE = r"(?:(?:start|begin|end)(?:_?of)?_?(?:seq|sequence|sentence|text|turn|utterance|caption|token))"
BOUND = rf"(?:{EDGE}|start|begin|end|stop|pad|padding|null|[bes]o[sct]|cls|sep)"
MARK = re.compile(
    rf"</?(?:{BOUND}|s|e)>|\[/?{BOUND}\]|<[|\uff5c](?!unk)[\w\u2581]+[|\uff5c]>|\b{EDGE}\b", re.IGNORECASE
)
MARKER = re.compile(rf"(?i:{MARK.pattern}|</?unk>)|{COLOUR.pattern}")

MAX_BYTES = 500_000_000  # Karpathy's dataset_coco.json has under a third of this


@dataclass(frozen=True)
class Problem:
    """This records something odd in a dataset. The audit lists all of them, and some stop `sdrsic add`."""

    kind: str
    count: int
    message: str
    examples: list[str]

    def __str__(self) -> str:
        if not self.examples:
            return printable(self.message)
        more = f" and {self.count - 3:,} more" if self.count > 3 and len(self.examples) > 3 else ""
        return printable(f"{self.message.removesuffix('.')}: {some(self.examples[:3])}{more}")


def noted(kind: str, cases: Sequence[str], message: str, limit: int | None = EXAMPLES) -> list[Problem]:
    """Return a list of one problem that covers all the cases, or an empty list if there are none.

    In ``message``, ``{}`` stands for the number of cases, and ``[is|are]`` for a singular and a plural form.
    """
    if not cases:
        return []
    head, *choices = message.format(f"{len(cases):,}").split("[")
    for choice in choices:
        forms, rest = choice.split("]")
        head += forms.split("|")[len(cases) > 1] + rest
    return [Problem(kind, len(cases), head, list(dict.fromkeys(cases))[:limit])]


class ReadOptions(Settings):
    """These options let the user settle what is ambiguous in a folder's annotations."""

    predicted: ClassVar[bool] = False  # whether the captions wanted are a model's, and not people's

    annotations: list[str] = []  # files or patterns, relative to the folder
    image_column: str | None = None
    caption_columns: list[str] = []
    caption_separator: str | None = Field(default=None, min_length=1)  # or `newline`, or `none`
    sheet: str | None = None
    encoding: str | None = None
    split: Literal["auto", "fill", "new"] = "auto"
    group_by: str | None = None

    @field_validator("encoding")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except (LookupError, ValueError):
            raise ValueError("it should be a text encoding, such as cp1251 or gbk") from None
        return name


class PredictionOptions(ReadOptions):
    predicted: ClassVar[bool] = True


class ResultRow(NamedTuple):
    """This holds the other columns of a row that `sdrsic caption` wrote."""

    image: str
    tile: Tile | None
    confidence: float | None
    content: str | None = None


@dataclass(frozen=True, slots=True)
class Entry:
    """An entry is one image of an annotation file, with its captions."""

    name: str  # its file name, with any folder that the annotations give; its id throughout the pipeline
    number: int | str | None  # its id in the annotations
    split: str | None
    captions: list[str]
    group: str | None = None  # its value under `group_by`; None if the annotations have no such field
    home: str = ""  # the folder of its annotation file, within the dataset's
    result: ResultRow | None = None
    tags: tuple[str, ...] = ()  # from a `tags` column; one that ends in "?" is unsure


def as_id(value: object) -> int | str | None:
    """Return the value as an image's id, or None if it cannot be one. Data frames export 78 as 78.0."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int | str) else None


def as_name(text: str, where: str) -> str:
    name = unicodedata.normalize("NFC", COLOUR.sub("", text).strip()).replace("\\", "/").removeprefix("./")
    if not name or len(name) > MAX_NAME or CONTROL.search(name):
        raise SdrsicError(f"{where} has the image name {name[:80]!r}, which is no file's. Correct it.")
    return name


def as_split(value: object, where: str) -> str | None:
    text = as_text(value)
    if text and text.lower() not in SPLIT_WORDS:
        raise SdrsicError(
            f"{where} has the split {text[:80]!r}. Use train, val or test, or make another split with --split new."
        )
    return SPLIT_WORDS.get(text.lower())


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def stem(name: str) -> str:
    """Return a file's name in lower case, without its folders and without the suffix of an image."""
    file = unicodedata.normalize("NFC", name.replace("\\", "/").rpartition("/")[2]).casefold()
    return file.rpartition(".")[0] if is_image(file) else file


def words_in_name(name: str) -> set[str]:
    """Split a column's or a folder's name into words, so that ``imageB`` gives ``image`` and ``b``."""
    return set(map(str.lower, re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)))


def are_pair(names: Sequence[str]) -> bool:
    """Tell whether two columns or folders are named like two views of a place, such as before and after."""
    return len(names) == 2 and any(SECOND_VIEW & (words_in_name(a) - words_in_name(b)) for a, b in (names, names[::-1]))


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
    """Put each caption on one line, and drop the empty ones.

    A caption of punctuation alone stays, because the published scores on RSICD count it as a reference.
    """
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


class AnnotationFile(SavedFile):
    """This is a file that may hold annotations. The reader of each layout tries it in turn."""

    encoding_advice = "Save the file as UTF-8, or name its encoding with --encoding, such as cp1251 or gbk."

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options.encoding)
        self.options = options
        self.columns: list[str] = []  # those that were read, if it is a table
        self.hint: str | None = None  # why it is not annotations, if it comes close
        self.problems: list[Problem] = []

    def require_size(self, size: int) -> None:
        if size > MAX_BYTES:
            raise SdrsicError(
                f"{self} holds {size // 10**6:,} MB, and the limit for annotations is {MAX_BYTES // 10**6} MB. "
                "Divide it into a file per split; or, if it is not the captions, name those with --annotations."
            )

    def split(self, value: object, where: str) -> str | None:
        return None if self.options.split == "new" else as_split(value, where)

    def group(self, record: Mapping[str, object]) -> str | None:
        key = self.options.group_by
        return as_text(record[key]) if key is not None and key in record else None


def not_utf8(encodings: Mapping[str, str | None]) -> list[Problem]:
    """Name the files that were read in another encoding. ``encodings`` has each file's, by its name."""
    names, problems = defaultdict(list), []
    for name, encoding in encodings.items():
        if encoding:
            names[codecs.lookup(encoding).name].append(name)
    for encoding, files in names.items():
        kind = "windows_1252" if encoding == "cp1252" else "other_encodings"
        title = encoding.upper().replace("CP125", "Windows-125")
        if not encoding.startswith("utf"):
            title += " (if letters come out wrong, save as UTF-8 or give --encoding)"
        problems += noted(kind, files, f"{{}} [file is|files are] not UTF-8, and [was|were] read as {title}.")
    return problems
