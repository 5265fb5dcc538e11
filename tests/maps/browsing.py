"""Looking at a page in the browser as its user does."""

import io

from PIL import Image

DESKTOP, PHONE = {"width": 1200, "height": 700}, {"width": 390, "height": 760}
SETTLED = """async () => {
  await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
  const tiles = [...document.querySelectorAll('.leaflet-tile')];
  return tiles.every((tile) => tile.classList.contains('leaflet-tile-loaded'));
}"""


def listed(page):
    return page.locator("#list .caption").all_text_contents()


def download(page, button):
    with page.expect_download() as started:
        page.click(button)
    return started.value.path()


def saved(page, button):
    return download(page, button).read_text()


def spot(page, longitude, latitude):
    """Return where a place is on the screen."""
    point = page.evaluate("place => atlas.map.latLngToContainerPoint(place)", [latitude, longitude])
    box = page.locator("#map").bounding_box()
    return round(box["x"] + point["x"]), round(box["y"] + point["y"])


def screen(page):
    """Return a screenshot, once the map is drawn."""
    assert any(page.evaluate(SETTLED) for _ in range(2000))
    return Image.open(io.BytesIO(page.screenshot(type="jpeg", quality=95, caret="initial")))
