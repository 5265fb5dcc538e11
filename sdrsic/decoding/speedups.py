"""Layers that give the models' results with less work on a CPU. A GPU keeps the plain ones, and so cuDNN's kernels.

Half of an LSTM's arithmetic is the product of its inputs with ``weight_ih``. A batch of captions has many words but
few distinct ones, so that product is taken once per distinct word and then looked up. What remains is the recurrence,
which skips the padding, and whose hand-written backward pass takes the weight's gradient in one large product.
"""

from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sdrsic.models.layers import PAD, State, WordLSTM

LEVELS = 1 << 16  # of a random draw for dropout

Module = TypeVar("Module", bound=nn.Module)


def accelerated(network: Module, device: torch.device) -> Module:
    """Move a network to the device, and swap in the faster layers there. Its weights keep their names."""
    faster: dict[type, type] = {WordLSTM: FastLSTM, nn.Dropout: FastDropout} if device.type == "cpu" else {}
    for module in network.modules():
        module.__class__ = faster.get(type(module), type(module))
    return network.to(device)


class FastDropout(nn.Dropout):
    """Torch's masks take a twentieth of a training step. This cuts each 64-bit random number into four draws."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 1:
            return super().forward(input)
        bits = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(1 << 63), None)
        draws = bits.view(torch.int16)[: input.numel()].view(input.shape)
        dropped = int(self.p * LEVELS)
        return input * (draws >= dropped - LEVELS // 2).to(input.dtype).mul_(LEVELS / (LEVELS - dropped))


class FastLSTM(WordLSTM):
    """In its state, a context is held as what it adds to the gates (B, 4H)."""

    def begin(self, first: Tensor, *context: Tensor) -> State:
        weight = self.get_parameter("weight_ih_l0")
        added = [F.linear(part, weight[:, first.shape[1] :]) for part in context]
        enter, _, candidate, leave = sum(added, self._gates(first)).chunk(4, 1)
        cell = enter.sigmoid() * candidate.tanh()
        return leave.sigmoid() * cell.tanh(), cell, *added

    def step(self, table: Tensor, words: Tensor, state: State) -> State:
        """Return the state after one more word. This takes no gradients."""
        hidden, cell, *added = state
        gates = sum(added, self._word_gates(table, words)).addmm_(hidden, self.get_parameter("weight_hh_l0").T)
        enter, forget, candidate, leave = _activate_(gates)
        cell = (enter * candidate).addcmul_(forget, cell)
        return _tanh(cell).mul_(leave), cell, *added

    def read(self, table: Tensor, words: Tensor, state: State = ()) -> tuple[Tensor, State]:
        """The N words go step by step, the longest text first within a step, as in torch's ``PackedSequence``."""
        real = words != PAD
        order = real.sum(1).argsort(descending=True, stable=True)
        steps, ranks = real[order].T.nonzero().T
        texts = order[ranks]
        gates = self._word_gates(table, words[texts, steps])  # (N, 4H)
        for added in state[2:]:
            gates += added.index_select(0, texts)
        first = [part.index_select(0, order) for part in state[:2]] if state else (None, None)
        outputs, *last = _Recurrence.apply(gates, self.weight_hh_l0, *first, steps.bincount().tolist())
        places = torch.zeros_like(words).index_put_((texts, steps), torch.arange(len(texts)))
        padded = outputs.index_select(0, places.flatten()).unflatten(0, words.shape)
        return padded, tuple(part.index_select(0, order.argsort()) for part in last)

    def _word_gates(self, table: Tensor, words: Tensor) -> Tensor:
        distinct, rows = words.unique(return_inverse=True)
        return self._gates(F.embedding(distinct, table)).index_select(0, rows)

    def _gates(self, inputs: Tensor) -> Tensor:
        """Return what the leading input columns, and the biases, add to the gates: (·, 4H)."""
        weight, bias_ih, bias_hh = (self.get_parameter(f"{name}_l0") for name in ("weight_ih", "bias_ih", "bias_hh"))
        return F.linear(inputs, weight[:, : inputs.shape[1]], bias_ih + bias_hh)


def _tanh(x: Tensor, out: Tensor | None = None) -> Tensor:
    """tanh x = 2 sigmoid(2x) - 1, and torch's sigmoid is three times as fast as its tanh on a CPU."""
    return torch.mul(x, 2, out=out).sigmoid_().mul_(2).sub_(1)


