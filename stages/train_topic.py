"""Train a captioner that takes a topic, together with its topic predictor."""

from sdrsic.captioners.interface import parse_settings
from sdrsic.formats.dataset import read_captions, read_vocabulary
from sdrsic.formats.features import Features
from sdrsic.formats.workspace import MODELS, TOKENS, TOPICS, Run, feature_file
from sdrsic.runtime.params import param
from sdrsic.topical.task import TopicTask
from sdrsic.topics.model import Assignments, TopicModel
from sdrsic.training.train import checkpoints, load_task, train
from stages import run


def main(dataset: str, encoder: str, model: str, seed: str) -> None:
    this, tokens, topics = Run(dataset, encoder, model, None, int(seed)), TOKENS / dataset, TOPICS / dataset
    settings, lda = parse_settings(param("models", model), f"models.{model}"), TopicModel.load(topics)
    base = load_task(this, settings, read_vocabulary(tokens / "vocabulary.json"), lda.words)
    captions, val = read_captions(tokens / "train.json"), read_captions(tokens / "val.json")
    val_features = Features(feature_file(dataset, encoder), list(val), base.features.device)
    task = TopicTask.of(base, lda, Assignments.load(topics), captions, val, val_features)
    with checkpoints(this, base.captioner, reads=sorted(topics.iterdir())) as work:
        train(this, base.captioner, task, work)
        lda.save(MODELS / this.name)


if __name__ == "__main__":
    run(main, parallel=True)
