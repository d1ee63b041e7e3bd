"""Importing this makes the Auto classes know DialoFlow."""

from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

from configuration_dialoflow import DialoFlowConfig
from modeling_dialoflow import DialoFlowForConversation as DialoFlowForConversation
from tokenization_dialoflow import DialoFlowTokenizer

AutoConfig.register(DialoFlowConfig.model_type, DialoFlowConfig)
AutoModel.register(DialoFlowConfig, DialoFlowForConversation)
AutoModelForCausalLM.register(DialoFlowConfig, DialoFlowForConversation)
AutoTokenizer.register(DialoFlowConfig, DialoFlowTokenizer)
