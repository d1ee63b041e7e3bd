"""Ways to write a reply, with and without the Flow module, and the choice of their settings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from dialoflow import DialoFlowForConversation, DialoFlowTokenizer, FlowGuide, generate_replies
from dialoflow.data.turns import Turn
from dialoflow.models.candidates import CandidateReader
from dialoflow.replies.batched import Reply
from dialoflow.replies.boosts import WordBoost

type Settings = dict[str, Any]

SAMPLES, NEW_TOKENS = 8, 40
_RANKING = {"flow_weight": 0.0, "recall": 0.5}


@dataclass
class Approach:
    """It starts from the best settings of `parent`, and tries the values of each of its `choices` in turn."""

    parent: str | None
    fixed: Settings
    choices: Mapping[str, Sequence[float]]
    needs_flow: bool = False


_RECALLS = {"recall": (0.5, 0.65, 0.8, 0.95)}
APPROACHES = {
    "one sample": Approach(None, {}, {}),
    "beam 5": Approach(None, {"num_beams": 5}, {"length_penalty": (1.0, 1.5)}),
    "beam 5, history's words": Approach("beam 5", {"history": 0.8}, {}),
    "beam 5, influence scaled": Approach("beam 5", {"influence_scale": 3.0}, {}, True),
    "beam 5, influence scaled, history's words": Approach("beam 5, influence scaled", {"history": 0.8}, {}, True),
    "beam 5, guidance": Approach("beam 5", {"guidance": 0.4}, {}, True),
    "agreement": Approach(None, {"samples": SAMPLES, "temperature": 0.6}, _RECALLS),
    "agreement, history's words": Approach("agreement", {"history": 0.8}, _RECALLS),
    "s_k alone": Approach("agreement", {"flow_weight": 1000.0}, {}, True),
    "agreement, s_k": Approach("agreement", {}, {"flow_weight": (0.1, 0.3, 1.0), **_RECALLS}, True),
    "agreement, s_k, guidance": Approach("agreement, s_k", {"guidance": 0.4}, _RECALLS, True),
    "agreement, s_k, history's words": Approach("agreement, s_k", {"history": 0.8}, _RECALLS, True),
    "agreement, drawn plans": Approach("agreement", {"surprise": 0.4}, _RECALLS, True),
}


def writing_of(settings: Settings) -> Settings:
    """Approaches that agree in these settings only rank the same replies in other ways."""
    return {name: value for name, value in settings.items() if name not in _RANKING}


class _RememberingReader(CandidateReader):
    def __init__(self, model: DialoFlowForConversation, tokenizer: DialoFlowTokenizer) -> None:
        super().__init__(model, tokenizer)
        self.read: dict[str, Any] = {}

    def reply_influences(self, histories: Sequence[Sequence[Turn]], replies: Sequence[Sequence[str]]) -> Any:
        if (key := repr((histories, replies))) not in self.read:
            self.read[key] = super().reply_influences(histories, replies)
        return self.read[key]


class Writer:
    """Replies to fixed histories. Samples are kept, so that other ways to rank them cost little."""

    def __init__(
        self, model: DialoFlowForConversation, tokenizer: DialoFlowTokenizer, histories: Sequence[list[Turn]]
    ) -> None:
        self.model, self.tokenizer, self.histories = model, tokenizer, histories
        self.guide = FlowGuide(model, tokenizer)
        self.guide.reader = _RememberingReader(model, tokenizer)
        self.lengths = [len(tokenizer.join(dialogue)) for dialogue in tokenizer.encode_dialogues(histories)]
        self.written: dict[str, list[list[list[Reply]]]] = {}

    def __call__(self, settings: Settings) -> list[Reply]:
        ranking: Settings = {name: settings.get(name, default) for name, default in _RANKING.items()}
        settings = writing_of(settings)
        indices = list(self._batches(settings))
        batches = [[self.histories[index] for index in batch] for batch in indices]
        if (key := repr(sorted(settings.items()))) not in self.written:
            torch.manual_seed(0)
            self.written[key] = [self._write(histories, **settings) for histories in batches]
        found: dict[int, Reply] = {}
        for batch, histories, groups in zip(indices, batches, self.written[key], strict=True):
            ranked = self.guide.rerank(histories, groups, **ranking)
            found.update(zip(batch, (group[0] for group in ranked), strict=True))
        return [found[index] for index in range(len(found))]

    def _batches(self, settings: Settings) -> Iterator[list[int]]:
        """The longest histories first, as `generate_replies` orders them, within a budget of cached tokens."""
        order = sorted(range(len(self.lengths)), key=lambda index: -self.lengths[index])
        copies, budget = settings.get("samples", 5), 8_000 if self.model.device.type == "cpu" else 200_000
        while order:
            slots = self.lengths[order[0]] * (copies if "surprise" in settings else 1) + copies * NEW_TOKENS
            count = max(1, budget // slots)
            yield order[:count]
            order = order[count:]

    def _write(
        self, histories: list[list[Turn]], samples: int = 1, history: float = 0, surprise: float = 0, **generation: Any
    ) -> list[list[Reply]]:
        rows, returned = histories, samples
        if history:
            generation["logits_processor"] = [self._history_boost(histories, history)]
        if surprise:
            rows, returned = [turns for turns in histories for _ in range(samples)], 1
            generation["influence"] = self._drawn_plans(histories, samples, surprise)
        generation |= {"num_return_sequences": returned, "max_new_tokens": NEW_TOKENS, "candidates": returned}
        replies = generate_replies(self.model, self.tokenizer, rows, len(rows), **generation)
        return [replies[start : start + samples] for start in range(0, len(replies), samples)]

    def _history_boost(self, histories: list[list[Turn]], weight: float) -> WordBoost:
        """The tokens of the last two turns, but for the commonest: GPT-2 numbers its tokens by frequency."""
        encoded = self.tokenizer.encode_dialogues(histories)
        boosts = torch.zeros(len(histories), self.model.config.vocab_size)
        for row, dialogue in zip(boosts, encoded, strict=True):
            row[[token for text in dialogue[-2:] for token in text if token > 1000]] = weight
        return WordBoost(boosts.to(self.model.device), len(self.tokenizer.join(encoded[0], prompt=True)))

    def _drawn_plans(self, histories: list[list[Turn]], samples: int, surprise: float) -> torch.Tensor:
        """Several influences for each history: I', and a share of the error of I' on the last turn of another."""
        reader = self.guide.reader
        expected, real = reader.reply_influences(
            [turns[:-1] for turns in histories], [[turns[-1]["content"]] for turns in histories]
        )
        errors = torch.cat(real) - expected
        plans = reader.reply_influences(histories, [()] * len(histories))[0].repeat_interleave(samples, 0)
        return plans + surprise * errors[torch.randint(len(errors), (len(plans),))]


def choose_settings(approach: Approach, start: Settings, score: Callable[[Settings], float]) -> Settings:
    settings = start | approach.fixed
    for name, values in approach.choices.items():
        settings = max((settings | {name: value} for value in values), key=score)
    return settings
