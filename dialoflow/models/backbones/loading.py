"""Build the backbone that a `FlowModelConfig` names, and fill in a new config from a backbone's files."""

import warnings
from pathlib import Path
from typing import cast

import torch
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from dialoflow.models.backbones.base import Backbone
from dialoflow.models.backbones.causal import CausalBackbone, blocks_of
from dialoflow.models.backbones.chat_frames import ChatFrames, chat_frames
from dialoflow.models.backbones.files import digest_of, load_stored, locate
from dialoflow.models.backbones.sentence import SentenceBackbone, SentenceSettings, read_settings
from dialoflow.models.flow_config import FlowModelConfig

_DIALOGUE_TOKENS = 1024
_SAVED_HEADS_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")  # Its config holds all else.


def load_backbone(
    config: FlowModelConfig, folder: str | Path | None, dtype: torch.dtype, device: torch.device
) -> Backbone:
    """`folder` stands in for the config's own source. A config without a digest is new, and is filled in."""
    if folder is None:
        dense = [f"{path}/model.safetensors" for path, _ in (config.sentence_settings or {}).get("dense", ())]
        needed = [*_SAVED_HEADS_FILES, *dense] if config.backbone_digest else []
        folder, config.backbone_revision = locate(config.backbone, config.backbone_revision, needed)
    if not (folder := Path(folder)).joinpath("config.json").is_file():
        raise ValueError(f"{folder} holds no model: it has no config.json.")
    model, tokenizer = load_stored(folder), AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError(f"{folder} has no tokenizer that the `tokenizers` library can run.")
    digest = digest_of(model, tokenizer.get_vocab())
    if not config.backbone_digest:
        _describe(config, folder, model, tokenizer)
        config.backbone_digest = digest
    elif digest != config.backbone_digest:
        source = config.backbone + (f" at {config.backbone_revision}" if config.backbone_revision else "")
        raise ValueError(f"{folder} has other weights or another vocabulary than this head was trained on: {source}.")

    if config.backbone_layers:
        del blocks_of(model)[config.backbone_layers :]
    for weight in model.parameters():  # Not the buffers: rotary frequencies need their precision.
        weight.data = weight.data.to(dtype)
    if config.lora_rank:
        _add_adapters(model, config.lora_rank)
    torch.nn.Module.to(model, device)
    backend, length = tokenizer.backend_tokenizer, config.backbone_tokens or 0
    if config.sentence_settings:
        return SentenceBackbone(model, backend, length, cast(SentenceSettings, config.sentence_settings), folder)
    return CausalBackbone(model, backend, length, cast(ChatFrames, config.chat_frames))


def _describe(
    config: FlowModelConfig, folder: Path, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase
) -> None:
    text = model.config.get_text_config()
    if model.config.is_encoder_decoder or model.main_input_name != "input_ids":
        raise ValueError(f"{config.backbone} is neither a causal language model nor a sentence encoder.")
    limits = [tokenizer.model_max_length, getattr(text, "max_position_embeddings", None)]
    if (folder / "modules.json").exists() or not _is_causal(model):
        settings, usual = read_settings(folder)
        config.sentence_settings = dict(settings)
        if config.backbone_layers:
            raise ValueError("backbone_layers is for causal models: a sentence encoder's pooling needs its last layer.")
    else:
        config.chat_frames, usual = dict(chat_frames(tokenizer)), _DIALOGUE_TOKENS
        limits.append(getattr(text, "sliding_window", None))
        blocks = len(blocks_of(model))
        if config.backbone_layers is None:
            # The last blocks work out the next token. Those before them know more of the text so far.
            config.backbone_layers = -(-2 * blocks // 3)
        elif not 0 < config.backbone_layers <= blocks:
            raise ValueError(f"backbone_layers is {config.backbone_layers}, and {config.backbone} has {blocks}.")
    limit = min(filter(None, limits))
    if (config.backbone_tokens or 0) > limit:
        raise ValueError(f"max_length is {config.backbone_tokens}, and {config.backbone} reads {limit} tokens.")
    config.backbone_tokens = config.backbone_tokens or min(usual or 512, limit)


@torch.no_grad()
def _is_causal(model: PreTrainedModel) -> bool:
    """By trial: BERT is listed among the causal models too, and no setting tells for all architectures."""
    first, second = (model(input_ids=torch.tensor([[5, 6, last]])).last_hidden_state[0, 0] for last in (7, 8))
    return torch.allclose(first, second, rtol=1e-4, atol=1e-5)


def _add_adapters(model: PreTrainedModel, rank: int) -> None:
    from peft import LoraConfig, inject_adapter_in_model
    from transformers.pytorch_utils import Conv1D

    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear | Conv1D)}
    names = [name for name in layers if not name.startswith("pooler")]
    with warnings.catch_warnings(action="ignore"):  # It warns as it finds out which way GPT-2's weights are stored.
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=names), model)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()
