"""Starting from a trained model in place of random weights, with its vocabulary grown by the new captions' words."""

from pathlib import Path

import torch

from sdrsic.decoding.captioner import Captioner
from sdrsic.formats.features import About
from sdrsic.formats.model_folder import model_folder
from sdrsic.formats.vocabulary import START, Vocabulary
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
        """Its words and then the new ones. Its styles are left behind, since they tell of its own dataset."""
        old, tokens = self.captioner.vocabulary, set(self.captioner.vocabulary.tokens)
        return Vocabulary([word for index, word in enumerate(old.words) if index not in tokens] + vocabulary.words)

    @torch.no_grad()
    def give(self, captioner: Captioner, member: int) -> None:
        """Overwrite an untrained captioner with one member's weights, the features' statistics among them.

        Every start token is at first the one that this model wrote with, and a new word is as unlikely as its rarest.
        """
        base, old, new = self.captioner, self.captioner.vocabulary, captioner.vocabulary
        if _seen_by(base.encoder) != _seen_by(captioner.encoder):
            raise SdrsicError(
                f"{self.name} was trained on the features of another encoder. Give the grid the one in its model.json."
            )
        starts = {START, *new.tokens}
        read = [base.start if index in starts else old.ids.get(word, -1) for index, word in enumerate(new.words)]
        rows = torch.tensor(read, device=captioner.device)
        theirs, ours = base.members[member % len(base.members)].state_dict(), captioner.network.state_dict()
        for name, values in theirs.items():
            if name in ours and name.startswith(BY_WORD) and (len(values), len(ours[name])) == (len(old), len(new)):
                fresh = ours[name] if values.ndim > 1 else values.min().expand(len(new))
                theirs[name] = fresh.index_put((rows >= 0,), values[rows[rows >= 0]])
        try:
            captioner.network.load_state_dict(theirs)
        except RuntimeError:
            raise SdrsicError(
                f"{self.name} has another architecture or size than the model that starts from it. "
                "Give that model the `settings` of its model.json."
            ) from None


def _seen_by(encoder: About) -> object:
    networks = [(part["weights_sha256"], part.get("pooling")) for part in (encoder, *encoder.get("joined", []))]
    return networks, encoder["preprocessing"]["size"]
