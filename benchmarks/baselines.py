"""The plain way to do each job, as captioning repositories usually do it.

They use the product's weights, so the tests can hold each fast path to its baseline's result.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import h5py
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms

from sdrsic.formats.vocabulary import END, PAD, START, UNKNOWN
from sdrsic.models.layers import State
from sdrsic.models.nic import Nic
from sdrsic.models.summarizer import PointerGenerator


def cell_of(lstm: nn.LSTM) -> Callable[[Tensor, State | None], State]:
    """Return an ``nn.LSTMCell`` that shares the LSTM's weights."""
    cell = nn.LSTMCell(lstm.input_size, lstm.hidden_size, device="meta")
    for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
        setattr(cell, name, lstm.get_parameter(f"{name}_l0"))
    return cell


def stepped_loss(nic: Nic, features: Tensor, captions: Tensor) -> Tensor:
    """Return the loss of padded captions (B, T), from an LSTM cell that is stepped in Python."""
    cell, images = cell_of(nic.lstm), nic.embed(features)
    context = [images] if nic.every_step else []
    state = cell(torch.cat([images, *context], 1), None)
    logits = []
    for words in nic.embedding(F.pad(captions[:, :-1], (1, 0), value=START)).unbind(1):
        state = cell(torch.cat([words, *context], 1), state)
        logits.append(nic.output(F.dropout(state[0], nic.dropout.p, nic.training)))
    return F.cross_entropy(torch.stack(logits, 1).flatten(0, 1), captions.flatten(), ignore_index=PAD)


@torch.no_grad()
def search_one(nic: Nic, features: Tensor, beam: int, max_length: int) -> list[int]:
    """Run a beam search on one image's features (1, D), until no hypothesis can beat the best finished one."""
    cell, device = cell_of(nic.lstm), features.device
    state = cell(nic.embed(features), None)
    words, scores = torch.full((1, 1), START, device=device), torch.zeros(1, device=device)
    best: list[int] = []
    best_score = -np.inf
    for _ in range(max_length):
        state = cell(nic.embedding(words[:, -1]), state)
        log_probs = nic.output(state[0]).log_softmax(1)
        log_probs[:, [PAD, START, UNKNOWN]] = -torch.inf
        if words.shape[1] == 1:
            log_probs[:, END] = -torch.inf
        scores, flat = (scores[:, None] + log_probs).flatten().topk(beam)
        parents, chosen = flat // log_probs.shape[1], flat % log_probs.shape[1]
        words, live = torch.cat([words[parents], chosen[:, None]], 1), chosen != END
        for caption, score in zip(words[~live].tolist(), scores[~live].tolist(), strict=True):
            if score > best_score:
                best, best_score = caption[1:-1], score
        words, scores, state = words[live], scores[live], (state[0][parents[live]], state[1][parents[live]])
        if not len(scores) or scores[0] <= best_score:
            break
    return best if best_score > -np.inf else words[0, 1:].tolist()


@torch.no_grad()
def extract_singly(network: nn.Module, paths: Sequence[Path], size: int, out: Path) -> None:
    """Extract features with torchvision's network as it comes, one image at a time."""
    normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    prepare = transforms.Compose([transforms.Resize((size, size)), transforms.ToTensor(), normalize])
    device = next(network.parameters()).device
    with h5py.File(out, "w") as file:
        for row, path in enumerate(paths):
            features = network(prepare(Image.open(path).convert("RGB"))[None].to(device))[0].cpu().numpy()
            file.require_dataset("features", (len(paths), len(features)), np.float32)[row] = features


def dense_summarizer_loss(model: PointerGenerator, sources: Tensor, targets: Tensor) -> Tensor:
    """Return a pointer-generator's loss by building its distribution over the extended vocabulary at every step."""
    device, size = model.energy.device, model.words
    unknown = [{word: size + n for n, word in enumerate(set(row[row >= size].tolist()))} for row in sources]
    source, target = (
        torch.tensor(
            [
                [w if w < size else own.get(w, UNKNOWN) for w in row]
                for row, own in zip(ids.tolist(), unknown, strict=True)
            ],
            device=device,
        )
        for ids in (sources, targets)
    )
    memory, cell = model.encode(sources), cell_of(model.decoder)
    state, coverage = memory.state, torch.zeros(sources.shape, device=device)
    previous = F.pad(target[:, :-1], (1, 0), value=START)
    embedded, losses = model.embedding(previous.masked_fill(previous >= size, UNKNOWN)), []
    for inputs, wanted in zip(embedded.unbind(1), target.unbind(1), strict=True):
        state = cell(inputs, state)
        features = memory.keys + model.query(state[0])[:, None]
        if model.use_coverage:
            features = features + coverage[:, :, None] * model.coverage
        attention = ((features / 2).tanh() @ model.energy).masked_fill(sources == PAD, -torch.inf).softmax(1)
        blended, gate = model.read_out((attention[:, None] @ memory.values)[:, 0], state[0], inputs)
        generate = gate.sigmoid()[:, None]
        words = model.softmax(blended) if model.softmax.tails else model.softmax.head(blended).softmax(1)
        probs = F.pad(generate * words, (0, max(map(len, unknown)))).scatter_add(1, source, (1 - generate) * attention)
        overlap = torch.minimum(attention, coverage).sum(1) * model.use_coverage
        losses.append(overlap - probs.gather(1, wanted[:, None])[:, 0].clamp_min(1e-30).log())
        coverage = coverage + attention
    return torch.stack(losses, 1)[target != PAD].mean()
