"""Starting from a trained model in place of random weights, with its vocabulary grown by the new captions' words."""

from pathlib import Path

import torch

from sdrsic.decoding.captioner import Captioner
from sdrsic.formats.features import EncoderInfo
from sdrsic.formats.model_folder import model_folder
from sdrsic.formats.vocabulary import Vocabulary
from sdrsic.models import MODELS
from sdrsic.models.layers import copy_grown
from sdrsic.runtime.errors import SdrsicError


def require_startable(captioner: Captioner, name: str | Path) -> None:
    plain = [kind for kind, model in MODELS.items() if model.family == "plain"]
    if (kind := captioner.settings.architecture) not in plain:
        raise SdrsicError(f"{name} is a `{kind}`, and training can start only from one of {', '.join(plain)}.")


class Start:
    """The trained model that a warm start takes its weights and words from."""

    def __init__(self, name: str | Path, device: torch.device) -> None:
        self.name, self.captioner = name, Captioner.load(model_folder(name), device)
        require_startable(self.captioner, name)

    def grown(self, vocabulary: Vocabulary) -> Vocabulary:
        return self.captioner.vocabulary.extended(vocabulary.words)

    def give(self, captioner: Captioner, member: int) -> None:
        """Overwrite an untrained captioner with one member's weights, the features' statistics among them."""
        if _seen_by(self.captioner.encoder) != _seen_by(captioner.encoder):
            raise SdrsicError(
                f"{self.name} was trained on the features of another encoder. Give the grid the one in its model.json."
            )
        members = self.captioner.members
        try:
            copy_grown(members[member % len(members)], captioner.network)
        except (RuntimeError, KeyError):
            raise SdrsicError(
                f"{self.name} has another architecture or size than the model that starts from it. "
                "Give that model the `settings` of its model.json."
            ) from None


def _seen_by(encoder: EncoderInfo) -> object:
    networks = [
        (part["weights_sha256"], part.get("pooling"), part.get("cells"))
        for part in (encoder, *encoder.get("joined", []))
    ]
    return networks, encoder["preprocessing"]["size"]
