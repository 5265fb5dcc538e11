"""`sdrsic explore`: its running server, and its page in Chromium."""

import io
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import requests
import uvicorn
from PIL import Image
from playwright.sync_api import expect

import sdrsic
from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.indexing.layers import Layer
from sdrsic.maps import finding, mosaic, warping
from sdrsic.maps.server import make_app
from sdrsic.maps.warping import View
from tests.indexing.conftest import stub  # noqa: F401
from tests.indexing.scenes import BLUE, GREEN, RED, write_scene
from tests.maps import scenes
from tests.maps.browsing import PHONE, download, listed, screen, spot
from tests.maps.scenes import is_near

PALE = (140, 120, 120)
expect.set_options(timeout=30_000)


@pytest.fixture
def index(stub):  # noqa: F811
    """Twelve tiles of 2020, two of them red, above the same place in 2016, when it was all green."""
    write_scene("in/town_2020.tif", [[RED, BLUE, GREEN, BLUE], [BLUE, RED, PALE, GREEN], [PALE, PALE, BLUE, GREEN]])
    write_scene("in/town_2016.tif", [[GREEN] * 4] * 3)
    sdrsic.index("in", "index")
    return finding.open_collection(Path("index"), ImagerySettings(), None, [])


@contextmanager
def running(collection):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(make_app(collection, None, "key"), log_level="error"))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def site(index):
    with running(index) as address:
        yield address


@pytest.fixture
def page(tab, site, monkeypatch):
    monkeypatch.setattr(finding, "ROUNDS", {"teach": 3, "check": 5})
    page, events = tab
    page.goto(f"{site}/?token=key")
    expect(page.locator("#count")).to_have_text("24 tiles")
    yield page
    assert [
        event for event in events if not event.startswith((site, "blob:")) and "409" not in event
    ] == []  # it calls no one else


def find(page, text):
    page.fill("#words", text)
    page.press("#words", "Enter")
    expect(page.locator("#count")).to_contain_text("Found")


def centre(index, number):
    return index.bounds[number].reshape(2, 2).mean(0).tolist()


def test_the_server_needs_its_token_its_host_and_its_origin(site):
    def status(path, **more):
        return requests.request("POST" if "json" in more else "GET", site + path, **more).status_code

    mark = {"text": "red", "id": 0, "label": True}
    for path in ("/", "/picture/0", "/imagery/picture/0/0/0"):
        assert [status(path + query) for query in ("?token=key", "", "?token=kez")] == [200, 403, 403]
    assert status("/?token=key", headers={"Host": "other.test"}) == 400
    assert status("/mark?token=key", json=mark, headers={"Origin": "http://other.test"}) == 403
    assert status("/mark", json=mark) == 403
    assert [status("/mark?token=key", json=mark | {"id": number}) for number in (-1, 24)] == [409, 409]
    assert [status(f"{path}?token=key") for path in ("/picture/24", "/index.json", "/docs")] == [409, 404, 404]
    assert not Path("index/layers").exists()


def answer(page, step, count):
    for number in range(1, count + 1):
        expect(page.locator("#position")).to_contain_text(f"{step} {number} of ")
        page.keyboard.press("y" if page.input_value("#caption") == "200 10 10" else "n")


def test_from_a_query_to_a_checked_layer(page):
    find(page, "red")
    assert listed(page) == ["200 10 10"] * 2
    page.click("text=1. Teach")
    answer(page, "Teach", 2)
    expect(page.locator("#position")).to_have_text("Teach 3 of 3 · 2 found")
    assert page.text_content("#saved") == "2 marks are saved with the index."
    assert len(Layer(sdrsic.Index("index"), "red").labels) == 2
    page.keyboard.press("u")
    expect(page.locator("#saved")).to_have_text("1 mark is saved with the index.")
    page.click("text=2. Check")
    answer(page, "Check", 5)
    expect(page.locator("#detail")).to_be_hidden()
    expect(page.locator("#trust")).to_contain_text("100% of the layer is right")
    page.reload()
    expect(page.locator("#count")).to_have_text("Found in 2 of 24 tiles")
    rows = sdrsic.read(download(page, "#gpkg"))
    assert [(row["caption"], row["geometry"]["type"]) for row in rows] == [("200 10 10", "Polygon")] * 2


def test_a_missed_tile_is_tapped_on_a_phone_and_a_failed_save_is_not_shown_as_saved(page, index):
    page.set_viewport_size(PHONE)
    find(page, "red")
    pale = next(n for n, row in enumerate(index.rows(range(24))) if row["caption"] == "140 120 120")
    page.click("#fit")
    page.mouse.click(*spot(page, *centre(index, pale)))
    expect(page.locator("#caption")).to_have_value("140 120 120")
    page.click("#yes")
    expect(page.locator("#yes")).to_have_attribute("aria-pressed", "true")
    assert Layer(sdrsic.Index("index"), "red").labels == {pale: True}
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

    page.click("#like")
    expect(page.locator("#count")).to_have_text("The 24 most alike")
    page.click("#list button >> nth=5")
    page.route("**/mark?*", lambda route: route.fulfill(status=409, json={"detail": "There is no room."}))
    page.click("#no")
    expect(page.locator("#saved")).to_have_text("Not saved. There is no room.")
    assert page.get_attribute("#no", "aria-pressed") == "false"


