"""Load a checkpoint for inference."""

import hashlib
from typing import Any

import torch

from dialoflow.models.registration import DialoFlowForConversation
from dialoflow.runtime.hardware import best_device, resolve_dtype
from dialoflow.runtime.precision import narrow_for_replies
from tokenization_dialoflow import DialoFlowTokenizer


def load_for_replies(
    path: str, dtype: str | torch.dtype = "auto", device: str | torch.device | None = None
) -> tuple[Any, DialoFlowTokenizer]:
    """The model and tokenizer on the best device, in bf16 where that is faster."""
    if dtype == "int8":
        from dialoflow.decoding.int8 import use_int8

        model, tokenizer = load_for_replies(path, torch.float32, device or "cpu")
        return use_int8(model), tokenizer
    device = torch.device(device or best_device())
    dtype = resolve_dtype(dtype, device)
    model = DialoFlowForConversation.from_pretrained(path, dtype=torch.float32)
    return narrow_for_replies(model, dtype).to(device), DialoFlowTokenizer.from_pretrained(path)


def weights_digest(model: Any) -> str:
    """A short name for these weights, from a sample of every tensor."""
    digest = hashlib.sha256()
    for _, tensor in sorted(model.state_dict().items()):
        if not tensor.is_meta:
            sample = tensor.flatten()[:: tensor.numel() // 1009 + 1]
            digest.update(sample.float().cpu().numpy().tobytes())
    return digest.hexdigest()[:10]
