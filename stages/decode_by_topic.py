"""Caption the validation and test images under the topics predicted for them, and under their references' topics."""

from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.topics import TopicCaptioner, topic_predictions
from sdrsic.encoders.weights import require_origin
from sdrsic.formats.dataset import HELD_OUT, read_captions
from sdrsic.formats.features import Features
from sdrsic.runtime.devices import stage_device
from sdrsic.runtime.files import write_json
from sdrsic.topics.lda import TopicModel
from sdrsic.workspace.paths import DATASETS, MODELS, TOKENS, TOPIC_PREDICTIONS, feature_file
from stages import run


def main(dataset: str, encoder: str, name: str) -> None:
    device, lda = stage_device(), TopicModel.load(MODELS / name)
    captioner = TopicCaptioner(Captioner.load(MODELS / name, device), lda)
    for split in HELD_OUT:
        references = read_captions(TOKENS / dataset / f"{split}.json")
        features = Features(feature_file(dataset, encoder), list(references), device)
        require_origin(features, DATASETS / dataset / "images.csv", captioner.captioner.encoder)
        labels = lda.label_images(references)
        rows = topic_predictions(captioner, features, list(references), labels)
        write_json(TOPIC_PREDICTIONS / name / f"{split}.json", list(rows))
        if split == "test":
            topics = {"words": lda.words, "references": dict(zip(references, labels, strict=True))}
            write_json(TOPIC_PREDICTIONS / name / "topics.json", topics, None)


if __name__ == "__main__":
    run(main)
