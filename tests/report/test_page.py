"""The page of a workspace with several datasets, encoders and seeds, in headless Chromium."""

import csv
import io
import shutil
from functools import cache
from statistics import fmean

import pytest
from pycocoevalcap.cider.cider import Cider

from sdrsic.formats.dataset import read_captions
from sdrsic.metrics.confidence import is_right
from sdrsic.report.comparison import compare_runs
from sdrsic.report.results import find_pair
from sdrsic.report.tables import MINUS
from sdrsic.runtime.files import read_json
from sdrsic.workspace.grid import Grid
from tests.report.study import BARE, HOSTILE, LONG, ODD_NAME, PLACES, TOPICS, WIDE, topic_of

DESKTOP, PHONE, A4 = ({"width": width, "height": 700} for width in (1200, 360, 703))  # A4 within its margins
GO_TO = "to => { history.pushState(null, '', to); dispatchEvent(new Event('popstate')) }"
MODELS = {
    f"{model} ({encoder})": f"{encoder}-{model}{'-news' * (model == 'sdrsic')}"
    for encoder in WIDE["encoders"]
    for model in ("nic", "sdrsic", "topic")
} | {"theirs": "outside-theirs"}


@pytest.fixture(scope="module")
def opened(browser, wide, tmp_path_factory):
    """The page alone in a folder, and all that it asked for or complained of."""
    alone, page, events = tmp_path_factory.mktemp("alone") / "index.html", browser.new_page(offline=True), []
    shutil.copy(wide / "report/index.html", alone)
    page.on("request", lambda request: request.url.startswith(alone.as_uri()) or events.append(request.url))
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(str(event)))
    page.set_default_navigation_timeout(120_000)  # the machine may be busy
    page.set_viewport_size(DESKTOP)
    page.goto(alone.as_uri())
    return page, events, alone.as_uri()


@pytest.fixture
def page(opened):
    page, events, address = opened
    yield page
    assert events == []
    page.emulate_media(media="screen", color_scheme="light")
    page.set_viewport_size(DESKTOP)
    if page.url != address:  # quicker than loading it again
        page.evaluate(GO_TO, address)


def choose(page, dataset="ucm", **values):
    """Set the gallery's controls all at once, which is quicker than Playwright's typing and waiting."""
    script = """([dataset, values]) => {
        const form = document.querySelector(`#${dataset} form`);
        for (const name in values) form.elements[name].value = values[name];
        form.dispatchEvent(new Event('input'));
    }"""
    page.evaluate(script, [dataset, values])


def view(page, dataset="ucm"):
    """The gallery's controls, and the names of the images that it lists."""
    controls = page.locator(f"#{dataset} form").evaluate("form => [...form.elements].map(control => control.value)")
    return controls, list(shown(page, dataset))


def shown(page, dataset="ucm"):
    """The name of each image in the gallery, with each model's caption, CIDEr and confidence."""
    read = """shots => shots.map(shot => [
        shot.querySelector('figcaption').textContent,
        [...shot.querySelectorAll('.captions .said')].map(said => [...said.children].map(part => part.textContent)),
    ])"""
    found = page.locator(f"#{dataset} .shots .shot").evaluate_all(read)
    return {name: {model: parts for model, *parts in models} for name, models in found}


def table(page, name):
    """The cells of each row of one of ucm's tables, by the row's label."""
    read = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))"
    return {label: cells for label, *cells in page.locator(f"[id='ucm-{name}.table'] tr").evaluate_all(read)}


@cache
def expected(wide, run):
    """Each test image's caption and CIDEr."""
    references = read_captions(wide / "data/tokens/ucm/test.json")
    captions = {row["file_name"]: [row["caption"]] for row in read_json(wide / f"data/predictions/ucm-{run}/test.json")}
    scores = Cider().compute_score(references, captions)[1]
    return {name: (captions[name][0], round(100 * score, 1)) for name, score in zip(references, scores, strict=True)}


def judged(wide, run):
    """Each test image's confidence, and whether its caption is right."""
    references = read_captions(wide / "data/tokens/ucm/test.json")
    chances = read_json(wide / f"data/predictions/ucm-{run}/confidence.json")
    return {name: (chances[name], is_right(text, references[name])) for name, (text, _) in expected(wide, run).items()}


