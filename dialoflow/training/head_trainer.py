"""The trainer of `FlowModel`."""

import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, TypedDict

import torch
from torch import Tensor, nn
from transformers import TrainingArguments
from transformers.trainer_utils import EvalLoopOutput, TrainOutput

from configuration_dialoflow import LOSS_NAMES
from dialoflow.data.turns import Turn
from dialoflow.models.flow_model import FlowModel
from dialoflow.runtime.files import write_whole
from dialoflow.training.arguments import DialoFlowTrainingArguments, data_seed
from dialoflow.training.batches import DialogueBatches, is_stream, rows_in_order
from dialoflow.training.counting import Batch, CountingTrainer, left_out_by
from dialoflow.training.head_card import head_card
from dialoflow.training.rows import Swap, TrainingRow, utterances_in
from dialoflow.training.states import Example, StateCache
from dialoflow.training.swaps import with_swaps

STATES_FOLDER = "_states"  # `Trainer` pushes nothing whose name starts so.
_STATISTICS_DIALOGUES = 256
_WORD_DIALOGUES = 2000


def head_defaults(with_adapters: bool) -> dict[str, Any]:
    """Where a head's training settings differ from a whole model's."""
    return {
        "learning_rate": 2e-4 if with_adapters else 2e-3,
        "new_layer_rate_factor": 10.0 if with_adapters else 1.0,
        "num_train_epochs": 2 if with_adapters else 6,
        "per_device_train_batch_size": 8 if with_adapters else 32,
        "per_device_eval_batch_size": 32,
        "weight_decay": 0.05,
        "swap_rate": 1.0,
    }


class HeadBatch(TypedDict):
    dialogues: list[list[Turn]]
    swaps: list[list[Swap]]
    context_only: list[set[int]]


@dataclass
class HeadCollator:
    left_out: Counter[str] = field(default_factory=Counter)

    def __call__(self, rows: Sequence[TrainingRow]) -> HeadBatch:
        batch: HeadBatch = {"dialogues": [], "swaps": [], "context_only": []}
        for row in rows:
            if "messages" not in row:
                raise ValueError("A row has no `messages`. A FlowModel encodes the text by itself.")
            turns, context_only = utterances_in(row, self.left_out)
            if turns:
                batch["dialogues"].append(turns)
                batch["swaps"].append([(turn, text) for turn, text in row.get("swaps", ()) if turn not in context_only])
                batch["context_only"].append(context_only)
        # A rank with no dialogue left must still take its step, on something without a target.
        nothing: HeadBatch = {"dialogues": [[{"role": "user", "content": ""}]], "swaps": [[]], "context_only": [{0}]}
        return batch if batch["dialogues"] else nothing


