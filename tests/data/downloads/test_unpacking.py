"""Files that pass the transfer's checks and still must not be unpacked."""

import gzip
import stat
import zipfile
from pathlib import Path

import pytest

from sdrsic.data import unpacking as output
from tests.data.downloads.published import parquet, records, sydney_members, ucm_row, zipped

SYDNEY = "sydney/Sydney_captions.zip"
UCM = "ucm/test-00000-of-00001.parquet"
HEADLINES = "headlines/sent-comp.train03.json.gz"


@pytest.fixture
def refusal(download, publish, tmp_path):
    """Publishes a file, and gives the error after checking that only the downloaded files are left."""

    def run(path, content):
        publish({path: content})
        error = download(path.partition("/")[0], status=1).partition("Error: ")[2]
        assert error.startswith(f"data/downloads/files/{path} cannot be unpacked")
        left = [file for file in tmp_path.rglob("*") if not file.is_dir() and file.parent.parent.name != "files"]
        assert [file.name for file in left if file.suffix != ".lock"] == ["params.yaml"]
        assert [folder.name for folder in Path("data/downloads").iterdir() if folder.is_dir()] == ["files"]
        return error

    return run


@pytest.mark.parametrize("name", ["../x.tif", "images/../../../x.tif", "..\\x.tif", "C:x.tif", "{outside}/x.tif"])
def test_names_cannot_lead_out(refusal, tmp_path, name):
    name = name.format(outside=tmp_path)
    assert "leads out of the folder" in refusal(SYDNEY, zipped(sydney_members() | {name: b"x"}))
    assert "leads out of the folder" in refusal(UCM, parquet([ucm_row(4) | {"file_name": name}]))


def link():
    member = zipfile.ZipInfo("images/link.tif")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return zipped(sydney_members() | {member: b"../.."})


def flipped():
    return zipped(sydney_members(), zipfile.ZIP_STORED).replace(b"runway A", b"runway Z", 1)


BAD = {
    "link": (SYDNEY, link, "is a link"),
    "zip bomb": (SYDNEY, lambda: zipped(sydney_members() | {"x.tif": bytes(4 << 20)}), "would expand"),
    "bzip2": (SYDNEY, lambda: zipped(sydney_members(), zipfile.ZIP_BZIP2), "another method"),
    "flipped byte": (SYDNEY, flipped, "Bad CRC"),
    "name twice": (SYDNEY, lambda: zipped(sydney_members() | {"./images/1.tif": b"x"}), "clashes"),
    "file as folder": (SYDNEY, lambda: zipped(sydney_members() | {"images/1.tif/x.tif": b"x"}), "clashes"),
    "control character": (SYDNEY, lambda: zipped({"\x1b[2J.tif": b"x"}), "not a file's name"),
    "no annotations": (SYDNEY, lambda: zipped({"1.tif": b"x"}), "no dataset.json"),
    "parquet bomb": (UCM, lambda: parquet([ucm_row(4) | {"image": {"bytes": bytes(4 << 20)}}]), "would expand"),
    "repeated image": (
        UCM,
        lambda: parquet([ucm_row(n) | {"image": {"bytes": bytes(200_000)}} for n in range(20, 50)], group=30),
        "would expand",
    ),
    "not parquet": (UCM, lambda: b"text", "damaged"),
    "no column": (UCM, lambda: parquet([{"file_name": "4.tif"}]), "no column image"),
    "no image": (UCM, lambda: parquet([ucm_row(4), ucm_row(5) | {"image": None}]), "row 2 lacks"),
    "image twice": (UCM, lambda: parquet([ucm_row(1)]), "clashes"),
    "gzip bomb": (HEADLINES, lambda: gzip.compress(bytes(17 << 20), 1), "expands further"),
    "cut gzip": (HEADLINES, lambda: records([("A b.", "A")])[:-9], "damaged"),
    "not json": (HEADLINES, lambda: gzip.compress(b"{"), "record 1 is not valid JSON"),
    "no headline": (HEADLINES, lambda: records([("A b.", "A"), ("C d.", None)]), "record 2 lacks"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_file_is_refused(refusal, case):
    path, make, message = BAD[case]
    assert message in refusal(path, make())


def test_too_many_files_are_refused(refusal, monkeypatch):
    monkeypatch.setattr(output, "MAX_FILES", 5)
    assert "over 5 files" in refusal(SYDNEY, zipped(sydney_members()))
