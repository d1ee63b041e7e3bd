"""Logits processors that follow transformers' own rules with less work."""

from math import isqrt
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers import LogitsProcessor, LogitsProcessorList, TopKLogitsWarper

# They look at the scores alone, not at which tokens have them.
_BLIND_TO_TOKENS = (transformers.TopPLogitsWarper, transformers.MinPLogitsWarper, transformers.TypicalLogitsWarper)
_SMALLEST_GROUP = 4


def best_of(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count)`. A CPU finds maxima many times as fast, and the best lie in the groups with the best."""
    width = scores.shape[1]
    size = isqrt(width // count)
    if size < _SMALLEST_GROUP or not scores.is_cpu:
        return scores.topk(count)
    groups = width // size
    best_groups = scores[:, : size * groups].unflatten(1, (size, groups)).amax(1).topk(count, sorted=False).indices
    members = (best_groups[:, :, None] + groups * torch.arange(size)).flatten(1)
    candidates = torch.cat([members, torch.arange(size * groups, width).expand(len(scores), -1)], dim=1)
    best, places = scores.gather(1, candidates).topk(count)
    return best, candidates.gather(1, places)


class _Rules(LogitsProcessorList):
    """The stock list reads each rule's signature at every step, for further arguments that the loops never give."""

    def __call__(self, input_ids: Any, scores: Any, **kwargs: Any) -> Any:
        if kwargs:
            return super().__call__(input_ids, scores, **kwargs)
        for rule in self:
            scores = rule(input_ids, scores)
        return scores


class DrawFromTopK(LogitsProcessor):
    """Samples among the best k tokens and leaves only the drawn one, for a greedy loop to take.

    The stock way sorts the whole vocabulary and draws a random number for each token, which on a CPU can take as
    long as the model.
    """

    def __init__(self, top_k: int, warpers: LogitsProcessorList) -> None:
        self.top_k, self.warpers = top_k, warpers

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        best, tokens = best_of(scores, min(self.top_k, scores.shape[1]))
        drawn = self.warpers(input_ids, best).softmax(1).multinomial(1)
        return torch.full_like(scores, -torch.inf).scatter_(1, tokens.gather(1, drawn), 0)


class BanAtLengths(LogitsProcessor):
    """Bans tokens while the sequences have one of these lengths. The stock rules copy all scores at every step."""

    def __init__(self, tokens: Tensor, lengths: range, in_place: bool) -> None:
        self.tokens, self.lengths, self.in_place = tokens, lengths, in_place

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if input_ids.shape[-1] not in self.lengths:
            return scores
        return (scores if self.in_place else scores.clone()).index_fill_(1, self.tokens.to(scores.device), -torch.inf)


def with_cheap_bans(processors: LogitsProcessorList, vocabulary: int, in_place: bool) -> LogitsProcessorList:
    lean = _Rules()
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
        lean.append(BanAtLengths(tokens[(tokens >= 0) & (tokens < vocabulary)].long(), lengths, in_place))
    return lean


def with_draw_from_top_k(processors: LogitsProcessorList) -> LogitsProcessorList | None:
    """The processors with the draw as their last, or None where a rule after the top k needs all tokens."""
    deciding = [at for at, processor in enumerate(processors) if type(processor) not in _BLIND_TO_TOKENS]
    if not deciding:
        return None
    last = processors[deciding[-1]]
    if type(last) is not TopKLogitsWarper or last.filter_value != -torch.inf:
        return None
    before, after = processors[: deciding[-1]], processors[deciding[-1] + 1 :]
    if before and type(before[-1]) is transformers.TemperatureLogitsWarper:  # It keeps the order, so it can wait.
        after.insert(0, before.pop())
    return _Rules([*before, DrawFromTopK(last.top_k, _Rules(after))])