def test_every_section_is_drawn_with_no_other_file(page):
    titles = ["Scores", "Differences", "Confidence", "Retrieval", "Training", "Guidance", "Topics", "Audit", "Gallery"]
    second = ["Scores", "Differences", "Retrieval", "Samples", "Topics", "Audit", "Gallery"]
    assert page.locator("h2").all_inner_texts() == titles + second
    astray = "links => links.filter(link => !document.getElementById(link.hash.slice(1))).length"
    assert page.locator("article a:not([download])").evaluate_all(astray) == 0
    widths = page.evaluate("Promise.all([...document.images].map(img => img.decode().then(() => img.naturalWidth)))")
    assert widths == [40] * 2 * (12 + 24)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_charts_have_real_text_in_the_pages_colours(page, scheme):
    def style(selector, name, part=None):
        return page.locator(selector).first.evaluate("(node, [a, b]) => getComputedStyle(node, b)[a]", [name, part])

    page.emulate_media(color_scheme=scheme)
    assert page.locator("[id='ucm:training'] text").all_text_contents()[:4] == ["1", "2", "3", "epoch"]
    assert style(".chart text", "fill") == style(".note", "color")
    assert style(".chart g > path", "stroke") == style(".card", "borderColor")
    colour = style(".legend .c1", "backgroundColor", "::before")
    assert style(".curve.c1 > path", "stroke") == style(".dot.c1 use", "fill") == colour


def test_the_best_model_is_compared_with_the_runner_up(page, wide):
    summary = read_json(wide / "metrics/summary.json")["ucm"]
    scores = {(encoder, model): row["cider"] for encoder in summary for model, row in summary[encoder].items()}
    second, best = sorted(scores, key=scores.get)[-2:]
    assert "nic" not in (second[1], best[1])  # so no comparison with a baseline would do
    pair = find_pair(Grid.of(WIDE), *(f"ucm-{encoder}-{model}" for encoder, model in (second, best)))
    a, b = compare_runs(*pair, ["cider"], root=wide).scores["cider"]
    gain = "{:+.1f} ({:+.1f} to {:+.1f})".format((b - a).value, *(b - a).interval).replace("-", MINUS)
    assert page.inner_text("[id='ucm:differences'] .lead") == (
        f"{best[1]} ({best[0]}) has the best CIDEr. It leads the runner-up, {second[1]} ({second[0]}), by {gain}, "
        "which may be chance."
    )
    assert page.locator("#ucm .verdict").first.inner_text().startswith(gain)


def test_the_kept_epoch_is_stated_and_marked_even_if_another_scored_better(page):
    epochs = table(page, "epochs")
    assert (epochs["nic (vgg16)"], epochs["sdrsic (vgg16)"]) == (
        ["2 of 3", "not recorded"],
        ["3 of 3 (warm-up: 2)"] * 2,
    )
    chart = page.locator("[id='ucm:training'] .chart").nth(1)
    ticks = {text: chart.locator("text").nth(at).get_attribute("x") for at, text in enumerate("123")}
    dots = chart.locator(".dot").evaluate_all(
        "dots => dots.map(dot => [dot.textContent, dot.querySelector('use').getAttribute('x')])"
    )
    assert [(tip.strip(), x) for tip, x in dots[:3]] == [
        (f"ucm-vgg16-{run}: epoch {epoch} was kept", ticks[epoch])
        for run, epoch in {"nic-0": "2", "sdrsic-news-0": "3", "sdrsic-news-1": "3"}.items()
    ]


def test_the_warm_up_is_the_dashed_start_of_a_curve(page):
    chart = page.locator("[id='ucm:training'] figure").first
    read = """chart => [...chart.querySelectorAll('.curve')].map(curve => [
        curve.textContent.trim(),
        curve.firstElementChild.getAttribute('d').match(/[\\d.]+/g).filter((_, at) => at % 2 == 0),
        getComputedStyle(curve.firstElementChild).strokeDasharray != 'none',
    ])"""
    curves = {name: (places, dashed) for name, places, dashed in chart.evaluate(read)}
    epochs, run = curves["ucm-resnet50-nic-0"][0], "ucm-resnet50-sdrsic-news-0"
    assert (curves[f"{run}: warm-up"], curves[run]) == ((epochs[:2], True), (epochs[1:], False))
    assert chart.locator(".legend").inner_text().split() == ["nic", "sdrsic", "topic", "warm-up"]