class FlowModelTrainer(CountingTrainer):
    """Trains a `FlowModel` on data sets or streams with a `messages` column. It takes the arguments of `Trainer`.

    Args:
        states_cache: A folder in which a frozen backbone's states stay for later runs. By default they lie in
            `output_dir`, until `remove_states` is called.
    """

    train_dataset: Iterable[TrainingRow]
    new_layers = ("history", "flow")
    speed_unit = ("utterances", "flow")

    def __init__(
        self, model: FlowModel, args: TrainingArguments | None = None, *, states_cache: str | None = None, **kwargs: Any
    ) -> None:
        args = args or DialoFlowTrainingArguments(**head_defaults(bool(model.adapters)))
        if args.metric_for_best_model == "generation_loss":  # The default, which a head does not have.
            args.metric_for_best_model = "ranking_loss"
        super().__init__(model, args, HeadCollator(), **kwargs)
        if self.is_fsdp_enabled or args.activation_checkpointing:
            raise ValueError(
                "A FlowModel trains without FSDP and activation checkpointing. Use DDP, and smaller batches."
            )
        self.states = None if model.adapters else StateCache(model, Path(states_cache or self._own_states_folder()))
        self._cuts = self.left_out  # Where the backbone counts what it cuts.

    def _own_states_folder(self) -> Path:
        return Path(self.args.output_dir, STATES_FOLDER)

    def remove_states(self) -> None:
        if self.states:
            self.states.found.clear()
        self.accelerator.wait_for_everyone()
        shutil.rmtree(self._own_states_folder(), ignore_errors=True)

    def _examples(self, rows: Iterable[TrainingRow]) -> Iterable[Example]:
        for batch in (HeadCollator()([row]) for row in rows):
            yield batch["dialogues"][0], batch["swaps"][0]

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> TrainOutput:
        if self.train_dataset is None:
            raise ValueError("There is no data set to run on.")
        given, seed = self.train_dataset, data_seed(self.args)
        order = None if self.args.train_sampling_strategy == "sequential" else (seed,)
        try:
            if self.states and not is_stream(given):
                if not self.states.by_text:  # A swap's state depends on its history, so all epochs get the same swaps.
                    self.train_dataset = list(with_swaps(rows_in_order(given, order), self._swap_rate(), str(seed)))
                self.states.fill(self._examples(self.train_dataset), self.accelerator, self.left_out)
            if self.model.config.fresh_heads and not resume_from_checkpoint:
                self._take_statistics()
            if self.model.words is None and not self.model.config.sentence_settings:
                self.model.fit_words(self._sample(_WORD_DIALOGUES)["dialogues"])
            self.model.config.fresh_heads = False
            return super().train(resume_from_checkpoint, *args, **kwargs)
        finally:
            self.train_dataset = given

    def _sample(self, size: int) -> HeadBatch:
        return HeadCollator()(list(islice(rows_in_order(self.train_dataset, (0,)), size)))

    @torch.no_grad()
    def _take_statistics(self) -> None:
        batch = self._sample(_STATISTICS_DIALOGUES)
        states = self._cached(batch) or self.model.encode(batch["dialogues"], Counter())
        self.model.history.standardize_by(torch.cat(states))

    def evaluation_loop(self, dataloader: DialogueBatches, *args: Any, **kwargs: Any) -> EvalLoopOutput:
        self._cuts = left_out_by(dataloader.collate)
        try:
            if self.states and not is_stream(dataloader.dataset):
                rows = replace(dataloader, collate=lambda rows: rows[0], batch_size=1, rank=0, ranks=1)
                self.states.fill(self._examples(rows), self.accelerator, self._cuts)
            return super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self._cuts = self.left_out

    def _cached(self, batch: Batch) -> list[Tensor] | None:
        if self.states is None:
            return None
        found = [self.states.get(*example) for example in zip(batch["dialogues"], batch["swaps"], strict=True)]
        return None if any(rows is None for rows in found) else [rows for rows in found if rows is not None]

    def _prepare_inputs(self, inputs: Batch) -> Batch:
        return inputs  # It holds no tensors.

    def _count_targets(self, batch: Batch) -> Tensor:
        counts = {
            "flow": sum(map(len, batch["dialogues"])) - sum(map(len, batch["context_only"])),
            "ranking": sum(map(len, batch["swaps"])),
        }
        return torch.tensor([counts.get(name, 0) for name in LOSS_NAMES])

    def _losses(self, model: nn.Module, batch: Batch, counts: Tensor | None) -> Mapping[str, Tensor]:
        flow = model(self._cached(batch), left_out=self._cuts, **batch)
        counts = (self._count_targets(batch) if counts is None else counts).clamp(min=1)
        sums = {"flow": flow.flow_loss, "ranking": flow.ranking_loss}
        means = {name: total / counts[LOSS_NAMES.index(name)] for name, total in sums.items()}
        true, false = flow.swap_similarities
        return {
            "loss": torch.stack([weight * means[name] for name, weight in self._loss_weights().items()]).sum(),
            **{f"{name}_loss": mean for name, mean in means.items()},
            "swap_margins": true - false,
            "influences": flow.influences,
            "follows_a_turn": flow.learned & (flow.padding.numbers > 0),
        }

    def _influences(self, output: Mapping[str, Tensor]) -> Tensor:
        return output["influences"][output["follows_a_turn"]]

    def _loss_weights(self) -> dict[str, float]:
        return {name: self.model.config.loss_weights[name] for name in ("flow", "ranking")}

    def _card(self) -> str:
        steps = self.state.global_step
        return head_card(self.model.config, self.args, steps, self.data_description, self._last_evaluation)

    def _describe(self, folder: str) -> None:
        write_whole(Path(folder, "config.json"), self.model.config.to_json_string())
        super()._describe(folder)
