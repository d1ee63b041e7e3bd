"""A conversation that keeps its cache from turn to turn."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from transformers import DynamicCache, PreTrainedModel
from transformers.generation.streamers import BaseStreamer

from dialoflow.replies.batched import Reply, decode_replies, history_room
from dialoflow.runtime.hardware import keep_freed_memory
from generation_dialoflow import generation_setting
from tokenization_dialoflow import DialoFlowTokenizer, Message


class Chat:
    """Call `reply` with each of the user's messages. `generation` holds arguments of `generate`.

    Attributes:
        messages: The whole conversation.
        left_out: Counts of what no longer fits the window.
    """

    def __init__(self, model: PreTrainedModel, tokenizer: DialoFlowTokenizer, **generation: Any) -> None:
        if (generation_setting(model, generation, "num_return_sequences") or 1) > 1:
            raise ValueError("A chat has one reply a turn.")
        self.model, self.tokenizer, self.generation = model, tokenizer, {"tokenizer": tokenizer} | generation
        if model.device.type == "cpu":
            keep_freed_memory()
        self.messages: list[Message] = []
        self.left_out: Counter[str] = Counter()
        self._window: list[Sequence[int]] = []
        self._cache = DynamicCache()
        self._cached_ids: list[int] = []

    @torch.no_grad()
    def reply(self, text: str, streamer: BaseStreamer | None = None) -> Reply:
        if not text.strip():
            raise ValueError("The message is empty.")
        tokenizer = self.tokenizer
        window = [*self._window, *tokenizer.encode_texts([text.strip()], self.left_out)]
        room = history_room(self.model, tokenizer, self.generation)
        if tokenizer.latest(window, room):
            # Dropping a turn moves every position and so voids the cache. A quarter at a time makes that rare.
            keep = min(room, max(room * 3 // 4, len(tokenizer.join(window[-1:]))))
            window = list(tokenizer.fit_history(window, keep, self.left_out))
        prompt = tokenizer.join(window, prompt=True)

        extras = {} if streamer is None else {"streamer": streamer}
        if (generation_setting(self.model, self.generation, "num_beams") or 1) == 1:
            extras["cache"] = self._cache_for(prompt)
        inputs = torch.tensor([prompt], device=self.model.device)
        ids = self.model.generate(inputs, **self.generation | extras)[0].tolist()
        self._cached_ids = ids[: self._cache.get_seq_length()]
        [answer] = decode_replies(self.model, tokenizer, [ids[len(prompt) :]], self.generation)
        self._window = [*window, *tokenizer.encode_texts([answer])]
        self.messages += [{"role": "user", "content": text.strip()}, {"role": "assistant", "content": str(answer)}]
        return answer

    def _cache_for(self, prompt: list[int]) -> DynamicCache:
        """The cache, cut back to what it shares with `prompt`."""
        pairs = zip(self._cached_ids, prompt[:-1], strict=False)
        shared = next(
            (at for at, (old, new) in enumerate(pairs) if old != new), min(len(self._cached_ids), len(prompt) - 1)
        )
        if shared:
            self._cache.crop(shared - self._cache.get_seq_length())
        else:
            self._cache = DynamicCache()
        self._cached_ids = []  # An interrupted reply leaves the cache in no known state.
        return self._cache