def test_confidence_and_recall_have_their_figures_and_name_the_runs_that_lack_them(page, wide):
    pairs = sorted(judged(wide, "vgg16-nic-0").values(), reverse=True)
    bins = [[pair for pair in pairs if int(10 * pair[0]) == number] for number in range(10)]
    error = sum(abs(sum(chance - right for chance, right in inside)) for inside in bins) / len(pairs)
    figures = *map(fmean, zip(*pairs, strict=True)), fmean(right for _, right in pairs[:35]), error
    assert table(page, "confidence")["nic (vgg16)"] == [f"{100 * figure:.1f}" for figure in figures]

    charts = page.locator("[id='ucm:confidence'] .chart")
    assert [tip.strip().rpartition(" at ")[0] for tip in charts.nth(1).locator(".dot.c0").all_text_contents()] == [
        f"nic (vgg16): {100 * fmean(right for _, right in inside):.0f}% right of {len(inside)}"
        for inside in filter(None, bins)
    ]
    heights = [-float(y) for y in charts.nth(3).locator(".curve.c0 path").get_attribute("d").split()[2::3]]
    rights = [fmean(right for _, right in pairs[:count]) for count in range(70, 0, -7)]
    assert [(y - min(heights)) / (max(heights) - min(heights)) for y in heights] == pytest.approx(
        [(share - min(rights)) / (max(rights) - min(rights)) for share in rights], abs=1e-3
    )

    recall = table(page, "recall")
    assert list(recall) == ["Model", "nic (resnet50)", "nic (vgg16)"]
    assert (recall["nic (resnet50)"][1], recall["nic (vgg16)"][3]) == ("10.5 ± 0.7", "30.0")
    for section in ("confidence", "retrieval"):
        assert BARE in page.inner_text(f"[id='ucm:{section}']")
    assert "nic-1" not in page.inner_text("[id='my_farms:retrieval']")


def test_each_term_is_defined_with_its_range_and_direction(page):
    notes = dict(text.split(": ", 1) for text in page.locator("#ucm p:has(dfn)").all_inner_texts())
    for term in ("Consistency", "Topic F1", "One-recall"):
        assert "From 0 to 100, and higher is better" in notes[term]
    for term in ("Copied", "Broken", "Calibration error"):
        assert "From 0 to 100, and lower is better" in notes[term]
    assert f"From {MINUS}1 to 1, and higher is better" in notes["Coherence"]
    assert table(page, "topics")["Topic 2"][-1] == f"{MINUS}0.25"
    assert "higher is better" not in page.inner_text("#ucm header")


def test_a_table_is_saved_as_latex_and_csv(page, wide):
    def saved(kind):
        with page.expect_download() as download:
            page.click(f"[id='my_farms-scores.table'] a:text('{kind}')")
        return download.value.path().read_text(encoding="utf-8")

    assert saved("LaTeX").partition("\n")[2] in (wide / "report/tables.tex").read_text(encoding="utf-8")
    text = saved("CSV")
    assert text == (wide / "report/tables/my_farms-scores.csv").read_text(encoding="utf-8")
    rows = {row["Model"]: row for row in csv.DictReader(io.StringIO(text))}
    mean = read_json(wide / "metrics/summary.json")["my_farms"]["vgg16"]["topic"]["cider"]
    low, value, high = (float(rows["topic (vgg16)"][f"CIDEr{part}"]) for part in (" low", "", " high"))
    assert (len(rows), value, low < value < high) == (9, mean, True)


def test_cider_and_the_legends_are_in_view_on_a_phone_and_on_paper(page):
    def beyond(selector):
        """The texts of those that the page's edge cuts."""
        cut = "all => all.filter(one => one.getBoundingClientRect().right > innerWidth).map(one => one.textContent)"
        return page.locator(selector).evaluate_all(cut)

    cue = page.locator("[id='ucm-recall.table'] .cue")
    assert cue.is_hidden()
    page.set_viewport_size(PHONE)
    cue.wait_for()
    assert "ROUGE-L" in beyond("th")
    assert beyond("th:text-is('CIDEr'), .legend .key, nav a, select") == []
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    line = page.locator(f"[id='my_farms-scores.table'] tr:has-text('{LONG}')")
    edges = "line => [...line.querySelectorAll('th, td, .pinned')].map(cell => cell.getBoundingClientRect().toJSON())"
    label, first, *others = line.evaluate(edges)
    assert label["right"] <= first["left"] and first["right"] <= others[4]["left"]  # BLEU-1 shows beside CIDEr

    page.set_viewport_size(A4)
    page.emulate_media(media="print")
    assert beyond("th, td, .legend .key") == []
    choose(page, search="tennis -red", order="best", model="nic (vgg16)")
    assert page.inner_text("#ucm .printed") == (
        "Search: “tennis -red”. Order: Best first. Model: nic (vgg16). Seed: 0. Topic: Any."
    )
    assert page.is_visible("#ucm .printed")
    assert page.locator(".legend .key").first.evaluate("key => getComputedStyle(key).printColorAdjust") == "exact"


