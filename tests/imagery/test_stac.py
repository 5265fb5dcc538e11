"""STAC documents. Every address that is asked for is that of the tests' own server."""

import json
from pathlib import Path

import numpy as np
import pytest

from sdrsic.imagery import stac
from sdrsic.imagery.pixels import PLAIN
from sdrsic.imagery.plan import Plan, find_imagery, source_of
from sdrsic.imagery.rasters import open_raster
from sdrsic.runtime.errors import SdrsicError
from tests.imagery.planning import column, pieces
from tests.imagery.rasters import UTM, noise, write_raster

RGB = noise(16, 16, 3)
BGR_BANDS = [{"name": f"B{n}", "common_name": name} for n, name in enumerate(("blue", "green", "red"))]


def item(assets, name="a", links=(), **properties):
    fields = {"properties": {"datetime": "2020-01-02T00:00:00Z", **properties}, "links": list(links), "assets": assets}
    return {"type": "Feature", "stac_version": "1.0.0", "id": name, "geometry": None, **fields}


def collection(*hrefs, rel="item", **fields):
    return {"type": "Collection", "stac_version": "1.0.0", "links": [link(rel, href) for href in hrefs], **fields}


def page(*features, links=()):
    return {"type": "FeatureCollection", "features": features, "links": links}


def link(rel, href, **fields):
    return {"rel": rel, "href": href, **fields}


def save(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content))
    return str(path)


def separate(folder=".", values=RGB, place=UTM):
    """Return assets of one band each, described as STAC 1.0 does, as 1.1 does, and by the key alone."""
    for band, name in enumerate("rgb"):
        write_raster(Path(folder, f"{name}.tif"), values[..., band], **place)
    return {
        "thumbnail": {"href": "none.png", "eo:bands": BGR_BANDS, "roles": ["thumbnail"]},
        "blue": {"href": "b.tif"},
        "B03": {"href": "./g.tif", "bands": [{"eo:common_name": "green"}]},
        "B04": {"href": "r.tif", "eo:bands": [{"common_name": "red"}]},
    }


def is_rgb(read):
    return [np.array_equal(piece.picture, RGB) for piece in read]


