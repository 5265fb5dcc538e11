"""The page, in headless Chromium."""

import csv
import io
import json

import pytest
from PIL import Image
from rasterio import Affine

import sdrsic
from sdrsic.data.annotations import load_annotations
from sdrsic.data.reading import ReadOptions
from tests.maps.scenes import QUARTERS, is_near, quartered, square, tile, write_raster

HOSTILE = '=</script><img src=x onerror=alert(1)>, "pool"'
CAPTIONS = "a pool by a house", "two pools", "a whirlpool", HOSTILE
PHONE = {"width": 390, "height": 760}


@pytest.fixture(scope="module")
def tab(browser):
    """One tab, and all that its pages asked for or complained of."""
    page, events = browser.new_page(offline=True), []
    page.on("request", lambda request: request.is_navigation_request() or events.append(request.url))
    page.on("dialog", lambda dialog: (dialog.type == "beforeunload" or events.append(dialog), dialog.accept()))
    for kind in ("console", "pageerror"):
        page.on(kind, lambda event: events.append(str(event)))
    return page, events


@pytest.fixture
def show(tab, tmp_path):
    page, events = tab

    def open_map(rows, size=None, **options):
        page.set_viewport_size(size or {"width": 1200, "height": 700})
        page.goto(sdrsic.map(rows, tmp_path / "map.html", **options).as_uri())
        return page

    events.clear()
    yield open_map
    assert events == []


