"""The Flow head: from one state an utterance to contexts, their predictions, similarities and losses."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import GPT2PreTrainedModel
from transformers import initialization as init
from transformers.masking_utils import create_causal_mask
from transformers.models.gpt2.modeling_gpt2 import GPT2Block

try:
    from .configuration_dialoflow import FlowConfig  # type: ignore
except ImportError:
    from configuration_dialoflow import FlowConfig


def moved(device: torch.device, *tensors: Tensor | None) -> list[Any]:
    """Integer and boolean tensors on `device`, in one copy. A copy to a GPU does not wait for the work queued there."""
    away = [tensor for tensor in tensors if tensor is not None and tensor.device != device]
    if not away:
        return list(tensors)
    joined = torch.cat([tensor.flatten().to(away[0].device, torch.long) for tensor in away])
    is_upload = joined.is_cpu and device.type == "cuda"
    joined = (joined.pin_memory() if is_upload else joined).to(device, non_blocking=is_upload)
    parts = iter(joined.split([tensor.numel() for tensor in away]))
    return [
        tensor if tensor is None or tensor.device == device else next(parts).view(tensor.shape).to(tensor.dtype)
        for tensor in tensors
    ]


class Padding:
    """Turns the items of sequences that lie end to end into rows padded on the right, and back.

    Attributes:
        slots: (sequences, most items): true where there is an item.
        owners, numbers: Each item's row and column. Indexing by `slots` would make a GPU wait for their count.
    """

    def __init__(self, lengths: list[int], device: torch.device) -> None:
        self.lengths = lengths
        slots = torch.arange(max(lengths), device="cpu") < torch.tensor(lengths, device="cpu")[:, None]
        self.slots, self.owners, self.numbers = moved(device, slots, *slots.nonzero(as_tuple=True))

    def pad(self, items: Tensor) -> Tensor:
        places = self.owners.to(items.device), self.numbers.to(items.device)
        return items.new_zeros(*self.slots.shape, *items.shape[1:]).index_put_(places, items)

    def unpad(self, rows: Tensor) -> Tensor:
        return rows.to(self.owners.device)[self.owners, self.numbers]


def similarity(predicted: Tensor, real: Tensor) -> Tensor:
    """s_k = cos x min(norms) / max(norms), which is the dot product over the larger squared norm; 0 for two zeros."""
    larger = torch.maximum(predicted.square().sum(-1), real.square().sum(-1))
    return (predicted * real).sum(-1) / larger.clamp(min=1e-20)


@dataclass
class Flow:
    """The head's output, in fp32, with one row an utterance and the dialogues end to end. Losses are sums."""

    config: FlowConfig
    padding: Padding  # of each dialogue's utterances
    learned: Tensor  # true for the utterances that the flow loss covers
    before: Tensor  # C_k
    predicted: Tensor  # C'_{k+1}
    after: Tensor  # C_{k+1}
    swapped: Tensor  # One row a swap: the context after it,
    swap_turns: Tensor  # and the row of the utterance that it replaces.

    @property
    def slots(self) -> Tensor:
        return self.padding.slots

    @property
    def influences(self) -> Tensor:
        return self.after - self.before

    @property
    def predicted_influences(self) -> Tensor:
        return self.predicted - self.before

    @property
    def similarities(self) -> Tensor:
        return similarity(self.predicted_influences, self.influences)

    @cached_property
    def swap_similarities(self) -> tuple[Tensor, Tensor]:
        """For each swap, s_k of the true utterance and of the swapped one."""
        parts = (self.before, self.predicted, self.after)
        before, predicted, after = (part.index_select(0, self.swap_turns) for part in parts)
        true, false = similarity(predicted - before, torch.stack([after, self.swapped]) - before)
        return true, false

    @property
    def flow_loss(self) -> Tensor:
        # With a gradient into the target, the cheapest way down is to make all contexts alike.
        real = self.after if self.config.objective == "paper" else self.after.detach()
        return (self.predicted - real).square().mean(1).where(self.learned, 0).sum()

    @property
    def ranking_loss(self) -> Tensor:
        # The score averages s_k over many histories. A loss on the margins would leave each its own offset.
        (true, false), threshold = self.swap_similarities, self.config.ranking_threshold
        gaps = torch.cat([true - threshold, threshold - false])
        return functional.softplus(-gaps / self.config.ranking_temperature).sum()


class ContextNorm(nn.Module):
    """Standardises each dimension by running statistics, then gives the vector a mean square of 1.

    A few dimensions of GPT-2's states are a hundred times the rest, and would decide every loss and cosine alone.
    A trainer sets `deferred` and calls `update` once a step, so that the split of a batch changes nothing.
    """

    momentum = 0.3

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean, self.variance = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))
        self.updates = nn.Buffer(torch.zeros((), dtype=torch.long))
        self.deferred = False
        self.moments: Tensor | None = None

    def forward(self, states: Tensor) -> Tensor:
        standardized = (states.to(self.mean.device, torch.float32) - self.mean.float()) * (
            self.variance.float() + 1e-5
        ).rsqrt()
        return functional.rms_norm(standardized, standardized.shape[-1:], eps=1e-6)

    def reset_parameters(self) -> None:
        init.zeros_(self.mean)
        init.ones_(self.variance)
        init.zeros_(self.updates)

    @torch.no_grad()
    def observe(self, states: Tensor, counted: Tensor | None = None) -> None:
        """Add to `moments`: the count, sum and sum of squares of the states' distance from the running mean."""
        offsets = states.to(self.mean.device, torch.float32) - self.mean
        moments = torch.stack([torch.ones_like(offsets), offsets, offsets.square()])
        moments = (moments if counted is None else moments.where(counted[:, None].to(moments.device), 0)).sum(1)
        self.moments = moments if self.moments is None else self.moments + moments
        if not self.deferred:
            self.update()

    @torch.no_grad()
    def update(self) -> None:
        if self.moments is None:
            return
        (count, total, squares), self.moments = self.moments, None
        shift = total / count.clamp(min=1)
        variance = (squares / count.clamp(min=1) - shift.square()).clamp(min=0)
        # A plain average at first, so that the starting values are soon forgotten.
        rate = (1 / (self.updates + 1)).clamp(min=self.momentum) * (count > 1)
        self.mean.add_(rate * shift)
        self.variance.add_(rate * (variance - self.variance))
        self.updates.add_(count[0] > 1)