def test_the_gallery_starts_with_the_worst_and_sorts_by_a_model_and_seed(page, wide):
    runs = [expected(wide, f"{run}-0") for run in MODELS.values()]
    ciders = {name: [run[name][1] for run in runs] for name in runs[0]}
    first = shown(page)
    assert [sum(ciders[name]) for name in first] == pytest.approx(sorted(map(sum, ciders.values()))[:24])
    for name, models in first.items():
        assert [(parts[0], float(parts[1])) for parts in models.values()] == [run[name] for run in runs]

    choose(page, order="gap")
    assert next(iter(shown(page))) == max(ciders, key=lambda name: max(ciders[name]) - min(ciders[name]))
    choose(page, order="best", model="sdrsic (vgg16)", seed="1")
    best = expected(wide, "vgg16-sdrsic-news-1")
    assert list(shown(page)) == sorted(best, key=lambda name: -best[name][1])[:24]


def test_the_gallery_shows_and_sorts_by_confidence(page, wide):
    own = judged(wide, "resnet50-topic-0")
    for order, sign in {"unsure": 1, "sure": -1}.items():
        choose(page, order=order, model="topic (resnet50)")
        assert [(name, models["topic (resnet50)"][2]) for name, models in shown(page).items()] == [
            (name, f"confidence {own[name][0]:.2f}, {'right' if own[name][1] else 'wrong'}")
            for name in sorted(own, key=lambda name: sign * own[name][0])[:24]
        ]
    choose(page, model="theirs")
    assert (
        page.inner_text("#ucm [role=alert]") == "There is no confidence to go by, so the images are in order of name."
    )


def test_a_seed_that_a_model_lacks_is_said_and_no_other_run_stands_in(page):
    assert page.is_hidden("#ucm [role=alert]")
    choose(page, seed="1")
    assert page.inner_text("#ucm [role=alert]") == "theirs has no run with seed 1."
    assert {tuple(models["theirs"]) for models in shown(page).values()} == {("No run with seed 1",)}


def test_search_finds_whole_words_and_phrases_whatever_their_case_and_punctuation(page):
    for query, numbers in {
        "RED": [31],
        "scatter*": [30],
        "tennis court .": [31, 32],
        '"Tennis court"': [31],
        "“red roof beside”": [31],
        "roof, tennis-court!": [31],
        'roof -"tennis court"': [32],
        "30.png": [30],
    }.items():
        choose(page, search=query)
        assert sorted(shown(page)) == [f"{number}.png" for number in numbers], query
    page.fill("#ucm [name=search]", '"red roof beside"')
    assert set(page.locator("#ucm mark").all_inner_texts()) == {"Red roof, beside"}
    assert page.inner_text("#ucm [role=status]") == "1 of 70 images"


def test_search_reads_the_references_and_only_the_chosen_models_captions(page, wide):
    references = read_captions(wide / "data/tokens/ucm/test.json")
    captions = {title: expected(wide, f"{run}-0") for title, run in MODELS.items()}

    def having(word, *models):
        texts = {name: [*references[name], *(captions[model][name][0] for model in models)] for name in references}
        return {name for name in texts if word in " ".join(texts[name]).split()}

    model = "sdrsic (vgg16)"
    word = next(word for word in PLACES if having(word) < having(word, model) < having(word, *MODELS))
    for query, chosen, order, count in [
        (word, "", "worst", len(having(word, *MODELS))),
        (f"-{word}", model, "name", 70 - len(having(word, model))),
        ("topic0", model, "worst", 0),  # which only the topic models wrote
        (word, model, "worst", len(having(word, model))),
    ]:
        choose(page, search=query, model=chosen, order=order)
        assert page.inner_text("#ucm [role=status]").startswith(f"{count} of 70 images"), query
    assert set(shown(page)) <= having(word, model)
    assert set(page.locator("#ucm .said:has(mark) .key").all_text_contents()) == {model}


def test_back_returns_to_the_same_place_and_focus_in_the_gallery(page):
    page.dispatch_event("#ucm nav a:text('Gallery')", "click")
    page.dispatch_event("#ucm button", "click")
    link = page.locator("#ucm .shots .shot").nth(40).locator(".topic a").first
    link.focus()
    place = "[scrollY, document.activeElement.closest('.shot')?.ariaLabel, document.activeElement.text]"
    before = page.evaluate(place)
    page.keyboard.press("Enter")
    assert len(shown(page)) == 24
    page.go_back()
    assert page.evaluate(f"new Promise(requestAnimationFrame).then(() => {place})") == before