@pytest.fixture
def found(tmp_path):
    """Search results for the four quarters of a scene, the best one last."""
    scene = write_raster(tmp_path / "<b>scene.tif", quartered(128))
    return [
        tile(scene, 64 * (n % 2), 64 * (n // 2), 64, caption, score=n / 10, confidence=0.8 - n / 5)
        for n, caption in enumerate(CAPTIONS)
    ]


def listed(page):
    return page.locator("#list .caption").all_text_contents()


def saved(page, button):
    with page.expect_download() as download:
        page.click(button)
    return download.value.path().read_text()


def spot(page, longitude, latitude):
    """Where a place is on the screen."""
    point = page.evaluate("place => atlas.map.latLngToContainerPoint(place)", [latitude, longitude])
    box = page.locator("#map").bounding_box()
    return round(box["x"] + point["x"]), round(box["y"] + point["y"])


def screen(page):
    page.wait_for_function(
        "() => [...document.querySelectorAll('.leaflet-tile')].every((tile) => tile.style.opacity === '1')"
    )
    return Image.open(io.BytesIO(page.screenshot()))


@pytest.mark.parametrize("south_up", [False, True])
def test_imagery_is_warped_to_its_place(tmp_path, show, south_up):
    """From 10° to 70° north, where Mercator's middle is at 48°."""
    transform = Affine(0.5, 0, 0, 0, 0.5, 10) if south_up else Affine(0.5, 0, 0, 0, -0.5, 70)
    pixels = quartered(120)[:: -1 if south_up else 1]
    page = show([tile(write_raster(tmp_path / "a.tif", pixels, crs="EPSG:4326", transform=transform), 0, 0, 120)])
    shot = screen(page)
    for place, colour in zip([(27, 43), (33, 43), (27, 37), (33, 37)], QUARTERS, strict=True):
        assert is_near(shot.getpixel(spot(page, *place)), colour)
    page.press("#map", "Enter")
    assert page.input_value("#caption") == "a field"


def test_a_click_on_the_map_shows_that_tile_as_text(show, found):
    page = show(found)
    assert listed(page) == list(CAPTIONS[::-1])
    assert page.locator("#key .ends span").all_text_contents() == ["0.000", "0.300"]
    page.mouse.click(*spot(page, *page.evaluate("rows[3].centre")))
    assert page.input_value("#caption") == HOSTILE
    assert "<b>scene.tif" in page.text_content("#facts")
    assert "64 × 64 pixels at 64, 64" in page.text_content("#facts")
    assert page.locator("#picture img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 64


def test_filters_choose_what_is_drawn_and_exported(show, found):
    page = show(found)
    for query, kept in {"pool*": [3, 1, 0], "pool -house": [3], '"By a, house"': [0], "POOL": [3, 0]}.items():
        page.fill("#words", query)
        assert listed(page) == [CAPTIONS[n] for n in kept]
    table = list(csv.DictReader(io.StringIO(saved(page, "#csv"))))
    assert [(row["caption"], row["longitude"][:4]) for row in table] == [(f"'{HOSTILE}", "-116"), (CAPTIONS[0], "-116")]
    page.fill("#least", "0.5")
    (feature,) = json.loads(saved(page, "#geojson"))["features"]
    assert (feature["properties"], feature["geometry"]["type"]) == (found[0], "Polygon")
    page.mouse.click(*spot(page, *page.evaluate("rows[3].centre")))
    assert page.is_hidden("#detail")


def test_a_caption_is_corrected_by_keyboard_and_saved_for_training(tmp_path, monkeypatch, show, found):
    monkeypatch.chdir(tmp_path)
    image = found[0]["image"]
    many = [tile("<b>scene.tif", n % 100, 1 + n // 100, 8, confidence=0.5, geometry=square(1, 2)) for n in range(700)]
    page = show([*found, *many], budget=0)
    page.focus("#in-view")
    for key in ("Tab", "ArrowDown", "Enter", "ArrowRight", "Tab", "Tab", "Tab", "Tab", "Control+a"):
        page.keyboard.press(key)
    page.keyboard.insert_text("three pools, blue")
    page.keyboard.press("Escape")
    assert page.text_content("#list :focus .caption") == "three pools, blue"

    (path := tmp_path / "corrections.csv").write_text(saved(page, "#corrections"))
    header, *lines = path.read_text().splitlines()
    assert (header, len(lines)) == ("image,x,y,width,height,caption,confidence", 501)
    assert lines[-1].split(",")[2] == "7"  # the sample reaches the last rows
    read = {entry.guess: entry.captions for entry in load_annotations(path, ReadOptions()).entries}
    assert read[image, (64, 0, 64, 64), found[1]["confidence"]] == ["three pools, blue"]


def test_scattered_results_are_found_by_their_pins_on_a_phone(show):
    places = square(179.9, 60), square(179.91, 60), square(-179, 60)
    page = show([tile("gone.tif", n, 0, 8, f"place {n}", geometry=place) for n, place in enumerate(places)], PHONE)
    assert page.locator(".pin").all_text_contents() == ["2", ""]
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert "gone.tif does not exist" in page.text_content("#problems")
    page.check("#in-view")
    page.click(".pin >> nth=0")
    assert listed(page) == ["place 0", "place 1"]
    page.click("#fit")
    page.click(".pin >> nth=1")
    assert page.input_value("#caption") == "place 2"


def test_topics_colour_footprints_and_filter_them(show):
    rows = [
        tile("gone.tif", n, 0, 8, word, topic=n, words=[word], probability=0.5, geometry=square(n / 100, 0))
        for n, word in enumerate(["harbor", "forest"])
    ]
    page = show(rows)
    shot = screen(page)
    harbor, forest = (shot.getpixel(spot(page, n / 100 + 0.0005, 0.0005)) for n in (0, 1))
    assert (harbor[2] > harbor[0] + 10, forest[0] > forest[2] + 10) == (True, True)  # blue, and orange
    page.get_by_label("0: harbor").uncheck()
    assert listed(page) == ["forest"]


def test_results_without_a_place_are_a_gallery(tmp_path, show):
    Image.fromarray(quartered(16)).save(photo := tmp_path / "a.png")
    page = show([{"image": photo, "caption": text, "confidence": 0.5} for text in ("a", "", "c")])
    assert page.is_hidden("#map")
    page.click("#list img >> nth=0")
    page.fill("#caption", "b")
    assert saved(page, "#corrections").splitlines() == ["image,caption,confidence", f"{photo},b,0.5", f"{photo},c,0.5"]
    page.click("#undo")
    assert (listed(page), page.is_hidden("#corrections")) == (["a", "c"], True)


def test_a_base_map_is_fetched_when_asked_for(tab, show, found):
    page, events = tab
    Image.new("RGB", (256, 256), (200, 0, 200)).save(picture := io.BytesIO(), "PNG")
    page.route("http://tiles.test/**", lambda route: route.fulfill(body=picture.getvalue(), content_type="image/png"))
    assert is_near(screen(show(found, basemap="http://tiles.test/{z}/{x}/{y}.png")).getpixel((1190, 9)), (200, 0, 200))
    assert all(url.startswith("http://tiles.test/") for url in events)
    events.clear()
