"""Linear layers that decode on x86 from a copy of their weights in oneDNN's own layout.

A decoding step multiplies a few rows by every weight, and the usual kernels spend most of it rearranging that weight.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

_TYPICAL_ROWS = 8
_BITS = {torch.float32: torch.int32, torch.bfloat16: torch.int16}

# A checksum and a copy for each layer. They stay outside the modules, as oneDNN's tensors cannot be saved or copied.
_copies: WeakKeyDictionary[nn.Module, tuple[Tensor, Tensor]] = WeakKeyDictionary()
_in_use: ContextVar[Mapping[nn.Module, Tensor] | None] = ContextVar("repacked_weights", default=None)


class _ReadsRepacked(nn.Module):
    weight: Tensor
    bias: Tensor

    def forward(self, inputs: Tensor) -> Tensor:
        weight = None if torch.is_grad_enabled() else (_in_use.get() or {}).get(self)
        if weight is None or weight.dtype != inputs.dtype or torch.is_autocast_enabled("cpu"):
            return super().forward(inputs)
        return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, self.bias, "none", [], "")


class Projection(_ReadsRepacked, Conv1D):
    """GPT-2's linear layer, whose weight is (inputs, outputs)."""


class TokenHead(_ReadsRepacked, nn.Linear):  # type: ignore[misc]
    """A linear layer onto the vocabulary."""


def _can_repack(weight: Tensor) -> bool:
    return (
        type(weight.data) is Tensor  # Not sharded or quantised.
        and weight.is_cpu
        and weight.dtype in _BITS
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and (weight.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


def _current_copy(layer: _ReadsRepacked) -> Tensor:
    weight = layer.weight.detach()
    # A tensor's version misses changes through `.data`, which is how PEFT merges. This costs one read of the weight.
    checksum = weight.view(_BITS[weight.dtype]).sum(1, dtype=_BITS[weight.dtype])
    known = _copies.get(layer)
    if known is None or known[1].dtype != weight.dtype or not torch.equal(known[0], checksum):
        rows = weight.T if isinstance(layer, Projection) else weight
        known = _copies[layer] = checksum, torch.ops.mkldnn._reorder_linear_weight(rows.contiguous(), _TYPICAL_ROWS)
    return known[1]


@contextmanager
def repacked_weights(model: nn.Module) -> Iterator[None]:
    """Within this, and in this thread, the model's layers read their copies. These are kept for the next time."""
    layers = (layer for layer in model.modules() if isinstance(layer, _ReadsRepacked) and _can_repack(layer.weight))
    token = _in_use.set({layer: _current_copy(layer) for layer in layers})
    try:
        yield
    finally:
        _in_use.reset(token)


def free_repacked_weights(model: nn.Module) -> None:
    for layer in model.modules() if _copies else ():
        _copies.pop(layer, None)
