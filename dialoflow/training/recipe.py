"""The settings of a run, from flags, a YAML recipe, or both."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import yaml
from transformers import HfArgumentParser

from dialoflow.training.arguments import DialoFlowTrainingArguments


@dataclass
class ModelSettings:
    model_name_or_path: str = "openai-community/gpt2"
    objective: str | None = None
    generation_weight: float | None = None
    flow_weight: float | None = None
    influence_weight: float | None = None
    grounding_weight: float | None = None
    ranking_weight: float | None = None
    dropout: float | None = None
    attention_dropout: float | None = None

    def config_changes(self) -> dict[str, Any]:
        changes = {name: value for name, value in vars(self).items() if name.endswith(("objective", "_weight"))}
        changes |= dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), self.dropout)
        if self.attention_dropout is not None:
            changes["attn_pdrop"] = self.attention_dropout
        return {name: value for name, value in changes.items() if value is not None}


@dataclass
class DataSettings:
    train_file: list[str] = field(default_factory=list)
    validation_file: list[str] = field(default_factory=list)
    exclude_file: list[str] = field(default_factory=list)
    data_dir: str = "."
    dataset_name: str | None = None
    train_split: str = "train"
    validation_split: str | None = None
    validation_split_percentage: float = 5.0
    max_train_samples: int | None = None
    max_eval_samples: int = 2000
    streaming: bool = False
    shuffle_buffer: int = 10_000
    bot_role: str | None = None
    messages_column: str | None = None
    id_column: str | None = None
    speaker_column: str | None = None
    text_column: str | None = None
    skip_bad_records: bool = False
    keep_spacing: bool = False
    overwrite_output_dir: bool = False


def _recipe_flags(path: str) -> list[str]:
    try:
        recipe = yaml.safe_load(Path(path).read_text(encoding="utf-8-sig"))
    except yaml.YAMLError as error:
        raise ValueError(f"{path}: not valid YAML: {error}") from error
    if not isinstance(recipe, dict):
        raise ValueError(f"{path}: a recipe is a mapping of flag names to values.")
    known = {item.name for kind in (ModelSettings, DataSettings, DialoFlowTrainingArguments) for item in fields(kind)}
    flags = []
    for name, value in recipe.items():
        if name not in known:
            raise ValueError(f"{path}: unknown setting {name!r}.")
        if isinstance(value, dict):
            flags += [f"--{name}", json.dumps(value)]
        elif value is not None:
            # YAML reads a bare `no` as false.
            value = "no" if value is False and name.endswith("_strategy") else value
            flags += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
    return flags


def parse_settings(words: Sequence[str]) -> tuple[ModelSettings, DataSettings, DialoFlowTrainingArguments]:
    """Read `[RECIPE.yaml] [--flag value ...]`. Flags win over the recipe."""
    words = list(words)
    if words and not words[0].startswith("-"):
        words = _recipe_flags(words[0]) + words[1:]
    kinds: Any = (ModelSettings, DataSettings, DialoFlowTrainingArguments)
    parser = HfArgumentParser(
        kinds, prog="dialoflow train", allow_abbrev=False, usage="dialoflow train [RECIPE] [flags]"
    )
    if not any(re.match(r"--output[-_]dir", word) for word in words) and "--all-flags" not in words:
        parser.error("--output_dir is required")
    model, data, training = parser.parse_args_into_dataclasses(
        ["--help"] if "--all-flags" in words else words, look_for_args_file=False
    )
    return model, data, training
