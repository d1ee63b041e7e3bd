"""The keys and values of one call of `generate`."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from transformers import Cache
from transformers.models.gpt2.modeling_gpt2 import GPT2Attention

from dialoflow.models.packed_attention import PackedAttention
from modeling_dialoflow import Dialogues

# Dropping rows copies the rest, so it waits until this share of them is finished.
_FINISHED_SHARE = 0.25
HIDDEN = -6e4  # Added to a score. It fits fp16, and is finite, as padding sees no key at all.


class SharedPromptCache(Cache):
    """Keys and values that are preallocated, and copied only when finished prompts leave.

    The beams or samples of a prompt share one row: the prompt, then one slot a copy for each step. A mask says which
    slots are a copy's ancestors, so reordering beams reorders that mask alone.

    Attributes:
        prompts: The prompts that still have a row.
        mask: (prompts, 1, copies, slots so far), to be added to the scores of this step.
        bound_step: Where an engine keeps a function that knows the addresses of the `buffers`.
    """

    def __init__(self, copies: int, max_new_tokens: int) -> None:
        super().__init__(layers=[])
        self.copies = copies
        self.max_new_tokens = max_new_tokens
        self.steps = 0
        self._prompt_length = 0
        self.buffers: list[Tensor] = []
        self.bound_step: Callable[[Tensor, Tensor], Tensor] | None = None

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self._prompt_length + self.steps

    def start(self, prompts: Dialogues) -> None:
        self.present = prompts.present
        self._prompt_attention = PackedAttention(prompts.lengths)
        rows, self._prompt_length = prompts.present.shape
        self._places = prompts.places // self._prompt_length, prompts.places % self._prompt_length
        own_slots = torch.eye(self.copies, dtype=torch.bool, device=prompts.ids.device).tile(self.max_new_tokens)
        seen = [prompts.present[:, None].expand(-1, self.copies, -1), own_slots.expand(rows, -1, -1)]
        self._masks = torch.where(torch.cat(seen, dim=2)[:, None], 0.0, HIDDEN)
        self._end = self._prompt_length
        self.prompts = torch.arange(rows, device=prompts.ids.device)
        last = prompts.last_tokens[:, None].expand(-1, self.copies)
        self._last_positions, self._segments = prompts.positions[last], prompts.segments[last]

    def add_buffer(self, layer: GPT2Attention, like: Tensor) -> Tensor:
        """The next layer's keys and values, (2, prompts, heads, slots, head width)."""
        buffer = like.new_empty(2, len(self.present), layer.num_heads, self._masks.shape[-1], layer.head_dim)
        buffer[:, :, :, : self._prompt_length - min(self._prompt_attention.lengths)] = 0  # A mask cannot hide NaN.
        self.buffers.append(buffer)
        return buffer

    def attend_prompt(self, layer: GPT2Attention, states: Tensor) -> Tensor:
        rows, columns = (part.to(states.device) for part in self._places)
        self.add_buffer(layer, states).permute(1, 3, 0, 2, 4)[rows, columns] = states[:, 1:]
        return self._prompt_attention(layer, states)

    def advance(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Open the slots of the next step. Gives the tokens, positions and segments of the rows that go on."""
        self.steps += 1
        self._end += self.copies
        self.mask = self._masks[..., : self._end].to(self.buffers[0].dtype).contiguous()
        return self._of_kept(tokens).flatten(), self._last_positions.flatten() + self.steps, self._segments.flatten()

    def attend_step(self, layer: GPT2Attention, states: Tensor) -> Tensor:
        parts = states.view(-1, self.copies, *states.shape[1:]).permute(2, 0, 3, 1, 4)
        buffer = self.buffers[layer.layer_idx][:, :, :, : self._end]
        buffer[:, :, :, -self.copies :] = parts[1:]
        mixed = functional.scaled_dot_product_attention(
            parts[0], buffer[0], buffer[1], attn_mask=self.mask.to(states.device), scale=layer.scaling
        )
        return mixed.transpose(1, 2).flatten(0, 1)

    def reorder_cache(self, beam_idx: Tensor) -> None:
        sources = self._of_kept(beam_idx) % self.copies
        past = self._masks[..., : self._end]
        past.copy_(past.gather(2, sources[:, None, :, None].long().expand_as(past)))

    def drop_finished(self, finished: Tensor) -> None:
        """Spend no more work on the prompts that `finished` marks, whose tokens the loop ignores from now on."""
        if not finished.is_cpu:  # An accelerator would wait for the count, and gains little from fewer rows.
            return
        kept = (~finished[self.prompts]).nonzero().squeeze(1)
        if 0 < len(kept) <= (1 - _FINISHED_SHARE) * len(self.prompts):
            self.prompts, self._masks = self.prompts[kept], self._masks[kept]
            self._last_positions, self._segments = self._last_positions[kept], self._segments[kept]
            for layer, buffer in enumerate(self.buffers):
                self.buffers[layer] = buffer.index_select(1, kept.to(buffer.device))
            self.bound_step = None

    def _of_kept(self, values: Tensor) -> Tensor:
        rows = values.reshape(-1, self.copies)
        return rows if len(rows) == len(self.prompts) else rows[self.prompts]
