"""Train a captioner guided by summaries, and measure how much they bear on its loss."""

from sdrsic.captioners.interface import parse_settings
from sdrsic.formats.dataset import read_captions, read_vocabulary
from sdrsic.formats.workspace import METRICS, SUMMARIES, SUMMARIZERS, TOKENS, Run
from sdrsic.guidance.loss import GuidanceSettings, common_vocabulary, guide, measure_guidance, warm_up
from sdrsic.guidance.references import random_references
from sdrsic.guidance.summaries import Summaries
from sdrsic.runtime.files import write_csv, write_json
from sdrsic.runtime.params import param
from sdrsic.summarizer.summarize import corpus_vocabulary
from sdrsic.training.train import checkpoints, load_task, own_code, train
from stages import run


def main(dataset: str, encoder: str, model: str, corpus: str, seed: str) -> None:
    this, block = Run(dataset, encoder, model, corpus, int(seed)), param("models", model)
    guidance = GuidanceSettings.parse(block.pop("guidance"), f"models.{model}.guidance")
    vocabulary = read_vocabulary(TOKENS / dataset / "vocabulary.json")
    vocabulary = common_vocabulary(vocabulary, corpus_vocabulary(SUMMARIZERS / corpus), guidance.common_vocabulary)
    summaries = SUMMARIES / f"{dataset}-{corpus}"

    task = load_task(this, parse_settings(block, f"models.{model}", code=own_code(this)), vocabulary)
    with checkpoints(this, task.captioner, guidance.model_dump(), sorted(summaries.iterdir())) as work:
        warm_up(task, guidance.warmup_epochs, this.seed, work / "warm-up.pt")
        if guidance.source == "summary":
            guided = guide(task, guidance, Summaries.load(summaries))
        else:
            guided = guide(task, guidance, random_references(read_captions(TOKENS / dataset / "train.json"), this.seed))
        train(this, task.captioner, task, work, guidance.model_dump())
        overall, by_step = measure_guidance(task, guided)
        write_json(METRICS / "guidance" / f"{this.name}.json", overall)
        write_csv(METRICS / "guidance" / f"{this.name}.csv", by_step)


if __name__ == "__main__":
    run(main, parallel=True)
