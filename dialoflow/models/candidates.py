"""The influence that each of several possible replies would have."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from dialoflow.data.turns import Turn
from dialoflow.models.inputs import pad_inputs
from modeling_dialoflow import DialoFlowForConversation, Dialogues, Swaps
from tokenization_dialoflow import MARKERS_PER_UTTERANCE, DialoFlowTokenizer


class CandidateReader:
    """What guidance asks of a `FlowModel`, from a whole DialoFlow model and its tokenizer."""

    def __init__(self, model: DialoFlowForConversation, tokenizer: DialoFlowTokenizer) -> None:
        self.model, self.tokenizer = model, tokenizer

    @property
    def token_table(self) -> Tensor:
        return self.model.get_input_embeddings().weight

    def word_logits(self, influences: Tensor) -> Tensor:
        return self.model.word_logits(influences)

    @torch.no_grad()
    def reply_influences(
        self, histories: Sequence[Sequence[Turn]], replies: Sequence[Sequence[str]]
    ) -> tuple[Tensor, list[Tensor]]:
        """Each history's predicted influence, and the real ones of its replies. A history is encoded once."""
        model, tokenizer, config = self.model, self.tokenizer, self.model.config
        texts = iter(tokenizer.encode_texts([text for group in replies for text in group], Counter()))
        rows, swapped, counts = [], [], []
        for history, group in zip(tokenizer.encode_dialogues(histories, Counter()), replies, strict=True):
            said = [next(texts)[: config.n_positions // 2] for _ in group]
            room = config.n_positions - max(map(len, said), default=0) - MARKERS_PER_UTTERANCE
            kept = tokenizer.fit_history(history, room, Counter())
            rows.append(tokenizer.join(kept, prompt=True))
            swapped += [token for text in said for token in tokenizer.join([text], first_turn=len(kept))]
            counts.append(len(kept) + 1)

        # The replies stand in for the utterance that each prompt opens.
        inputs = {name: ids.to(model.device) for name, ids in pad_inputs(rows, tokenizer.pad_token_id).items()}
        dialogues, sizes = Dialogues(config, inputs["input_ids"], inputs["attention_mask"]), list(map(len, replies))
        opened = [end - 1 for end, size in zip(accumulate(counts), sizes, strict=True) for _ in range(size)]
        swaps = Swaps(*(torch.tensor(part, dtype=torch.long, device=model.device) for part in (swapped, opened)))
        states = model._encode(dialogues, dialogues.flow_tokens, swaps if opened else None)
        ends, firsts, after = states.split([sum(counts), len(rows), len(opened)])
        flow = model.flow(ends, counts, after, swaps.turns, None, dialogues.closed, firsts, model.context_norm)
        last = [end - 1 for end in accumulate(counts)]
        return flow.predicted_influences[last], list((flow.swapped - flow.before[swaps.turns]).split(sizes))
