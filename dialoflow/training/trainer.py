"""The trainer of `DialoFlowForConversation`."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

import torch
from accelerate import DistributedDataParallelKwargs
from torch import Tensor, nn
from transformers import TrainingArguments
from transformers.trainer_utils import TrainOutput

from configuration_dialoflow import IGNORED
from dialoflow.hub.cards import trained_card
from dialoflow.models.loss_vocabulary import VocabularySample, draw_sample, sampled_softmax
from dialoflow.training.arguments import SAMPLED_TOKENS, data_seed
from dialoflow.training.batches import rows_in_order
from dialoflow.training.collator import DialoFlowCollator
from dialoflow.training.counting import Batch, CountingTrainer
from dialoflow.training.rows import TrainingRow, utterances_in
from modeling_dialoflow import NEW_LAYERS

_WORD_PRIOR_DIALOGUES = 5000


class DialoFlowTrainer(CountingTrainer):
    """Trains on data sets or streams with a `messages` column. It takes the arguments of `Trainer`."""

    new_layers: tuple[str, ...] = NEW_LAYERS
    collator_class = DialoFlowCollator
    _sample: VocabularySample | None = None

    def __init__(
        self,
        model: nn.Module | None = None,
        args: TrainingArguments | None = None,
        data_collator: Callable[[list[TrainingRow]], Batch] | None = None,
        *rest: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, args, data_collator, *rest, **kwargs)
        if self.processing_class is None:
            raise ValueError("DialoFlowTrainer needs the tokenizer as `processing_class`.")
        window = self.model.config.n_positions
        if (self._setting("max_length") or 0) > window:
            raise ValueError(f"max_length is {self.args.max_length}, and the model reads {window} tokens.")
        if data_collator is None:
            self.data_collator = self.collator_class(self.processing_class, self._setting("max_length") or window)
        if self.has_flow and self.args.world_size > 1 and not self.is_fsdp_enabled and self._has_idle_layers():
            self._let_ddp_skip_idle_layers(self.accelerator.ddp_handler)

    def _has_idle_layers(self) -> bool:
        weights = self._loss_weights()
        return self.model.config.objective == "flat" or not (weights["influence"] or weights["grounding"])

    def _let_ddp_skip_idle_layers(self, ddp: DistributedDataParallelKwargs) -> None:
        """Under activation checkpointing, `Trainer` has DDP wait for a gradient from every weight."""
        if (self.args.activation_checkpointing_kwargs or {}).get("use_reentrant"):
            raise ValueError("This objective leaves some layers idle, which DDP cannot combine with `use_reentrant`.")
        ddp.find_unused_parameters = True

    def _count_targets(self, batch: Batch) -> Tensor:
        return self.model.count_targets(**batch)

    def _losses(self, model: nn.Module, batch: Batch, counts: Tensor | None) -> Mapping[str, Tensor]:
        return model(**batch, loss_counts=counts, skip_logits=True)

    def _influences(self, output: Mapping[str, Tensor]) -> Tensor | None:
        return output["contexts"][:, 1:].diff(dim=1)[output["context_mask"][:, 2:]]

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> TrainOutput:
        """Train. `resume_from_checkpoint=True` takes the last checkpoint that was saved whole."""
        is_new = self.has_flow and self.model.config.fresh_heads and not resume_from_checkpoint
        # An adapter would not save a frozen bias.
        needs_prior, samples = is_new and self.model.bow_head.bias.requires_grad, self._sampled_tokens()
        if self.train_dataset is not None and (needs_prior or samples):
            counts = self._word_counts()
            # A BPE vocabulary is ordered by frequency, so 1 / rank stands for what GPT-2 expects and the data lacks.
            self._importance = (counts / counts.sum() + 0.05 / torch.arange(100, len(counts) + 100)) ** 0.75
            if needs_prior:
                self._set_word_prior(counts)
        return super().train(resume_from_checkpoint, *args, **kwargs)

    def _sampled_tokens(self) -> int:
        if (given := self._setting("sampled_tokens")) is not None:
            return given
        is_exact = self.args.device.type != "cpu" or getattr(self.model.config, "objective", None) == "paper"
        return 0 if is_exact else SAMPLED_TOKENS

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], Tensor | None]:
        if self.has_flow:
            epoch_iterator = ({**batch, "targets": self.model.find_targets(**batch)} for batch in epoch_iterator)
        batches, counts = super().get_batch_samples(epoch_iterator, num_batches, device)
        self._sample = self._draw_sample(batches) if batches and self._sampled_tokens() else None
        return batches, counts

    def _draw_sample(self, batches: list[Batch]) -> VocabularySample | None:
        """One sample for all parts of a step, from its number and all its labels: so the split changes nothing."""
        labels = torch.cat([batch["labels"].flatten() for batch in batches]).cpu()
        counts = labels[labels != IGNORED].bincount(minlength=len(self._importance))
        if self.args.world_size > 1:
            counts = self._sum_across_ranks(counts.to(self.args.device)).cpu()
        generator = torch.Generator().manual_seed(data_seed(self.args) * 1_000_003 + self.state.global_step)
        sample = draw_sample(counts > 0, self._importance, self._sampled_tokens(), generator)
        return sample and VocabularySample(*(part.to(self.args.device, non_blocking=True) for part in sample))

    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        with sampled_softmax(self._sample):
            return super().training_step(*args, **kwargs)

    def _set_word_prior(self, counts: Tensor) -> None:
        bias = self.model.bow_head.bias
        if hasattr(bias, "full_tensor"):
            raise ValueError("This model's heads are new, and it is sharded already. Let the trainer shard it.")
        self.model.set_word_prior(counts)

    def _word_counts(self) -> Tensor:
        """The bag-of-words head starts at the words' frequencies. Else the influences would be bent to supply them."""
        config, rows = self.model.config, list(islice(rows_in_order(self.train_dataset, (0,)), _WORD_PRIOR_DIALOGUES))
        dialogues = self.processing_class.encode_dialogues([utterances_in(row).turns for row in rows], Counter())
        texts = [text for dialogue in dialogues for text in dialogue]
        texts += [row["input_ids"] for row in rows if "messages" not in row]
        words = torch.tensor([word for text in texts for word in text], dtype=torch.long)
        counts = words.bincount(minlength=config.vocab_size)
        counts[[*getattr(config, "control_token_ids", ()), self.processing_class.eos_token_id]] = 0
        return counts + 0.1

    def _card(self) -> str | None:
        if hasattr(self.model, "peft_config"):
            return None
        steps = self.state.global_step
        return trained_card(self.model.config, self.args, steps, self.data_description, self._last_evaluation)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self.is_world_process_zero() and not hasattr(self.model, "peft_config"):
            self.model.config.save_pretrained(self.args.output_dir)  # With the code, which `Trainer` does not copy.
        super()._push_from_checkpoint(checkpoint_folder)
