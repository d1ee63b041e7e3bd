"""A `Trainer` whose update does not depend on how a batch is split."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import TrainerCallback
from transformers.trainer_utils import EvalLoopOutput

from configuration_dialoflow import LOSS_NAMES, DialoFlowConfig
from dialoflow.data.options import report_left_out
from dialoflow.hub.cards import trained_card
from dialoflow.runtime.hardware import keep_freed_memory
from dialoflow.runtime.processes import refuse_unrelated_copies
from dialoflow.training.arguments import DialoFlowTrainingArguments
from dialoflow.training.batches import rows_in_order
from dialoflow.training.checkpoints import last_whole_checkpoint
from dialoflow.training.checks import EvaluationTotals, loss_metrics, stack_losses
from dialoflow.training.collator import DialoFlowCollator
from dialoflow.training.resumable import ResumableTrainer
from modeling_dialoflow import NEW_LAYERS
from tokenization_dialoflow import to_utterances

_CHECKS = ("swap_rate", "swap_rate_low", "swap_rate_high", "swap_pairs", "effective_rank")
_WORD_PRIOR_DIALOGUES = 5000
_TEXT_TOKENS = LOSS_NAMES.index("influence")


class DialoFlowTrainer(ResumableTrainer):
    """Trains on data sets or streams with a `messages` column. It takes the arguments of `Trainer`.

    Attributes:
        left_out: Counts of what this rank's training batches dropped or cut.
        data_description: The model card's words on the data.
    """

    args: Any
    model: Any
    control: Any
    data_description = "Not recorded. Set `trainer.data_description` before saving."

    def __init__(
        self, model: Any = None, args: Any = None, data_collator: Any = None, *rest: Any, **kwargs: Any
    ) -> None:
        super().__init__(model, args or DialoFlowTrainingArguments(), data_collator, *rest, **kwargs)
        if self.processing_class is None:
            raise ValueError("DialoFlowTrainer needs the tokenizer as `processing_class`.")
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
        window = self.model.config.n_positions
        if (self._setting("max_length") or 0) > window:
            raise ValueError(f"max_length is {self.args.max_length}, and the model reads {window} tokens.")
        if data_collator is None:
            self.data_collator = DialoFlowCollator(self.processing_class, self._setting("max_length") or window)
        self.left_out = _left_out_by(self.data_collator)
        self.loss_is_scaled_for_ga = True
        self.add_callback(_ContextStatistics(self))
        self._last_evaluation: dict[str, float] = {}
        self._start_log_interval()
        if self.args.device.type == "cpu":
            keep_freed_memory()

    def _setting(self, name: str) -> Any:
        return getattr(self.args, name, getattr(DialoFlowTrainingArguments, name))

    def _sum_across_ranks(self, tensor: Tensor) -> Tensor:
        return self.accelerator.reduce(tensor, "sum")

    # Batches

    def _swap_rate(self) -> float:
        return self._setting("swap_rate") if self.model.config.loss_weights["ranking"] else 0

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        given: Any = self.eval_dataset
        dataset = (
            given[eval_dataset] if isinstance(eval_dataset, str) else given if eval_dataset is None else eval_dataset
        )
        batches = self._batches(dataset, self.args.eval_batch_size, seed=0, swap_rate=None)
        if isinstance(batches.collate, DialoFlowCollator):
            batches.collate = replace(batches.collate, left_out=Counter())
        return batches

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        return self.get_eval_dataloader(test_dataset)

    # Steps

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        """Train. `resume_from_checkpoint=True` takes the last checkpoint that was saved whole."""
        if resume_from_checkpoint is True:
            if (checkpoint := last_whole_checkpoint(self.args.output_dir)) is None:
                raise ValueError(f"There is no whole checkpoint in {self.args.output_dir}.")
            resume_from_checkpoint = str(checkpoint)
        if self.model.config.fresh_heads and self.train_dataset is not None:
            self._set_word_prior()
        self._start_log_interval()
        try:
            result = super().train(resume_from_checkpoint, *args, **kwargs)
        finally:
            for norm in _context_norms(self.model):
                norm.deferred = False
        report_left_out(self.left_out, "Left out of training")
        return result

    @torch.no_grad()
    def _set_word_prior(self) -> None:
        """Start the bag-of-words head at the words' frequencies. Else the influences would be bent to supply them."""
        rows = islice(rows_in_order(self.train_dataset, (0,)), _WORD_PRIOR_DIALOGUES)
        tokenizer: Any = self.processing_class
        dialogues = tokenizer.encode_dialogues(to_utterances(row.get("messages", [])) for row in rows)
        words = torch.tensor([word for dialogue in dialogues for text in dialogue for word in text], dtype=torch.long)
        counts = words.bincount(minlength=self.model.config.vocab_size) + 0.1
        self.model.set_word_prior(counts)

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        if self.optimizer is not None:
            return self.optimizer
        optimizer = super().create_optimizer(model)
        named = (self.model if model is None else model).named_parameters()
        new = {id(parameter) for name, parameter in named if set(NEW_LAYERS).intersection(name.split("."))}
        for group in list(optimizer.param_groups):
            faster = [parameter for parameter in group["params"] if id(parameter) in new]
            if faster:
                group["params"] = [parameter for parameter in group["params"] if id(parameter) not in new]
                rate = group["lr"] * self._setting("new_layer_rate_factor")
                optimizer.add_param_group({**group, "params": faster, "lr": rate})
        return optimizer

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device) -> Any:
        batches = list(islice(epoch_iterator, num_batches))
        if not batches:
            return batches, None
        counts = torch.stack([self.model.count_targets(**batch) for batch in batches]).sum(0)
        counts = self._sum_across_ranks(counts.to(device))
        self._last_evaluation = {}
        self._interval_steps += 1
        self._interval_tokens += counts[_TEXT_TOKENS]
        return batches, counts

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        output = model(**inputs, loss_counts=num_items_in_batch, skip_logits=True)
        self._interval_losses += stack_losses(output)
        # Each rank holds its part of the whole batch's mean, and the gradients will be averaged over the ranks.
        loss = output.loss * (1 if num_items_in_batch is None else self.args.world_size)
        return (loss, output) if return_outputs else loss

    # Logs and evaluation

    def _start_log_interval(self) -> None:
        self._interval_losses = torch.zeros(len(LOSS_NAMES), device=self.args.device)
        self._interval_tokens = torch.zeros((), dtype=torch.long, device=self.args.device)
        self._interval_steps, self._interval_start = 0, time.perf_counter()

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs and self._interval_steps:
            means = self._sum_across_ranks(self._interval_losses) / self._interval_steps
            logs |= loss_metrics(means, self.model.config.loss_weights)
            logs["tokens_per_second"] = int(self._interval_tokens) / (time.perf_counter() - self._interval_start)
            self._start_log_interval()
        super().log(logs, start_time)

    def _finalize_training(self, *args: Any, **kwargs: Any) -> Any:
        # `Trainer` takes the loss since the last log line from this rank alone.
        self._tr_loss: Tensor = self._sum_across_ranks(self._tr_loss) / self.args.world_size
        return super()._finalize_training(*args, **kwargs)

    @torch.no_grad()
    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> EvalLoopOutput:
        started, config = time.perf_counter(), self.model.config
        self.model.eval()
        self.callback_handler.eval_dataloader = dataloader
        totals = EvaluationTotals(config.n_embd, self.args.device)
        dialogues = torch.zeros((), dtype=torch.long, device=self.args.device)
        for batch in dataloader:
            counts = self.model.count_targets(**batch).to(self.args.device)
            with self.accelerator.autocast():
                output = self.model(**self._prepare_inputs(batch), skip_logits=True)
            totals.add(output, counts)
            dialogues += len(batch["input_ids"]) * (counts[0] > 0)
            self.control = self.callback_handler.on_prediction_step(self.args, self.state, self.control)
        metrics = totals.metrics(config.loss_weights, self._sum_across_ranks)
        report_left_out(_left_out_by(dataloader.collate), "Left out of the evaluation")
        if "swap_rate" in metrics:
            config.flow_checks = {name: round(metrics[name], 4) for name in _CHECKS}
        self._last_evaluation = metrics
        self._interval_start += time.perf_counter() - started
        prefixed = {f"{metric_key_prefix}_{name}": value for name, value in metrics.items()}
        return EvalLoopOutput(None, None, prefixed, int(self._sum_across_ranks(dialogues)))  # type: ignore[arg-type]

    def current_metrics(self) -> dict[str, float]:
        """The last evaluation's metrics, if the weights have not changed since."""
        return {f"eval_{name}": value for name, value in self._last_evaluation.items()}

    # Checkpoints

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        started = time.perf_counter()
        super()._save_checkpoint(model, trial)
        self._interval_start += time.perf_counter() - started

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        # `Trainer` switches the cache off for training, which must not reach those who load the result.
        used, self.model.config.use_cache = self.model.config.use_cache, True
        try:
            super()._save(output_dir, state_dict)
        finally:
            self.model.config.use_cache = used
        if self.args.should_save and not hasattr(self.model, "peft_config"):
            self._write_card(output_dir or self.args.output_dir)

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
        saved = Path(self.state.best_model_checkpoint or "", "config.json")
        self.model.config.flow_checks = DialoFlowConfig.from_json_file(saved).flow_checks if saved.exists() else None

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self.is_world_process_zero() and not hasattr(self.model, "peft_config"):
            self.model.config.save_pretrained(self.args.output_dir)  # With the code, which `Trainer` does not copy.
            self._write_card(self.args.output_dir)
        super()._push_from_checkpoint(checkpoint_folder)

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        if hasattr(self.model, "peft_config"):
            super().create_model_card(*args, **kwargs)
        elif self.is_world_process_zero():
            self._write_card(self.args.output_dir)

    def _write_card(self, folder: str) -> None:
        steps = self.state.global_step
        card = trained_card(self.model.config, self.args, steps, self.data_description, self._last_evaluation)
        Path(folder, "README.md").write_text(card, encoding="utf-8")


def _left_out_by(collator: Any) -> Counter[str]:
    return collator.left_out if isinstance(collator, DialoFlowCollator) else Counter()


def _context_norms(model: Any) -> list[Any]:
    # By name, since a model loaded as remote code has its own copy of the class.
    return [module for module in model.modules() if type(module).__name__ == "ContextNorm"]


class _ContextStatistics(TrainerCallback):
    """Updates the contexts' running statistics once a step, from the whole batch."""

    def __init__(self, trainer: DialoFlowTrainer) -> None:
        self.accelerator = trainer.accelerator

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.norms = _context_norms(kwargs["model"])
        for norm in self.norms:
            norm.deferred = True

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        for norm in self.norms:
            if norm.moments is not None:
                norm.moments = self.accelerator.reduce(norm.moments, "sum")
                norm.update()
