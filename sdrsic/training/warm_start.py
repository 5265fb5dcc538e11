"""Starting from a trained model in place of random weights, with its vocabulary grown by the new captions' words."""

from pathlib import Path

import torch
from torch import nn

from sdrsic.decoding.captioner import Captioner
from sdrsic.formats.features import About
from sdrsic.formats.model_folder import model_folder
from sdrsic.formats.vocabulary import Vocabulary
from sdrsic.models import MODELS
from sdrsic.runtime.errors import SdrsicError

BY_WORD = ("embedding.", "output.")  # the layers whose tensors may have a row for each word


def require_startable(captioner: Captioner, name: str | Path) -> None:
    plain = [kind for kind, model in MODELS.items() if model.family == "plain"]
    if (kind := captioner.settings.architecture) not in plain:
        raise SdrsicError(f"{name} is a `{kind}`, and training can start only from one of {', '.join(plain)}.")


class Start:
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
        self.copy(members[member % len(members)], captioner.network, captioner.vocabulary)

    def copy(self, source: nn.Module, target: nn.Module, vocabulary: Vocabulary) -> None:
        """A new word keeps its random vectors, and is as unlikely as the rarest old one."""
        theirs, ours, sizes = (
            source.state_dict(),
            target.state_dict(),
            (len(self.captioner.vocabulary), len(vocabulary)),
        )
        try:
            for name, values in theirs.items():
                if name.startswith(BY_WORD) and (len(values), len(ours[name])) == sizes:
                    fresh = ours[name] if values.ndim > 1 else values.min().expand(len(vocabulary))
                    theirs[name] = torch.cat([values, fresh[len(values) :]])
            target.load_state_dict(theirs)
        except (RuntimeError, KeyError):
            raise SdrsicError(
                f"{self.name} has another architecture or size than the model that starts from it. "
                "Give that model the `settings` of its model.json."
            ) from None


def _seen_by(encoder: About) -> object:
    networks = [(part["weights_sha256"], part.get("pooling")) for part in (encoder, *encoder.get("joined", []))]
    return networks, encoder["preprocessing"]["size"]