def test_separate_assets_are_one_scene_that_is_read_in_place_and_by_its_name():
    (piece,) = pieces(save("item.json", item(separate(), "../a b")))
    assert (piece.place["image"], piece.place["date"]) == ("item.json#..%2Fa%20b", "2020-01-02")
    assert is_rgb([piece]) == [True] and piece.place["geometry"] == pieces("r.tif")[0].place["geometry"]
    assert sorted(path.name for path in Path().iterdir()) == ["b.tif", "g.tif", "item.json", "r.tif"]
    before = source_of(piece.place["image"]).stamp()
    separate(values=RGB // 2)
    assert source_of(piece.place["image"]).stamp() != before
    assert np.array_equal(Plan(PLAIN, size=16).picture(piece.place["image"]), RGB // 2)


@pytest.mark.parametrize(
    ("asset", "properties", "parent"),
    [
        ({"eo:bands": BGR_BANDS}, {}, {}),
        ({"bands": [{"description": text} for text in ("Blue", "Green (560 nm)", "Red")]}, {}, {}),
        ({}, {"eo:bands": BGR_BANDS}, {}),
        ({"eo:bands": [2, 1, 0]}, {"eo:bands": BGR_BANDS[::-1]}, {}),  # version 0.9
        ({}, {}, {"item_assets": {"data": {"eo:bands": BGR_BANDS}}}),
        ({}, {}, {"summaries": {"eo:bands": BGR_BANDS}}),
    ],
)
@pytest.mark.parametrize("served", [False, True])
def test_bands_are_found_wherever_they_are_described(request, asset, properties, parent, served):
    server = request.getfixturevalue("server") if served else None
    folder = server.folder if server else Path()
    write_raster(folder / "bgr.tif", RGB[..., ::-1], photometric="minisblack", **UTM)
    save(folder / "all.json", collection(**parent))
    assets = {"data": {"href": "bgr.tif", **asset}}
    save(folder / "item.json", item(assets, links=[link("collection", "all.json")], **properties))
    assert is_rgb(pieces(f"{server.url}/item.json" if server else "item.json")) == [True]


def test_an_asset_that_needs_nothing_from_its_item_keeps_its_own_name(server):
    path = write_raster(Path("a b.tif").resolve(), RGB, **UTM)
    write_raster(server.folder / "far.tif", RGB, **UTM)
    grey = write_raster(Path("grey.tif").resolve(), RGB[..., 0], **UTM)
    far = {"href": "s3://bucket/far.tif", "alternate": {"https": {"href": f"{server.url}/far.tif?sig=secret"}}}
    for assets, name in (
        ({"visual": {"href": "a%20b.tif"}}, path),
        ({"visual": {"href": path.as_uri()}}, path),
        ({"mask": {"href": "grey.tif"}, "image": {"href": "a b.tif"}}, path),
        ({"image": {"href": "a b.tif", "roles": ["visual", "overview"]}}, path),
        ({"visual": {"href": "grey.tif"}}, grey),
        ({"visual": far}, f"{server.url}/far.tif"),
    ):
        read = pieces(save("item.json", item(assets)))
        assert (column(read, "image"), column(read, "date")) == ([str(name)], ["2020-01-02"])


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_nodata_units_and_projection_count_as_the_files_own_would(version):
    values = RGB.astype("int16") * 10
    values[:, 12:] = -1000
    write_raster("twin.tif", values, nodata=-1000, units=[(0.0001, -0.1)] * 3, **UTM)
    fields = {"raster:bands": [{"nodata": -1000, "scale": 0.0001, "offset": -0.1}]}
    grid = {"proj:epsg": 32633, "proj:transform": list(UTM["transform"])}
    if version == "1.1":
        fields = {"nodata": -1000, "raster:scale": 0.0001, "raster:offset": -0.1}
        grid["proj:code"] = f"EPSG:{grid.pop('proj:epsg')}"
    assets = {key: asset | fields for key, asset in separate(values=values, place={}).items()}
    (ours,), (twin,) = pieces(save("item.json", item(assets, **grid))), pieces("twin.tif")
    assert (ours.picture, ours.place["geometry"]) == (twin.picture, twin.place["geometry"])
    with open_raster(ours.place["image"]) as raster:
        assert raster.bands.units == ((0.0001, -0.1),) * 3


def test_a_served_collection_is_read_but_for_its_broken_items(server):
    write_raster(server.folder / "rgb.tif", RGB, **UTM)
    items = {
        "rgb": {"image": {"href": "rgb.tif", "eo:bands": BGR_BANDS[::-1]}},
        "separate": separate(server.folder),
        "radar": {"vv": {"href": "r.tif"}},
        "local": {"visual": {"href": write_raster(Path("own.tif").resolve(), RGB).as_uri()}},
    }
    for name, assets in items.items():
        save(server.folder / f"{name}.json", item(assets, name))
    save(server.folder / "all.json", collection(*(f"./{name}.json" for name in [*items, "gone", "all"])))
    sources, _, (radar, local, gone) = find_imagery([f"{server.url}/all.json"])
    assert "radar has no bands" in radar and "not an http(s) URL" in local and "gone.json cannot be read" in gone
    names = [source.name for source in sources]
    assert names == [f"{server.url}/rgb.tif", f"{server.url}/separate.json#separate"]
    assert is_rgb(pieces(*names)) == [True, True]


def test_relative_links_start_where_the_item_really_lies(server):
    write_raster(server.folder / "rgb.tif", RGB, **UTM)
    assets = {"visual": {"href": "rgb.tif"}}
    save(server.folder / "item.json", item(assets))
    server.misbehave("old.json", moved="/new/item.json")
    save("search.json", page(item(assets, links=[link("self", f"{server.url}/own/item.json")])))
    assert column(pieces(f"{server.url}/old.json", "search.json"), "image") == [
        f"{server.url}/{folder}/rgb.tif" for folder in ("new", "own")
    ]
    save("saved/search.json", page(item(separate(), links=[link("self", "../item.json")])))
    assert is_rgb(pieces("saved/search.json")) == [True]


def test_an_apis_pages_are_followed_but_not_those_of_a_saved_search(server, capsys, monkeypatch):
    assets = separate(server.folder)
    save(server.folder / "collection", collection("items", rel="items"))
    save(server.folder / "items", page(item(assets, "a"), links=[link("next", "two?token=1")]))
    posted = link("next", "search", method="POST", body={"page": "three"})
    save(server.folder / "two", page(item(assets, "b"), links=[posted]))
    save(server.folder / "three", page(item(assets, "c"), links=[posted]))
    names = [f"{server.url}/items#{name}" for name in "abc"]
    assert column(pieces(f"{server.url}/collection"), "image") == names
    assert is_rgb(pieces(names[-1])) == [True]
    saved = save("search.json", page(item(separate()), links=[link("next", f"{server.url}/two")]))
    assert len(pieces(saved)) == 1 and "one page of a longer list" in capsys.readouterr().err
    monkeypatch.setattr(stac, "MAX_ITEMS", 2)
    assert "lists over 2 items" in find_imagery([f"{server.url}/items"]).errors[0]


def test_mistakes_are_named(server):
    assets = separate()
    given = [
        save("captions.json", [{"image": "a.png"}]),
        save("results.geojson", page({"type": "Feature", "id": 1, "properties": {}})),
        save("empty.json", collection()),
        save("bucket.json", item({"visual": {"href": "s3://key:secret@bucket/a.tif"}})),
        save("crs.json", item(assets, **{"proj:code": f"{server.url}/crs"})),
    ]
    captions, results, empty, bucket, crs = find_imagery(given).errors
    assert "is not a STAC item" in captions and "is not a STAC item" in results and "lists no items" in empty
    assert "'s3://bucket/a.tif', which is not an http(s) URL" in bucket and "wrongly" in crs and not server.requests()
    write_raster("b.tif", RGB[:8, :, 2], **UTM)
    with pytest.raises(SdrsicError, match="differ in their grid"):
        pieces(save("item.json", item(assets)))
