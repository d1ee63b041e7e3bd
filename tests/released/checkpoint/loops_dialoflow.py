"""Hooks that take wasted work out of transformers' decoding loops, and leave their rules as they are."""

import copy
from contextvars import ContextVar
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers import GenerationMixin, LogitsProcessor, LogitsProcessorList, StoppingCriteriaList, TopKLogitsWarper

try:
    from .cache_dialoflow import SharedPromptCache  # type: ignore
except ImportError:
    from cache_dialoflow import SharedPromptCache

# They look at the scores alone, not at which tokens have them.
_BLIND_TO_TOKENS = (transformers.TopPLogitsWarper, transformers.MinPLogitsWarper, transformers.TypicalLogitsWarper)
_searched_cache: ContextVar[Any] = ContextVar("searched_cache", default=None)


class DrawFromTopK(LogitsProcessor):
    """Samples among the best k tokens and leaves only the drawn one, for a greedy loop to take.

    The stock way sorts the whole vocabulary and draws a random number for each token, which on a CPU can take as
    long as the model.
    """

    def __init__(self, top_k: int, warpers: LogitsProcessorList) -> None:
        self.top_k, self.warpers = top_k, warpers

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        best, tokens = scores.topk(min(self.top_k, scores.shape[1]))
        drawn = self.warpers(input_ids, best).softmax(1).multinomial(1)
        return torch.full_like(scores, -torch.inf).scatter_(1, tokens.gather(1, drawn), 0)


class BanAtLengths(LogitsProcessor):
    """Bans tokens while the sequences have one of these lengths. The stock rules copy all scores at every step."""

    def __init__(self, tokens: Tensor, lengths: range) -> None:
        self.tokens, self.lengths = tokens, lengths

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if input_ids.shape[-1] not in self.lengths:
            return scores
        return scores.index_fill(1, self.tokens.to(scores.device), -torch.inf)


def _lean_bans(processors: LogitsProcessorList, vocabulary: int) -> LogitsProcessorList:
    lean = LogitsProcessorList()
    for rule in processors:
        if type(rule) is transformers.SuppressTokensAtBeginLogitsProcessor:
            tokens, lengths = rule.begin_suppress_tokens, range(rule.begin_index, rule.begin_index + 1)
        elif type(rule) is transformers.MinLengthLogitsProcessor:
            tokens, lengths = rule.eos_token_id, range(rule.min_length)
        elif type(rule) is transformers.MinNewTokensLengthLogitsProcessor:
            tokens, lengths = rule.eos_token_id, range(rule.prompt_length_to_skip + rule.min_new_tokens)
        else:
            lean.append(rule)
            continue
        lean.append(BanAtLengths(tokens[(tokens >= 0) & (tokens < vocabulary)].long(), lengths))
    return lean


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


class LeanLoopsMixin(GenerationMixin):
    def _get_logits_processor(self, *args: Any, **kwargs: Any) -> LogitsProcessorList:
        return _lean_bans(super()._get_logits_processor(*args, **kwargs), self.config.vocab_size)

    def _sample(
        self, input_ids: Tensor, logits_processor: Any, stopping_criteria: Any, generation_config: Any, **kwargs: Any
    ) -> Any:
        # Without an end token, the loop lets a finished row go on writing.
        pads_finished_rows = any(hasattr(criterion, "eos_token_id") for criterion in stopping_criteria)
        if isinstance(kwargs.get("cache"), SharedPromptCache) and pads_finished_rows:
            stopping_criteria = _ReportingCriteria(stopping_criteria, kwargs["cache"])

        deciding = [at for at, processor in enumerate(logits_processor) if type(processor) not in _BLIND_TO_TOKENS]
        last: Any = logits_processor[deciding[-1]] if deciding else None
        is_top_k = type(last) is TopKLogitsWarper and last.filter_value == -torch.inf
        if is_top_k and generation_config.do_sample and not generation_config.output_scores:
            draw = DrawFromTopK(last.top_k, LogitsProcessorList(logits_processor[deciding[-1] + 1 :]))
            logits_processor = LogitsProcessorList([*logits_processor[: deciding[-1]], draw])
            generation_config = copy.copy(generation_config)
            generation_config.do_sample = False
        return super()._sample(input_ids, logits_processor, stopping_criteria, generation_config, **kwargs)

    def _beam_search(self, *args: Any, **kwargs: Any) -> Any:
        token = _searched_cache.set(kwargs.get("cache"))
        try:
            return super()._beam_search(*args, **kwargs)
        finally:
            _searched_cache.reset(token)

    @staticmethod
    def _check_early_stop_heuristic(*args: Any, **kwargs: Any) -> Tensor:
        can_improve = GenerationMixin._check_early_stop_heuristic(*args, **kwargs)
        if isinstance(cache := _searched_cache.get(), SharedPromptCache):
            cache.drop_finished(~can_improve[:, 0])
        return can_improve
