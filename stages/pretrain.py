"""Train the summarizer on a headline corpus."""

from sdrsic.decoding.summarizer import SummarizerSettings
from sdrsic.formats.curves import start_curves
from sdrsic.runtime.devices import go_on_alone, stage_device
from sdrsic.runtime.dvc import work_folder
from sdrsic.runtime.files import write_json
from sdrsic.runtime.params import param
from sdrsic.training.pretraining import find_corpus, headline_task, pretrain
from sdrsic.workspace.paths import CURVES, METRICS, RAW, SUMMARIZERS
from stages import run


def main(corpus: str) -> None:
    settings = SummarizerSettings.parse(param("summarizer"), "summarizer")
    files = [file for pair in find_corpus(RAW / corpus).values() for file in pair]
    task = headline_task(RAW / corpus, settings, stage_device())
    with work_folder(f"pretrain-{corpus}", settings, files) as work:
        scores = pretrain(task, work, start_curves(CURVES / corpus))
        go_on_alone()
        task.summarizer.save(SUMMARIZERS / corpus)
        write_json(METRICS / "summarizers" / f"{corpus}.json", scores)


if __name__ == "__main__":
    run(main, parallel=True)
