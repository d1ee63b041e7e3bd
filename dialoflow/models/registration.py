"""The one place where the package's fast paths join the core model. Importing it makes the Auto classes know both."""

from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

from configuration_dialoflow import DialoFlowConfig
from dialoflow.decoding.fast_generation import FastGeneration
from dialoflow.models.gpt2_start import StartsFromGPT2
from tokenization_dialoflow import DialoFlowTokenizer


class DialoFlowForConversation(FastGeneration, StartsFromGPT2):
    """The model of `modeling_dialoflow.py`, with the same weights and results, `from_gpt2`, and the fast paths."""


AutoConfig.register(DialoFlowConfig.model_type, DialoFlowConfig)
AutoModel.register(DialoFlowConfig, DialoFlowForConversation)
AutoModelForCausalLM.register(DialoFlowConfig, DialoFlowForConversation)
AutoTokenizer.register(DialoFlowConfig, DialoFlowTokenizer)
