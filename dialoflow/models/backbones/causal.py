"""A causal language model as a backbone: each utterance is read after its history, in the model's chat format."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, takewhile

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import DynamicCache, PreTrainedModel

from dialoflow.data.turns import Turn
from dialoflow.models.backbones.base import Backbone, Swap, TextEncoder, history_for, windows
from dialoflow.models.backbones.chat_frames import ChatFrames
from dialoflow.runtime.hardware import without_cudnn_attention


@dataclass
class Row:
    """A window of a dialogue, then swaps. A swap sees the window up to the position at which it starts, and itself."""

    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    branches: list[int] = field(default_factory=list)  # Where in the row each token's swap begins; 0 in the window.
    spans: list[tuple[int, int, int]] = field(default_factory=list)  # The number of a state, and its tokens.

    def add(self, ids: Sequence[int], state: int | None = None, position: int | None = None) -> None:
        """Append to the window or, with a `position`, a swap. With a `state`, the tokens are read."""
        start = len(self.ids)
        first = start if position is None else position
        self.ids += ids
        self.positions += range(first, first + len(ids))
        self.branches += [0 if position is None else start] * len(ids)
        if state is not None:
            self.spans.append((state, start, len(self.ids)))


def blocks_of(model: PreTrainedModel) -> nn.ModuleList:
    count = model.config.get_text_config().num_hidden_layers
    lists = (module for module in model.modules() if isinstance(module, nn.ModuleList) and len(module) == count)
    return next(lists, nn.ModuleList())


def _state_of(hidden: Tensor) -> Tensor:
    return torch.cat([hidden.mean(0), hidden[-1]])


class CausalBackbone(Backbone):
    """A state is the mean over an utterance and the frame that closes it, beside the state of that frame's last token.

    Attributes:
        shares_history: Whether swaps can branch off one reading of the history, which needs plain attention.
    """

    def __init__(self, model: PreTrainedModel, tokenizer: Tokenizer, max_length: int, frames: ChatFrames) -> None:
        config = model.config.get_text_config()
        self.model, self.width = model, 2 * config.hidden_size
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.frames = {name: tokenizer.encode(text, add_special_tokens=False).ids for name, text in frames.items()}
        self.room = max_length - len(self.frames["opening"]) - len(self.frames["user"])
        self.encode = TextEncoder(
            tokenizer, self.room // 2 - max(len(self.frames["user"]), len(self.frames["assistant"]))
        )
        kinds = set(getattr(config, "layer_types", None) or getattr(config, "layers_block_type", None) or ())
        self.shares_history = model.is_backend_compatible() and kinds <= {"full_attention", "sliding_attention"}

    def states(
        self, dialogues: Sequence[Sequence[Turn]], swaps: Sequence[Sequence[Swap]], left_out: Counter[str]
    ) -> list[Tensor]:
        texts = [turn["content"] for turns in dialogues for turn in turns]
        encodings = self.encode(texts + [text for chosen in swaps for _, text in chosen], left_out)
        ids = {text: encoding.ids for text, encoding in encodings.items()}
        counts = [len(turns) + len(chosen) for turns, chosen in zip(dialogues, swaps, strict=True)]
        firsts = [0, *accumulate(counts)][:-1]
        rows = [row for given in zip(dialogues, swaps, firsts, strict=True) for row in self._rows(*given, ids)]

        numbers: list[int] = []
        parts = [torch.zeros(0, self.width, device=self.model.device)]
        for batch in self.batches([len(row.ids) for row in rows]):
            chosen_rows = [rows[index] for index in batch]
            for row, hidden in zip(chosen_rows, self._run(chosen_rows), strict=True):
                numbers += [number for number, _, _ in row.spans]
                read = [_state_of(hidden[start:end]) for _, start, end in row.spans]
                parts.append(torch.stack(read))
        return list(torch.cat(parts)[torch.tensor(numbers, dtype=torch.long).argsort()].split(counts))

    def follow(self, left_out: Counter[str]) -> CausalFollower:
        return CausalFollower(self, left_out)

    def _rows(
        self, turns: Sequence[Turn], swaps: Sequence[Swap], first: int, ids: dict[str, list[int]]
    ) -> Iterator[Row]:
        """The rows of one dialogue, whose states are numbered from `first`."""
        said = [ids[turn["content"]] + self.frames[turn["role"]] for turn in turns]
        for start, first_new, end in windows([len(tokens) for tokens in said], self.room):
            row, positions = self.opened(turns[start]), {}
            for turn in range(start, end):
                positions[turn] = len(row.ids)
                row.add(said[turn], first + turn if turn >= first_new else None)
            for number, (turn, text) in enumerate(swaps, first + len(turns)):
                if not first_new <= turn < end:
                    continue
                tokens, early = ids[text] + self.frames[turns[turn]["role"]], start
                while positions[turn] - positions[early] + len(tokens) > self.room:
                    early += 1
                if self.shares_history and early == start:
                    row.add(tokens, number, positions[turn])
                else:
                    alone = self.opened(turns[early])
                    alone.add(row.ids[positions[early] : positions[turn]])
                    alone.add(tokens, number)
                    yield alone
            yield row

    def opened(self, first_turn: Turn) -> Row:
        """Many templates demand that the user speaks first, so the assistant starts after a user who says nothing."""
        row = Row()
        row.add(self.frames["opening"] + (self.frames["user"] if first_turn["role"] == "assistant" else []))
        return row

    @without_cudnn_attention()
    def _run(self, rows: Sequence[Row]) -> Tensor:
        # Padding stands on the right, where a causal model cannot see it.
        inputs = {"input_ids": self.padded([row.ids for row in rows])}
        if any(row.branches[-1] for row in rows):
            positions = self.padded([row.positions for row in rows])
            branches = self.padded([row.branches for row in rows])[..., None]
            keys = torch.arange(positions.shape[1], device=positions.device)
            seen = (keys <= keys[:, None]) & (
                (keys >= branches) | (keys < positions.gather(1, branches[..., 0])[..., None])
            )
            mask = torch.zeros_like(seen, dtype=self.model.dtype).masked_fill(~seen, torch.finfo(self.model.dtype).min)
            inputs |= {"position_ids": positions, "attention_mask": mask[:, None]}
        return self.model(**inputs, use_cache=False).last_hidden_state.float()


class CausalFollower:
    """Keeps the current window, and under plain attention the keys and values of the tokens that it read last."""

    def __init__(self, backbone: CausalBackbone, left_out: Counter[str]) -> None:
        self.backbone, self.left_out = backbone, left_out
        self.window: list[tuple[Turn, list[int]]] = []
        self.before_last, self.cache, self.cached = self.window, DynamicCache(), list[int]()

    @without_cudnn_attention()
    def add(self, turn: Turn) -> Tensor:
        backbone, text = self.backbone, turn["content"]
        said = backbone.encode([text], self.left_out)[text].ids + backbone.frames[turn["role"]]
        kept = history_for(len(said), [len(tokens) for _, tokens in self.window], backbone.room)
        self.before_last, self.window = self.window, [*self.window[len(self.window) - kept :], (turn, said)]
        ids = backbone.opened(self.window[0][0]).ids + [token for _, tokens in self.window for token in tokens]
        if not backbone.shares_history:
            output = backbone.model(input_ids=backbone.padded([ids]), use_cache=False)
        else:
            pairs = zip(self.cached, ids[: -len(said)], strict=False)
            if not (same := sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))):
                self.cache = DynamicCache()
            elif same < len(self.cached):
                self.cache.crop(same - len(self.cached))
            output = backbone.model(input_ids=backbone.padded([ids[same:]]), cache=self.cache, use_cache=True)
            self.cached = ids
        return _state_of(output.last_hidden_state[0, -len(said) :].float())

    def undo(self) -> None:
        self.window = self.before_last