def test_the_focus_is_never_under_a_sticky_bar(page):
    page.set_viewport_size({"width": 770, "height": 700})  # the bar takes two lines
    clearance = """async () => {
        await new Promise(requestAnimationFrame).then(() => new Promise(requestAnimationFrame));
        const bar = document.querySelector('#ucm nav');
        return [...document.querySelectorAll('#ucm :is(.exports a, summary, input):not(details div *)')].map(stop => {
            scrollBy(0, stop.getBoundingClientRect().top - bar.offsetHeight + 20);
            stop.focus();
            return stop.getBoundingClientRect().top - bar.getBoundingClientRect().bottom;
        }).concat(bar.offsetHeight - 60);
    }"""
    assert min(page.evaluate(clearance)) > 0
    before = page.evaluate("scrollY")
    page.focus("#ucm nav a")
    assert page.evaluate("scrollY") == before


def test_captions_by_topic_stand_beside_their_references_and_a_topic_leads_to_its_images(page, wide):
    references = read_captions(wide / "data/tokens/ucm/test.json")
    wanted = [name for name, texts in references.items() if 2 in map(topic_of, texts)]
    choose(page, order="name", seed="1", search="harbor")
    before = view(page)
    page.click("#ucm .words a:text('Topic 2')")
    assert view(page) == (["", "name", "", "1", "2"], wanted[:24])
    assert page.inner_text("#ucm [role=status]") == f"{len(wanted)} of 70 images"
    assert 0 < page.locator("#ucm form").bounding_box()["y"] < DESKTOP["height"]

    place, name = next((at, name) for at, name in enumerate(wanted) if list(map(topic_of, references[name])) == [0, 2])
    rows = page.locator("#ucm .shots .shot").nth(place).locator(".topic")
    assert rows.evaluate_all("rows => rows.map(row => [...row.querySelectorAll('p, li')].map(p => p.textContent))") == [
        [
            f"Topic {topic} {', '.join(TOPICS[topic])}",
            reference,
            *(f"topic ({encoder}){encoder} sees topic{topic}probability {chance}" for encoder in WIDE["encoders"]),
        ]
        for topic, reference, chance in zip((0, 2), references[name], ("0.90", "0.05, not predicted"), strict=True)
    ]
    page.go_back()
    assert view(page) == before


def test_each_gallery_keeps_its_own_view_in_the_address(page):
    untouched = view(page)
    choose(page, "my_farms", search="tennis", order="best", model="nic (vgg16)")
    chosen, link = view(page, "my_farms"), page.locator("#my_farms .view").evaluate("link => link.href")
    page.dispatch_event("#ucm nav a:text('Audit')", "click")
    choose(page, "my_farms", search="scattered")
    page.go_back()
    assert (view(page, "my_farms"), view(page)) == (chosen, untouched)
    page.evaluate(GO_TO, link.replace("?", "?ucm.seed=7&"))
    assert (view(page, "my_farms"), view(page)) == (chosen, untouched)
    assert "asks for the seed “7”" in page.inner_text("#ucm [role=alert]")


def test_a_link_opens_its_view_and_back_from_another_page_keeps_the_place(browser, written):
    page = browser.new_page(offline=True, viewport=DESKTOP)  # the smaller study's page loads sooner
    page.goto(f"{(written / 'report/index.html').as_uri()}?ucm.search=forest&ucm.order=best#ucm:gallery", timeout=0)
    assert view(page)[0][:2] == ["forest", "best"]
    assert 0 < page.locator("#ucm form").bounding_box()["y"] < DESKTOP["height"]
    page.press("#ucm button", "Enter")
    chosen, top = view(page), page.evaluate("scrollY")
    assert len(chosen[1]) > 24
    page.goto("about:blank")
    page.go_back(timeout=0)
    assert view(page) == chosen
    page.wait_for_function("top => scrollY == top", arg=top)
    page.close()


def test_show_more_moves_the_focus_to_the_first_new_image(page):
    for first in (24, 48):
        page.press("#ucm button", "Enter")
        assert page.inner_text(":focus > figure") == list(shown(page))[first]
    assert (len(shown(page)), page.is_hidden("#ucm button")) == (70, True)


def test_text_stays_text(page):
    choose(page, seed="1", search="alert(1) {{7*7}}")
    assert list(shown(page)) == [ODD_NAME]
    for place in (".shots li", ".topic li", ".said", ".sample li", ".summary", ".words", ".texts"):
        assert any(HOSTILE in text for text in page.locator(f"#ucm {place}").all_text_contents()), place
    assert (page.locator("script").count(), page.locator("[onerror], figcaption b").count()) == (3, 0)


def test_pointing_at_a_word_lights_the_cell_that_it_looked_at(page):
    choose(page, search='"by the"')
    shot = page.locator(".shots .shot").first
    assert shot.locator(".looks mark").all_inner_texts() == ["by", "the"] * 4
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
