"""Read dialogues of any length with a `DialoFlowForConversation`, in windows that are batched by their tokens."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from numpy.typing import NDArray
from transformers import DynamicCache

from dialoflow.data.turns import Turn, reply_indices
from dialoflow.models.inputs import cut_utterances, pad_inputs
from dialoflow.models.reading import Reading
from dialoflow.scoring.protocols import AUTHORS_FIRST_SCORED, authors_cut
from dialoflow.scoring.signature import model_identity
from flow_dialoflow import similarity
from tokenization_dialoflow import DialoFlowTokenizer

# Beside the weights and their shapes, these decide the contexts and their predictions.
_SETTINGS = (
    *("n_head", "activation_function", "layer_norm_epsilon", "scale_attn_weights", "scale_attn_by_inverse_layer_idx"),
    *("standardize_contexts", "context_token_id", "speaker1_token_id", "speaker2_token_id"),
)
_VOCABULARY_HEADS = ("lm_head.", "influence_head.", "bow_head.")
_EXPECTED_WORDS, _CANDIDATE_WORDS = 8, 200


@dataclass
class Window:
    """Utterances `start` to `end` of a dialogue. Those before `first_new` are only history."""

    dialogue: int
    start: int
    first_new: int
    end: int
    ids: list[int]


def _spans(utterances: Sequence[list[int]], length: int) -> Iterator[tuple[int, int, int]]:
    # The Flow module has a position for every four tokens, so an empty reply must take the room of one word.
    return DialoFlowTokenizer.windows([text or [0] for text in utterances], length, overlap=length // 4)


def cover(
    tokenizer: DialoFlowTokenizer, dialogues: Sequence[Sequence[list[int]]], length: int, left_out: Counter[str]
) -> list[Window]:
    """Windows in which every utterance is new once. A later window repeats a quarter of its length as history."""
    windows = []
    for index, whole in enumerate(dialogues):
        # Where one window is not enough, two utterances must fit in it: a reply is judged by what came before.
        fits = tokenizer.latest([text or [0] for text in whole], length) == 0
        utterances = whole if fits else cut_utterances(whole, length // 2, left_out)
        for start, first_new, end in _spans(utterances, length):
            windows.append(Window(index, start, first_new, end, tokenizer.join(utterances[start:end])))
    return windows


def _batches(windows: Sequence[Window], budget: int) -> Iterator[list[Window]]:
    """Batches in order, each of at most `budget` tokens or of one window."""
    batch: list[Window] = []
    used = 0
    for window in windows:
        if batch and used + len(window.ids) > budget:
            yield batch
            batch, used = [], 0
        batch.append(window)
        used += len(window.ids)
    if batch:
        yield batch


class ConversationReader:
    """The `FlowReader` of a `DialoFlowForConversation`."""

    def __init__(
        self, model: Any, tokenizer: DialoFlowTokenizer, dtype: torch.dtype, batch_tokens: int | None = None
    ) -> None:
        self.model, self.tokenizer, self.dtype = model, tokenizer, dtype
        self.batch_tokens = batch_tokens or (2048 if model.device.type == "cpu" else 32_768)

    @property
    def flow_checks(self) -> dict[str, Any] | None:
        return self.model.config.flow_checks

    def identity(self) -> str:
        tensors = self.model.state_dict().items()
        used = (named for named in tensors if not any(head in named[0] for head in _VOCABULARY_HEADS))
        settings = {name: getattr(self.model.config, name) for name in _SETTINGS}
        return model_identity(used, settings | {"markers": self.tokenizer.join([[], []])}, self.tokenizer)

    def read(self, dialogues: Sequence[Sequence[Turn]], left_out: Counter[str]) -> list[Reading]:
        readings = [Reading([turn["content"] for turn in turns], reply_indices(turns), []) for turns in dialogues]
        encoded = self.tokenizer.encode_dialogues(dialogues, left_out)  # type: ignore[arg-type]
        return self._fill(readings, cover(self.tokenizer, encoded, self.model.config.n_positions, left_out))

    def read_as_the_authors(self, dialogues: Sequence[list[str]], left_out: Counter[str]) -> list[Reading]:
        readings, windows = [], []
        for index, lines in enumerate(dialogues):
            kept = authors_cut(self.tokenizer.encode_texts(lines, left_out), self.model.config, left_out)
            readings.append(Reading(lines[: len(kept)], list(range(AUTHORS_FIRST_SCORED, len(kept), 2)), []))
            if kept:
                windows.append(Window(index, 0, 0, len(kept), self.tokenizer.join(kept)))
        return self._fill(readings, windows)

    @torch.no_grad()
    def expected_words(self, influences: Sequence[NDArray[Any]]) -> list[list[str]]:
        """A word's probability counts by its fourth root, or `the` would lead."""
        inputs = torch.from_numpy(numpy.stack([0 * influences[0], *influences])).to(self.model.device)
        anywhere, here = self.model.word_logits(inputs).float().log_softmax(-1).split([1, len(influences)])
        favoured = ((here / 4).exp() * (here - anywhere)).topk(min(_CANDIDATE_WORDS, here.shape[1])).indices
        return list(map(self._first_words, favoured.tolist()))

    def _first_words(self, tokens: list[int]) -> list[str]:
        words: dict[str, None] = {}
        for token in tokens:
            if (word := self.tokenizer.decode([token], skip_special_tokens=True).strip().lower()).isalpha():
                words[word] = None
            if len(words) == _EXPECTED_WORDS:
                break
        return list(words)

    def follow(self, left_out: Counter[str]) -> _CachedFollower:
        return _CachedFollower(self, left_out)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.model.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def _fill(self, readings: list[Reading], windows: Sequence[Window]) -> list[Reading]:
        states: list[list[NDArray[Any]]] = [
            [numpy.zeros((2, 0, self.model.config.influence_width), "f")] for _ in readings
        ]
        for batch in _batches(windows, self.batch_tokens):
            inputs = pad_inputs([window.ids for window in batch], 0)
            with torch.no_grad(), self.autocast():
                flow = self.model.read_flow(**{name: part.to(self.model.device) for name, part in inputs.items()})
            counts = flow.dialogues.turn_counts
            moves = torch.stack([flow.after, flow.predicted_influences]).cpu().split(counts, dim=1)
            for window, similarities, state in zip(batch, flow.similarities.cpu().split(counts), moves, strict=True):
                new = slice(window.first_new - window.start, None)
                readings[window.dialogue].similarities += similarities[new].tolist()
                states[window.dialogue].append(state[:, new].numpy())
        for reading, parts in zip(readings, states, strict=True):
            reading.contexts, reading.predicted_influences = numpy.concatenate(parts, axis=1)
        return readings


