"""The page, in headless Chromium."""

import shutil

import pytest
from pycocoevalcap.cider.cider import Cider

from sdrsic.formats.dataset import read_captions
from sdrsic.runtime.files import read_json
from tests.report.study import HOSTILE, ODD_NAME


@pytest.fixture(scope="module")
def opened(browser, written, tmp_path_factory):
    """The page alone in a folder, and all that it asked for or complained of."""
    alone, page, events = tmp_path_factory.mktemp("alone") / "index.html", browser.new_page(offline=True), []
    shutil.copy(written / "report/index.html", alone)
    page.on("request", lambda request: request.url == alone.as_uri() or events.append(request.url))
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(str(event)))
    page.goto(alone.as_uri())
    return page, events


@pytest.fixture
def page(opened):
    page, events = opened
    yield page
    assert events == []
    page.reload()


def shown(page):
    """The name of each image in the gallery, with each model's caption and CIDEr."""
    read = """shots => shots.map(shot => [
        shot.querySelector('figcaption').textContent,
        [...shot.querySelectorAll('.said')].map(said => [said.children[1].textContent, +said.children[2].textContent]),
    ])"""
    return dict(page.locator(".shots .shot").evaluate_all(read))


def expected(written, run):
    references = read_captions(written / "data/tokens/ucm/test.json")
    rows = read_json(written / f"data/predictions/ucm-resnet50-{run}/test.json")
    captions = {row["file_name"]: [row["caption"]] for row in rows}
    scores = Cider().compute_score(references, captions)[1]
    return {name: [captions[name][0], round(100 * score, 1)] for name, score in zip(references, scores, strict=True)}


def test_every_section_is_drawn_with_no_other_file_and_fits_a_phone(page):
    titles = ["Scores", "Differences", "Training", "Guidance", "Topics", "Audit", "Gallery"]
    assert page.locator("h2").all_inner_texts() == titles
    assert page.evaluate("[...document.links].filter(a => !document.getElementById(a.hash.slice(1))).length") == 0
    assert page.locator(".curve").count() == 2 * 4 + 2 * 2
    widths = page.evaluate("Promise.all([...document.images].map(img => img.decode().then(() => img.naturalWidth)))")
    assert widths == [40] * (12 + 24)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_charts_have_real_text_in_the_pages_colours(page, scheme):
    def style(selector, name, part=None):
        return page.locator(selector).first.evaluate("(node, [a, b]) => getComputedStyle(node, b)[a]", [name, part])

    page.emulate_media(color_scheme=scheme)
    assert page.locator(".chart").first.locator("text").all_text_contents()[:4] == ["1", "2", "3", "epoch"]
    assert style(".chart text", "fill") == style(".note", "color")
    assert style(".chart g > path", "stroke") == style(".card", "borderColor")
    colour = style(".legend .c1", "backgroundColor", "::before")
    assert style(".curve.c1 > path", "stroke") == style(".curve.c1 use", "fill") == colour


def test_the_gallery_starts_with_the_worst_and_sorts_by_a_model_and_seed(page, written):
    nic, sdrsic = expected(written, "nic-0"), expected(written, "sdrsic-news-0")
    worst = sorted(nic, key=lambda name: nic[name][1] + sdrsic[name][1])
    assert list(shown(page).items()) == [(name, [nic[name], sdrsic[name]]) for name in worst[:24]]

    page.select_option("[name=order]", "gap")
    assert next(iter(shown(page))) == max(nic, key=lambda name: abs(nic[name][1] - sdrsic[name][1]))

    for name, label in {"order": "Best first", "model": "sdrsic", "seed": "1"}.items():
        page.select_option(f"[name={name}]", label=label)
    for _ in range(2):
        page.click("button")
    best = sorted(expected(written, "sdrsic-news-1").items(), key=lambda item: -item[1][1])
    assert [(name, models[1]) for name, models in shown(page).items()] == best
    assert page.locator("button").is_hidden()


def test_search_finds_all_its_words_among_references_and_captions_of_images_not_yet_drawn(page, written):
    references = read_captions(written / "data/tokens/ucm/test.json")
    runs = [expected(written, run) for run in ("nic-0", "sdrsic-news-0")]
    texts = {name: " ".join([*references[name], *(run[name][0] for run in runs)]) for name in references}
    wanted = {name for name, text in texts.items() if "harbor" in text and "church" in text}
    assert wanted - set(shown(page))
    page.fill("[name=search]", " Harbor  CHURCH")
    assert set(shown(page)) == wanted
    assert page.locator("[role=status]").inner_text() == f"{len(wanted)} of 70 images"
    assert set(page.locator("mark").all_inner_texts()) == {"harbor", "church"}
    page.fill("[name=search]", ".*")
    assert shown(page) == {}


def test_text_stays_text(page):
    page.select_option("[name=seed]", "1")
    page.fill("[name=search]", "alert(1) {{7*7}}")
    assert list(shown(page)) == [ODD_NAME]
    for place in (".shots li", ".said", ".sample li", ".summary", ".words", ".texts"):
        assert any(HOSTILE in text for text in page.locator(place).all_text_contents()), place
    assert (page.locator("script").count(), page.locator("[onerror], figcaption b").count()) == (2, 0)


def test_pointing_at_a_word_lights_the_cell_that_it_looked_at(page):
    shot = page.locator(".shots .shot").first
    lit = """canvas => {
        const copy = new OffscreenCanvas(2, 2).getContext('2d');
        copy.drawImage(canvas, 0, 0);
        return [...copy.getImageData(0, 0, 2, 2).data].filter((_, at) => at % 4 == 3).map(alpha => !alpha);
    }"""
    for word in (0, 1, 3):
        shot.locator(".looks").nth(word).hover()
        assert shot.locator("canvas").evaluate(lit) == [cell == word for cell in range(4)]
    shot.locator("figcaption").hover()
    assert all(shot.locator("canvas").evaluate(lit))
