"""The page, in headless Chromium."""

import csv
import io
import json

import pytest
from PIL import Image
from rasterio import Affine

import sdrsic
from sdrsic.results.reading import ImageFinder
from tests.maps.browsing import PHONE, listed, saved, screen, spot
from tests.maps.scenes import BLUE, GREEN, QUARTERS, RED, changes, is_near, plain, quartered, square, tile, write_raster

HOSTILE = '=</script><img src=x onerror=alert(1)>, "pool"'
CAPTIONS = "a pool by a house", "two pools", "a whirlpool", HOSTILE


@pytest.fixture
def show(tab, tmp_path):
    page, events = tab
    page.context.set_offline(True)

    def open_map(rows, size=None, **options):
        if size:
            page.set_viewport_size(size)
        page.goto(sdrsic.map(rows, tmp_path / "map.html", **options).as_uri())
        return page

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
    assert len(feature["properties"].pop("content")) == 16
    assert (feature["properties"], feature["geometry"]["type"]) == (found[0] | {"image": "<b>scene.tif"}, "Polygon")
    page.mouse.click(*spot(page, *page.evaluate("rows[3].centre")))
    assert page.is_hidden("#detail")


def test_corrections_are_made_by_keyboard_and_find_their_images_from_anywhere(tmp_path, monkeypatch, show, found):
    image = found[0]["image"]
    many = [tile(image, n % 100, 1 + n // 100, 8, confidence=0.5, geometry=square(1, 2)) for n in range(700)]
    page = show([*found, *many], budget=0)
    page.focus("#in-view")
    for key in ("Tab", "ArrowDown", "Enter", "ArrowRight", "Tab", "Tab", "Tab", "Tab", "Control+a"):
        page.keyboard.press(key)
    page.keyboard.insert_text("three pools, blue")
    page.keyboard.press("Escape")
    assert page.text_content("#list :focus .caption") == "three pools, blue"

    (downloads := tmp_path / "home/Downloads").mkdir(parents=True)
    write_raster(downloads / "<b>scene.tif", quartered(64))  # another file of that name
    monkeypatch.chdir(downloads)
    (path := downloads / "corrections.csv").write_text(saved(page, "#corrections"))
    rows = sdrsic.read(path)
    assert (len(rows), rows[-1]["y"]) == (501, 7)  # the sample reaches the last rows
    (row,) = (row for row in rows if row["caption"] != row["model_caption"])
    assert (row["x"], row["caption"], row["model_caption"]) == (64, "three pools, blue", "two pools")
    assert ImageFinder(path).find(row) == image


def correct(page, number, caption):
    page.click(f"#list button >> nth={number}")
    page.fill("#caption", caption)
    page.keyboard.press("Escape")


def test_corrections_outlast_the_page(show, found):
    correct(page := show(found), 1, "first")
    page.reload()
    correct(page, 2, "second")
    show(found)  # which writes the page anew
    assert page.text_content("#saved") == "2 corrections are kept in this browser."
    assert [row["caption"] for row in csv.DictReader(io.StringIO(saved(page, "#corrections")))][1:3] == [
        "second",
        "first",
    ]
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full'); }; }")
    correct(page, 0, "third")
    assert page.text_content("#saved").startswith("Not saved. This browser cannot keep")


def test_a_corrected_caption_is_not_doubtful_and_doubtful_ones_are_not_trained_on(show, found):
    correct(page := show(found), 0, "a house")
    page.fill("#least", "0.5")
    assert listed(page) == ["a house", "two pools", "a pool by a house"]
    assert page.locator("#list .tag").all_text_contents() == ["corrected"]
    for button in ("#csv", "#corrections"):
        table = csv.DictReader(io.StringIO(saved(page, button)))
        assert {row["caption"]: row["confidence"][:3] for row in table} == {
            "a house": "",
            "two pools": "0.6",
            "a pool by a house": "0.8",
        }


def test_the_date_that_is_filtered_for_is_the_one_that_is_drawn(tmp_path, show):
    years = {"2016-05-01": RED, "2018-05-01": GREEN, "2020-05-01": BLUE}
    rows = [
        tile(write_raster(tmp_path / f"{date}.tif", plain(colour, 64)), x, y, 2, date, date=date, confidence=n / 4)
        for n, (date, colour) in enumerate(years.items())
        for x, y in [(0, 0), (30, 30), (62, 62)]
    ]
    page = show(rows)
    page.select_option("#colour", "outline")
    west, north = page.evaluate("rows[1].centre")
    for choose in (lambda date: page.select_option("#date", date), lambda date: page.fill("#words", date)):
        for date, colour in years.items():
            choose(date)
            shot = screen(page)
            assert all(is_near(shot.getpixel(spot(page, west + by, north)), colour) for by in (0, 1e-4))
        page.select_option("#date", "")


def test_imagery_is_drawn_on_both_sides_of_180_and_the_poles_are_told_of(tmp_path, show):
    def scene(name, west, north):
        return write_raster(
            tmp_path / name, plain(RED, 16), crs="EPSG:4326", transform=Affine(0.25, 0, west, 0, -0.25, north)
        )

    page = show(
        [tile(scene(*place), 0, 0, 16) for place in [("sydney", 150, -30), ("la", -120, 36), ("pole", 170, 90)]]
    )
    page.select_option("#colour", "outline")
    for place in [(152, -32), (242, 34)]:
        longitude = place[0] + 360 * round((page.evaluate("MIDDLE") - place[0]) / 360)
        page.evaluate("place => void atlas.map.setView(place, 5, {animate: false})", [place[1], longitude])
        assert is_near(screen(page).getpixel(spot(page, longitude, place[1])), RED)
    assert "ends at 85° north and south, and cannot show all of 1 result" in page.text_content("#problems")
    assert page.locator("#list .tag").all_text_contents() == ["not on the map"]


def test_opening_a_result_leaves_the_list_of_those_in_view(show):
    page = show([tile("gone.tif", n, 0, 8, f"place {n}", geometry=square(n, 0)) for n in range(3)])
    page.check("#in-view")
    page.click("#list button >> nth=1")
    assert page.evaluate("atlas.map.getZoom()") > 15
    assert (len(listed(page)), len(saved(page, "#csv").splitlines())) == (3, 4)


@pytest.mark.parametrize("size", [PHONE, {"width": 1024, "height": 700}])
def test_a_small_screen_shows_the_whole_caption_and_the_save_button(show, found, size):
    page = show(found, size)
    page.click("#list button >> nth=0")
    page.fill("#caption", "many green trees and some houses stand beside a wide road " * 3)
    assert page.locator("#caption").evaluate("box => box.scrollHeight <= box.clientHeight")
    box = page.locator("#corrections").bounding_box()
    corners = [[box["x"] + 5, box["y"] + 5], [box["x"] + box["width"] - 5, box["y"] + box["height"] - 5]]
    assert (
        page.evaluate("corners => corners.map((at) => document.elementFromPoint(...at)?.id)", corners)
        == ["corrections"] * 2
    )


def test_tags_and_probability_filter_and_colour_and_the_users_columns_are_exported(show):
    rows = [
        tile("a.tif", n, 0, 8, str(n), tags=tags, probability=n / 2, owner=f"={n}", geometry=square(n / 100, 0))
        for n, tags in enumerate([{"trees": 0.9}, {"trees": 0.2, "road": 0.7}, {"trees": 0.6}])
    ]
    page = show(rows)
    page.select_option("#colour", "tag road")
    assert page.evaluate("rows.map(scheme().colour)") == ["rgb(91,42,157)", "rgb(249,156,52)", "rgb(91,42,157)"]
    page.select_option("#tag", "trees")
    assert listed(page) == ["2", "0"]
    page.fill("#least-probability", "0.5")
    (row,) = csv.DictReader(io.StringIO(saved(page, "#csv")))
    assert (row["tags"], row["owner"]) == ("trees 0.60", "'=2")


def test_two_dates_on_different_grids_are_swiped(tmp_path, show):
    page = show(changes(tmp_path))
    assert listed(page) == ["new houses", "no change"]
    page.fill("#least-change", "0.5")
    assert listed(page) == ["new houses"]
    page.select_option("#colour", "outline")
    for share, colour in (("0", BLUE), ("100", RED)):
        page.fill("#stage .swipe input", share)
        assert is_near(screen(page).getpixel(spot(page, -116.9993, 33.9799)), colour)
    page.click("#list button")
    page.wait_for_function("() => [...document.querySelectorAll('#picture img')].every((image) => image.naturalWidth)")
    box, shot = page.locator("#picture").bounding_box(), screen(page)
    left, right = (shot.getpixel((box["x"] + share * box["width"], box["y"] + 99)) for share in (0.25, 0.75))
    assert (is_near(left, RED), is_near(right, BLUE)) == (True, True)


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
    header, *lines = (line.rpartition(",")[0] for line in saved(page, "#corrections").splitlines())
    assert (header, lines) == ("image,caption,confidence,model_caption", ["a.png,b,,a", "a.png,c,0.5,c"])
    page.click("#undo")
    assert (listed(page), page.is_hidden("#corrections")) == (["a", "c"], True)


def test_a_spot_is_drawn_on_its_part_of_a_wide_picture(tmp_path, show):
    Image.new("RGB", (80, 20)).save(photo := tmp_path / "a.png")
    page = show([{"image": photo, "caption": "a", "probability": 0.9, "spot": "0.5 0 1 0.5"}])
    page.click("#list button")
    frame, box = (page.locator(part).bounding_box() for part in ("#picture", "#picture path[d]"))
    assert (box["y"] - frame["y"], box["height"]) == pytest.approx([frame["width"] * n / 8 for n in (3, 1)], abs=9)


def test_arrows_move_by_rows_in_the_gallery(show):
    page = show([{"image": "gone.png", "caption": str(n)} for n in range(9)], {"width": 700, "height": 700})
    page.focus("#list button >> nth=0")
    for key, reached in (("ArrowDown", "3"), ("ArrowRight", "4"), ("ArrowUp", "1")):
        page.keyboard.press(key)
        assert page.text_content("#list :focus .caption") == reached


def test_a_base_map_is_fetched_when_asked_for(tab, show, found):
    page, events = tab
    Image.new("RGB", (256, 256), (200, 0, 200)).save(picture := io.BytesIO(), "PNG")
    page.route("http://tiles.test/**", lambda route: route.fulfill(body=picture.getvalue(), content_type="image/png"))
    assert is_near(screen(show(found, basemap="http://tiles.test/{z}/{x}/{y}.png")).getpixel((1190, 9)), (200, 0, 200))
    assert all(url.startswith("http://tiles.test/") for url in events)
    events.clear()
