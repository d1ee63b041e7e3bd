"""A logits processor that raises chosen words until a reply has used them."""

import torch
from torch import Tensor
from transformers import LogitsProcessor

_BOOSTED_TOKENS, _FULLY_BOOSTED = 200, 5
_QUOTA = 1.5


class WordBoost(LogitsProcessor):
    """Adds `boosts`, (prompts or 1, vocabulary), to the scores of each prompt's beams or samples.

    A token is boosted once only. With a `quota`, all boosts fade as the reply collects that much of them.
    """

    def __init__(self, boosts: Tensor, prompt_length: int, quota: float | None = None) -> None:
        self.boosts, self.prompt_length, self.quota = boosts, prompt_length, quota

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        prompts, size = self.boosts.shape
        if len(scores) % prompts or scores.shape[1] != size or input_ids.shape[1] < self.prompt_length:
            raise ValueError(
                f"This processor was made for {prompts} prompts of {self.prompt_length} tokens and a vocabulary of "
                f"{size}, not for ids {tuple(input_ids.shape)} and scores {tuple(scores.shape)}."
            )
        boosts, written = self.boosts.to(scores.device), input_ids[:, self.prompt_length :]
        strength = scores.new_ones(prompts, len(scores) // prompts, 1)
        if self.quota is not None:
            collected = boosts.gather(1, written.reshape(prompts, written.numel() // prompts)).view(written.shape)
            strength = (strength - collected.sum(1).view_as(strength) / self.quota).clamp(0, 1)
        raised = torch.addcmul(scores.unflatten(0, (prompts, -1)), strength, boosts[:, None]).flatten(0, 1)
        return raised.scatter_(1, written, scores.gather(1, written))


def top_boosts(relevance: Tensor, prompt_length: int, strength: float) -> WordBoost:
    """The few most relevant tokens get `strength`, and the next ones less. All fade once one or two are used."""
    best = relevance.topk(min(_BOOSTED_TOKENS, len(relevance))).values
    shares = (relevance - best[-1]) / (best[:_FULLY_BOOSTED][-1] - best[-1]).clamp(min=1e-6)
    return WordBoost(strength * shares.clamp(0, 1).sqrt()[None], prompt_length, _QUOTA * strength or None)
