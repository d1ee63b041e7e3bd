"""Decode on a CPU with the backbone's and the generator's products in integers."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import RLock
from typing import Any

import torch
from torch import Tensor, nn

from dialoflow.decoding.fast_generation import FastGeneration
from dialoflow.decoding.kernels import (
    Kernels,
    Original,
    TokenHead,
    engines,
    free_repacked_weights,
    probe,
    using_kernels,
)
from dialoflow.decoding.rounding import Calibration, Rounded, is_plain, linear_layers
from dialoflow.runtime.mapped import FileMaps

_CHECKED_ROWS = 16  # Training and merging change every row; reading all would take a tenth of a short reply.
_one_at_a_time = RLock()  # The number of torch's threads is one setting for the process.


def use_int8(model: Any) -> Any:
    """Have `generate` multiply in int8 from now on, and give the model back. Its own weights stay as they are."""
    return _use_integers(model, step_bits=8)


def use_int4(model: Any) -> Any:
    """As `use_int8`, but the steps of greedy and sampled replies read weights of 4 bits: for few prompts at a time."""
    return _use_integers(model, step_bits=4)


QUANTISERS: dict[object, Callable[[Any], Any]] = {"int8": use_int8, "int4": use_int4}


def _use_integers(model: Any, step_bits: int) -> Any:
    inner = next((module for module in model.modules() if isinstance(module, FastGeneration)), None)
    if inner is None:
        raise ValueError("Quantised replies need a DialoFlow model that was loaded without `trust_remote_code`.")
    _check_place(inner)
    import dialoflow.decoding.graph  # noqa: F401  It needs the extra, which importing this module must not.

    free_repacked_weights(inner)
    engines[inner] = _Engine(step_bits)
    return model


def precision_of(model: Any) -> str:
    """The name of what `generate` multiplies in."""
    engine = engines.get(model)
    return f"int{engine.step_bits}" if isinstance(engine, _Engine) else str(model.dtype)


def _check_place(model: Any) -> None:
    if model.device.type != "cpu" or model.dtype != torch.float32:
        raise ValueError(f"Quantising needs float32 weights on the CPU. These are {model.dtype} on {model.device}.")


class _Engine:
    """Quantises at the first reply, and again when the weights have changed."""

    def __init__(self, step_bits: int) -> None:
        self.step_bits = step_bits
        self._kernels: Kernels = {}
        self._originals: dict[nn.Module, Original] = {}
        self._small_parts = torch.empty(0)

    @contextmanager
    def __call__(self, model: Any) -> Iterator[None]:
        _check_place(model)
        with _one_at_a_time, ExitStack() as undo:
            threads = torch.get_num_threads()
            # The idle threads of both libraries spin, so each gets cores of its own. The calling thread serves both.
            own_threads = max(1, threads // 4)
            self._refresh(model, threads - own_threads + 1)
            undo.enter_context(using_kernels(self._kernels))
            undo.callback(torch.set_num_threads, threads)
            torch.set_num_threads(own_threads)
            yield
            for head in _heads(model.lm_head):  # The embedding has read some of its rows.
                self._originals[head].release()

    @torch.no_grad()
    def _refresh(self, model: Any, threads: int) -> None:
        layers = [layer for block in model.transformer.h for layer in linear_layers(block)]
        layers += _heads(model.lm_head) + _heads(model.influence_head)
        plain = list(filter(is_plain, layers))
        with ExitStack() as undo:
            undo.enter_context(using_kernels({}))
            undo.enter_context(torch.autocast("cpu", enabled=False))
            if model.training:
                undo.callback(model.train)
                model.eval()
            small_parts = _small_parts(model, layers)
            if (
                list(self._originals) == plain
                and torch.equal(small_parts, self._small_parts)
                and all(self._originals[layer].is_unchanged(layer.weight) for layer in plain)
            ):
                return
            self._kernels, self._originals, maps = {}, {}, FileMaps()
            originals = {layer: Original(layer.weight, maps.pages_of(layer.weight), _CHECKED_ROWS) for layer in plain}
            self._kernels = _quantise(model, originals, self.step_bits, threads)
            self._originals, self._small_parts = originals, small_parts


def _heads(module: nn.Module) -> list[TokenHead]:
    return [layer for layer in module.modules() if isinstance(layer, TokenHead)]


def _small_parts(model: Any, layers: list[Any]) -> Tensor:
    """What the kernels depend on beside plain weights. An adapter shows in its output, as it can be switched off."""
    norms = [norm for block in model.transformer.h for norm in (block.ln_1, block.ln_2)] + [model.transformer.ln_f]
    parts = [part for norm in norms for part in (norm.weight, norm.bias)]
    parts += [
        layer.bias if is_plain(layer) else layer(probe(len(layer.weight), torch.float32)[None])[0] for layer in layers
    ]
    return torch.cat([part for part in parts if part is not None])


def _quantise(model: Any, originals: dict[nn.Module, Original], step_bits: int, threads: int) -> Kernels:
    """Each float weight is left to its file as soon as it is rounded."""
    from dialoflow.decoding.graph import Graph
    from dialoflow.decoding.graph_backbone import GraphBackbone
    from dialoflow.decoding.graph_heads import GraphTokenHead, influence_head

    def blocks() -> Iterator[tuple[Any, list[Rounded]]]:
        for block, rounded in calibration.blocks():
            for layer in filter(is_plain, linear_layers(block)):
                originals[layer].release()
            yield block, rounded

    calibration, kernels = Calibration(model), dict[nn.Module, Any]()
    with Graph() as graph:
        for head in _heads(model.influence_head):
            kernels[head] = influence_head(graph, head)
            originals[head].release()
        kernels[model.transformer] = backbone = GraphBackbone(graph, model.transformer, blocks(), step_bits)
        for head in _heads(model.lm_head):
            kernels[head] = GraphTokenHead(graph, head.weight, calibration.final_states(), backbone)
            originals[head].release()
        graph.open(threads)
    return kernels
