"""Train a captioner guided by summaries, and measure how much they bear on its loss."""

from sdrsic.training.guidance import Guided
from sdrsic.training.run import train_run
from sdrsic.workspace.grid import Run
from sdrsic.workspace.paths import METRICS, SUMMARIES, SUMMARIZERS
from stages import run
from stages._training import job_of


def main(dataset: str, encoder: str, model: str, corpus: str, seed: str) -> None:
    job = job_of(Run(dataset, encoder, model, corpus, int(seed)))
    figures = METRICS / "guidance" / f"{job.name}.json"
    train_run(Guided(job, SUMMARIES / f"{dataset}-{corpus}", SUMMARIZERS / corpus, figures))


if __name__ == "__main__":
    run(main, parallel=True)
