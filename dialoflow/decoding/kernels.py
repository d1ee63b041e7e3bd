"""Layers that can use another kernel while decoding: on x86, by default, oneDNN's.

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
from transformers.pytorch_utils import Conv1D

from dialoflow.runtime.mapped import FileMaps, FilePages
from modeling_dialoflow import DialoFlowBackbone

Kernels = Mapping[nn.Module, Callable[..., Any]]

_TYPICAL_ROWS = 8

# These stay outside the modules, as the kernels' own tensors cannot be saved or copied.
_copies: WeakKeyDictionary[nn.Module, tuple[Original, Tensor]] = WeakKeyDictionary()
engines: WeakKeyDictionary[nn.Module, Callable[[Any], AbstractContextManager[None]]] = WeakKeyDictionary()
_in_use: ContextVar[Kernels | None] = ContextVar("kernels_in_use", default=None)


def kernel_of(module: nn.Module) -> Any:
    """What stands in for the module now, if anything does."""
    if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
        return None
    return (_in_use.get() or {}).get(module)


class _Replaceable(nn.Module):
    def forward(self, inputs: Any) -> Any:
        kernel = kernel_of(self)
        return super().forward(inputs) if kernel is None else kernel(inputs)


class Projection(_Replaceable, Conv1D):
    """GPT-2's linear layer, whose weight is (inputs, outputs)."""


class TokenHead(_Replaceable, nn.Linear):
    """A linear layer onto the vocabulary."""


class Backbone(DialoFlowBackbone):
    """Its kernel serves calls with a mask and positions, as the decoding loop's are, that ask for final states only."""

    def forward(self, input_ids: Tensor | None = None, **kwargs: Any) -> Any:
        kernel = kernel_of(self)
        inspects = kwargs.get("output_attentions") or kwargs.get("output_hidden_states")
        if kernel is None or inspects or input_ids is not None or kwargs.get("position_ids") is None:
            return super().forward(input_ids, **kwargs)
        return kernel(self, **kwargs)


def make_replaceable(model: Any) -> None:
    """Give the blocks' layers and the generator's heads the classes above, which add no state."""
    for module in model.modules():
        if type(module) is Conv1D:
            module.__class__ = Projection
    for head in (model.lm_head, model.influence_head):
        if type(head) is nn.Linear:
            head.__class__ = TokenHead


class Original:
    """A weight that a kernel has a copy of. `stride` is the distance between the rows that a check reads."""

    def __init__(self, weight: Tensor, pages: FilePages | None, stride: int = 1) -> None:
        self._pages, self._stride, self._dtype = pages, stride, weight.dtype
        self._checksum = None if pages else checksum(weight[::stride])

    def is_unchanged(self, weight: Tensor) -> bool:
        if self._pages:
            return self._pages.hold(weight)
        assert self._checksum is not None
        return weight.dtype == self._dtype and torch.equal(self._checksum, checksum(weight[:: self._stride]))

    def release(self) -> None:
        """Leave the weight to its file, if it has one."""
        if self._pages:
            self._pages.release()


def checksum(weight: Tensor) -> Tensor:
    """The product with a fixed vector: a change that it misses is lost in the rounding of other products too.

    A tensor's version misses changes through `.data`, which is how PEFT merges. This costs one read of the weight.
    """
    with torch.autocast("cpu", enabled=False):
        return weight.detach() @ probe(weight.shape[-1], weight.dtype)


@cache
def probe(length: int, dtype: torch.dtype) -> Tensor:
    return (1 + torch.rand(length, generator=torch.Generator().manual_seed(0), device="cpu")).to(dtype)


@contextmanager
def using_kernels(kernels: Kernels) -> Iterator[None]:
    """Within this, and in this thread, each of these layers calls its function instead."""
    token = _in_use.set(kernels)
    try:
        yield
    finally:
        _in_use.reset(token)


def decoding_kernels(model: nn.Module) -> AbstractContextManager[None]:
    """The model's entry in `engines`, or else oneDNN's kernels."""
    return engines.get(model, _onednn_kernels)(model)


@contextmanager
def _onednn_kernels(model: Any) -> Iterator[None]:
    layers: list[Any] = [layer for layer in model.modules() if isinstance(layer, Projection | TokenHead)]
    # The influence head is read once a reply, which would not repay a copy.
    layers = [layer for layer in layers if layer is not model.influence_head]
    # The largest go first, as a weight and its copy are both in memory for a moment.
    layers = sorted((layer for layer in layers if _onednn_takes(layer.weight)), key=lambda layer: -layer.weight.numel())
    with using_kernels(_repacked_kernels(layers)):
        yield
    if model.lm_head in _copies:  # The embedding has read some of its rows.
        _copies[model.lm_head][0].release()


def _onednn_takes(weight: Tensor) -> bool:
    return (
        weight.is_cpu
        and type(weight.data) is Tensor  # Not sharded or quantised.
        and weight.dtype in (torch.float32, torch.bfloat16)
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and (weight.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


def _repacked_kernels(layers: list[Any]) -> Kernels:
    # One buffer for all transposes: malloc cannot fit an aligned block into the hole that one of its size has left.
    maps, staging = FileMaps(), torch.empty(0, dtype=torch.uint8, device="cpu")
    return {layer: partial(_multiply, layer, _fastest_weight(layer, maps, staging)) for layer in layers}


def _fastest_weight(layer: Any, maps: FileMaps, staging: Tensor) -> Tensor:
    """A copy in oneDNN's own layout, kept for the next time, where it leaves the weight within its size in fp32."""
    weight = layer.weight.detach()
    if (known := _copies.get(layer)) and known[0].is_unchanged(weight):
        return known[1]
    _copies.pop(layer, None)
    rows, pages = weight.T if isinstance(layer, Projection) else weight, maps.pages_of(weight)
    if pages is None and weight.dtype == torch.float32:
        return rows
    if not rows.is_contiguous():
        rows = staging.resize_(rows.nbytes).view(rows.dtype).view(rows.shape).copy_(rows)
    original, copy = Original(weight, pages), torch.ops.mkldnn._reorder_linear_weight(rows, _TYPICAL_ROWS)
    original.release()
    _copies[layer] = original, copy
    return copy


def _multiply(layer: Any, weight: Tensor, inputs: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, layer.bias, "none", [], "")


def free_repacked_weights(model: nn.Module) -> None:
    for layer in model.modules() if _copies else ():
        _copies.pop(layer, None)
