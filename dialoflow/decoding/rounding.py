"""Round a model's linear layers to 8 bits, one at a time, each fitted to the inputs that it typically gets."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from dialoflow.decoding.kernels import Projection, TokenHead
from dialoflow.models.packed_attention import PackedAttention
from modeling_dialoflow import Dialogues

_SAMPLE_TOKENS = 128
_SAMPLE_UTTERANCE = 16
_OUTPUTS_AT_ONCE = 4096  # A vocabulary head is rounded in parts, so that there is never a float copy of it.


@dataclass
class Rounded:
    """A linear layer as `((inputs - mean) * gains) @ levels * steps + at_mean`, with `levels` in int8."""

    mean: Tensor
    gains: Tensor
    levels: Tensor
    steps: Tensor
    at_mean: Tensor


def round_linear(weight: Tensor, bias: Tensor | None, sample: Tensor | None, less: Tensor | None = None) -> Rounded:
    """Round `weight - less`, of shape (inputs, outputs). `sample` holds typical inputs, one a row.

    A few inputs of GPT-2's layers are a hundred times the rest, and would take all the levels when the inputs are
    rounded in turn. So with a sample, each loses its mean and shares its range with its weights (SmoothQuant, Xiao et
    al. 2023).
    """

    def parts() -> Iterator[Tensor]:
        return (part if less is None else part - less for part in weight.split(_OUTPUTS_AT_ONCE, dim=1))

    mean, factors = torch.zeros(len(weight)), torch.ones(len(weight))
    if sample is not None:
        norms = torch.stack([part.square().sum(1) for part in parts()]).sum(0).sqrt()
        ranges = sample.std(0) / norms.clamp(min=1e-8)
        mean, factors = sample.mean(0), ranges.clamp(min=max(float(ranges.median()), 1e-8)).sqrt()
    levels, steps, at_mean = torch.empty(weight.shape, dtype=torch.int8), [], []
    for part, rounded in zip(parts(), levels.split(_OUTPUTS_AT_ONCE, dim=1), strict=True):
        scaled = part * factors[:, None]
        at_mean.append(mean @ part)
        steps.append(scaled.abs().amax(0).clamp(min=1e-20) / _largest_level())
        rounded.copy_(scaled.div_(steps[-1]).round_().to(torch.int8))
    return Rounded(mean, 1 / factors, levels, torch.cat(steps), torch.cat(at_mean) + (0 if bias is None else bias))


def _largest_level() -> int:
    """Without VNNI, x86 adds two products in 16 bits, which weights of 8 bits would overflow."""
    capabilities = torch.cpu.get_capabilities()
    has_vnni = capabilities.get("avx512_vnni") or capabilities.get("avx_vnni")
    return 63 if capabilities.get("architecture") == "x86_64" and not has_vnni else 127


def linear_layers(block: Any) -> list[Any]:
    return [block.attn.c_attn, block.attn.c_proj, block.mlp.c_fc, block.mlp.c_proj]


def is_plain(layer: nn.Module) -> bool:
    """Whether the layer is its weight and bias alone, without an adapter."""
    return type(layer) in (Projection, TokenHead)


class Calibration:
    """Takes a dialogue of random tokens through the blocks. Which inputs are large hardly depends on the text."""

    def __init__(self, model: Any) -> None:
        config, self._backbone = model.config, model.transformer
        length = min(_SAMPLE_TOKENS, config.n_positions)
        # A vocabulary starts with its frequent tokens.
        ids = torch.randint(config.vocab_size // 10, (length,), generator=torch.Generator().manual_seed(0))
        ids[:: 2 * _SAMPLE_UTTERANCE] = config.speaker1_token_id
        ids[_SAMPLE_UTTERANCE :: 2 * _SAMPLE_UTTERANCE] = config.speaker2_token_id
        ids[_SAMPLE_UTTERANCE - 2 :: _SAMPLE_UTTERANCE] = config.eos_token_id
        ids[_SAMPLE_UTTERANCE - 1 :: _SAMPLE_UTTERANCE] = config.context_token_id
        dialogue = Dialogues(config, ids[None])
        self._hidden = self._backbone.embed(ids, dialogue.segments) + self._backbone.wpe(dialogue.positions)

    def blocks(self) -> Iterator[tuple[Any, list[Rounded]]]:
        """Each block with its rounded `linear_layers`."""
        samples: dict[nn.Module, Tensor] = {}

        def keep(layer: nn.Module, inputs: tuple[Tensor]) -> None:
            samples[layer] = inputs[0][1:]  # The first position is far outside all statistics.

        for block in self._backbone.h:
            with ExitStack() as hooks:
                for layer in linear_layers(block)[:-1]:  # The last one's large inputs change from token to token.
                    hooks.enter_context(layer.register_forward_pre_hook(keep))
                self._hidden = block(self._hidden, attend=PackedAttention([len(self._hidden)]))
            yield block, [_round_layer(layer, samples.pop(layer, None)) for layer in linear_layers(block)]

    def final_states(self) -> Tensor:
        """Typical inputs of the token head, once `blocks` is through."""
        return self._backbone.ln_f(self._hidden)[1:]


def _round_layer(layer: Any, sample: Tensor | None) -> Rounded:
    if is_plain(layer):
        return round_linear(layer.weight, layer.bias, sample)
    width = len(layer.weight)
    bias = layer(torch.zeros(1, width))[0]
    return round_linear(layer(torch.eye(width)) - bias, bias, sample)