class _CachedFollower:
    """Keeps the keys and values of the current window. Its windows are those of `cover`."""

    def __init__(self, reader: ConversationReader, left_out: Counter[str]) -> None:
        self.reader, self.left_out = reader, left_out
        self._window: list[list[int]] = []
        self._before = self._window
        self._cache = DynamicCache()

    @torch.no_grad()
    def add(self, turn: Turn) -> Reading:
        model, tokenizer = self.reader.model, self.reader.tokenizer
        length = model.config.n_positions
        (text,) = cut_utterances(tokenizer.encode_texts([turn["content"]], self.left_out), length // 2, self.left_out)
        self._before, window = self._window, [*self._window, text]
        *_, (start, _, _) = _spans(window, length)
        if start:
            self._cache = DynamicCache()
        self._window = window[start:]
        ids = torch.tensor([tokenizer.join(self._window)[self._cache.get_seq_length() :]], device=model.device)
        with self.reader.autocast():
            output = model(ids, cache=self._cache, use_cache=True, skip_logits=True)
        before, after = output.contexts[0, -2:].cpu()
        expected = output.predicted_contexts[0, -1].cpu() - before
        fit = float(similarity(expected, after - before))
        return Reading([turn["content"]], [], [fit], after[None].numpy(), expected[None].numpy())

    def undo(self) -> None:
        if len(self._window) > len(self._before) > 0:
            self._cache.crop(-len(self.reader.tokenizer.join(self._window[-1:])))
        else:
            self._cache = DynamicCache()
        self._window = self._before
