"""Replies from transformers' own decoding loops, with the predicted influence computed once a reply."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, GenerationConfig, GenerationMixin
from transformers.utils import logging

logger = logging.get_logger("transformers.dialoflow")


@dataclass
class ReplyPlan:
    """What stays the same through one call of `generate`. The model fills `bias` once it has read the prompt."""

    prompt_length: int
    influence: Tensor | None = None
    influence_scale: float = 1.0
    bias: Tensor | None = None


def generation_setting(model: GenerationMixin, arguments: Mapping[str, Any], name: str) -> Any:
    """The value that `model.generate(**arguments)` uses."""
    if name in arguments:
        return arguments[name]
    given = getattr(arguments.get("generation_config"), name, None)
    return getattr(model.generation_config, name, None) if given is None else given


class DialoFlowGenerationMixin(GenerationMixin):
    def generate(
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
        setting = partial(generation_setting, self, kwargs | {"generation_config": generation_config})
        self._refuse_unsupported(setting)
        prompts = self._checked_prompts(prompts, kwargs.get("attention_mask"))
        if kwargs.get("attention_mask") is None:
            kwargs["attention_mask"] = torch.ones_like(prompts)
        if influence is not None:
            width = self.config.influence_width
            if influence.shape not in ((width,), (1, width), (len(prompts), width)):
                raise ValueError(f"`influence` must be ({len(prompts)}, {width}), not {tuple(influence.shape)}.")
            influence = influence.expand(len(prompts), width)

        new_tokens = self._reply_budget(kwargs, setting, prompts.shape[1])
        if setting("cache_implementation") is not None:
            kwargs["cache_implementation"] = None
        if setting("max_new_tokens") != new_tokens:
            kwargs["max_new_tokens"] = new_tokens
            kwargs.pop("max_length", None)
        plan = ReplyPlan(prompts.shape[1], influence, influence_scale)
        return self._run_loop(prompts, generation_config, *args, reply_plan=plan, **kwargs)

    def _run_loop(self, prompts: Tensor, generation_config: GenerationConfig | None, *args: Any, **kwargs: Any) -> Any:
        return super().generate(prompts, generation_config, *args, **kwargs)

    def _reply_bias(self, plan: ReplyPlan, predicted: Tensor) -> Tensor:
        """What is added to each row's logits at every step, given the rows' predicted influences."""
        influences = predicted
        if plan.influence is not None:
            influences = plan.influence.to(predicted.device).repeat_interleave(len(predicted) // len(plan.influence), 0)
        bias = self.generator_bias(influences * plan.influence_scale)
        bias = predicted.new_zeros(len(predicted), self.config.vocab_size) if bias is None else bias.float()
        bias[:, self.config.control_token_ids] = -torch.inf
        return bias

    def init_continuous_batching(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError("Continuous batching would leave out the influence. Use `generate` or `generate_replies`.")

    @staticmethod
    def _refuse_unsupported(setting: Callable[[str], Any]) -> None:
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

    def _reply_budget(self, kwargs: dict[str, Any], setting: Callable[[str], Any], columns: int) -> int:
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
