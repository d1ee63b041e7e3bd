"""What the model returns."""

from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import Cache
from transformers.utils import ModelOutput

try:
    from .losses_dialoflow import similarity  # type: ignore
    from .packing_dialoflow import PackedDialogues  # type: ignore
except ImportError:
    from losses_dialoflow import similarity
    from packing_dialoflow import PackedDialogues


@dataclass
class DialoFlowOutput(ModelOutput):
    """
    Args:
        loss: The weighted sum of the losses. A loss of weight 0 is not computed.
        logits: (batch, length, vocabulary). Left out when labels are given.
        contexts: (dialogues, utterances + 1, width): C_1, then the context after each closed utterance.
        predicted_contexts: (dialogues, utterances, width). Entry k predicts `contexts[:, k + 1]`.
        context_mask: True where `contexts` is not padding.
        swap_margins: For each swap, s_k of the true utterance less s_k of the swapped one.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    cache: Cache | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None
    generation_loss: Tensor | None = None
    flow_loss: Tensor | None = None
    influence_loss: Tensor | None = None
    grounding_loss: Tensor | None = None
    ranking_loss: Tensor | None = None
    contexts: Tensor | None = None
    predicted_contexts: Tensor | None = None
    context_mask: Tensor | None = None
    swap_margins: Tensor | None = None


@dataclass
class Flow:
    """The contexts around the utterances of a packed batch, each (utterances, width), in fp32."""

    dialogues: PackedDialogues
    before: Tensor  # C_k
    predicted: Tensor  # C'_{k+1}
    after: Tensor  # C_{k+1}, for the closed utterances alone

    @property
    def predicted_influences(self) -> Tensor:
        return self.predicted - self.before

    @property
    def influences(self) -> Tensor:
        return self.after - self.before[self.dialogues.closed_turns]

    @property
    def similarities(self) -> Tensor:
        return similarity(self.predicted_influences[self.dialogues.closed_turns], self.influences)

    def by_dialogue(self) -> dict[str, Tensor]:
        rows, columns = self.dialogues.turn_dialogues, self.dialogues.turn_numbers
        closed = rows[self.dialogues.closed_turns], columns[self.dialogues.closed_turns] + 1
        count, most = len(self.dialogues.turn_counts), max(self.dialogues.turn_counts)
        contexts = self.before.new_zeros(count, most + 1, self.before.shape[1])
        predicted = torch.zeros_like(contexts[:, 1:]).index_put((rows, columns), self.predicted)
        mask = torch.zeros_like(contexts[..., 0], dtype=torch.bool)
        mask[:, 0] = mask[closed] = True
        contexts = contexts.index_put((rows, columns), self.before).index_put(closed, self.after)
        return {"contexts": contexts, "predicted_contexts": predicted, "context_mask": mask}
