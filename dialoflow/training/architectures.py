"""The kinds of model that a run can train, and the trainer of each."""

import logging
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedConfig

from configuration_dialoflow import DialoFlowConfig
from dialoflow.models.flow_config import FlowModelConfig
from dialoflow.models.flow_model import FlowModel
from dialoflow.models.registration import DialoFlowForConversation
from dialoflow.training.arguments import DialoFlowTrainingArguments
from dialoflow.training.counting import CountingTrainer
from dialoflow.training.flat import FlatTrainer, load_trainable_flat
from dialoflow.training.head_trainer import FlowModelTrainer, head_defaults
from dialoflow.training.recipe import ModelSettings
from dialoflow.training.trainer import DialoFlowTrainer
from tokenization_dialoflow import DialoFlowTokenizer

logger = logging.getLogger("dialoflow")

_WHOLE_MODEL = ("objective", "generation_weight", "influence_weight", "grounding_weight", "attention_dropout")
_NEW_HEAD = ("lora_rank", "backbone_layers", "head_width")
_HEAD = (*_NEW_HEAD, "backbone", "states_cache")


def _stored_config(settings: ModelSettings) -> dict[str, Any]:
    name = settings.model_name_or_path
    if Path(name).is_file() or not (
        found := PreTrainedConfig.get_config_dict(name, revision=settings.model_revision)[0]
    ):
        raise ValueError(f"{name} is no model's folder: it has no config.json.")
    return found


def choose_architecture(settings: ModelSettings) -> tuple[str, dict[str, Any]]:
    """The architecture that these settings train, and its own defaults for the training arguments."""
    stored, name = _stored_config(settings), settings.model_name_or_path
    kind = stored.get("model_type")
    possible = {"gpt2": ("dialoflow", "head", "dialogpt"), DialoFlowConfig.model_type: ("dialoflow",)}.get(
        kind or "", ("head",)
    )
    chosen = possible[0] if settings.architecture == "auto" else settings.architecture
    if chosen not in possible:
        raise ValueError(f"{name} is a {kind!r} model, which trains as --architecture {' or '.join(possible)}.")
    if chosen == "head":
        unused = [*_WHOLE_MODEL, *(_NEW_HEAD if kind == FlowModelConfig.model_type else ["backbone"])]
    else:
        unused = [*_HEAD, "model_revision"]
    if (chosen, kind) != ("dialoflow", "gpt2"):
        unused += ["tie_vocabulary_heads", "turns_as_lines", "flow_width"]
    if chosen != "dialoflow":
        unused.append("plan_rate")
    if given := [flag for flag in unused if getattr(settings, flag) is not None]:
        raise ValueError(f"--{given[0]} does not apply to training {name} as --architecture {chosen}.")
    return chosen, head_defaults(bool(settings.lora_rank or stored.get("lora_rank"))) if chosen == "head" else {}


def build_trainer(
    architecture: str, settings: ModelSettings, args: DialoFlowTrainingArguments, **data: Any
) -> CountingTrainer:
    name, changes = settings.model_name_or_path, settings.config_changes()
    if architecture == "head":
        return FlowModelTrainer(_load_head(settings, args), args, states_cache=settings.states_cache, **data)
    if architecture == "dialogpt":
        dropouts = {key: value for key, value in changes.items() if key.endswith("pdrop")}
        model, tokenizer = load_trainable_flat(name, **dropouts)
        return FlatTrainer(model, args, processing_class=tokenizer, **data)
    if _stored_config(settings)["model_type"] != DialoFlowConfig.model_type:
        model, tokenizer = DialoFlowForConversation.from_gpt2(name, **changes), DialoFlowTokenizer.from_gpt2(name)
    else:
        model = DialoFlowForConversation.from_pretrained(name, dtype=torch.float32, **changes)
        tokenizer = DialoFlowTokenizer.from_pretrained(name)
        if settings.objective == "contrastive" and not model.config.standardize_contexts:
            logger.warning(f"{name} does not standardise its contexts, and keeps to that. Watch the effective rank.")
    return DialoFlowTrainer(model, args, processing_class=tokenizer, **data)


def _load_head(settings: ModelSettings, args: DialoFlowTrainingArguments) -> FlowModel:
    name, stored = settings.model_name_or_path, _stored_config(settings)
    flags = ("flow_weight", "ranking_weight", "ranking_temperature", "lora_rank", "backbone_layers")
    given = {flag: getattr(settings, flag) for flag in flags}
    given |= {"n_embd": settings.head_width, "state_dropout": settings.dropout, "backbone_tokens": args.max_length}
    changes = {key: value for key, value in given.items() if value is not None}
    dtype = torch.bfloat16 if args.bf16 else torch.float16 if args.fp16 else torch.float32
    if stored.get("model_type") != FlowModelConfig.model_type:
        return FlowModel.from_backbone(name, settings.model_revision, dtype, args.device, **changes)
    if Path(stored["backbone"]).is_absolute() and Path(stored["backbone"]).is_relative_to(
        Path(args.output_dir).resolve()
    ):
        raise ValueError(f"{args.output_dir} holds the backbone of {name}. Choose another --output_dir.")
    if args.max_length:
        raise ValueError(f"--max_length does not apply to {name}, which keeps the length that it was trained with.")
    return FlowModel.from_pretrained(name, settings.backbone, dtype, args.device, settings.model_revision, **changes)