def _activate_(gates: Tensor) -> tuple[Tensor, ...]:
    """Apply the four gates' activations in place (Eq. 3 of SD-RSIC), with one sigmoid over all of them."""
    parts = gates.chunk(4, 1)
    parts[2].mul_(2)
    gates.sigmoid_()
    parts[2].mul_(2).sub_(1)
    return parts


def _complement_(gate: Tensor, scaled: Tensor) -> None:
    """Overwrite a sigmoid's output y with the gradient at its input, from ``scaled``, y times that at its output."""
    torch.addcmul(scaled, scaled, gate, value=-1, out=gate)


class _Recurrence(torch.autograd.Function):
    """From projected inputs (N, 4H), which it overwrites, to outputs (N, H) and the last states."""

    @staticmethod
    def forward(
        ctx: Any, gates: Tensor, weight: Tensor, hidden: Tensor | None, cell: Tensor | None, sizes: list[int]
    ) -> tuple[Tensor, Tensor, Tensor]:
        gates = gates.detach()
        outputs, cells, squashed = (gates.new_empty(len(gates), weight.shape[1]) for _ in range(3))
        last_hidden, last_cell = (gates.new_empty(sizes[0], weight.shape[1]) for _ in range(2))
        ctx.save_for_backward(weight, hidden, cell, gates, outputs, cells, squashed)
        ctx.sizes = sizes
        steps = zip(sizes, [*sizes[1:], 0], *(x.split(sizes) for x in (gates, outputs, cells, squashed)), strict=True)
        for size, going_on, gate, output, new_cell, new_squashed in steps:
            if hidden is not None:
                gate.addmm_(hidden[:size], weight.T)
            enter, forget, candidate, leave = _activate_(gate)
            torch.mul(enter, candidate, out=new_cell)
            if cell is not None:
                new_cell.addcmul_(forget, cell[:size])
            hidden, cell = torch.mul(leave, _tanh(new_cell, out=new_squashed), out=output), new_cell
            if going_on < size:
                last_hidden[going_on:size], last_cell[going_on:size] = hidden[going_on:], cell[going_on:]
        return outputs, last_hidden, last_cell

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_outputs: Tensor, d_hidden: Tensor, d_cell: Tensor) -> tuple[Tensor | None, ...]:
        weight, first_hidden, first_cell, *saved = ctx.saved_tensors
        sizes = ctx.sizes
        gates, outputs, cells, squashed = (x.split(sizes) for x in saved)
        hiddens_before, cells_before = (first_hidden, *outputs[:-1]), (first_cell, *cells[:-1])
        d_gates = saved[0]  # each gate gives way to its gradient, which keeps the work in the cache
        d_hidden, d_cell = d_hidden.clone(), d_cell.clone()  # row b waits, untouched, until its sequence's last step
        steps = zip(sizes, gates, squashed, cells_before, d_outputs.split(sizes), strict=True)
        for size, gate, tanh_cell, cell_before, d_output in reversed(list(steps)):
            enter, forget, candidate, leave = gate.chunk(4, 1)
            dh = d_hidden[:size].add_(d_output)
            d_squashed = dh * leave
            scaled = d_squashed * tanh_cell
            dc = d_cell[:size].add_(d_squashed).addcmul_(scaled, tanh_cell, value=-1)
            _complement_(leave, scaled)
            d_candidate = dc * enter
            scaled = d_candidate * candidate
            _complement_(enter, scaled)
            torch.addcmul(d_candidate, scaled, candidate, value=-1, out=candidate)
            if cell_before is None:
                forget.zero_()
                break
            _complement_(forget, dc.mul_(forget) * cell_before[:size])
            torch.mm(gate, weight, out=dh)

        fed = [hidden[:size] for hidden, size in zip(hiddens_before, sizes, strict=True) if hidden is not None]
        inputs = torch.cat(fed) if fed else saved[1][:0]
        d_weight = d_gates[len(d_gates) - len(inputs) :].T @ inputs
        if first_hidden is None:
            return d_gates, d_weight, None, None, None
        return d_gates, d_weight, d_hidden, d_cell, None
