"""Layers that can use another kernel while decoding: on x86, by default, one with weights in oneDNN's own layout.

A decoding step multiplies a few rows by every weight, and the usual kernels spend most of it rearranging that weight.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from transformers.models.gpt2.modeling_gpt2 import GPT2MLP
from transformers.pytorch_utils import Conv1D

Kernels = Mapping[nn.Module, Callable[[Tensor], Tensor]]

_TYPICAL_ROWS = 8

# These stay outside the modules, as the kernels' own tensors cannot be saved or copied.
_copies: WeakKeyDictionary[nn.Module, tuple[Tensor, Tensor]] = WeakKeyDictionary()  # A checksum, and the weight.
engines: WeakKeyDictionary[nn.Module, Callable[[Any], AbstractContextManager[None]]] = WeakKeyDictionary()
_in_use: ContextVar[Kernels | None] = ContextVar("kernels_in_use", default=None)


class _Replaceable(nn.Module):
    def forward(self, inputs: Any) -> Any:
        kernel = None if torch.is_grad_enabled() else (_in_use.get() or {}).get(self)
        return super().forward(inputs) if kernel is None or torch.is_autocast_enabled("cpu") else kernel(inputs)


class Projection(_Replaceable, Conv1D):
    """GPT-2's linear layer, whose weight is (inputs, outputs)."""


class TokenHead(_Replaceable, nn.Linear):
    """A linear layer onto the vocabulary."""


class FeedForward(_Replaceable, GPT2MLP):
    """GPT-2's two projections and the activation between them."""


def make_replaceable(model: nn.Module) -> None:
    """Give the blocks' layers and the token head the classes above, which add no state."""
    classes = {Conv1D: Projection, GPT2MLP: FeedForward}
    for module in model.modules():
        module.__class__ = classes.get(type(module), type(module))
    model.lm_head.__class__ = TokenHead


@contextmanager
def using_kernels(kernels: Kernels) -> Iterator[None]:
    """Within this, and in this thread, each of these layers calls its function instead."""
    token = _in_use.set(kernels)
    try:
        yield
    finally:
        _in_use.reset(token)


def decoding_kernels(model: nn.Module) -> AbstractContextManager[None]:
    """The model's entry in `engines`, or else copies of its weights, which are kept for the next time."""
    if model in engines:
        return engines[model](model)
    layers: Iterator[Any] = (layer for layer in model.modules() if isinstance(layer, Projection | TokenHead))
    return using_kernels(
        {layer: partial(_multiply, layer, _current_copy(layer)) for layer in layers if _can_repack(layer.weight)}
    )


def checksum(weight: Tensor) -> Tensor:
    """The product with a fixed vector: a change that it misses is lost in the rounding of other products too.

    A tensor's version misses changes through `.data`, which is how PEFT merges. This costs one read of the weight.
    """
    with torch.autocast("cpu", enabled=False):
        return weight.detach() @ _probe(weight.shape[-1], weight.dtype)


@cache
def _probe(length: int, dtype: torch.dtype) -> Tensor:
    return (1 + torch.rand(length, generator=torch.Generator().manual_seed(0), device="cpu")).to(dtype)


def _can_repack(weight: Tensor) -> bool:
    return (
        type(weight.data) is Tensor  # Not sharded or quantised.
        and weight.is_cpu
        and weight.dtype in (torch.float32, torch.bfloat16)
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and (weight.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


def _current_copy(layer: Any) -> Tensor:
    weight, known = layer.weight.detach(), _copies.get(layer)
    current = checksum(weight)
    if known is None or known[1].dtype != weight.dtype or not torch.equal(known[0], current):
        rows = weight.T if isinstance(layer, Projection) else weight
        known = _copies[layer] = current, torch.ops.mkldnn._reorder_linear_weight(rows.contiguous(), _TYPICAL_ROWS)
    return known[1]


def _multiply(layer: Any, weight: Tensor, inputs: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, layer.bias, "none", [], "")


def free_repacked_weights(model: nn.Module) -> None:
    for layer in model.modules() if _copies else ():
        _copies.pop(layer, None)
