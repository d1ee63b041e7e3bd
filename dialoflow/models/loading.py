"""Load a checkpoint for inference."""

import hashlib

import torch

from dialoflow.decoding.quantised import QUANTISERS
from dialoflow.models.flow_config import is_flow_model
from dialoflow.models.registration import DialoFlowForConversation
from dialoflow.models.replier import load_replier
from dialoflow.runtime.hardware import best_device, resolve_dtype
from dialoflow.runtime.mapped import FileMaps
from dialoflow.runtime.precision import narrow_for_replies
from tokenization_dialoflow import DialoFlowTokenizer


def load_for_replies(
    path: str | None = None, dtype: str | torch.dtype = "auto", device: str | torch.device | None = None
) -> tuple[DialoFlowForConversation, DialoFlowTokenizer]:
    """The model and tokenizer on the best device, in bf16 where that is faster. Without a path, the shipped one."""
    if dtype in QUANTISERS:
        model, tokenizer = load_for_replies(path, torch.float32, device or "cpu")
        return QUANTISERS[dtype](model), tokenizer
    device = torch.device(device or best_device())
    dtype = resolve_dtype(dtype, device)
    model, tokenizer = load_replier() if path is None else _load_checkpoint(path)
    # Replies seldom read the bag-of-words head, so a table of its own can stay in its file.
    unread = [model.bow_head] if device.type == "cpu" and not model.config.tie_vocabulary_heads else []
    return narrow_for_replies(model, dtype, unread).to(device), tokenizer


def _load_checkpoint(path: str) -> tuple[DialoFlowForConversation, DialoFlowTokenizer]:
    if is_flow_model(path):
        raise ValueError(f"{path} is a Flow head on another backbone: it scores dialogues, and writes no replies.")
    return DialoFlowForConversation.from_pretrained(path, dtype=torch.float32), DialoFlowTokenizer.from_pretrained(path)


def weights_digest(model: torch.nn.Module) -> str:
    """A short name for these weights, from a sample of every tensor."""
    digest, maps = hashlib.sha256(), FileMaps()
    for _, tensor in sorted(model.state_dict().items()):
        if not tensor.is_meta:
            sample = tensor.flatten()[:: tensor.numel() // 1009 + 1]
            digest.update(sample.float().cpu().numpy().tobytes())
            maps.release(tensor)
    return digest.hexdigest()[:10]
