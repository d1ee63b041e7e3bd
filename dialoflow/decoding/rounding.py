"""Round a model's linear layers to 8 or 4 bits, one at a time, each fitted to the inputs that it typically gets."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dialoflow.decoding.kernels import Projection, TokenHead
from dialoflow.models.packed_attention import PackedAttention
from modeling_dialoflow import Dialogues

BLOCK = 128
# The share of a block's range that its levels span. With 16 levels, clipping the extremes costs less than it gains.
_SPANNED = {4: 0.92, 8: 1.0}
_SAMPLE_TOKENS = 128
_SAMPLE_UTTERANCE = 16
_WEIGHTS_AT_ONCE = 2**18  # Weights are rounded in parts that fit a processor's cache.


@dataclass
class Rounded:
    """A linear layer as `((inputs - mean) * gains) @ levels * steps + at_mean`, with `levels` in int8.

    `typical` is the mean of what `levels` is multiplied by.
    """

    mean: Tensor
    gains: Tensor
    levels: Tensor
    steps: Tensor
    at_mean: Tensor
    typical: Tensor


@dataclass
class Blocks:
    """A weight (outputs, width) as `(levels - zeros) * steps`, by blocks of a row. 4 bits are packed in pairs.

    `lost` is what the rounding takes from each output, on a typical input.
    """

    bits: int
    width: int
    levels: Tensor
    steps: Tensor
    zeros: Tensor
    lost: Tensor


def round_linear(
    weight: Tensor, bias: Tensor | None, sample: Tensor, smooth: bool = True, less: Tensor | None = None
) -> Rounded:
    """Round `weight - less`, of shape (inputs, outputs). `sample` holds typical inputs, one a row.

    A few inputs of GPT-2's layers are a hundred times the rest, and would take all the levels when the inputs are
    rounded in turn. So with `smooth`, each loses its mean and shares its range with its weights (SmoothQuant, Xiao et
    al. 2023).
    """

    at_once = max(1, _WEIGHTS_AT_ONCE // len(weight))

    def parts() -> Iterator[Tensor]:
        return (part if less is None else part - less for part in weight.split(at_once, dim=1))

    mean, factors = torch.zeros(len(weight)), torch.ones(len(weight))
    if smooth:
        norms = torch.stack([part.square().sum(1) for part in parts()]).sum(0).sqrt()
        ranges = sample.std(0) / norms.clamp(min=1e-8)
        mean, factors = sample.mean(0), ranges.clamp(min=max(float(ranges.median()), 1e-8)).sqrt()
    levels, steps, at_mean = torch.empty(weight.shape, dtype=torch.int8), [], []
    for part, rounded in zip(parts(), levels.split(at_once, dim=1), strict=True):
        scaled = part * factors[:, None]
        at_mean.append(mean @ part)
        steps.append(scaled.abs().amax(0).clamp(min=1e-20) / _largest_level())
        rounded.copy_(scaled.div_(steps[-1]).round_().to(torch.int8))
    shift = torch.cat(at_mean) + (0 if bias is None else bias)
    return Rounded(mean, 1 / factors, levels, torch.cat(steps), shift, (sample.mean(0) - mean) / factors)


def round_blocks(weight: Tensor, bits: int, typical: Tensor | None = None) -> Blocks:
    width, top, parts = weight.shape[1], 2**bits - 1, []
    typical = functional.pad(torch.zeros(width) if typical is None else typical, (0, -width % BLOCK))
    for rows in weight.split(max(1, _WEIGHTS_AT_ONCE // width)):
        blocks = functional.pad(rows.contiguous().float(), (0, -width % BLOCK)).unflatten(1, (-1, BLOCK))
        low = blocks.amin(2, keepdim=True).clamp(max=0) * _SPANNED[bits]
        steps = (blocks.amax(2, keepdim=True).clamp(min=0) * _SPANNED[bits] - low).clamp(min=1e-20) / top
        zeros = (-low / steps).round()
        levels = (blocks / steps).round_().add_(zeros).clamp_(0, top)
        packed = _packed(levels, bits)
        lost = blocks.addcmul(levels.sub_(zeros), steps, value=-1).flatten(1) @ typical
        parts.append((packed, steps[..., 0], _packed(zeros[..., 0], bits), lost))
    return Blocks(bits, width, *map(torch.cat, zip(*parts, strict=True)))


def in_four_bits(layer: Rounded) -> Blocks:
    """`levels * steps`, rounded again."""
    blocks = round_blocks(layer.levels.T, 4, layer.typical)
    return replace(blocks, steps=blocks.steps * layer.steps[:, None], lost=blocks.lost * layer.steps)


def _packed(levels: Tensor, bits: int) -> Tensor:
    if bits == 8:
        return levels.to(torch.uint8)
    levels = functional.pad(levels, (0, 1)) if levels.shape[-1] % 2 else levels
    return levels[..., ::2].add(levels[..., 1::2], alpha=16).to(torch.uint8)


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
                for layer in linear_layers(block):
                    hooks.enter_context(layer.register_forward_pre_hook(keep))
                self._hidden = block(self._hidden, attend=PackedAttention([len(self._hidden)]))
            # The large inputs of the last layer change from token to token.
            layers = linear_layers(block)
            yield block, [_round_layer(layer, samples.pop(layer), layer is not layers[-1]) for layer in layers]

    def final_states(self) -> Tensor:
        """Typical inputs of the token head, once `blocks` is through."""
        return self._backbone.ln_f(self._hidden)[1:]


def _round_layer(layer: Any, sample: Tensor, smooth: bool) -> Rounded:
    if is_plain(layer):
        return round_linear(layer.weight, layer.bias, sample, smooth)
    width = len(layer.weight)
    bias = layer(torch.zeros(1, width))[0]
    return round_linear(layer(torch.eye(width)) - bias, bias, sample, smooth)
