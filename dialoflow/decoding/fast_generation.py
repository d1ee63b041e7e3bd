"""Takes wasted work out of transformers' decoding loops, and leaves their rules as they are.

It overrides private methods of those loops. The tests fail if one of them is no longer called.
"""

import copy
from contextvars import ContextVar
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from transformers import Cache, GenerationConfig, GenerationMixin, LogitsProcessorList, StoppingCriteriaList

from configuration_dialoflow import DialoFlowConfig
from dialoflow.decoding.kernels import Backbone, decoding_kernels, free_repacked_weights, kernel_of, make_replaceable
from dialoflow.decoding.processors import best_of, with_cheap_bans, with_draw_from_top_k
from dialoflow.decoding.shared_cache import SharedPromptCache
from dialoflow.models.unpadded import UnpaddedModel, uses_sdpa
from dialoflow.runtime.hardware import without_cudnn_attention
from generation_dialoflow import ReplyPlan, generation_setting
from modeling_dialoflow import DialoFlowOutput, Dialogues

# The copies of a prompt score each other's keys before the mask hides them, which stops paying at about this many.
MAX_SHARED_COPIES = 32
# These hand the cache to the caller, or feed it more or less than one token a step.
_NEED_STOCK_CACHE = ("return_dict_in_generate", "prefill_chunk_size", "prompt_lookup_num_tokens", "custom_generate")
_searched_cache: ContextVar[Cache | None] = ContextVar("searched_cache", default=None)


class _ReportingCriteria(StoppingCriteriaList):
    """Tells the cache which prompts have had all their replies."""

    def __init__(self, criteria: StoppingCriteriaList, cache: SharedPromptCache) -> None:
        super().__init__(criteria)
        self.cache = cache
        self.finished: Any = False

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        self.finished = super().__call__(*args, **kwargs) | self.finished
        self.cache.drop_finished(self.finished.view(-1, self.cache.copies).all(1))
        return self.finished


