"""Training the topic-specific captioner: each caption under its LDA topic, jointly with the topic predictor."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sdrsic.decoding.topics import PLAIN, TopicCaptioner
from sdrsic.formats.dataset import Captions, read_captions
from sdrsic.formats.features import Features
from sdrsic.formats.vocabulary import Vocabulary
from sdrsic.models.topic import TopicDecoder
from sdrsic.topics.lda import Assignments, TopicModel
from sdrsic.topics.presence import best_threshold, f1, found, present
from sdrsic.training.fit import History, Turn, fit
from sdrsic.training.likelihood import CaptionTask
from sdrsic.training.run import Job, Method
from sdrsic.training.self_critical import SelfCriticalTask


def over_vocabulary(model: TopicModel, vocabulary: Vocabulary, train: Captions) -> np.ndarray:
    """Return Eq. 7's φ (K, V). LDA knows lemmas, so each one's probability is shared among its words by count."""
    counts = Counter(word for texts in train.values() for text in texts for word in text.split())
    words = [(word, model.lexicon[word]) for word in vocabulary.words if word in model.lexicon]
    totals: Counter[int] = Counter()
    for word, column in words:
        totals[column] += counts[word]
    phi = np.zeros((len(model), len(vocabulary)))
    for word, column in words:
        phi[:, vocabulary.ids[word]] = model.counts[:, column] * counts[word] / totals[column]
    return phi / np.maximum(phi.sum(1, keepdims=True), 1e-30)


@dataclass
class TopicTask:
    """This task trains each caption under its topic. In the shapes, P counts the pairs and K the topics."""

    base: CaptionTask
    captioner: TopicCaptioner
    topics: np.ndarray  # (P,) each pair's topic
    targets: np.ndarray  # (images, K) each training image's mean distribution
    val_features: Features
    val_truth: np.ndarray  # (images, K) booleans

    @classmethod
    def of(
        cls,
        base: CaptionTask,
        model: TopicModel,
        assignments: Assignments,
        train: Captions,
        val: Captions,
        features: Features,
    ) -> "TopicTask":
        """Give the decoder LDA's topics, and each pair its topic.

        ``features`` are those of all the validation images, on which the threshold is chosen.
        """
        captioner = TopicCaptioner(base.captioner, model)
        decoder = captioner.decoder
        assert isinstance(decoder, TopicDecoder)
        decoder.phi.copy_(torch.as_tensor(over_vocabulary(model, base.captioner.vocabulary, train)))
        with torch.no_grad():  # start from each topic's share, or the first steps would be spent on learning it
            decoder.predictor.bias.copy_(torch.as_tensor(assignments.images.mean(0)).logit(1e-6))
        topic_of = {
            text: topic for name in train for text, topic in zip(train[name], assignments.captions[name], strict=True)
        }
        topics = np.array([topic_of[text] for text in base.pairs.texts])
        return cls(base, captioner, topics, assignments.images, features, present(model.label_images(val), len(model)))

    @property
    def model(self) -> TopicDecoder:
        assert isinstance(self.captioner.decoder, TopicDecoder)
        return self.captioner.decoder

    def batches(self, size: int, rng: np.random.Generator) -> list[np.ndarray]:
        return self.base.batches(size, rng)

    def loss(self, rows: np.ndarray) -> Tensor:
        """Return Eq. 15 per word. It adds the cross-entropy of each pair's topics (Eq. 6) to that of its words."""
        base, images = self.base, self.base.pairs.images[rows]
        seen = self.model.see(base.view()[images])
        batch = base.read(rows, self.model.about(seen, base.send(self.topics[rows])))
        topics = self.prediction_loss(seen, images) @ base.send(base.pairs.weights[rows])
        return (topics - base.objective(batch) @ batch.weights) / batch.weights.sum()

    def prediction_loss(self, seen: Tensor, images: np.ndarray) -> Tensor:
        """Return each image's loss (B,) of Eq. 6."""
        targets = self.base.send(self.targets[images])
        return F.binary_cross_entropy_with_logits(self.model.predict(seen), targets, reduction="none").sum(1)

    def words(self, rows: np.ndarray) -> float:
        return self.base.words(rows)

    def validate(self) -> dict[str, float]:
        """Validate, and also set the threshold, which is thus kept with the weights of its epoch."""
        captioner, features = self.captioner, self.val_features
        probabilities = np.concatenate([captioner.probabilities(features[block]) for block in features.blocks()])
        self.model.threshold.fill_(best_threshold(probabilities, self.val_truth))
        return self.base.validate() | {"val_topic_f1": f1(found(probabilities, captioner.threshold), self.val_truth)}


class TopicCritic(SelfCriticalTask):
    """This task draws each sample under one of its image's topics, and scores it against that topic's captions.

    The topic predictor reads the LSTM that is being tuned, so its loss is kept.
    """

    def __init__(self, task: TopicTask, samples: int) -> None:
        found, groups = np.unique(np.column_stack([task.base.pairs.images, task.topics]), axis=0, return_inverse=True)
        super().__init__(task.base, samples, groups)
        self.task, (self.images, self.topics) = task, found.T
        self.captioner = self.captioner.searching(self.captioner.settings.model_copy(update=PLAIN))

    def embed(self, groups: np.ndarray) -> tuple[Tensor, Tensor]:
        task, images, send = self.task, self.images[groups], self.base.send
        seen = task.model.see(self.base.view()[images])
        topic_loss = task.prediction_loss(seen, images) @ send(self.weights[groups].astype(np.float32))
        return task.model.about(seen, send(self.topics[groups])), topic_loss

    def validate(self) -> dict[str, float]:
        return self.task.validate()


class ByTopic(Method):
    """This method trains a topic model, and saves its LDA model beside it."""

    def __init__(self, job: Job, lda: Path) -> None:
        super().__init__(job)
        self.lda, self.assignments = TopicModel.load(lda), Assignments.load(lda)
        self.topics, self.reads = self.lda.words, sorted(lda.iterdir())

    def fit(self, task: CaptionTask, turn: Turn) -> History:
        train, val = (read_captions(self.job.tokens / f"{split}.json") for split in ("train", "val"))
        val_features = Features(task.features.path, list(val), task.features.device)
        self.task = TopicTask.of(task, self.lda, self.assignments, train, val, val_features)
        return fit(self.task, task.captioner.settings, turn)

    def critic(self, task: CaptionTask, samples: int) -> TopicCritic:
        return TopicCritic(self.task, samples)

    def finish(self, folder: Path) -> None:
        self.lda.save(folder)
