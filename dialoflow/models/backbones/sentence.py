"""A sentence encoder as a backbone: each utterance is read alone, and pooled as the encoder's own files say."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from dialoflow.data.turns import Turn
from dialoflow.models.backbones.base import Backbone, Swap, TextEncoder
from dialoflow.runtime.hardware import without_cudnn_attention

_POOLINGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS = ("Identity", "Tanh")


class SentenceSettings(TypedDict):
    pooling: list[str]
    dense: list[tuple[str, str]]  # The folder and the activation of each layer after the pooling.
    lower_case: bool


def read_settings(folder: Path) -> tuple[SentenceSettings, int | None]:
    """What the files of Sentence Transformers say, and their limit of tokens. Without them, the tokens' mean."""

    def read(name: str) -> dict:
        return json.loads((folder / name).read_text(encoding="utf-8")) if (folder / name).exists() else {}

    general = read("sentence_bert_config.json")
    settings: SentenceSettings = {"pooling": ["mean"], "dense": [], "lower_case": general.get("do_lower_case", False)}
    for module in read("modules.json"):
        kind, found = module["type"].rpartition(".")[2], read(f"{module['path'] or '.'}/config.json")
        if kind == "Pooling":
            flagged = [mode for mode, flag in _POOLINGS.items() if found.get(f"pooling_mode_{flag}")]
            modes = found.get("pooling_mode") or flagged
            settings["pooling"] = [modes] if isinstance(modes, str) else modes
            if not modes or set(settings["pooling"]) - _POOLINGS.keys():
                raise ValueError(f"{folder / module['path']} names no pooling among {', '.join(_POOLINGS)}.")
        elif kind == "Dense" and (activation := found["activation_function"].rpartition(".")[2]) in _ACTIVATIONS:
            settings["dense"].append((module["path"], activation))
        elif kind not in ("Transformer", "Normalize"):
            raise ValueError(f"{folder} has a {kind} module of a form that FlowModel cannot run.")
    return settings, general.get("max_seq_length")


def pool(hidden: Tensor, mask: Tensor, mode: str) -> Tensor:
    """(texts, tokens, width), padded on the right, to (texts, width)."""
    counts = mask.sum(1, keepdim=True).clamp(min=1)
    match mode:
        case "cls":
            return hidden[:, 0]
        case "lasttoken":
            return hidden.take_along_dim(counts[..., None] - 1, dim=1)[:, 0]
        case "max":
            return hidden.masked_fill(~mask[..., None], -1e9).amax(1)
    weights = mask.cumsum(1) * mask if mode == "weightedmean" else mask
    total = counts.sqrt() if mode == "mean_sqrt_len_tokens" else weights.sum(1, keepdim=True).clamp(min=1)
    return (hidden * weights[..., None]).sum(1) / total


class SentenceBackbone(Backbone):
    def __init__(
        self, model: PreTrainedModel, tokenizer: Tokenizer, max_length: int, settings: SentenceSettings, folder: Path
    ) -> None:
        self.model, self.settings = model, settings
        self.encode = TextEncoder(tokenizer, max_length - tokenizer.num_special_tokens_to_add(False))
        self.dense = [(load_file(folder / path / "model.safetensors"), name) for path, name in settings["dense"]]
        pooled_width = model.config.hidden_size * len(settings["pooling"])
        self.width = len(self.dense[-1][0]["linear.weight"]) if self.dense else pooled_width

    def states(
        self, dialogues: Sequence[Sequence[Turn]], swaps: Sequence[Sequence[Swap]], left_out: Counter[str]
    ) -> list[Tensor]:
        said = [
            [turn["content"] for turn in turns] + [text for _, text in chosen]
            for turns, chosen in zip(dialogues, swaps, strict=True)
        ]
        vectors = self.vectors([text for texts in said for text in texts], left_out)
        return list(vectors.split([len(texts) for texts in said]))

    def follow(self, left_out: Counter[str]) -> SentenceFollower:
        return SentenceFollower(self, left_out)

    def vectors(self, texts: Sequence[str], left_out: Counter[str]) -> Tensor:
        """(texts, width), each of length 1. Copies of a text are encoded once."""
        texts = [text.lower() for text in texts] if self.settings["lower_case"] else texts
        encodings = self.encode(texts, left_out)
        distinct, finish = list(encodings), self.encode.tokenizer.post_process
        rows = [finish(encoding).ids for encoding in encodings.values()]
        places: dict[str, int] = {}
        parts = [torch.zeros(0, self.width, device=self.model.device)]
        for batch in self.batches([len(row) for row in rows]):
            parts.append(self._pooled([rows[index] for index in batch]))
            places.update({distinct[index]: place for place, index in enumerate(batch, len(places))})
        return functional.normalize(torch.cat(parts), dim=1)[[places[text] for text in texts]]

    @without_cudnn_attention()
    def _pooled(self, rows: Sequence[Sequence[int]]) -> Tensor:
        ids = self.padded(rows, -1)
        mask = ids >= 0
        mask[:, 0] = True  # Some tokenizers give an empty text no token at all.
        ids = ids.masked_fill(ids < 0, getattr(self.model.config, "pad_token_id", None) or 0)
        hidden = self.model(input_ids=ids, attention_mask=mask.long()).last_hidden_state.float()
        pooled = torch.cat([pool(hidden, mask, mode) for mode in self.settings["pooling"]], dim=1)
        for stored, activation in self.dense:
            weights = {name: tensor.to(pooled) for name, tensor in stored.items()}
            pooled = functional.linear(pooled, weights["linear.weight"], weights.get("linear.bias")).float()
            pooled = pooled.tanh() if activation == "Tanh" else pooled
        return pooled


@dataclass
class SentenceFollower:
    backbone: SentenceBackbone
    left_out: Counter[str]

    def add(self, turn: Turn) -> Tensor:
        return self.backbone.vectors([turn["content"]], self.left_out)[0]

    def undo(self) -> None:
        """It keeps nothing of a turn."""