class FastGeneration(UnpaddedModel):
    """The core's `generate`, with a cache that a prompt's beams share, faster kernels and cheaper processors."""

    _backbone_class = Backbone  # transformers records attentions only for the class that a model was built as.

    def __init__(self, config: DialoFlowConfig) -> None:
        super().__init__(config)
        make_replaceable(self)

    def train(self, mode: bool = True) -> Self:
        if mode:
            free_repacked_weights(self)
        return super().train(mode)

    def _run_loop(self, prompts: Tensor, generation_config: GenerationConfig | None, *args: Any, **kwargs: Any) -> Any:
        setting = partial(generation_setting, self, kwargs | {"generation_config": generation_config})
        copies = max(setting("num_beams") or 1, setting("num_return_sequences") or 1)
        needs_stock_cache = (
            setting("use_cache") is False or copies > MAX_SHARED_COPIES or any(map(setting, _NEED_STOCK_CACHE))
        )
        if kwargs.get("cache") is None and uses_sdpa(self.config) and not needs_stock_cache:
            kwargs["cache"] = SharedPromptCache(copies, setting("max_new_tokens"))
        with decoding_kernels(self), without_cudnn_attention():
            return super()._run_loop(prompts, generation_config, *args, **kwargs)

    def prepare_inputs_for_generation(self, input_ids: Tensor, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if isinstance(cache := kwargs.get("cache"), SharedPromptCache) and cache.buffers:
            # This cache knows the mask and the positions.
            return {"input_ids": input_ids[:, -1:], "cache": cache, "reply_plan": kwargs["reply_plan"]}
        return super().prepare_inputs_for_generation(input_ids, *args, **kwargs)

    def _update_model_kwargs_for_generation(self, outputs: Any, model_kwargs: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(model_kwargs.get("cache"), SharedPromptCache):
            return model_kwargs
        return super()._update_model_kwargs_for_generation(outputs, model_kwargs, *args, **kwargs)

    def _reply_step(
        self,
        plan: ReplyPlan,
        input_ids: Tensor,
        mask: Tensor | None,
        cache: Cache | None,
        keep: int | Tensor,
        shown: dict[str, bool],
    ) -> DialoFlowOutput:
        if not isinstance(cache, SharedPromptCache):
            return super()._reply_step(plan, input_ids, mask, cache, keep, shown)
        engine = kernel_of(self.transformer)
        if plan.bias is None:  # Each prompt is encoded once, for all its beams.
            prompts = Dialogues(
                self.config, input_ids[:: cache.copies], None if mask is None else mask[:: cache.copies]
            )
            cache.start(prompts)
            if engine:
                states = engine.read_prompts(self.transformer, prompts, cache)
            else:
                tokens = prompts.ids, prompts.positions, prompts.segments
                states = self.encode_packed(*tokens, cache.attend_prompt, prompts.flow_tokens)
            plan.bias = self._reply_bias(plan, self._flow(prompts, states).last_influences)
            logits = self.lm_head(states[prompts.turns[prompts.last_tokens]]).to(states.device) + plan.bias
            return DialoFlowOutput(logits=logits.repeat_interleave(cache.copies, dim=0)[:, None], cache=cache)
        if engine:
            hidden = engine.step(self.transformer, input_ids[:, -1], cache)
        else:
            hidden = self.encode_packed(*cache.advance(input_ids[:, -1]), cache.attend_step)
        logits = self.lm_head(hidden).to(hidden.device).unflatten(0, (-1, cache.copies)).float()
        if len(logits) == len(plan.bias):
            logits += plan.bias[:, None]
        else:  # Finished prompts have left the cache.
            logits = plan.bias[:, None].repeat(1, cache.copies, 1).index_add_(0, cache.prompts, logits)
        return DialoFlowOutput(logits=logits.flatten(0, 1)[:, None], cache=cache)

    def _get_logits_processor(
        self, generation_config: GenerationConfig, *args: Any, **kwargs: Any
    ) -> LogitsProcessorList:
        processors = super()._get_logits_processor(generation_config, *args, **kwargs)
        return with_cheap_bans(processors, self.config.vocab_size, in_place=not generation_config.output_logits)

    def _sample(
        self,
        input_ids: Tensor,
        logits_processor: LogitsProcessorList,
        stopping_criteria: StoppingCriteriaList,
        generation_config: GenerationConfig,
        **kwargs: Any,
    ) -> Any:
        # Without an end token, the loop lets a finished row go on writing.
        pads_finished_rows = any(hasattr(criterion, "eos_token_id") for criterion in stopping_criteria)
        if isinstance(kwargs.get("cache"), SharedPromptCache) and pads_finished_rows:
            stopping_criteria = _ReportingCriteria(stopping_criteria, kwargs["cache"])

        samples = generation_config.do_sample and not generation_config.output_scores
        if samples and (drawing := with_draw_from_top_k(logits_processor)):
            logits_processor = drawing
            generation_config = copy.copy(generation_config)
            generation_config.do_sample = False
        return super()._sample(input_ids, logits_processor, stopping_criteria, generation_config, **kwargs)

    def _beam_search(self, *args: Any, **kwargs: Any) -> Any:
        token = _searched_cache.set(kwargs.get("cache"))
        try:
            return super()._beam_search(*args, **kwargs)
        finally:
            _searched_cache.reset(token)

    def _get_top_k_continuations(self, accumulated_log_probs: Tensor, **kwargs: Any) -> tuple[Tensor, Tensor, Tensor]:
        if kwargs["do_sample"] or not accumulated_log_probs.is_cpu:
            return super()._get_top_k_continuations(accumulated_log_probs, **kwargs)
        # The stock method then chooses from a vocabulary of these few continuations.
        scores, places = best_of(accumulated_log_probs, kwargs["beams_to_keep"])
        beams, vocabulary = kwargs["num_beams"], accumulated_log_probs.shape[1] // kwargs["num_beams"]
        few = torch.where((places // vocabulary)[:, None] == torch.arange(beams)[:, None], scores[:, None], -torch.inf)
        scores, sequences, sources = super()._get_top_k_continuations(few.flatten(1), **kwargs)
        chosen = sequences[:, :, kwargs["cur_len"]]
        chosen.copy_(places.gather(1, chosen) % vocabulary)
        return scores, sequences, sources

    @staticmethod
    def _check_early_stop_heuristic(*args: Any, **kwargs: Any) -> Tensor:
        can_improve = GenerationMixin._check_early_stop_heuristic(*args, **kwargs)
        if isinstance(cache := _searched_cache.get(), SharedPromptCache):
            cache.drop_finished(~can_improve[:, 0])
        return can_improve
