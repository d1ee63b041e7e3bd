"""DialoFlow for Hugging Face Transformers. Importing this package registers the Auto classes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

from configuration_dialoflow import DialoFlowConfig
from modeling_dialoflow import DialoFlowForConversation
from tokenization_dialoflow import DialoFlowTokenizer

if TYPE_CHECKING:
    from dialoflow.data.collator import DialoFlowCollator as DialoFlowCollator
    from dialoflow.data.loading import load_dialogues as load_dialogues
    from dialoflow.metrics.reference import reference_metrics as reference_metrics
    from dialoflow.pretrained import load_for_replies as load_for_replies
    from dialoflow.replies.batched import generate_replies as generate_replies
    from dialoflow.replies.chat import Chat as Chat
    from dialoflow.replies.int8 import use_int8 as use_int8
    from dialoflow.scoring.flow import FlowScorer as FlowScorer
    from dialoflow.training.arguments import DialoFlowTrainingArguments as DialoFlowTrainingArguments
    from dialoflow.training.lora import lora_config as lora_config
    from dialoflow.training.trainer import DialoFlowTrainer as DialoFlowTrainer

__version__ = "0.1.0"

AutoConfig.register(DialoFlowConfig.model_type, DialoFlowConfig)
AutoModel.register(DialoFlowConfig, DialoFlowForConversation)
AutoModelForCausalLM.register(DialoFlowConfig, DialoFlowForConversation)
AutoTokenizer.register(DialoFlowConfig, DialoFlowTokenizer)

# Imported on first use: `Trainer` and `datasets` take seconds that a reply or a score does not need.
_MODULES = {
    "Chat": "replies.chat",
    "DialoFlowCollator": "data.collator",
    "DialoFlowTrainer": "training.trainer",
    "DialoFlowTrainingArguments": "training.arguments",
    "FlowScorer": "scoring.flow",
    "generate_replies": "replies.batched",
    "load_dialogues": "data.loading",
    "load_for_replies": "pretrained",
    "lora_config": "training.lora",
    "reference_metrics": "metrics.reference",
    "use_int8": "replies.int8",
}
__all__ = ["DialoFlowConfig", "DialoFlowForConversation", "DialoFlowTokenizer", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'dialoflow' has no attribute {name!r}")
    return getattr(import_module(f"dialoflow.{_MODULES[name]}"), name)
