"""Every format that a map is made from."""

import json

import geopandas
import pytest
from shapely.geometry import shape

from sdrsic import SdrsicError
from sdrsic.inference.output import writer_for
from sdrsic.maps import results
from sdrsic.maps.results import read_results
from tests.maps.scenes import square, tile

ROWS = [
    tile("=a.tif", 0, 64, 64, '-a "quoted",\ncaption', confidence=0.25, geometry=square(10, 50)),
    tile("007", 64, 0, 64, "", confidence=0.0, geometry=square(11, 50)),
]


def written(path, style, rows, tiled=True, by_topic=False):
    writer = writer_for(style, tiled, by_topic, alone=False)
    path.write_text(writer.head + writer.rows(rows, 0) + writer.tail, newline="")
    return read_results(path).rows


def frame(rows):
    shapes = [shape(row["geometry"]) if "geometry" in row else None for row in rows]
    return geopandas.GeoDataFrame([row | {"geometry": None} for row in rows], geometry=shapes, crs="OGC:CRS84")


@pytest.mark.parametrize("style", ["json", "jsonl", "csv", "geojson"])
def test_what_caption_writes_is_read_under_any_suffix(tmp_path, style):
    expected = [row | {"geometry": row["geometry"] if style == "geojson" else None} for row in ROWS]
    rows = written(tmp_path / "captions.out", style, ROWS)
    assert [row.model_dump(include=set(ROWS[0])) for row in rows] == expected

    (row,) = written(tmp_path / "t", style, [ROWS[0] | {"topic": 0, "words": ("a", "b"), "probability": 1}], True, True)
    assert (row.topic, row.words, row.probability, row.confidence) == (0, "a b", 1, None)


def test_coco_results_name_whole_images(tmp_path):
    assert [(row.image, row.tile) for row in written(tmp_path / "c.json", "coco", ROWS[:1])] == [("=a.tif", None)]


@pytest.mark.parametrize("suffix", [".gpkg", ".parquet"])
def test_gis_files_are_brought_to_degrees(tmp_path, suffix):
    table, path = frame([ROWS[0], {"image": "b.png", "caption": "whole"}]).to_crs(3857), tmp_path / f"found{suffix}"
    table.to_file(path) if suffix == ".gpkg" else table.to_parquet(path)
    first, second = read_results(path).rows
    assert shape(first.geometry).bounds == pytest.approx((10, 50, 10.001, 50.001), abs=1e-7)
    assert (first.tile, second.tile, second.geometry, second.confidence) == ((0, 64, 64, 64), None, None, None)


def test_an_index_gives_its_parts_and_its_imagery(tmp_path):
    (tmp_path / "parts").mkdir()
    for number, row in enumerate([ROWS[0], {"image": "b.png", "caption": "whole"}]):
        frame([row | {"embedding": [0.5, 0.5]}]).to_parquet(tmp_path / f"parts/{number}.parquet")
    with pytest.raises(SdrsicError, match="not an index"):
        read_results(tmp_path)
    (tmp_path / "index.json").write_text(json.dumps({"format": 1, "imagery": {"bands": [3, 2, 1], "scale": None}}))
    index = read_results(tmp_path)
    assert [(row.image, bool(row.geometry)) for row in index.rows] == [("=a.tif", True), ("b.png", False)]
    assert index.imagery.bands == [3, 2, 1]
    (tmp_path / "index.json").write_text('{"format": 2}')
    with pytest.raises(SdrsicError, match="Upgrade sdrsic"):
        read_results(tmp_path)


def test_an_image_is_found_beside_the_results_or_from_here(tmp_path, monkeypatch):
    (tmp_path / "out/deep").mkdir(parents=True)
    for name in ("here.png", "out/deep/beside.png"):
        (tmp_path / name).touch()
    (tmp_path / "out/deep/c.csv").write_text("image,caption\nhere.png,a\n")
    monkeypatch.chdir(tmp_path)
    found = read_results("out/deep/c.csv")
    assert found.locate("here.png") == str(tmp_path / "here.png")
    assert found.locate("beside.png") == str(tmp_path / "out/deep/beside.png")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", "[]", "holds no results"),
        ("a.json", '[{"image": "a", ', "cannot be read"),
        ("a.json", '{"images": []}', "no caption in row 1"),
        ("a.json", '[{"caption": "a"}]', "no valid `image` in row 1"),
        ("a.txt", "a.png\ta field\n", "neither JSON nor a CSV"),
        ("a.csv", "image,caption,confidence\na,b,0.5\na,b,high\n", "no valid `confidence` in row 2"),
        ("a.csv", "image,caption,x\na,b,3\n", "all of x, y, width and height"),
        ("a.json", json.dumps([ROWS[0] | {"geometry": square(500_000, 50)}]), "in degrees"),
        ("a.json", json.dumps([ROWS[0] | {"geometry": {"type": "Polygon", "coordinates": [3]}}]), "in degrees"),
        ("a.gpkg", "text", "cannot be read"),
        ("a.parquet", "text", "cannot be read"),
        ("a.csv", "image,caption\n" + "a,b\n" * 4, "over 3 results"),
    ],
)
def test_bad_results_are_named(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(results, "MOST", 3)
    (tmp_path / name).write_text(content)
    with pytest.raises(SdrsicError, match=f"{name}.*{message}"):
        read_results(tmp_path / name)
