"""DialoFlow for Hugging Face Transformers. Importing this package registers the Auto classes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dialoflow.runtime.imports import when_imported

if TYPE_CHECKING:
    from configuration_dialoflow import DialoFlowConfig as DialoFlowConfig
    from configuration_dialoflow import FlowConfig as FlowConfig
    from dialoflow.analysis.comparison import compare as compare
    from dialoflow.data.loading import load_dialogues as load_dialogues
    from dialoflow.decoding.quantised import use_int4 as use_int4
    from dialoflow.decoding.quantised import use_int8 as use_int8
    from dialoflow.evaluation.reference import reference_metrics as reference_metrics
    from dialoflow.models.flow_model import FlowModel as FlowModel
    from dialoflow.models.loading import load_for_replies as load_for_replies
    from dialoflow.models.registration import DialoFlowForConversation as DialoFlowForConversation
    from dialoflow.replies.batched import generate_replies as generate_replies
    from dialoflow.replies.chat import Chat as Chat
    from dialoflow.replies.guide import FlowGuide as FlowGuide
    from dialoflow.scoring.flow import FlowScorer as FlowScorer
    from dialoflow.training.arguments import DialoFlowTrainingArguments as DialoFlowTrainingArguments
    from dialoflow.training.collator import DialoFlowCollator as DialoFlowCollator
    from dialoflow.training.head_trainer import FlowModelTrainer as FlowModelTrainer
    from dialoflow.training.lora import lora_config as lora_config
    from dialoflow.training.trainer import DialoFlowTrainer as DialoFlowTrainer
    from flow_dialoflow import FlowHead as FlowHead
    from tokenization_dialoflow import DialoFlowTokenizer as DialoFlowTokenizer

__version__ = "0.3.0"

# Imported on first use: torch and transformers take seconds that reading logs or comparing scores does not need.
_MODULES = {
    "Chat": "dialoflow.replies.chat",
    "DialoFlowCollator": "dialoflow.training.collator",
    "DialoFlowConfig": "configuration_dialoflow",
    "DialoFlowForConversation": "dialoflow.models.registration",
    "DialoFlowTokenizer": "tokenization_dialoflow",
    "DialoFlowTrainer": "dialoflow.training.trainer",
    "DialoFlowTrainingArguments": "dialoflow.training.arguments",
    "FlowConfig": "configuration_dialoflow",
    "FlowGuide": "dialoflow.replies.guide",
    "FlowHead": "flow_dialoflow",
    "FlowModel": "dialoflow.models.flow_model",
    "FlowModelTrainer": "dialoflow.training.head_trainer",
    "FlowScorer": "dialoflow.scoring.flow",
    "compare": "dialoflow.analysis.comparison",
    "generate_replies": "dialoflow.replies.batched",
    "load_dialogues": "dialoflow.data.loading",
    "load_for_replies": "dialoflow.models.loading",
    "lora_config": "dialoflow.training.lora",
    "reference_metrics": "dialoflow.evaluation.reference",
    "use_int4": "dialoflow.decoding.quantised",
    "use_int8": "dialoflow.decoding.quantised",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'dialoflow' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


when_imported(
    "transformers",
    is_ours=lambda name: name.startswith("dialoflow.") or (name.endswith("_dialoflow") and "." not in name),
    action=lambda: import_module("dialoflow.models.registration"),
)
