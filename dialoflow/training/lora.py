"""LoRA on the backbone, with all of DialoFlow's own layers trained and saved whole."""

from typing import TYPE_CHECKING, Any

from dialoflow.models.registration import DialoFlowForConversation
from modeling_dialoflow import NEW_LAYERS

if TYPE_CHECKING:
    from peft import LoraConfig


def lora_config(model: DialoFlowForConversation, **options: Any) -> LoraConfig:
    """A `peft.LoraConfig` for `get_peft_model`. `options` are its own, such as `r` and `lora_alpha`."""
    from peft import LoraConfig

    settings: dict[str, Any] = {
        "task_type": "CAUSAL_LM",
        "target_modules": r"transformer\.h\.\d+\.(attn|mlp)\.c_(attn|proj|fc)",
        "fan_in_fan_out": True,
        "modules_to_save": [*NEW_LAYERS, *(["context_norm"] if model.config.standardize_contexts else [])],
    }
    return LoraConfig(**settings | options)
