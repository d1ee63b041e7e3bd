"""A `Trainer` over `DialogueBatches` that can go on after a kill at any moment."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from transformers import Trainer
from transformers.trainer_utils import rotate_checkpoints

from dialoflow.training.arguments import data_seed
from dialoflow.training.batches import DialogueBatches, is_stream
from dialoflow.training.checkpoints import WHOLE_MARK


class ResumableTrainer(Trainer):
    args: Any

    def _swap_rate(self) -> float:
        return 0

    def _batches(self, dataset: Any, batch_size: int, **settings: Any) -> Any:
        if dataset is None:
            raise ValueError("There is no data set to run on.")
        ranks = {"rank": self.args.process_index, "ranks": self.args.world_size}
        return DialogueBatches(dataset, self.data_collator, batch_size, **ranks, **settings)

    def get_train_dataloader(self) -> Any:
        return self._batches(
            self.train_dataset,
            self._train_batch_size,
            seed=data_seed(self.args),
            swap_rate=self._swap_rate(),
            shuffle=self.args.train_sampling_strategy != "sequential",
            endless=is_stream(self.train_dataset),
            drop_last=self.args.dataloader_drop_last,
        )

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        return replace(dataloader, skipped=num_batches)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        run_folder = self._get_output_dir(trial)
        mark = Path(run_folder, f"checkpoint-{self.state.global_step}", WHOLE_MARK)
        mark.unlink(missing_ok=True)
        # Older checkpoints go only once every rank has written its part of this one.
        limit, self.args.save_total_limit = self.args.save_total_limit, None
        try:
            super()._save_checkpoint(model, trial)
        finally:
            self.args.save_total_limit = limit
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            mark.touch()
            rotate_checkpoints(run_folder, limit, self.state.best_model_checkpoint)
