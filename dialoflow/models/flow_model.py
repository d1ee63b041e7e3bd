"""The Flow head on any causal language model or sentence encoder."""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load, save
from torch import Tensor, nn
from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_NAME, cached_file

from dialoflow.data.options import report_left_out
from dialoflow.data.turns import Turn, reply_indices
from dialoflow.models.backbones.base import Backbone, Swap, windows
from dialoflow.models.backbones.causal import CausalBackbone
from dialoflow.models.backbones.loading import load_backbone
from dialoflow.models.flow_config import FlowModelConfig
from dialoflow.models.flow_config import is_flow_model as is_flow_model
from dialoflow.models.head_follower import HeadFollower
from dialoflow.models.history import RECALLED_TURNS, HistoryLayer
from dialoflow.models.reading import Reading
from dialoflow.models.word_head import TOPIC_WIDTH, WordHead
from dialoflow.runtime.files import write_whole
from dialoflow.runtime.hardware import best_device, resolve_dtype
from flow_dialoflow import Flow, FlowHead, moved

_UTTERANCES_A_PASS = 1024
_BACKBONE_SETTINGS = ("backbone_digest", "backbone_layers", "backbone_tokens", "sentence_settings", "chat_frames")
_HEAD_SETTINGS = (
    "n_head",
    "activation_function",
    "layer_norm_epsilon",
    "scale_attn_weights",
    "scale_attn_by_inverse_layer_idx",
)


def _indices(values: Sequence[int]) -> Tensor:
    return torch.tensor(values, dtype=torch.long, device="cpu")


