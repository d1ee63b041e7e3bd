"""Replies to many histories."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from transformers import LogitsProcessor, LogitsProcessorList, PreTrainedModel

from dialoflow.data.options import report_left_out
from dialoflow.data.records import utterances_of
from dialoflow.models.inputs import pad_inputs
from dialoflow.replies.choosing import Chooser
from dialoflow.runtime.hardware import keep_freed_memory
from generation_dialoflow import generation_setting
from tokenization_dialoflow import DialoFlowTokenizer, Dialogue

MAX_SEQUENCES = 160
MAX_CACHED_TOKENS = 32_768


class TokenBonus(LogitsProcessor):
    """Adds a constant to each token's log probability, as the authors' beam search does to favour long replies."""

    def __init__(self, bonus: float) -> None:
        self.bonus = bonus

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        return scores + self.bonus


class Reply(str):
    """A reply's text. It is `cut` if the length limit stopped it before its end."""

    cut: bool

    def __new__(cls, text: str, cut: bool = False) -> Self:
        reply = super().__new__(cls, text)
        reply.cut = cut
        return reply


def decode_replies(
    model: PreTrainedModel, tokenizer: DialoFlowTokenizer, rows: list[list[int]], generation: Mapping[str, Any]
) -> list[Reply]:
    """The replies in the new tokens of `model.generate(**generation)`."""
    setting = partial(generation_setting, model, generation)
    ends, stops = {*_listed(setting("eos_token_id")), setting("pad_token_id")}, _listed(setting("stop_strings"))
    limit = 0 if "max_length" in generation else setting("max_new_tokens") or 0
    return [
        Reply(text.strip(), len(ids) >= limit and ids[-1] not in ends and not any(stop in text for stop in stops))
        for ids, text in zip(rows, tokenizer.decode(rows, skip_special_tokens=True), strict=True)
    ]


def _listed[Item](value: Item | list[Item] | tuple[Item, ...] | None) -> list[Item]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def history_room(model: PreTrainedModel, tokenizer: DialoFlowTokenizer, generation: Mapping[str, Any]) -> int:
    """The tokens that a history may take beside the next speaker's token and the reply."""
    return (
        model.config.n_positions - 1 - (generation_setting(model, generation, "max_new_tokens") or tokenizer.reply_room)
    )


def generate_replies(
    model: PreTrainedModel,
    tokenizer: DialoFlowTokenizer,
    histories: Iterable[Dialogue | Mapping[str, Any]],
    batch_size: int | None = None,
    token_bonus: float = 0.0,
    **generation: Any,
) -> list[Reply]:
    """The next utterance of each history, in input order. The oldest whole turns go when the window is full.

    Args:
        batch_size: Histories a batch. By default, as many of similar length as fit a fixed budget of tokens.
        token_bonus: Added to a beam's score for each token.
        generation: Arguments of `generate`. With `num_return_sequences=n`, each history has n replies in a row. Also
            `steer`, a topic as plain text; `candidates`, the number of replies to choose each from; and `guidance`,
            the weight of the words that the Flow module expects.
    """
    if "max_length" in generation or generation.get("return_dict_in_generate"):
        raise ValueError("`generate_replies` returns strings, and takes `max_new_tokens` as their limit.")
    if model.device.type == "cpu":
        keep_freed_memory()
    left_out: Counter[str] = Counter()
    room = history_room(model, tokenizer, generation)
    dialogues = list(utterances_of(histories, left_out))
    windows = [tokenizer.fit_history(ids, room, left_out) for ids in tokenizer.encode_dialogues(dialogues, left_out)]
    prompts = [tokenizer.join(window, prompt=True) for window in windows]
    report_left_out(left_out, "Left out of the histories")

    if token_bonus:
        generation["logits_processor"] = LogitsProcessorList(
            [*generation.get("logits_processor", []), TokenBonus(token_bonus)]
        )
    influence = generation.pop("influence", None)
    influences = None if influence is None else influence.expand(len(prompts), -1)
    chooser = Chooser(model, tokenizer, generation)
    returned = chooser.returned
    replies = [Reply("")] * (len(prompts) * returned)
    was_training = model.training
    model.eval()
    try:
        for batch in _batches(prompts, batch_size, chooser.copies, model.config.n_positions - room):
            inputs = pad_inputs([prompts[index] for index in batch], tokenizer.pad_token_id, left=True)
            if influences is not None:
                inputs["influence"] = influences[batch]
            kept = [dialogues[index][-len(windows[index]) :] for index in batch]
            prompt_length = inputs["input_ids"].shape[1]
            with torch.inference_mode():
                on_device = {name: tensor.to(model.device) for name, tensor in inputs.items()}
                written = model.generate(**on_device, **chooser.arguments(kept, prompt_length))[:, prompt_length:]
                chosen = chooser.choose(kept, decode_replies(model, tokenizer, written.tolist(), generation))
            for place, reply in enumerate(chosen):
                replies[batch[place // returned] * returned + place % returned] = reply
    finally:
        model.train(was_training)
    return replies


def _batches(prompts: Sequence[Sequence[int]], size: int | None, copies: int, new_tokens: int) -> Iterator[list[int]]:
    if size is not None and size < 1:
        raise ValueError(f"batch_size must be at least 1, not {size}.")
    order = sorted(range(len(prompts)), key=lambda index: -len(prompts[index]))
    start = 0
    while start < len(order):
        slots = len(prompts[order[start]]) + copies * new_tokens
        count = size or max(1, min(MAX_SEQUENCES // copies, MAX_CACHED_TOKENS // slots))
        yield order[start : start + count]
        start += count
