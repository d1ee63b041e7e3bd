"""The settings of a run, from flags, a YAML recipe, or both."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

import yaml
from transformers import HfArgumentParser

from dialoflow.data.options import ReadOptions
from dialoflow.training.arguments import OPTIONAL_SWITCH, DialoFlowTrainingArguments


@dataclass
class ModelSettings:
    model_name_or_path: str = "openai-community/gpt2"
    architecture: Literal["auto", "dialoflow", "head", "dialogpt"] = "auto"
    objective: str | None = None
    generation_weight: float | None = None
    flow_weight: float | None = None
    influence_weight: float | None = None
    grounding_weight: float | None = None
    ranking_weight: float | None = None
    ranking_temperature: float | None = None
    dropout: float | None = None
    attention_dropout: float | None = None
    tie_vocabulary_heads: bool | None = field(default=None, metadata=OPTIONAL_SWITCH)
    turns_as_lines: bool | None = field(default=None, metadata=OPTIONAL_SWITCH)
    flow_width: int | None = None
    plan_rate: float | None = None
    # For a head on another backbone.
    model_revision: str | None = None
    backbone: str | None = None
    backbone_layers: int | None = None
    head_width: int | None = None
    lora_rank: int | None = None
    states_cache: str | None = None

    def config_changes(self) -> dict[str, Any]:
        endings = ("objective", "_weight", "_temperature", "_heads", "flow_width", "plan_rate", "turns_as_lines")
        changes = {name: value for name, value in vars(self).items() if name.endswith(endings)}
        changes |= dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), self.dropout)
        if self.attention_dropout is not None:
            changes["attn_pdrop"] = self.attention_dropout
        return {name: value for name, value in changes.items() if value is not None}


@dataclass
class DataSettings(ReadOptions):
    """The reader's options are flags too, but for those that a run sets itself."""

    split: str = field(default="train", init=False)
    left_out: Counter[str] = field(default_factory=Counter, init=False)
    understood: None = field(default=None, init=False)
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
    overwrite_output_dir: bool = False

    def read_options(self) -> ReadOptions:
        given = flag_values(self)
        shared = {item.name: given[item.name] for item in fields(ReadOptions) if item.name in given}
        return ReadOptions(split=self.train_split, **shared)


_KINDS: Any = (ModelSettings, DataSettings, DialoFlowTrainingArguments)


def flag_values(settings: ModelSettings | DataSettings) -> dict[str, Any]:
    return {item.name: getattr(settings, item.name) for item in fields(settings) if item.init}


def _recipe_flags(path: str) -> list[str]:
    try:
        recipe = yaml.safe_load(Path(path).read_text(encoding="utf-8-sig"))
    except yaml.YAMLError as error:
        raise ValueError(f"{path}: not valid YAML: {error}") from error
    if not isinstance(recipe, dict):
        raise ValueError(f"{path}: a recipe is a mapping of flag names to values.")
    known = {item.name for kind in _KINDS for item in fields(kind) if item.init}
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


def _parser_and_flags(words: Sequence[str]) -> tuple[HfArgumentParser, list[str]]:
    flags = [*_recipe_flags(words[0]), *words[1:]] if words and not words[0].startswith("-") else list(words)
    parser = HfArgumentParser(
        _KINDS, prog="dialoflow train", allow_abbrev=False, usage="dialoflow train [RECIPE] [flags]"
    )
    if "--all-flags" in flags:
        return parser, ["--help"]
    if not any(re.match(r"--output[-_]dir", flag) for flag in flags):
        parser.error("--output_dir is required")
    return parser, flags


def parse_model_settings(words: Sequence[str]) -> ModelSettings:
    """The settings that decide the defaults of the others."""
    parser, flags = _parser_and_flags(words)
    given = parser.parse_args(flags)
    return ModelSettings(**{item.name: getattr(given, item.name) for item in fields(ModelSettings)})


def parse_settings(
    words: Sequence[str], defaults: Mapping[str, object] | None = None
) -> tuple[ModelSettings, DataSettings, DialoFlowTrainingArguments]:
    """Read `[RECIPE.yaml] [--flag value ...]`. Flags win over the recipe, and the recipe over `defaults`."""
    parser, flags = _parser_and_flags(words)
    parser.set_defaults(**defaults or {})
    model, data, training = parser.parse_args_into_dataclasses(flags, look_for_args_file=False)
    return model, data, training
