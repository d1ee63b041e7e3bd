"""Load a checkpoint for inference."""

import hashlib

import torch

from dialoflow.models.flow_config import is_flow_model
from dialoflow.models.registration import DialoFlowForConversation
from dialoflow.runtime.hardware import best_device, resolve_dtype
from dialoflow.runtime.precision import narrow_for_replies
from tokenization_dialoflow import DialoFlowTokenizer


def load_for_replies(
    path: str, dtype: str | torch.dtype = "auto", device: str | torch.device | None = None
) -> tuple[DialoFlowForConversation, DialoFlowTokenizer]:
    """The model and tokenizer on the best device, in bf16 where that is faster."""
    if dtype == "int8":
        from dialoflow.decoding.int8 import use_int8

        model, tokenizer = load_for_replies(path, torch.float32, device or "cpu")
        return use_int8(model), tokenizer
    if is_flow_model(path):
        raise ValueError(f"{path} is a Flow head on another backbone: it scores dialogues, and writes no replies.")
    device = torch.device(device or best_device())
    dtype = resolve_dtype(dtype, device)
    model = DialoFlowForConversation.from_pretrained(path, dtype=torch.float32)
    return narrow_for_replies(model, dtype).to(device), DialoFlowTokenizer.from_pretrained(path)


def weights_digest(model: torch.nn.Module) -> str:
    """A short name for these weights, from a sample of every tensor."""
    digest = hashlib.sha256()
    for _, tensor in sorted(model.state_dict().items()):
        if not tensor.is_meta:
            sample = tensor.flatten()[:: tensor.numel() // 1009 + 1]
            digest.update(sample.float().cpu().numpy().tobytes())
    return digest.hexdigest()[:10]