class FlowModel(nn.Module):
    """A head over a backbone's utterance states. It scores dialogues and guides other models, but writes no replies.

    The backbone is no submodule, so `parameters()` and `state_dict()` hold the head and the adapters alone.
    """

    main_input_name = "states"

    def __init__(self, config: FlowModelConfig, backbone: Backbone) -> None:
        super().__init__()
        self.config, self.backbone = config, backbone
        self.history = HistoryLayer(backbone.width, config.n_embd, config.state_dropout)
        self.flow = FlowHead(config)
        self.words = WordHead(self.token_table, config.topic_width) if config.topic_width else None
        trained = ((name, weight) for name, weight in backbone.model.named_parameters() if weight.requires_grad)
        self.adapters = nn.ParameterDict({name.replace(".", "/"): weight for name, weight in trained})
        self.eval()

    @classmethod
    def from_backbone(
        cls,
        name_or_path: str | Path,
        revision: str | None = None,
        dtype: str | torch.dtype = "auto",
        device: str | torch.device | None = None,
        **settings: Any,
    ) -> Self:
        """An untrained head. `settings` are those of `FlowModelConfig`, and `dtype` is the backbone's."""
        if unknown := [name for name in settings if not hasattr(FlowModelConfig, name)]:
            raise TypeError(f"FlowModelConfig has no setting {unknown[0]!r}.")
        source = str(Path(name_or_path).resolve()) if Path(name_or_path).is_dir() else str(name_or_path)
        return cls._build(FlowModelConfig(backbone=source, backbone_revision=revision, **settings), None, dtype, device)

    @classmethod
    def from_pretrained(
        cls,
        path: str | Path,
        backbone: str | Path | None = None,
        dtype: str | torch.dtype = "auto",
        device: str | torch.device | None = None,
        revision: str | None = None,
        **changes: Any,
    ) -> Self:
        """A saved head. `backbone` is a folder with the same weights, to use instead of the source that it names."""
        settings = FlowModelConfig.get_config_dict(str(path), revision=revision)[0]
        if settings.get("model_type") != FlowModelConfig.model_type:
            raise ValueError(f"{path} holds no FlowModel. `FlowModel.from_backbone` puts a new head on a model.")
        with torch.random.fork_rng([]):  # The weights that it draws are replaced at once.
            model = cls._build(FlowModelConfig.from_dict(settings | changes), backbone, dtype, device)
        model.load_state_dict(load(Path(cached_file(path, SAFE_WEIGHTS_NAME, revision=revision) or "").read_bytes()))
        model.config.name_or_path = str(path)
        return model

    @classmethod
    def _build(
        cls,
        config: FlowModelConfig,
        folder: str | Path | None,
        dtype: str | torch.dtype,
        device: str | torch.device | None,
    ) -> Self:
        device = torch.device(device or best_device())
        return cls(config, load_backbone(config, folder, resolve_dtype(dtype, device), device)).to(device)

    def save_pretrained(self, folder: str | Path) -> None:
        """The head, the adapters and the backbone's name: no weight of the backbone's own."""
        tensors = {name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()}
        write_whole(Path(folder, SAFE_WEIGHTS_NAME), save(tensors, metadata={"format": "pt"}))
        write_whole(Path(folder, CONFIG_NAME), self.config.to_json_string())

    def to(self, device: str | torch.device) -> Self:  # type: ignore[override]
        nn.Module.to(self.backbone.model, device)
        return super().to(device)

    @property
    def device(self) -> torch.device:
        return self.history.mean.device

    @property
    def dtype(self) -> torch.dtype:
        """The backbone's. The head computes in fp32."""
        return self.backbone.model.dtype

    @property
    def name_or_path(self) -> str:
        return self.config.name_or_path

    @property
    def flow_checks(self) -> dict[str, Any] | None:
        return self.config.flow_checks

    @property
    def token_table(self) -> Tensor:
        """The backbone's input embeddings, (vocabulary, hidden)."""
        return self.backbone.model.get_input_embeddings().weight

    def backbone_identity(self) -> dict[str, object]:
        """All that decides a frozen backbone's states, but for their precision."""
        return {name: getattr(self.config, name) for name in _BACKBONE_SETTINGS}

    def identity(self) -> str:
        settings = self.backbone_identity() | {name: getattr(self.config, name) for name in _HEAD_SETTINGS}
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for name, tensor in sorted(self.state_dict().items()):
            if not name.startswith("words."):  # No score depends on them.
                digest.update(name.encode() + tensor.cpu().numpy().tobytes())
        return digest.hexdigest()[:10]

    def forward(
        self,
        states: Sequence[Tensor] | None = None,
        swaps: Sequence[Sequence[Swap]] | None = None,
        dialogues: Sequence[Sequence[Turn]] = (),
        left_out: Counter[str] | None = None,
        context_only: Sequence[Collection[int]] = (),
    ) -> Flow:
        """The flow of `dialogues`, or of the `states` that the backbone gave for them and their `swaps`.

        A long dialogue passes in windows, whose repeated utterances have rows too: `learned` marks the others,
        less the utterances that `context_only` names for each dialogue.
        """
        swaps = swaps or [()] * len(dialogues if states is None else states)
        # The backbone has a precision of its own, and the head's is always fp32.
        with torch.autocast(self.device.type, enabled=False):
            if states is None:
                states = self.backbone.states(dialogues, swaps, Counter() if left_out is None else left_out)
            return self._flow(states, swaps, context_only)

    def _flow(
        self, states: Sequence[Tensor], swaps: Sequence[Sequence[Swap]], context_only: Sequence[Collection[int]]
    ) -> Flow:
        counts = [len(rows) - len(chosen) for rows, chosen in zip(states, swaps, strict=True)]
        firsts, total = [0, *accumulate(counts)], sum(counts)
        swapped = [first + turn for first, chosen in zip(firsts, swaps, strict=False) for turn, _ in chosen]
        parts = [rows.split([count, len(rows) - count]) for rows, count in zip(states, counts, strict=True)]
        joined = torch.cat([part[kind] for kind in (0, 1) for part in parts]).to(self.device)

        rows: list[int] = []
        new: list[int] = []
        sizes = []
        for first, count in zip(firsts, counts, strict=False):
            for start, first_new, end in windows([1] * count, self.config.n_flow_positions or 0):
                new += range(len(rows) + first_new - start, len(rows) + end - start)
                rows += range(first + start, first + end)
                sizes.append(end - start)
        if self.training:
            self.config.flow_checks = None  # They describe weights that are about to change.
        places = _indices(new)
        learned = torch.zeros(len(rows), dtype=torch.bool, device="cpu").index_fill(0, places, True)
        unlearned = [first + turn for first, turns in zip(firsts, context_only, strict=False) for turn in turns]
        learned[places[_indices(unlearned)]] = False
        lists = [number for count in counts for number in range(count)], [*range(total), *swapped], rows
        numbers, turns, read, swap_turns, learned = moved(
            self.device, *map(_indices, lists), places[_indices(swapped)], learned
        )
        known = self.history(joined, numbers, turns)
        return self.flow(known[read], sizes, known[total:], swap_turns, learned)

    @torch.no_grad()
    def reply_influences(
        self, histories: Sequence[Sequence[Turn]], replies: Sequence[Sequence[str]]
    ) -> tuple[Tensor, list[Tensor]]:
        """Each history's predicted next influence, (n, width), and the real ones of its replies, (replies, width).

        A history is read once. With a bag-of-words head, the last `topic_width` columns are the utterance's topic,
        which is too short beside the rest to move a similarity much.
        """
        if len(histories) != len(replies) or any(isinstance(texts, str) for texts in replies):
            raise ValueError(f"`replies` needs a list of texts for each of the {len(histories)} histories.")
        if not histories:
            return torch.zeros(0, self.config.n_embd + self.config.topic_width, device=self.device), []
        # The replies are swaps for an empty turn of whoever speaks next.
        dialogues: list[list[Turn]] = [
            [*turns, {"role": "assistant" if turns and turns[-1]["role"] == "user" else "user", "content": ""}]
            for turns in histories
        ]
        swaps = [[(len(turns), text) for text in texts] for turns, texts in zip(histories, replies, strict=True)]
        left_out: Counter[str] = Counter()
        flow = self(dialogues=dialogues, swaps=swaps, left_out=left_out)
        report_left_out(left_out, "Left out of the influences")
        predicted = flow.predicted_influences[flow.learned][[end - 1 for end in accumulate(map(len, dialogues))]]
        real = flow.swapped - flow.before[flow.swap_turns]
        if words := self.words:
            said = [self._words_of([turn["content"] for turn in turns[-RECALLED_TURNS:]]) for turns in histories]
            predicted = torch.cat([predicted, torch.stack([words.predict(words.topics(own)) for own in said])], 1)
            real = torch.cat([real, words.topics(self._words_of([text for texts in replies for text in texts]))], 1)
        return predicted, list(real.split([len(texts) for texts in replies]))

    def word_logits(self, influences: Tensor) -> Tensor:
        """The bag-of-words head, (n, vocabulary), for influences from `reply_influences`."""
        if self.config.sentence_settings:
            raise ValueError("A head on a sentence encoder has no bag-of-words head. Train one on a causal model.")
        if self.words is None:
            raise ValueError(
                "This head has no bag-of-words head: it is untrained, or from an earlier version. Training adds one, "
                "also when it starts from this head."
            )
        if influences.shape[-1] != (width := self.config.n_embd + self.config.topic_width):
            raise ValueError(f"An influence from `reply_influences` has {width} columns, not {influences.shape[-1]}.")
        return self.words(influences[..., self.config.n_embd :])

    def fit_words(self, dialogues: Sequence[Sequence[Turn]]) -> None:
        """Give a causal model's head its bag-of-words head. It changes no score, and reads the token table alone."""
        if isinstance(self.backbone, CausalBackbone):
            self.config.topic_width = min(TOPIC_WIDTH, self.token_table.shape[1])
            self.words = WordHead(self.token_table, self.config.topic_width).to(self.device)
            self.words.fit([self._words_of([turn["content"] for turn in turns]) for turns in dialogues])

    def _words_of(self, texts: Sequence[str]) -> list[list[int]]:
        spaced = [f" {text}" if text else "" for text in texts]  # Else the first word would often be in pieces.
        encodings = self.backbone.encode(spaced, Counter())
        return [encodings[text].ids for text in spaced]

    @torch.no_grad()
    def encode(self, dialogues: Sequence[Sequence[Turn]], left_out: Counter[str]) -> list[Tensor]:
        """The costly half of `read`: each dialogue's states, (utterances, size)."""
        return self.backbone.states(dialogues, [()] * len(dialogues), left_out)

    @torch.no_grad()
    def read_states(self, dialogues: Sequence[Sequence[Turn]], states: Sequence[Tensor]) -> list[Reading]:
        """The cheap half of `read`. What it says of an utterance depends on none that come later."""
        found: dict[int, Tensor] = {}
        spoken = [index for index, turns in enumerate(dialogues) if turns]
        for batch in self.backbone.batches([len(states[index]) for index in spoken], _UTTERANCES_A_PASS):
            indices = [spoken[place] for place in batch]
            columns = self.columns_of(self([states[index] for index in indices]))
            found.update(zip(indices, columns.split([len(states[index]) for index in indices]), strict=True))
        nothing = torch.zeros(0, 1 + 2 * self.config.n_embd)
        return [
            self.reading_of(turns, reply_indices(turns), found.get(index, nothing), own)
            for index, (turns, own) in enumerate(zip(dialogues, states, strict=True))
        ]

    def columns_of(self, flow: Flow) -> Tensor:
        """For each utterance: its similarity, the context after it and its predicted influence, on the CPU."""
        columns = torch.cat([flow.similarities[:, None], flow.after, flow.predicted_influences], 1)[flow.learned].cpu()
        if not columns.isfinite().all():
            raise ValueError(f"The model's states are not finite in {self.dtype}. Try float32, or other weights.")
        return columns

    def reading_of(self, turns: Sequence[Turn], bot_turns: list[int], columns: Tensor, states: Tensor) -> Reading:
        similarities, contexts, moves = columns.split([1, self.config.n_embd, self.config.n_embd], dim=1)
        vectors = states.float().cpu().numpy() if self.config.sentence_settings else None
        texts = [turn["content"] for turn in turns]
        return Reading(texts, bot_turns, similarities[:, 0].tolist(), contexts.numpy(), moves.numpy(), vectors)

    def follow(self, left_out: Counter[str]) -> HeadFollower:
        return HeadFollower(self, left_out)

    def read(self, dialogues: Sequence[Sequence[Turn]], left_out: Counter[str]) -> list[Reading]:
        return self.read_states(dialogues, self.encode(dialogues, left_out))
