"""Replies from the flat baseline, on the decoder that DialoFlow's replies take."""

from torch import Tensor

from dialoflow.models.registration import DialoFlowForConversation
from dialoflow.runtime.hardware import best_device, resolve_dtype
from dialoflow.runtime.precision import narrow_for_replies
from dialoflow.training.flat import FlatTokenizer
from tokenization_dialoflow import DialoFlowTokenizer


class _FlatReplier(DialoFlowForConversation):
    """An untrained `from_gpt2` model predicts what its GPT-2 does, and decodes faster."""

    def _checked_prompts(self, prompts: Tensor, attention_mask: Tensor | None) -> Tensor:
        return prompts  # They have no markers.


def load_flat(path: str) -> tuple[DialoFlowForConversation, DialoFlowTokenizer]:
    device = best_device()
    model = _FlatReplier.from_gpt2(path, objective="flat")
    return narrow_for_replies(model, resolve_dtype("auto", device)).to(device), FlatTokenizer.from_gpt2(path)