def test_the_date_chooses_the_imagery_and_a_correction_is_kept_for_training(page, index):
    red = next(n for n, row in enumerate(index.rows(range(24))) if row["caption"] == "200 10 10")
    assert is_near(screen(page).getpixel(spot(page, *centre(index, red))), RED)
    page.select_option("#date", "2016")
    expect(page.locator("#count")).to_have_text("12 tiles")
    assert is_near(screen(page).getpixel(spot(page, *centre(index, red))), GREEN)
    page.click("#list button >> nth=0")
    page.fill("#caption", "<b>a lawn")
    expect(page.locator("#saved")).to_have_text("1 correction is saved on disk.")
    page.reload()
    expect(page.locator("#list .caption", has_text="<b>a lawn")).to_have_count(1)
    rows = sdrsic.read(download(page, "#corrections"))
    (row,) = (row for row in rows if row["caption"] != row["model_caption"])
    assert (len(rows), row["model_caption"], "confidence" in row) == (24, "10 200 10", False)


def test_a_layer_that_is_longer_than_the_list_is_drawn_and_exported_whole(index, monkeypatch):
    monkeypatch.setattr(finding, "MOST", 3)
    index.warm_up()
    question = finding.Question(text="no red", date="2016")
    told = index.answer(question)
    assert (len(told["list"]), told["count"]) == (3, 12)
    assert index.export_answer(question, "csv").count(b"\n") == 13
    view = View.around((*index.bounds[:, :2].min(0), *index.bounds[:, 2:].max(0)), 40)
    assert np.asarray(index.layer_tile(question, view))[..., 3].all()


def test_imagery_that_is_large_is_read_coarsely_and_what_cannot_be_drawn_is_grey(index, monkeypatch):
    view = View.around((*index.bounds[:, :2].min(0), *index.bounds[:, 2:].max(0)), 16)
    monkeypatch.setattr(warping, "EXACT", 100)
    tiles = index.mosaics["picture"]
    assert [is_near(tiles.tile(view).getpixel(at), colour) for at, colour in [((1, 1), RED), ((6, 1), BLUE)]] == [
        True
    ] * 2
    assert mosaic.GREY in {colour for _, colour in tiles.tile(View.of_tile(0, 0, 0, 512)).getcolors()}
    monkeypatch.setattr(mosaic, "MOST_PIXELS", 10)
    assert tiles.tile(view).getpixel((1, 1)) == mosaic.GREY


def test_an_index_is_also_drawn_as_a_page(index):
    data = scenes.data_of(sdrsic.map("index", "map.html"))
    assert (len(data["pictures"]), [image["name"] for image in data["images"]]) == (
        24,
        ["in/town_2016.tif", "in/town_2020.tif"],
    )
    assert sum(row["tags"] == {"red": 0.9} for row in data["rows"]) == 2


def test_a_replaced_file_is_not_served(index):
    write_scene("in/town_2020.tif", [[BLUE] * 4] * 3)
    number = next(n for n, row in enumerate(index.rows(range(24))) if row["date"] == "2020")
    with pytest.raises(sdrsic.SdrsicError, match="it was replaced"):
        index.picture(number, "picture")


def test_the_command_swipes_a_table_of_changes_and_loses_no_click_when_it_is_killed(tmp_path, tab):
    page, _ = tab
    sdrsic.write(scenes.changes(tmp_path), table := tmp_path / "changes.geojson")
    command = [sys.executable, "-m", "sdrsic", "explore", table, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            link = server.stdout.readline().strip()
            assert link.startswith("http://127.0.0.1:")
            page.goto(link)
            assert listed(page) == ["new houses", "no change"]
            page.select_option("#colour", "outline")
            for share, colour in (("0", scenes.BLUE), ("100", scenes.RED)):
                page.fill("#stage .swipe input", share)
                assert is_near(screen(page).getpixel(spot(page, -116.9993, 33.9799)), colour)
            earlier = Image.open(io.BytesIO(requests.get(link.replace("/?", "/earlier/1?")).content))
            assert is_near(earlier.getpixel((99, 99)), scenes.RED)
            page.click("#list button")
            page.fill("#caption", "a new school")
            expect(page.locator("#saved")).to_have_text("1 correction is saved on disk.")
        finally:
            server.kill()
    page.fill("#caption", "a new hall")
    expect(page.locator("#saved")).to_contain_text("Not saved. The server does not answer")
    again = finding.open_collection(table, ImagerySettings(), None, [])
    assert [row["caption"] for row in again.rows([0, 1])] == ["no change", "a new school"]
