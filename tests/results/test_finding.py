"""Which file a row means, and the audit of a table that sdrsic wrote."""

import shutil

import pytest

import sdrsic
from sdrsic.data.audit import audit
from sdrsic.data.dataset import DatasetSettings, examine
from sdrsic.imagery.finding import source_of
from sdrsic.results.reading import ImageFinder
from sdrsic.results.writing import Output
from sdrsic.runtime.errors import SdrsicError
from tests.maps.scenes import quartered, square, tile, write_raster


@pytest.fixture
def years(tmp_path, monkeypatch):
    """Two folders that each hold a different a.tif. The working directory is the second."""
    for year, step in (("2016", 1), ("2020", -1)):
        (tmp_path / year).mkdir()
        write_raster(tmp_path / year / "a.tif", quartered(32)[::step])
    monkeypatch.chdir(tmp_path / "2020")
    return tmp_path / "2016", tmp_path / "2020"


def test_a_name_that_two_folders_hold_is_settled_by_content_or_refused(years):
    finder = ImageFinder(years[0] / "a.csv")
    with pytest.raises(SdrsicError, match=r"could be .*2016.a.tif or .*2020.a.tif"):
        finder.find({"image": "a.tif"})
    for year in years:
        assert finder.find({"image": "a.tif", "content": source_of(year / "a.tif").content()}) == str(year / "a.tif")
    shutil.copy("a.tif", years[0])
    assert ImageFinder(years[0] / "a.csv").find({"image": "a.tif"}) == str(years[0] / "a.tif")


def test_a_table_without_the_content_column_still_knows_its_files(years):
    Output(table := years[0] / "a.csv").write([{"image": "a.tif", "content": source_of("a.tif").content()}], ["image"])
    assert ImageFinder(table).find(*sdrsic.read(table)) == str(years[1] / "a.tif")
    write_raster("a.tif", quartered(16))
    with pytest.raises(SdrsicError, match="it was replaced"):
        ImageFinder(table).find(*sdrsic.read(table))


@pytest.mark.parametrize("name", ["a.csv", "a.geojson", "a.gpkg", "a.parquet", "a.jsonl"])
def test_an_audit_reads_the_tiles_of_a_table_that_lies_elsewhere(tmp_path, years, name):
    rows = [tile("a.tif", x, y, 16, confidence=0.5, geometry=square(1, 2)) for x in (0, 16) for y in (0, 16)]
    sdrsic.write([*rows, rows[0] | {"image": "gone.tif"}], table := tmp_path / "out" / name)
    if name == "a.csv":
        table.write_text(table.read_text().replace(",", ";").replace("0.5", "0,5"))
    found = audit(examine(table, DatasetSettings(), anywhere=True))
    assert (found["images"], found["sizes"]) == (5, {"16x16": 4})
    assert [one["examples"] for one in found["problems"] if one["kind"] == "missing_images"] == [["gone.tif at 0,0"]]


def test_an_audit_finds_whole_images_from_the_working_directory(tmp_path, years):
    sdrsic.write([{"image": "a.tif", "caption": "a field"}], table := tmp_path / "out/a.csv")
    assert audit(examine(table, DatasetSettings(), anywhere=True))["images_read"] == 1
