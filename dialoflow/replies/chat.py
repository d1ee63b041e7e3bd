"""A conversation that keeps its cache from turn to turn."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from transformers import DynamicCache, PreTrainedModel
from transformers.generation.streamers import BaseStreamer

from dialoflow.data.turns import Turn
from dialoflow.replies.batched import Reply, decode_replies, history_room
from dialoflow.replies.choosing import Chooser
from dialoflow.runtime.hardware import keep_freed_memory
from generation_dialoflow import generation_setting
from tokenization_dialoflow import DialoFlowTokenizer


class Chat:
    """Call `reply` with each of the user's messages. `generation` holds arguments of `generate_replies`.

    Attributes:
        messages: The whole conversation.
        left_out: Counts of what no longer fits the window.
    """

    def __init__(self, model: PreTrainedModel, tokenizer: DialoFlowTokenizer, **generation: Any) -> None:
        if (generation_setting(model, generation, "num_return_sequences") or 1) > 1:
            raise ValueError("A chat has one reply a turn.")
        self.model, self.tokenizer, self.generation = model, tokenizer, generation
        if model.device.type == "cpu":
            keep_freed_memory()
        self.messages: list[Turn] = []
        self.left_out: Counter[str] = Counter()
        self._window: list[Sequence[int]] = []
        self._cache = DynamicCache()
        self._cached_ids: list[int] = []

    @torch.no_grad()
    def reply(self, text: str, streamer: BaseStreamer | None = None, steer: str | None = None) -> Reply:
        """`steer` is a topic for this reply alone. A reply that is chosen from several reaches `streamer` whole."""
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

        said: Turn = {"role": "user", "content": text.strip()}
        history = [*self.messages, said][-len(window) :]
        chooser = Chooser(self.model, tokenizer, self.generation | ({} if steer is None else {"steer": steer}))
        arguments = chooser.arguments([history], len(prompt))
        if chooser.copies == 1:
            arguments |= {"cache": self._cache_for(prompt), "streamer": streamer}
        rows = self.model.generate(torch.tensor([prompt], device=self.model.device), **arguments).tolist()
        if chooser.copies == 1:
            self._cached_ids = rows[0][: self._cache.get_seq_length()]
        written = decode_replies(self.model, tokenizer, [ids[len(prompt) :] for ids in rows], self.generation)
        [answer] = chooser.choose([history], written)
        self._window = [*window, *tokenizer.encode_texts([answer])]
        self.messages += [said, {"role": "assistant", "content": str(answer)}]
        if streamer is not None and chooser.copies > 1:
            streamer.put(torch.tensor([prompt]))
            streamer.put(torch.tensor(self._window[-1], dtype=torch.long))
            streamer.end()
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
