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

from dialoflow.data.turns import Turn, reply_indices
from dialoflow.models.backbones.base import Backbone, Swap, windows
from dialoflow.models.backbones.loading import load_backbone
from dialoflow.models.flow_config import FlowModelConfig
from dialoflow.models.flow_config import is_flow_model as is_flow_model
from dialoflow.models.head_follower import HeadFollower
from dialoflow.models.history import HistoryLayer
from dialoflow.models.reading import Reading
from dialoflow.runtime.files import write_whole
from dialoflow.runtime.hardware import best_device, resolve_dtype
from flow_dialoflow import Flow, FlowHead

_UTTERANCES_A_PASS = 1024
_BACKBONE_SETTINGS = ("backbone_digest", "backbone_layers", "backbone_tokens", "sentence_settings", "chat_frames")
_HEAD_SETTINGS = (
    "n_head",
    "activation_function",
    "layer_norm_epsilon",
    "scale_attn_weights",
    "scale_attn_by_inverse_layer_idx",
)


class FlowModel(nn.Module):
    """A head over a backbone's utterance states. It scores dialogues, and writes no replies.

    The backbone is no submodule, so `parameters()` and `state_dict()` hold the head and the adapters alone.
    """

    main_input_name = "states"

    def __init__(self, config: FlowModelConfig, backbone: Backbone) -> None:
        super().__init__()
        self.config, self.backbone = config, backbone
        self.history = HistoryLayer(backbone.width, config.n_embd, config.state_dropout)
        self.flow = FlowHead(config)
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

    def backbone_identity(self) -> dict[str, object]:
        """All that decides a frozen backbone's states, but for their precision."""
        return {name: getattr(self.config, name) for name in _BACKBONE_SETTINGS}

    def identity(self) -> str:
        settings = self.backbone_identity() | {name: getattr(self.config, name) for name in _HEAD_SETTINGS}
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for name, tensor in sorted(self.state_dict().items()):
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
        numbers = self._indices([number for count in counts for number in range(count)])
        known = self.history(joined, numbers, self._indices([*range(total), *swapped]))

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
        places = self._indices(new)
        learned = torch.zeros(len(rows), dtype=torch.bool, device=self.device).index_fill(0, places, True)
        unlearned = [first + turn for first, turns in zip(firsts, context_only, strict=False) for turn in turns]
        learned[places[self._indices(unlearned)]] = False
        return self.flow(known[self._indices(rows)], sizes, known[total:], places[self._indices(swapped)], learned)

    def _indices(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)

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
