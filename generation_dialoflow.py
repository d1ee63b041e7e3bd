"""Replies from transformers' own decoding loops, with the predicted influence computed once a reply."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import Cache, DynamicCache, GenerationConfig, GenerationMixin
from transformers.models.gpt2.modeling_gpt2 import GPT2Attention
from transformers.utils import logging

try:
    from .packing_dialoflow import PackedAttention, PackedDialogues  # type: ignore
except ImportError:
    from packing_dialoflow import PackedAttention, PackedDialogues

logger = logging.get_logger("transformers.dialoflow")

# The copies of a prompt score each other's keys before the mask hides them, which stops paying at about this many.
MAX_SHARED_COPIES = 32


@dataclass
class Reply:
    """What stays the same through one call of `generate`. The model fills `bias` once it has read the prompt."""

    prompt_length: int
    influence: Tensor | None = None
    influence_scale: float = 1.0
    bias: Tensor | None = None


class SharedPromptCache(Cache):
    """Keys and values that are written once and never copied.

    The beams or samples of a prompt share one row: the prompt, then one slot a copy for each step. A mask says which
    slots are a copy's ancestors, so reordering beams reorders that mask alone.
    """

    def __init__(self, copies: int, max_new_tokens: int) -> None:
        super().__init__(layers=[])
        self.copies = copies
        self.max_new_tokens = max_new_tokens
        self.steps = 0
        self._prompt_length = 0
        self._buffers: list[Tensor] = []

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self._prompt_length + self.steps

    def start(self, prompts: PackedDialogues) -> None:
        self._present = prompts.present
        self._prompt_attention = PackedAttention(prompts.lengths)
        rows, self._prompt_length = prompts.present.shape
        slots = self._prompt_length + self.max_new_tokens * self.copies
        self._visible = prompts.present.new_zeros(rows, 1, self.copies, slots)
        self._visible[..., : self._prompt_length] = prompts.present[:, None, None]
        self._own_slot = torch.eye(self.copies, dtype=torch.bool, device=prompts.ids.device)
        last = prompts.last_tokens.repeat_interleave(self.copies)
        self._last_positions, self.segments = prompts.positions[last], prompts.segments[last]

    def attend_prompt(self, layer: GPT2Attention, states: Tensor) -> Tensor:
        buffer = states.new_empty(2, len(self._present), layer.num_heads, self._visible.shape[-1], layer.head_dim)
        prompt = buffer[:, :, :, : self._prompt_length].permute(1, 3, 0, 2, 4)
        present = self._present.to(states.device)
        prompt[present] = states[:, 1:]
        prompt[~present] = 0
        self._buffers.append(buffer)
        return self._prompt_attention(layer, states)

    def advance(self) -> Tensor:
        """Open the slots of the next step, and give its positions."""
        self.steps += 1
        self._end = self._prompt_length + self.steps * self.copies
        self._visible[..., self._end - self.copies : self._end] = self._own_slot
        self._mask = torch.where(self._visible[..., : self._end], 0.0, -torch.inf).to(self._buffers[0].dtype)
        return self._last_positions + self.steps

    def attend_step(self, layer: GPT2Attention, states: Tensor) -> Tensor:
        parts = states.view(-1, self.copies, *states.shape[1:]).permute(2, 0, 3, 1, 4)
        buffer = self._buffers[layer.layer_idx][:, :, :, : self._end]
        buffer[:, :, :, -self.copies :] = parts[1:]
        mixed = functional.scaled_dot_product_attention(
            parts[0], buffer[0], buffer[1], attn_mask=self._mask.to(states.device), scale=layer.scaling
        )
        return mixed.transpose(1, 2).flatten(0, 1)

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self._visible = self._visible.flatten(0, 2)[beam_idx].view_as(self._visible)


class DialoFlowGenerationMixin(GenerationMixin):
    config: Any
    generation_config: GenerationConfig

    def generate(  # type: ignore[override]
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        *args: Any,
        influence: Tensor | None = None,
        influence_scale: float = 1.0,
        **kwargs: Any,
    ) -> Any:
        """Generate one reply to each prompt. It takes the arguments of `GenerationMixin.generate`, and:

        Args:
            influence: (batch, width) or (width,), used in place of the predicted influence I'.
            influence_scale: A factor on the influence; 0 switches it off.
        """
        prompts = kwargs.pop("input_ids", None) if inputs is None else inputs
        if "past_key_values" in kwargs:
            kwargs["cache"] = kwargs.pop("past_key_values")
        if generation_config is None and (kwargs.get("num_beams") or 1) > 1:
            kwargs.setdefault("do_sample", False)  # Sampling is the saved default; who asks for beams means a search.

        def setting(name: str) -> Any:
            if name in kwargs:
                return kwargs[name]
            chosen = getattr(generation_config, name, None)
            return getattr(self.generation_config, name, None) if chosen is None else chosen

        self._refuse_unsupported(setting)
        prompts = self._checked_prompts(prompts, kwargs.get("attention_mask"))
        if kwargs.get("attention_mask") is None:
            kwargs["attention_mask"] = torch.ones_like(prompts)
        if influence is not None:
            width = self.config.n_embd
            if influence.shape not in ((width,), (1, width), (len(prompts), width)):
                raise ValueError(f"`influence` must be ({len(prompts)}, {width}), not {tuple(influence.shape)}.")
            influence = influence.expand(len(prompts), width)

        new_tokens = self._reply_budget(kwargs, setting, prompts.shape[1])
        copies = max(setting("num_beams") or 1, setting("num_return_sequences") or 1)
        # These hand the cache to the caller, or feed it more or less than one token a step.
        needs_stock_cache = (
            setting("use_cache") is False
            or copies > MAX_SHARED_COPIES
            or any(
                setting(name)
                for name in (
                    "return_dict_in_generate",
                    "prefill_chunk_size",
                    "prompt_lookup_num_tokens",
                    "custom_generate",
                )
            )
        )
        if setting("cache_implementation") is not None:
            kwargs["cache_implementation"] = None
        if kwargs.get("cache") is None and not needs_stock_cache:
            kwargs["cache"] = SharedPromptCache(copies, new_tokens)
        if setting("max_new_tokens") != new_tokens:
            kwargs["max_new_tokens"] = new_tokens
            kwargs.pop("max_length", None)
        reply = Reply(prompts.shape[1], influence, influence_scale)
        return super().generate(prompts, generation_config, *args, reply=reply, **kwargs)  # type: ignore[misc]

    def init_continuous_batching(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError("Continuous batching would leave out the influence. Use `generate` or `generate_replies`.")

    @staticmethod
    def _refuse_unsupported(setting: Any) -> None:
        cache = setting("cache")
        if cache is not None and not isinstance(cache, DynamicCache):
            raise ValueError(f"Pass a DynamicCache: a {type(cache).__name__} cannot hold the contexts.")
        if setting("cache_implementation") not in (None, "dynamic", "static"):
            raise ValueError(f"cache_implementation={setting('cache_implementation')!r} cannot hold the contexts.")
        reasons = {
            "inputs_embeds": "speakers and contexts are found from the token ids",
            "assistant_model": "a draft model would not share the influence",
            "assistant_early_exit": "the contexts are states of the last layer",
            "token_healing": "it would rewrite the speaker token that ends the prompt",
        }
        for name, reason in reasons.items():
            if setting(name) is not None and setting(name) is not False:
                raise ValueError(f"DialoFlow cannot generate with `{name}`: {reason}.")

    def _checked_prompts(self, prompts: Tensor | None, attention_mask: Tensor | None) -> Tensor:
        advice = "Encode messages with `tokenizer.apply_chat_template(messages, add_generation_prompt=True)`."
        if prompts is None or prompts.ndim != 2 or not prompts.numel():
            raise ValueError(f"`generate` needs token ids of shape (batch, length). {advice}")
        if attention_mask is not None and not attention_mask[:, -1].all():
            raise ValueError("Pad prompts on the left: a reply goes on from the last column.")
        first_columns = prompts.new_zeros(len(prompts)) if attention_mask is None else attention_mask.long().argmax(1)
        speakers = prompts.new_tensor([self.config.speaker1_token_id, self.config.speaker2_token_id])
        if not torch.isin(prompts.gather(1, first_columns[:, None]), speakers).all():
            raise ValueError(f"A prompt is plain text, or is padded and has no `attention_mask`. {advice}")
        if (prompts[:, -1] == self.config.context_token_id).any():
            raise ValueError(f"A prompt ends without the next speaker's token. {advice}")
        return prompts

    def _reply_budget(self, kwargs: dict[str, Any], setting: Any, columns: int) -> int:
        """The most new tokens: those asked for, within what is left of the window."""
        room = self.config.n_positions - int(kwargs["attention_mask"].sum(1).max())
        if room < 1:
            raise ValueError(
                f"The prompt fills the window of {self.config.n_positions} tokens. `generate_replies` drops old turns."
            )
        asked = setting("max_new_tokens")
        if asked is None or (kwargs.get("max_length") and "max_new_tokens" not in kwargs):
            asked = setting("max_length") - columns if setting("max_length") else min(room, 64)
        if asked < 1:
            raise ValueError(f"The length limit leaves {asked} tokens for the reply. Raise `max_new_tokens`.")
        if asked > room:
            logger.warning(f"The window has room for {room} of the {asked} new tokens that were asked for.")
        return min(asked, room)
