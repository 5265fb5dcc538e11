import re
from pathlib import Path

from benchmarks.tables import pages, with_tables
from sdrsic.data.dataset import DatasetSettings
from sdrsic.decoding.summarizer import SummarizerSettings
from sdrsic.encoders.weights import EncoderSettings
from sdrsic.models import MODELS
from sdrsic.topics.lda import LdaSettings
from sdrsic.training.guidance import GuidanceSettings
from sdrsic.training.self_critical import TuningSettings

ROOT = Path(__file__).parents[2]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_relative_link_and_anchor_resolves(monkeypatch):
    monkeypatch.chdir(ROOT)
    linked = set()
    for page in [*pages(), Path("data/README.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), f"{page}: {link}"
            assert not anchor or anchor in anchors(target), f"{page}: {link}"
            linked.add(target.resolve())
    assert {path.resolve() for path in Path("docs").iterdir()} <= linked


def test_tables_in_the_docs_are_those_of_the_metrics(monkeypatch):
    monkeypatch.chdir(ROOT)
    for page in pages():
        assert with_tables(page.read_text()) == page.read_text(), "run `python -m benchmarks.tables`"


def test_every_setting_is_documented():
    names = re.findall(r"`([\w.]+)`", (ROOT / "docs/reference.md").read_text())
    documented = {part for name in names for part in name.split(".")}
    decoders = [kind.Settings for kind in MODELS.values()]
    others = DatasetSettings, EncoderSettings, GuidanceSettings, LdaSettings, SummarizerSettings, TuningSettings
    for settings in (*decoders, *others):
        assert set(settings.model_fields) - documented == set()
