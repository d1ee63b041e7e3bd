"""Decode on a CPU with the backbone's and the token head's products in int8."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import RLock
from typing import Any

import torch
from torch import Tensor, nn

from dialoflow.decoding.fast_generation import FastGeneration
from dialoflow.decoding.kernels import (
    FeedForward,
    Kernels,
    Projection,
    TokenHead,
    checksum,
    engines,
    free_repacked_weights,
    using_kernels,
)

_TANH_GELUS = ("gelu_new", "gelu_pytorch_tanh")
_CHECKED_ROWS = 16  # Training and merging change every row; reading all would take a tenth of a short reply.
_SAMPLE_TOKENS = 128
_SAMPLE_UTTERANCE = 16
_one_at_a_time = RLock()  # The number of torch's threads is one setting for the process.


def use_int8(model: Any) -> Any:
    """Have `generate` multiply in int8 from now on, and give the model back. Its own weights stay as they are."""
    inner = next((module for module in model.modules() if isinstance(module, FastGeneration)), None)
    if inner is None:
        raise ValueError("int8 needs a DialoFlow model that was loaded without `trust_remote_code`.")
    _check_place(inner)
    free_repacked_weights(inner)
    engines[inner] = _Int8Engine()
    return model


def _check_place(model: Any) -> None:
    if model.device.type != "cpu" or model.dtype != torch.float32:
        raise ValueError(f"int8 needs float32 weights on the CPU. These are {model.dtype} on {model.device}.")


class _Int8Engine:
    """Quantises at the first reply, and again when the weights have changed."""

    def __init__(self) -> None:
        from dialoflow.decoding import int8_graph  # It needs the extra, which importing this module must not.

        self._graph = int8_graph
        self._known: tuple[Tensor, list[int], int8_graph.Int8Chains] | None = None

    @contextmanager
    def __call__(self, model: Any) -> Iterator[None]:
        _check_place(model)
        with _one_at_a_time, ExitStack() as undo:
            threads = torch.get_num_threads()
            # The idle threads of both libraries spin, so each gets cores of its own. The calling thread serves both.
            own_threads = max(1, threads // 4)
            undo.enter_context(using_kernels(self._kernels(model, threads - own_threads + 1)))
            undo.callback(torch.set_num_threads, threads)
            torch.set_num_threads(own_threads)
            yield

    @torch.no_grad()
    def _kernels(self, model: Any, threads: int) -> Kernels:
        chains = _chains(model)
        layers = [layer for chain in chains.values() for layer in chain]
        parts = (part for layer in layers for part in layer.parameters())
        current = torch.cat([checksum(part.view(-1, part.shape[-1])[::_CHECKED_ROWS]) for part in parts])
        shape = list(map(len, chains.values()))
        known = self._known
        if known is None or known[1] != shape or not torch.equal(known[0], current):
            samples = _sample_inputs(model, layers)
            linears = [
                [self._graph.Linear(_by_inputs(layer), layer.bias, samples[layer]) for layer in chain]
                for chain in chains.values()
            ]
            known = self._known = current, shape, self._graph.Int8Chains(linears, threads)
        return {module: partial(known[2], choice) for choice, module in enumerate(chains)}


def _chains(model: Any) -> dict[nn.Module, list[Any]]:
    """The linear layers of each module to replace. A feed-forward block goes whole, unless it has adapters."""
    modules = [*model.transformer.modules(), *model.lm_head.modules()]
    chains: dict[Any, list[Any]] = {
        module: [module] for module in modules if isinstance(module, Projection | TokenHead)
    }
    for module in modules if model.config.activation_function in _TANH_GELUS else ():
        if isinstance(module, FeedForward) and module.c_fc in chains and module.c_proj in chains:
            chains[module] = chains.pop(module.c_fc) + chains.pop(module.c_proj)
    return chains


def _by_inputs(layer: Any) -> Any:
    return layer.weight if isinstance(layer, Projection) else layer.weight.T


def _sample_inputs(model: Any, layers: list[nn.Module]) -> dict[nn.Module, Tensor]:
    """Each layer's inputs on a dialogue of random tokens. Which inputs are large hardly depends on the text."""
    config, samples = model.config, {}
    length = min(_SAMPLE_TOKENS, config.n_positions)
    # A vocabulary starts with its frequent tokens.
    ids = torch.randint(config.vocab_size // 10, (length,), generator=torch.Generator().manual_seed(0))
    ids[:: 2 * _SAMPLE_UTTERANCE] = config.speaker1_token_id
    ids[_SAMPLE_UTTERANCE :: 2 * _SAMPLE_UTTERANCE] = config.speaker2_token_id
    ids[_SAMPLE_UTTERANCE - 2 :: _SAMPLE_UTTERANCE] = config.eos_token_id
    ids[_SAMPLE_UTTERANCE - 1 :: _SAMPLE_UTTERANCE] = config.context_token_id

    def keep(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        samples[layer] = inputs[0].flatten(0, -2)[1:]  # The first position is far outside all statistics.

    with ExitStack() as undo:
        undo.callback(model.train, model.training)
        for layer in layers:
            undo.enter_context(layer.register_forward_pre_hook(keep))
        model.eval()(ids[None])
    return samples