class FlowHead(GPT2PreTrainedModel):
    """Makes contexts of any backbone's states, and predicts each from those before it with causal GPT-2 blocks.

    With `own_norm=False` the owner keeps the `ContextNorm`, and passes it to each call.
    """

    config: FlowConfig
    main_input_name = "states"
    _no_split_modules = ["FlowHead"]
    _keep_in_fp32_modules_strict = ["context_norm"]

    def __init__(self, config: FlowConfig, own_norm: bool = True) -> None:
        super().__init__(config)
        width, state_size = config.n_embd, config.state_size or config.n_embd
        self.context_norm = ContextNorm(state_size) if own_norm and config.standardize_contexts else None
        self.projection = nn.Linear(state_size, width, bias=False) if state_size != width else None
        self.wpe = nn.Embedding(config.n_flow_positions, width)
        self.h = nn.ModuleList(GPT2Block(config, layer_idx=index) for index in range(config.n_flow_layer))
        self.ln_f = nn.LayerNorm(width, eps=config.layer_norm_epsilon)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, ContextNorm):
            module.reset_parameters()
        elif module is self.projection:
            init.orthogonal_(module.weight)
        elif module is self.ln_f and self.config.standardize_contexts:
            init.constant_(module.weight, 0.7)  # The best guess at a unit vector is shorter than one.
            init.zeros_(module.bias)
        else:
            super()._init_weights(module)

    def forward(
        self,
        states: Tensor,
        turn_counts: Tensor | list[int],
        swap_states: Tensor | None = None,
        swap_turns: Tensor | None = None,
        learned: Tensor | None = None,
        closed: Tensor | None = None,
        first_states: Tensor | None = None,
        context_norm: ContextNorm | None = None,
    ) -> Flow:
        """
        Args:
            states: The state at the end of each utterance: (utterances, size) with the dialogues end to end, or
                (dialogues, most utterances, size), padded on the right. `turn_counts` has each dialogue's number.
            swap_states, swap_turns: The states at the end of utterances that stand in for real ones, and the index
                of each real one, counted over the whole batch without padding.
            learned, closed: (utterances,), all true by default: those to learn from, and those that have ended.
            first_states: (dialogues, size), for C_1. It is zero without them, and where contexts are standardised.
        """
        counts = turn_counts.tolist() if isinstance(turn_counts, Tensor) else list(turn_counts)
        if (most := max(counts)) > self.config.n_flow_positions:
            raise ValueError(f"A dialogue has {most} utterances; the Flow module reads {self.config.n_flow_positions}.")
        padding = Padding(counts, states.device)
        states = padding.unpad(states) if states.ndim == 3 else states
        owners, numbers = padding.owners, padding.numbers
        if len(states) != len(owners):
            raise ValueError(f"There are {len(states)} states for {len(owners)} utterances.")
        closed = torch.ones_like(owners, dtype=torch.bool) if closed is None else closed
        learned = closed if learned is None else learned & closed
        if swap_states is None or swap_turns is None:
            swap_states, swap_turns = states[:0], owners[:0]

        norm = context_norm or self.context_norm
        if norm is not None and norm.training and torch.is_grad_enabled():
            norm.observe(states, learned)
        if norm is not None and states.requires_grad:
            # The running mean undoes a shift of all states a few steps later. These zeros carry the gradient of a
            # dialogue's mean state, so that the losses do not chase one.
            means = padding.pad(states * closed[:, None]).sum(1) / padding.pad(closed).sum(1, True).clamp(min=1)
            shift = (means - means.detach()).index_select(0, owners)
            states, swap_states = states - shift, swap_states - shift.index_select(0, swap_turns)
        after, swapped = self._contexts(torch.cat([states, swap_states]), norm).split([len(states), len(swap_states)])
        # GPT-2's first position is no `[C]`, and its state is far outside the statistics.
        first = 0.0 if norm is not None or first_states is None else self._contexts(first_states, None)[owners]
        before = torch.where(numbers[:, None] > 0, after.roll(1, 0), first)
        positions = self.wpe(numbers)
        predicted = self.ln_f(self.run_blocks(before.to(positions.dtype) + positions, padding)).float()
        return Flow(self.config, padding, learned, before, predicted, after, swapped, swap_turns)

    def _contexts(self, states: Tensor, norm: ContextNorm | None) -> Tensor:
        contexts = states.float() if norm is None else norm(states).to(states.device)
        if self.projection is None:
            return contexts
        contexts = self.projection(contexts.to(self.projection.weight.dtype)).float()
        return contexts if norm is None else functional.rms_norm(contexts, contexts.shape[-1:], eps=1e-6)

    def run_blocks(self, inputs: Tensor, padding: Padding) -> Tensor:
        hidden = padding.pad(inputs)
        mask = create_causal_mask(config=self.config, inputs_embeds=hidden, attention_mask=None, cache=None)
        for block in self.h:
            hidden = block(hidden, None, mask)
        return padding.unpad(hidden)
