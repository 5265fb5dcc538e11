"""Sydney's archive has no checksum, so it is checked as it is unpacked."""

import stat
import zipfile
from pathlib import Path

import pytest

from tests.data.downloads.published import sydney_members, zipped

SYDNEY = "sydney/Sydney_captions.zip"
BAD = {
    "would expand": lambda: zipped(sydney_members() | {"x.tif": bytes(4 << 20)}),
    "Bad CRC": lambda: zipped(sydney_members(), zipfile.ZIP_STORED).replace(b"runway A", b"runway Z", 1),
    "no dataset.json": lambda: zipped({"1.tif": b"x"}),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_archive_is_refused_and_leaves_nothing(download, publish, message):
    publish({SYDNEY: BAD[message]()})
    said = download("sydney", status=1)
    assert f"data/downloads/files/{SYDNEY} cannot be unpacked" in said and message in said
    assert [folder.name for folder in Path("data/downloads").iterdir() if folder.is_dir()] == ["files"]


def test_no_member_lands_outside_the_folder_or_becomes_a_link(download, publish, tmp_path):
    link = zipfile.ZipInfo("link.tif")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    publish({SYDNEY: zipped(sydney_members() | {"../../x.tif": b"x", f"{tmp_path}/x.tif": b"x", link: b"../.."})})
    download("sydney")
    folder = tmp_path / "work/data/downloads/sydney"
    assert {path.is_relative_to(folder) for path in (tmp_path.resolve()).glob("**/x.tif")} == {True}
    assert (folder / "link.tif").is_file() and not (folder / "link.tif").is_symlink()
