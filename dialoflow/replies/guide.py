"""Steer and rerank the replies of any causal language model by a Flow head."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional
from transformers import LogitsProcessor

from dialoflow.data.records import utterances_of
from dialoflow.data.turns import Turn
from dialoflow.models.candidates import CandidateReader
from dialoflow.replies.agreement import agreements
from dialoflow.replies.boosts import WordBoost, top_boosts
from flow_dialoflow import similarity
from modeling_dialoflow import DialoFlowForConversation
from tokenization_dialoflow import DialoFlowTokenizer, Dialogue

type Histories = Iterable[Dialogue | Mapping[str, Any]]

# These were chosen on the tuning cases of benchmarks/steering.py.
STEER_STRENGTH = 7.5
FLOW_WEIGHT = 0.3
RECALL = 0.9
_TOPIC_WEIGHT = 0.3
_FAMILIARITY = 0.12  # Log-odds alone favour a word's rarest spellings.
_MOST_ODDS = 3.0
# A topic is the difference that it makes to these utterances, so that their other words cancel.
_OPENING: list[Turn] = [{"role": "user", "content": "Hello!"}]
_FRAMES = ("Let's talk about {}.", "I really love {}.", "{}")
_NO_TOPIC = "that"


class InfluenceReader(Protocol):
    def word_logits(self, influences: Tensor) -> Tensor: ...

    def reply_influences(
        self, histories: Sequence[Sequence[Turn]], replies: Sequence[Sequence[str]]
    ) -> tuple[Tensor, list[Tensor]]: ...


class FlowGuide:
    """From a `FlowModel`, or from a DialoFlow model and its tokenizer. Its processors go into any stock `generate`."""

    def __init__(self, model: Any, tokenizer: DialoFlowTokenizer | None = None) -> None:
        self.config = model.config
        self.reader: InfluenceReader = model
        if isinstance(model, DialoFlowForConversation):
            if tokenizer is None:
                raise ValueError("FlowGuide needs a DialoFlow model's tokenizer too.")
            self.reader = CandidateReader(model, tokenizer)
        elif not hasattr(model, "reply_influences"):
            raise ValueError(f"A {type(model).__name__} has no Flow head. Train one, and give FlowGuide the FlowModel.")

    @torch.no_grad()
    def steering(self, topic: str, prompt_length: int, strength: float = STEER_STRENGTH) -> LogitsProcessor:
        """Raises by up to `strength` the words that `topic` makes likely, until a reply has used some."""
        with_topic, without = self._word_log_probabilities(self._topic_influences(topic))
        return top_boosts(with_topic - without + _FAMILIARITY * with_topic, prompt_length, strength)

    @torch.no_grad()
    def guidance(self, histories: Histories, prompt_length: int, weight: float) -> LogitsProcessor:
        """Adds `weight` times each word's log-odds under the influence that is predicted for the reply."""
        turns = list(utterances_of(histories, Counter()))
        predicted = self.reader.reply_influences(turns, [()] * len(turns))[0]
        found = self._word_log_probabilities(functional.pad(predicted, (0, 0, 0, 1)))
        return WordBoost(weight * (found[:-1] - found[-1]).clamp(0, _MOST_ODDS), prompt_length)

    @torch.no_grad()
    def rerank[Text: str](
        self,
        histories: Histories,
        replies: Sequence[Sequence[Text]],
        steer: str | None = None,
        flow_weight: float = FLOW_WEIGHT,
        recall: float = RECALL,
    ) -> list[list[Text]]:
        """Each history's replies, the best first: by their agreement, their s_k and their move towards `steer`.

        A higher `recall`, up to 1, favours longer replies. Empty ones and those that are marked as cut come last.
        """
        turns = list(utterances_of(histories, Counter()))
        if len(turns) != len(replies) or any(isinstance(group, str) for group in replies):
            raise ValueError(f"`replies` needs a list of texts for each of the {len(turns)} histories.")
        scores = [torch.tensor(agreements(group, recall), device="cpu") for group in replies]
        if turns and (steer is not None or flow_weight and self._knows("flow", "ranking")):
            direction = None if steer is None else torch.sub(*self._topic_influences(steer))
            for score, predicted, real in zip(scores, *self.reader.reply_influences(turns, replies), strict=True):
                gain = flow_weight * similarity(predicted, real)
                if direction is not None:
                    gain += _TOPIC_WEIGHT * functional.cosine_similarity(real, direction)
                score += gain.cpu()
        return [_best_first(group, score.tolist()) for group, score in zip(replies, scores, strict=True)]

    def _knows(self, *losses: str) -> bool:
        return not self.config.fresh_heads and any(self.config.loss_weights[name] for name in losses)

    def _topic_influences(self, topic: str) -> Tensor:
        """The mean influence of an utterance with the topic, and of one without."""
        if not isinstance(topic, str) or not topic.strip():
            raise ValueError(f"`steer` takes a topic as plain text, such as 'food and cooking', not {topic!r}.")
        texts = [frame.format(words) for words in (topic.strip(), _NO_TOPIC) for frame in _FRAMES]
        return self.reader.reply_influences([_OPENING], [texts])[1][0].unflatten(0, (2, -1)).mean(1)

    def _word_log_probabilities(self, influences: Tensor) -> Tensor:
        # A `FlowModel` fits its word head without a loss, and refuses by itself.
        if isinstance(self.reader, CandidateReader) and not self._knows("influence", "grounding"):
            raise ValueError(
                "Steering and guidance need a trained bag-of-words head, which this model lacks. "
                "Train it with the default objective."
            )
        return self.reader.word_logits(influences).float().log_softmax(-1)


def _best_first[Text: str](replies: Sequence[Text], scores: Sequence[float]) -> list[Text]:
    keys = [
        (bool(text.strip()), not getattr(text, "cut", False), score)
        for text, score in zip(replies, scores, strict=True)
    ]
    return [replies[place] for place in sorted(range(len(replies)), key=keys.__getitem__, reverse=True)]
