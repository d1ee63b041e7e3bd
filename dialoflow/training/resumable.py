"""A `Trainer` over `DialogueBatches` that can go on after a kill at any moment, and saves nothing broken or secret."""

import math
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import ProgressCallback, Trainer, TrainingArguments
from transformers.trainer_utils import TrainOutput, rotate_checkpoints

from dialoflow.runtime.files import write_whole
from dialoflow.training.arguments import data_seed
from dialoflow.training.batches import DialogueBatches, is_stream
from dialoflow.training.checkpoints import WHOLE_MARK, last_whole_checkpoint
from dialoflow.training.credentials import unsaved_credentials
from dialoflow.training.rows import TrainingRow
from dialoflow.training.workers import Workers


class ResumableTrainer(Trainer):
    args: TrainingArguments

    def _swap_rate(self) -> float:
        return 0

    def _sum_across_ranks(self, tensor: Tensor) -> Tensor:
        return self.accelerator.reduce(tensor, "sum")

    def _batches(self, dataset: Iterable[TrainingRow] | None, batch_size: int, **settings: Any) -> DialogueBatches:
        if dataset is None:
            raise ValueError("There is no data set to run on.")
        ranks = {"rank": self.args.process_index, "ranks": self.args.world_size}
        return DialogueBatches(dataset, self.data_collator, batch_size, **ranks, **settings)

    def get_train_dataloader(self) -> DialogueBatches:
        return self._batches(
            self.train_dataset,
            self._train_batch_size,
            seed=data_seed(self.args),
            swap_rate=self._swap_rate(),
            shuffle=self.args.train_sampling_strategy != "sequential",
            endless=is_stream(self.train_dataset),
            drop_last=self.args.dataloader_drop_last,
            workers=Workers(self.data_collator, self.args) if self.args.dataloader_num_workers else None,
        )

    def get_resumed_dataloader(self, dataloader: DialogueBatches, num_batches: int) -> DialogueBatches:
        return replace(dataloader, skipped=num_batches)

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> TrainOutput:
        """Train. `resume_from_checkpoint=True` takes the last checkpoint that was saved whole."""
        if resume_from_checkpoint is True:
            if (checkpoint := last_whole_checkpoint(self.args.output_dir)) is None:
                raise ValueError(f"There is no whole checkpoint in {self.args.output_dir}.")
            resume_from_checkpoint = str(checkpoint)
        # `Trainer` averages the loss over this rank, and over the steps since it resumed. The mark holds the whole sum.
        self._loss_sum, self._loss_steps, self._step_loss = 0.0, 0, torch.zeros((), device=self.args.device)
        mark = Path(resume_from_checkpoint or "", WHOLE_MARK)
        if resume_from_checkpoint and mark.exists() and (saved := mark.read_text(encoding="utf-8").split()):
            self._loss_sum, self._loss_steps = float(saved[0]), int(saved[1])
        try:
            result = super().train(resume_from_checkpoint, *args, **kwargs)
        finally:
            for callback in self.callback_handler.callbacks:  # An open bar would be drawn again over an error's line.
                if isinstance(callback, ProgressCallback) and callback.training_bar is not None:
                    callback.training_bar.close()
        self._check_weights()
        return result._replace(training_loss=result.metrics["train_loss"])

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        if self.state.global_step < self.state.max_steps:  # Resumed from its last step, `Trainer` would take one more.
            super()._run_epoch(*args, **kwargs)

    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        loss = super().training_step(*args, **kwargs)
        self._step_loss += loss
        return loss

    def _get_grad_norm(self, model: nn.Module, grad_norm: Tensor | None = None) -> Tensor:
        """This is the last call before the weights change. `Trainer` would hide a NaN from the log, and go on."""
        norm = super()._get_grad_norm(model, grad_norm)
        loss = float(self._sum_across_ranks(self._step_loss)) / self.args.world_size
        self._step_loss.zero_()
        if not math.isfinite(loss):
            raise self._diverged("loss is", self.state.global_step + 1)
        if self.accelerator.scaler is None and not math.isfinite(norm):  # In fp16, such a step is skipped by design.
            raise self._diverged("gradients are", self.state.global_step + 1)
        self._loss_sum, self._loss_steps = self._loss_sum + loss, self._loss_steps + 1
        return norm

    def _check_weights(self) -> None:
        shards = (weight.to_local() if hasattr(weight, "to_local") else weight for weight in self.model.parameters())
        broken = sum(not shard.detach().sum(dtype=torch.float32).isfinite() for shard in shards)
        if self._sum_across_ranks(torch.tensor(broken, device=self.args.device)):
            raise self._diverged("weights are", self.state.global_step)

    def _diverged(self, subject: str, step: int) -> ValueError:
        kept = last_whole_checkpoint(self.args.output_dir)
        advice = f", with --resume_from_checkpoint {kept}, which is kept" if kept else ""
        return ValueError(f"The {subject} not finite at step {step}. Lower --learning_rate, or use fp32{advice}.")

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "train_loss" in logs:
            logs["train_loss"] = self._loss_sum / max(self._loss_steps, 1)
        super().log(logs, start_time)

    def _save_checkpoint(self, model: nn.Module, trial: object) -> None:
        self._check_weights()
        run_folder = self._get_output_dir(trial)
        mark = Path(run_folder, f"checkpoint-{self.state.global_step}", WHOLE_MARK)
        mark.unlink(missing_ok=True)
        # Older checkpoints go only once every rank has written its part of this one.
        limit, self.args.save_total_limit = self.args.save_total_limit, None
        try:
            super()._save_checkpoint(model, trial)
        except Exception:
            shutil.rmtree(mark.parent, ignore_errors=True)  # It may be what filled the disk.
            raise
        finally:
            self.args.save_total_limit = limit
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            write_whole(mark, f"{self._loss_sum!r} {self._loss_steps}")
            rotate_checkpoints(run_folder, limit, self.state.best_model_checkpoint)

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Tensor] | None = None) -> None:
        # Stock arguments too. A checkpoint is saved before it is pushed, so this also covers that file.
        vars(self.args).update(unsaved_credentials(self.args))
        super()._save(output_dir, state_dict)
