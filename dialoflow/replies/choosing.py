"""What `steer`, `guidance` and `candidates` add to a call of `generate`, and the choice among its replies."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from transformers import LogitsProcessorList, PreTrainedModel

from dialoflow.data.turns import Turn
from dialoflow.replies.guide import FlowGuide
from dialoflow.runtime.chunks import chunks
from generation_dialoflow import generation_setting
from tokenization_dialoflow import DialoFlowTokenizer

STEERED_CANDIDATES = 8
MAX_CANDIDATES = 256  # Their agreement takes time by the square.
_OWN_SETTINGS = ("steer", "guidance", "candidates")


class Chooser:
    """
    Attributes:
        written, returned: The replies to a history that `generate` writes, and the best of them that are kept.
        copies: The sequences that it decodes for a history.
    """

    def __init__(self, model: PreTrainedModel, tokenizer: DialoFlowTokenizer, generation: Mapping[str, Any]) -> None:
        self.model, self.tokenizer, setting = model, tokenizer, partial(generation_setting, model, generation)
        self.generation = {"tokenizer": tokenizer} | {
            name: value for name, value in generation.items() if name not in _OWN_SETTINGS
        }
        self.steer, self.guidance = generation.get("steer"), generation.get("guidance")
        self.returned, beams = setting("num_return_sequences") or 1, setting("num_beams") or 1
        samples = beams == 1 and setting("do_sample")
        most = MAX_CANDIDATES if samples else beams
        if (candidates := generation.get("candidates")) is None:
            steered = STEERED_CANDIDATES if self.steer is not None else 1
            saved = generation_setting(model, self.generation, "candidates")
            candidates = max(saved or 1, steered) if samples and self.returned == 1 else self.returned
        elif not self.returned <= candidates <= most:
            raise ValueError(
                f"`candidates` must be from {self.returned} to {most}, not {candidates}: "
                + ("the best of them are returned." if samples else "without sampling, each is one of `num_beams`.")
            )
        self.written, self.copies = candidates, max(candidates, beams)

    @cached_property
    def guide(self) -> FlowGuide:
        return FlowGuide(self.model, self.tokenizer)

    def arguments(self, histories: Sequence[Sequence[Turn]], prompt_length: int) -> dict[str, Any]:
        """Those of `generate` for these histories."""
        processors = [] if self.steer is None else [self.guide.steering(self.steer, prompt_length)]
        if self.guidance:
            processors.append(self.guide.guidance(histories, prompt_length, self.guidance))
        added: dict[str, Any] = {"num_return_sequences": self.written} if self.written > self.returned else {}
        if processors:
            added["logits_processor"] = LogitsProcessorList([*processors, *self.generation.get("logits_processor", [])])
        return self.generation | added

    def choose[Text: str](self, histories: Sequence[Sequence[Turn]], replies: list[Text]) -> list[Text]:
        if self.written == self.returned:
            return replies
        ranked = self.guide.rerank(histories, list(chunks(replies, self.written)), self.steer)
        return [reply for group in ranked for reply in group[: self.returned]]
