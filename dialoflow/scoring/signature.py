"""Signatures, which change just when scores stop being comparable."""

import json
from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import Any

import torch
import xxhash
from torch import Tensor

# Raise one when a change of the code moves the numbers. The package's version is no part of a signature.
SCORING_RULES = 2
BASELINE_RULES = 2


def signature(dtype: torch.dtype, **parts: object) -> str:
    parts["dtype"] = str(dtype).removeprefix("torch.")
    return "|".join(f"{name.replace('_', '-')}:{value}" for name, value in parts.items())


def rules_digest(judge: str) -> str:
    """Names all that turns a model's reading into a result."""
    findings = (files("dialoflow.scoring.findings") / "weights.npz").read_bytes()
    return xxhash.xxh3_64_hexdigest(f"{SCORING_RULES}/{judge}/".encode() + findings)[:6]


def model_identity(tensors: Iterable[tuple[str, Tensor]], settings: Mapping[str, Any], tokenizer: Any) -> str:
    """A digest of every number in these tensors, of the settings, and of how the tokenizer cuts text."""
    digest = xxhash.xxh3_64(json.dumps(settings, sort_keys=True, default=str).encode())
    for _, tensor in sorted(tensors, key=lambda named: named[0]):
        if not tensor.is_meta:
            digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
    if hasattr(tokenizer, "backend_tokenizer"):
        rules = json.loads(tokenizer.backend_tokenizer.to_str())
        splitting = [rules["normalizer"], rules["pre_tokenizer"], rules["model"]["vocab"], rules["model"].get("merges")]
    else:
        splitting = [tokenizer.get_vocab()]
    digest.update(json.dumps(splitting, sort_keys=True).encode())
    return digest.hexdigest()[:10]
