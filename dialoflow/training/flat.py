"""The flat baseline: a stock GPT-2 in DialoGPT's format, on the windows, targets and loss that DialoFlow gets."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoTokenizer, GPT2LMHeadModel

from configuration_dialoflow import IGNORED, LOSS_NAMES
from dialoflow.models.chunked_loss import chunked_loss
from dialoflow.models.inputs import dialogpt_ids, pad_rows
from dialoflow.models.loss_vocabulary import LossVocabulary
from dialoflow.training.collator import DialoFlowCollator, Window
from dialoflow.training.counting import Batch
from dialoflow.training.rows import TrainingRow
from dialoflow.training.trainer import DialoFlowTrainer
from tokenization_dialoflow import DialoFlowTokenizer


class FlatTokenizer(DialoFlowTokenizer):
    """The same text ids and windows, joined without markers."""

    def join(self, utterances: Sequence[Sequence[int]], prompt: bool = False, first_turn: int = 0) -> list[int]:
        return dialogpt_ids(utterances, self.eos_token_id)

    def save_pretrained(self, save_directory: str, **options: Any) -> tuple[str, ...]:
        """Save the stock tokenizer, since the model has no rows for the markers."""
        return AutoTokenizer.from_pretrained(self.name_or_path).save_pretrained(save_directory, **options)


class FlatCollator(DialoFlowCollator):
    """Dialogues share rows, so that padding costs little. Positions that start again keep them apart."""

    def __call__(self, examples: Sequence[TrainingRow]) -> dict[str, Tensor]:
        windows = [window for found in self.windows(examples) for window in found] or [Window([[]], [0], [])]
        joined = sorted(map(self._joined, windows), key=lambda columns: -len(columns[0]))
        rows: list[tuple[list[int], ...]] = []
        for columns in joined:
            row = next((row for row in rows if len(row[0]) + len(columns[0]) <= len(joined[0][0])), None)
            if row is None:
                rows.append(row := ([], [], []))
            for target, column in zip(row, columns, strict=True):
                target += column
        ids, labels, positions = zip(*rows, strict=True)
        padded = pad_rows(ids, self.tokenizer.eos_token_id)
        return {"input_ids": padded, "labels": pad_rows(labels, IGNORED), "position_ids": pad_rows(positions, 0)}

    def _joined(self, window: Window) -> tuple[list[int], ...]:
        """The ids, their labels and their positions."""
        labels = [IGNORED]
        for text, targets in zip(window.utterances, window.targets, strict=True):
            labels += [*text, self.tokenizer.eos_token_id][:targets] + [IGNORED] * (len(text) + 1 - targets)
        return self.tokenizer.join(window.utterances), labels, list(range(len(labels)))


class FlatGPT2(GPT2LMHeadModel):
    def forward(self, input_ids: Tensor, labels: Tensor, position_ids: Tensor) -> Tensor:
        """The summed generation loss. With a cache or a mask, the dialogues of one row would see each other."""
        embedded = self.transformer.wte(input_ids)  # Given ids, GPT-2 would warn that they have no mask.
        hidden = self.transformer(inputs_embeds=embedded, position_ids=position_ids, use_cache=False).last_hidden_state
        learned = labels[:, 1:] != IGNORED
        vocabulary = LossVocabulary(self.lm_head.weight, embeds=self.lm_head.weight is self.transformer.wte.weight)
        return chunked_loss(hidden[:, :-1][learned], vocabulary, vocabulary.places(labels[:, 1:][learned]))


class FlatTrainer(DialoFlowTrainer):
    new_layers = ()
    collator_class = FlatCollator
    speed_unit = ("tokens", "generation")
    has_flow = False

    def _count_targets(self, batch: Batch) -> Tensor:
        return torch.tensor([(batch["labels"] != IGNORED).sum() if name == "generation" else 0 for name in LOSS_NAMES])

    def _losses(self, model: nn.Module, batch: Batch, counts: Tensor | None) -> Mapping[str, Tensor]:
        counts = self._count_targets(batch) if counts is None else counts
        loss = model(**batch) / counts[LOSS_NAMES.index("generation")].clamp(min=1)
        return {"loss": loss, "generation_loss": loss}

    def _influences(self, output: Mapping[str, Tensor]) -> None:
        return None

    def _loss_weights(self) -> dict[str, float]:
        return {"generation": 1.0}

    def _card(self) -> None:
        return None

    def _describe(self, folder: str) -> None:
        self.model.config.architectures = [GPT2LMHeadModel.__name__]
        self.model.config.save_pretrained(folder)


def load_trainable_flat(name: str, **config: Any) -> tuple[FlatGPT2, FlatTokenizer]:
    model, tokenizer = FlatGPT2.from_pretrained(name, dtype=torch.float32, **config), FlatTokenizer.from_gpt2(name)
    model.generation_config, tokenizer.name_or_path = tokenizer.reply_defaults(), name
    return model, tokenizer
