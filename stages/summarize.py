"""Summarize each training image's captions, and cache the word probabilities that the loss needs."""

from sdrsic.decoding.summarizer import Summarizer
from sdrsic.formats.dataset import read_captions
from sdrsic.runtime.devices import stage_device
from sdrsic.runtime.files import write_json
from sdrsic.training.summaries import summarize_captions, summary_figures
from sdrsic.workspace.paths import METRICS, SUMMARIES, SUMMARIZERS, TOKENS
from stages import run


def main(dataset: str, corpus: str) -> None:
    captions = read_captions(TOKENS / dataset / "train.json")
    summaries = summarize_captions(Summarizer.load(SUMMARIZERS / corpus, stage_device()), captions)
    summaries.save(SUMMARIES / f"{dataset}-{corpus}")
    write_json(METRICS / "summaries" / f"{dataset}-{corpus}.json", summary_figures(summaries, captions))


if __name__ == "__main__":
    run(main)
