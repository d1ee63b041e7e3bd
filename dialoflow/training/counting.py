"""What every kind of model trains with: an update and an evaluation that do not depend on how a batch is split."""

import json
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import TrainerCallback, TrainingArguments
from transformers.trainer_utils import EvalLoopOutput, TrainOutput

from configuration_dialoflow import LOSS_NAMES
from dialoflow.data.options import report_left_out
from dialoflow.runtime.files import write_whole
from dialoflow.runtime.hardware import keep_freed_memory, without_cudnn_attention
from dialoflow.runtime.processes import refuse_unrelated_copies
from dialoflow.training.arguments import DialoFlowTrainingArguments, refuse_deepspeed
from dialoflow.training.batches import DialogueBatches
from dialoflow.training.checks import EvaluationTotals, loss_metrics, stack_losses
from dialoflow.training.collator import left_out_by as left_out_by
from dialoflow.training.resumable import ResumableTrainer
from dialoflow.training.rows import TrainingRow
from flow_dialoflow import moved

type Batch = Mapping[str, Any]


class CountingTrainer(ResumableTrainer):
    """Divides each loss's sum by the count of its terms in the whole batch, across ranks and accumulation steps.

    A subclass says how its model counts and computes the losses.

    Attributes:
        left_out: Counts of what this rank's training batches dropped or cut.
        data_description: The model card's words on the data.
        new_layers: The modules that learn at `new_layer_rate_factor` times the rate.
        speed_unit: What the log counts a second, and the loss that has a term for each.
    """

    model: Any
    control: Any
    data_description = "Not recorded. Set `trainer.data_description` before saving."
    new_layers: tuple[str, ...] = ()
    speed_unit = ("tokens", "influence")
    has_flow = True

    def __init__(
        self, model: nn.Module | None = None, args: TrainingArguments | None = None, *rest: Any, **kwargs: Any
    ) -> None:
        args = args or DialoFlowTrainingArguments()
        refuse_deepspeed(args)
        super().__init__(model, args, *rest, **kwargs)
        if self.compute_metrics is not None or self.compute_loss_func is not None or self.label_smoother is not None:
            raise ValueError(
                "`compute_metrics`, `compute_loss_func` and label smoothing need logits, which are not kept."
            )
        refuse_unrelated_copies(self.args.world_size)
        if self.args.n_gpu > 1:
            raise ValueError(
                "Use one process a GPU: launch with `accelerate launch` or `torchrun`, or hide the others."
            )
        if self.args.fsdp and not self.is_fsdp_enabled:
            raise ValueError("FSDP was asked for, and this launch would run without it. It needs several GPUs.")
        if self.is_fsdp_enabled:
            # FSDP would gather the weights in 16 bits, before the token head is centred. Autocast narrows the products.
            self.accelerator.state.fsdp_plugin.mixed_precision_policy = None
        self.loss_is_scaled_for_ga = True
        self.args.logging_nan_inf_filter = False  # It waits for a GPU at each micro-batch, and a NaN stops the run.
        self.add_callback(_ContextStatistics(self))
        self._last_evaluation: dict[str, float] = {}
        self._start_log_interval()
        if self.args.device.type == "cpu":
            keep_freed_memory()
            _limit_kept_kernels()

    # What a subclass supplies

    def _count_targets(self, batch: Batch) -> Tensor:
        """The number of terms in each loss, in the order of `LOSS_NAMES`."""
        raise NotImplementedError

    def _losses(self, model: nn.Module, batch: Batch, counts: Tensor | None) -> Mapping[str, Tensor]:
        """`loss`, each `NAME_loss` over its count (by default the batch's own), and any `swap_margins`."""
        raise NotImplementedError

    def _influences(self, output: Mapping[str, Tensor]) -> Tensor | None:
        """All but each dialogue's first, which starts from one context in all and would pass for variety or hide it."""
        return None

    def _loss_weights(self) -> dict[str, float]:
        return self.model.config.loss_weights

    def _card(self) -> str | None:
        """None leaves the card to `Trainer`."""
        return None

    # Batches

    @property
    def left_out(self) -> Counter[str]:
        return left_out_by(self.data_collator)

    def _setting(self, name: str) -> Any:
        return getattr(self.args, name, getattr(DialoFlowTrainingArguments, name))

    def _swap_rate(self) -> float:
        return self._setting("swap_rate") if self._loss_weights().get("ranking") else 0

    def get_eval_dataloader(self, eval_dataset: Iterable[TrainingRow] | str | None = None) -> DialogueBatches:
        given = self.eval_dataset
        dataset = (
            given[eval_dataset] if isinstance(eval_dataset, str) else given if eval_dataset is None else eval_dataset
        )
        batches = self._batches(dataset, self.args.eval_batch_size, seed=0, swap_rate=None)
        if hasattr(batches.collate, "left_out"):
            batches.collate = replace(self.data_collator, left_out=Counter())
        return batches

    def get_test_dataloader(self, test_dataset: Iterable[TrainingRow]) -> DialogueBatches:
        return self.get_eval_dataloader(test_dataset)

    # Steps

    def train(self, *args: Any, **kwargs: Any) -> TrainOutput:
        self._start_log_interval()
        try:
            result = super().train(*args, **kwargs)
        finally:
            for norm in _context_norms(self.model):
                norm.deferred, norm.moments = False, None
        report_left_out(self.left_out, "Left out of training")
        return result

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        if self.optimizer is not None:
            return self.optimizer
        optimizer = super().create_optimizer(model)
        named = (self.model if model is None else model).named_parameters()
        new = {id(parameter) for name, parameter in named if set(self.new_layers).intersection(name.split("."))}
        for group in list(optimizer.param_groups):
            faster = [parameter for parameter in group["params"] if id(parameter) in new]
            if faster:
                group["params"] = [parameter for parameter in group["params"] if id(parameter) not in new]
                rate = group["lr"] * self._setting("new_layer_rate_factor")
                optimizer.add_param_group({**group, "params": faster, "lr": rate})
        return optimizer

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], Tensor | None]:
        batches = list(islice(epoch_iterator, num_batches))
        if not batches:
            return batches, None
        own_counts = torch.stack([self._count_targets(batch) for batch in batches]).sum(0)
        counts = self._sum_across_ranks(*moved(device, own_counts))
        self._last_evaluation = {}
        self._interval_steps += 1
        self._interval_items += counts[LOSS_NAMES.index(self.speed_unit[1])]
        return batches, counts

    def _prepare_inputs(self, inputs: Batch) -> Batch:
        """`Trainer` would wait for a GPU at each tensor."""
        ids = {name: part for name, part in inputs.items() if isinstance(part, Tensor) and not part.is_floating_point()}
        return super()._prepare_inputs(
            {**inputs, **dict(zip(ids, moved(self.args.device, *ids.values()), strict=True))}
        )

    @without_cudnn_attention()
    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        return super().training_step(*args, **kwargs)

    def compute_loss(
        self, model: nn.Module, inputs: Batch, return_outputs: bool = False, num_items_in_batch: Tensor | None = None
    ) -> Tensor | tuple[Tensor, Mapping[str, Tensor]]:
        output = self._losses(model, inputs, num_items_in_batch)
        self._interval_losses += stack_losses(output)
        # Each rank holds its part of the whole batch's mean, and the gradients will be averaged over the ranks.
        loss = output["loss"] * (1 if num_items_in_batch is None else self.args.world_size)
        return (loss, output) if return_outputs else loss

    # Logs and evaluation

    def _start_log_interval(self) -> None:
        self._interval_losses = torch.zeros(len(LOSS_NAMES), device=self.args.device)
        self._interval_items = torch.zeros((), dtype=torch.long, device=self.args.device)
        self._interval_steps, self._interval_start = 0, time.perf_counter()

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs and self._interval_steps:
            means = self._sum_across_ranks(self._interval_losses) / self._interval_steps
            logs |= loss_metrics(means, self._loss_weights())
            seconds = time.perf_counter() - self._interval_start
            logs[f"{self.speed_unit[0]}_per_second"] = int(self._interval_items) / seconds
            self._start_log_interval()
        super().log(logs, start_time)

    @torch.no_grad()
    @without_cudnn_attention()
    def evaluation_loop(
        self,
        dataloader: DialogueBatches,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> EvalLoopOutput:
        started, config = time.perf_counter(), self.model.config
        self.model.eval()
        self.callback_handler.eval_dataloader = dataloader
        totals = EvaluationTotals(getattr(config, "influence_width", config.n_embd), self.args.device)
        dialogues = torch.zeros((), dtype=torch.long, device=self.args.device)
        for size, batch in replace(dataloader, collate=lambda rows: (len(rows), dataloader.collate(rows))):
            with self.accelerator.autocast():
                output = self._losses(self.model, self._prepare_inputs(batch), None)
            totals.add(output, self._count_targets(batch).to(self.args.device), self._influences(output))
            dialogues += size
            self.control = self.callback_handler.on_prediction_step(self.args, self.state, self.control)
        metrics = totals.loss_metrics(self._loss_weights(), self._sum_across_ranks)
        checks = totals.flow_checks(self._sum_across_ranks) if self.has_flow else {}
        report_left_out(left_out_by(dataloader.collate), "Left out of the evaluation")
        if "swap_rate" in checks:
            config.flow_checks = {name: round(value, 4) for name, value in checks.items()}
        self._last_evaluation = metrics | checks
        self._interval_start += time.perf_counter() - started
        prefixed = {f"{metric_key_prefix}_{name}": value for name, value in self._last_evaluation.items()}
        return EvalLoopOutput(None, None, prefixed, int(self._sum_across_ranks(dialogues)))

    def current_metrics(self) -> dict[str, float]:
        """The last evaluation's metrics, if the weights have not changed since."""
        return {f"eval_{name}": value for name, value in self._last_evaluation.items()}

    # Checkpoints

    def _save_checkpoint(self, model: nn.Module, trial: object) -> None:
        started = time.perf_counter()
        super()._save_checkpoint(model, trial)
        self._interval_start += time.perf_counter() - started

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Tensor] | None = None) -> None:
        # `Trainer` switches the cache off for training, which must not reach those who load the result.
        used, self.model.config.use_cache = self.model.config.use_cache, True
        try:
            super()._save(output_dir, state_dict)
            if self.args.should_save:
                self._describe(output_dir or self.args.output_dir)
        finally:
            self.model.config.use_cache = used

    def _describe(self, folder: str) -> None:
        """Write what `Trainer` does not save or copy by itself."""
        if card := self._card():
            write_whole(Path(folder, "README.md"), card)

    def _load_best_model(self) -> None:
        super()._load_best_model()
        step = self.state.best_global_step
        evaluations = (line for line in self.state.log_history if line["step"] == step and "eval_loss" in line)
        logged: dict[str, float] = next(evaluations, {})
        self._last_evaluation = {
            name.removeprefix("eval_"): value
            for name, value in logged.items()
            if name.startswith("eval_") and not name.endswith(("runtime", "per_second"))
        }
        if self.has_flow:
            saved = Path(self.state.best_model_checkpoint or "", "config.json")
            self.model.config.flow_checks = (
                json.loads(saved.read_bytes()).get("flow_checks") if saved.exists() else None
            )

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self.is_world_process_zero():
            self._describe(self.args.output_dir)
        super()._push_from_checkpoint(checkpoint_folder)

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        if self._card() is None:
            super().create_model_card(*args, **kwargs)
        elif self.is_world_process_zero():
            CountingTrainer._describe(self, self.args.output_dir)


def _limit_kept_kernels() -> None:
    """oneDNN and torch each keep the kernels of 1,024 shapes of product, at about 1 MB a shape.

    Every batch has new shapes, and none uses this many. Both read their limit at the first product.
    """
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")


def _context_norms(model: nn.Module) -> list[Any]:
    # By name, since a model loaded as remote code has its own copy of the class.
    return [module for module in model.modules() if type(module).__name__ == "ContextNorm"]


class _ContextStatistics(TrainerCallback):
    """Updates the contexts' running statistics once a step, from the whole batch."""

    def __init__(self, trainer: CountingTrainer) -> None:
        self.accelerator = trainer.accelerator

    def on_train_begin(self, args: object, state: object, control: object, **kwargs: Any) -> None:
        self.norms = _context_norms(kwargs["model"])
        for norm in self.norms:
            norm.deferred = True

    def on_optimizer_step(self, args: object, state: object, control: object, **kwargs: Any) -> None:
        for norm in self.norms:
            if norm.moments is not None:
                norm.moments = self.accelerator.reduce(norm.moments, "sum")
                norm.update()
