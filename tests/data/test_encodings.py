"""Text in the encodings that people's programs save."""

import random

import pytest

from sdrsic.data.captions.annotations import load_annotations
from sdrsic.data.captions.entries import ReadOptions
from sdrsic.runtime.errors import SdrsicError
from tests.data.folders import delimited, write

ENGLISH = ["Many planes are parked next to a long building.", "There is a piece of farmland."]
POLISH = ["Rzeka płynie przez gęsty las.", "Duży parking pełen samochodów."]
TURKISH = ["Nehir yoğun bir ormanın içinden akıyor.", "Yeşil tarlalar ve dar bir yol."]  # noqa: RUF001
RUSSIAN = ["Река течёт через густой лес.", "Много самолётов в аэропорту."]
WESTERN = ["A café", "The river\u2019s bend", "A sign saying “open”", "São Paulo", "El Niño", "Città", "20 m² at 30°"]
ADVICE = " (if letters come out wrong, save as UTF-8 or give --encoding)"


def table(captions, encoding):
    return delimited([("image", "caption"), *((f"{n}.png", text) for n, text in enumerate(captions))]).encode(encoding)


def read(folder, files, **options):
    found = load_annotations(write(folder, files), ReadOptions(**options))
    return [text for entry in found.entries for text in entry.captions], list(map(str, found.problems))


@pytest.mark.parametrize(
    ("captions", "encoding", "title"),
    [
        *(([*ENGLISH, text], "cp1252", "Windows-1252") for text in WESTERN),
        *(([text], "cp1252", "Windows-1252") for text in ("A €5 lot", "A £5 lot", "Straße", "Häuser", "Città")),
        ([*ENGLISH * 3000, "A château"], "cp1252", "Windows-1252"),
        (POLISH, "cp1250", "Windows-1250"),
        (RUSSIAN, "cp1251", "Windows-1251"),
        (["川が深い森の中を流れています。"], "cp932", "CP932"),
        (TURKISH, "cp1254", "Windows-1254"),
        (["一条河流穿过茂密的森林。"], "gbk", "GB18030"),
        (RUSSIAN, "utf-16", "UTF-16"),
        (ENGLISH, "utf-16-be", "UTF-16-BE"),
    ],
)
def test_a_file_that_is_not_utf8_is_read_and_named(tmp_path, captions, encoding, title):
    note = f"1 file is not UTF-8, and was read as {title}{ADVICE * (not title.startswith('UTF'))}: a.csv"
    assert read(tmp_path, {"a.csv": table(captions, encoding)}) == (captions, [note])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    "captions",
    [ENGLISH, POLISH, [*ENGLISH * 3000, "é"], ["<meta charset=cp1250> a sign"], ["a\1\2\3 road"], ["a +AOk- b"]],
)
def test_utf8_is_read_as_it_is_and_not_named(tmp_path, captions, encoding):
    assert read(tmp_path, {"a.csv": table(captions, encoding)}) == (captions, [])


def test_an_encoding_that_is_given_is_used(tmp_path):
    files = {"a.csv": table(["A £5 lot"], "cp1252")}
    assert read(tmp_path, files, encoding="cp1252")[0] == ["A £5 lot"]
    with pytest.raises(SdrsicError, match=r"line 2 is not UTF-8.*--encoding"):
        read(tmp_path, files, encoding="utf-8")


def test_sidecars_and_lists_are_named_by_encoding(tmp_path):
    texts = {"a.txt": POLISH[0].encode("cp1250"), "b.txt": TURKISH[0].encode("utf-16"), "c.txt": "A café"}
    files = texts | {"a.png": "", "b.png": "", "c.png": "", "train.txt": "a.png\nb.png\nc.png".encode("utf-16")}
    assert read(tmp_path, files) == (
        [POLISH[0], TURKISH[0], "A café"],
        [
            f"1 file is not UTF-8, and was read as Windows-1250{ADVICE}: a.txt",
            "1 file is not UTF-8, and was read as UTF-16: b.txt",
            "1 file is not UTF-8, and was read as UTF-16: train.txt",
        ],
    )


def test_stray_binary_and_huge_files_are_passed_over(tmp_path):
    with (tmp_path / "log.txt").open("wb") as log:
        log.truncate(1 << 30)  # sparse, and over the limit for annotations
    noise = random.Random(0).randbytes(200_000)
    files = {"a.csv": table(ENGLISH, "utf-8"), "noise.csv": noise, "noise.txt": noise, "weights.bin": noise}
    assert read(tmp_path, files) == (ENGLISH, [])
