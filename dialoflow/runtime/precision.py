"""Cast fp32 models to 16 bits for inference, without losing their predictions to rounding."""

from collections.abc import Iterable

import numpy
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from dialoflow.runtime.hardware import keep_freed_memory
from dialoflow.runtime.mapped import FileMaps

_ROWS_AT_ONCE = 256


def narrow_products(model: PreTrainedModel, dtype: torch.dtype) -> None:
    """Cast the weights of the backbone's matrix products alone. Under autocast, all that adds up stays in fp32."""
    if model.device.type == "cpu":
        keep_freed_memory()
    for module in model.base_model.modules():
        if isinstance(module, Conv1D):
            module.to(dtype)


def narrow_for_replies[Model: PreTrainedModel](
    model: Model, dtype: torch.dtype, kept: Iterable[nn.Module] = ()
) -> Model:
    """Cast a DialoFlow model and give it back. The contexts' statistics, the logits and `kept` stay in fp32."""
    narrow_head(model, dtype)
    maps, wide = FileMaps(), {parameter for module in kept for parameter in module.parameters()}
    for parameter in model.parameters():
        if parameter.dtype != dtype and parameter not in wide:
            original = parameter.data
            parameter.data = _empty_like(original, dtype).copy_(original)
            maps.release(original)
    return model


def _empty_like(weight: Tensor, dtype: torch.dtype) -> Tensor:
    if not weight.is_cpu:
        return torch.empty_like(weight, dtype=dtype)
    # NumPy asks Linux for huge pages. With small ones, most of a cast's time goes to page faults.
    return torch.from_numpy(numpy.empty(weight.shape, f"int{8 * dtype.itemsize}")).view(dtype)


@torch.no_grad()
def narrow_head(model: PreTrainedModel, dtype: torch.dtype) -> None:
    """Cast the token head, less its mean row, whose share of the logits is added back in fp32.

    GPT-2's logits lie near -100, where bf16 has steps of 0.5. The mean row holds that offset. It must leave before
    the cast: GPT-2's largest states multiply a weight's rounding error by 200.
    """
    head = model.get_output_embeddings()
    if dtype == torch.float32 or not isinstance(head, nn.Linear):
        return
    mean_row, centred = head.weight.mean(0), _empty_like(head.weight, dtype)
    for rows, narrow in zip(head.weight.split(_ROWS_AT_ONCE), centred.split(_ROWS_AT_ONCE), strict=True):
        narrow.copy_(rows - mean_row)
    FileMaps().release(head.weight)
    head.weight = nn.Parameter(centred, head.weight.requires_grad)
    model.config.tie_word_embeddings = False
    head.register_buffer("mean_row", mean_row, persistent=False)
    head.register_forward_hook(_add_offset)


def _add_offset(head: nn.Linear, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
    # A softmax ignores it, but a repetition penalty and a cap on the logits do not.
    return logits.float().add_((inputs[0].float() * head.get_buffer("mean_row")).sum(-1, keepdim=True))
