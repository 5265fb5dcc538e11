import json
from pathlib import Path

import pytest

import sdrsic
from sdrsic.imagery.rasters import open_raster
from tests.imagery.rasters import UTM, write_raster
from tests.indexing.scenes import GREEN, RED, squares, stored, write_scene

pytestmark = pytest.mark.usefixtures("stub")
COLOURS = ["200 10 10", "10 200 10"]


def item(name, assets):
    properties = {"datetime": "2020-01-01T00:00:00Z"}
    fields = {"geometry": None, "properties": properties, "links": [], "assets": assets}
    return {"type": "Feature", "stac_version": "1.0.0", "id": name, **fields}


def collection(*hrefs):
    extent = {"spatial": {"bbox": [[0, 0, 1, 1]]}, "temporal": {"interval": [[None, None]]}}
    fields = {"description": "Some items", "license": "other", "extent": extent}
    links = [{"rel": "item", "href": href} for href in hrefs]
    return {"type": "Collection", "stac_version": "1.0.0", "id": "all", "links": links, **fields}


def asset(href, *names):
    return {"href": href, "eo:bands": [{"name": f"B{n}", "common_name": name} for n, name in enumerate(names)]}


def save(path, content):
    Path(path).write_text(json.dumps(content))
    return path


def separate(folder, rows):
    """Assets of one band each, described as STAC 1.0 does, as 1.1 does, and by the key alone."""
    for band, name in enumerate("rgb"):
        write_raster(Path(folder, f"{name}.tif"), squares(rows)[..., band], **UTM)
    return {
        "thumbnail": asset("none.png", "red", "green", "blue") | {"roles": ["thumbnail"]},
        "blue": {"href": "b.tif"},
        "B03": {"href": "./g.tif", "bands": [{"eo:common_name": "green"}]},
        "B04": asset("r.tif", "red"),
    }


def test_separate_assets_become_one_raster_that_follows_them():
    save("in/item.json", item("../a b", separate("in", [[RED, GREEN]])))
    assert [sdrsic.index("in/item.json", "index")["added"] for _ in range(2)] == [2, 0]
    assert [row["caption"] for row in stored()] == COLOURS
    with open_raster(stored()[0]["image"]) as raster:
        assert Path(raster.name).parent == Path("index/imagery").resolve() and raster.crs == UTM["crs"]
    separate("in", [[GREEN]])
    sdrsic.index("in/item.json", "index")
    assert [row["caption"] for row in stored()] == COLOURS[1:]


def test_a_served_collection_is_indexed_but_for_its_broken_items(server):
    write_scene(server.folder / "rgb.tif", [[RED, GREEN]])
    write_raster(server.folder / "bgr.tif", squares([[RED, GREEN]])[..., ::-1], **UTM)
    items = {
        "rgb": {"image": asset("rgb.tif", "red", "green", "blue")},
        "bgr": {"image": asset("bgr.tif", "blue", "green", "red")},
        "separate": separate(server.folder, [[RED, GREEN]]),
        "radar": {"vv": asset("rgb.tif")},
        "local": {"visual": {"href": write_scene(Path("own.tif").resolve(), [[RED]]).as_uri()}},
    }
    for name, assets in items.items():
        save(server.folder / f"{name}.json", item(name, assets))
    save(server.folder / "all.json", collection(*(f"./{name}.json" for name in [*items, "gone", "all"])))
    radar, local, gone = sdrsic.index(f"{server.url}/all.json", "index")["errors"]
    assert "radar has no bands" in radar and "not an http(s) URL" in local and "gone.json cannot be read" in gone
    assert [row["caption"] for row in stored()] == 3 * COLOURS and stored()[-1]["image"] == f"{server.url}/rgb.tif"


def test_a_saved_search_is_indexed_and_mistakes_are_named():
    assets = separate("in", [[RED, GREEN]])
    write_raster("in/small.tif", squares([[RED]])[..., 2], **UTM)
    features = [item("a", assets), item("b", assets | {"blue": {"href": "small.tif"}})]
    given = [
        save("in/search.json", {"type": "FeatureCollection", "features": features}),
        save("in/captions.json", [{"image": "a.png"}]),
        save("in/empty.json", collection()),
    ]
    grids, other, empty = sdrsic.index(given, "index")["errors"]
    assert "differ in their grid" in grids and "is not a STAC item" in other and "lists no items" in empty
    assert [row["caption"] for row in stored()] == COLOURS
