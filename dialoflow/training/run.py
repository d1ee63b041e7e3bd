"""A whole training run: `dialoflow train` and `train.py`."""

import json
import logging
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from transformers import set_seed
from transformers.trainer_utils import IntervalStrategy

from dialoflow.data.options import report_left_out
from dialoflow.runtime.files import write_whole
from dialoflow.runtime.processes import refuse_unrelated_copies
from dialoflow.training.architectures import build_trainer, choose_architecture
from dialoflow.training.arguments import DialoFlowTrainingArguments, data_seed
from dialoflow.training.checkpoints import all_checkpoints, last_whole_checkpoint, remove_checkpoint
from dialoflow.training.corpus import ShuffledStream, data_digest, load_corpus
from dialoflow.training.head_trainer import FlowModelTrainer
from dialoflow.training.recipe import DataSettings, ModelSettings, flag_values, parse_model_settings, parse_settings

logger = logging.getLogger("dialoflow")

SETTINGS_FILE = "run_settings.json"
RESULTS_FILE = "all_results.json"  # Written last: it marks a finished run.
_SETTINGS_THAT_SHAPE_A_RUN = (
    *("per_device_train_batch_size", "gradient_accumulation_steps", "world_size", "num_train_epochs", "max_steps"),
    *("learning_rate", "warmup_steps", "weight_decay", "seed", "data_seed", "max_length", "swap_rate"),
    *("lr_scheduler_type", "optim", "adam_beta1", "adam_beta2", "max_grad_norm", "new_layer_rate_factor"),
    "sampled_tokens",
)
_SETTINGS_THAT_MAY_CHANGE = ("overwrite_output_dir", "data_dir", "skip_bad_records", "backbone", "states_cache")
_ADVICE = "Choose another --output_dir, or pass --overwrite_output_dir."


@dataclass
class Run:
    architecture: str
    model: ModelSettings
    data: DataSettings
    args: DialoFlowTrainingArguments

    @classmethod
    def from_words(cls, words: Sequence[str]) -> Self:
        """`[RECIPE] [flags]`, with the defaults of the kind of model that they name."""
        architecture, defaults = choose_architecture(parse_model_settings(words))
        return cls(architecture, *parse_settings(words, defaults))

    @property
    def folder(self) -> Path:
        return Path(self.args.output_dir)

    def identity(self) -> dict[str, object]:
        """What must be the same for a run to resume. Folders are left out, as it is published with the model."""
        settings = flag_values(self.model) | flag_values(self.data)
        settings |= {name: getattr(self.args, name) for name in _SETTINGS_THAT_SHAPE_A_RUN}
        settings |= {"model_name_or_path": Path(self.model.model_name_or_path).name, "architecture": self.architecture}
        for name in ("train_file", "validation_file", "exclude_file"):
            settings[name] = [Path(path).name for path in settings[name]]
        if self.data.dataset_name and Path(self.data.dataset_name).exists():
            settings["dataset_name"] = Path(self.data.dataset_name).name
        settings["content of the data"] = data_digest(self.data)
        return {name: value for name, value in settings.items() if name not in _SETTINGS_THAT_MAY_CHANGE}


def changed_settings(folder: Path, identity: dict[str, object]) -> list[str]:
    earlier = json.loads((folder / SETTINGS_FILE).read_text(encoding="utf-8"))
    return [name for name in identity if earlier.get(name, identity[name]) != identity[name]]


def _never_sampled(folder: Path) -> bool:
    """A run whose settings do not name the sampled softmax began without it, and ends as it would have unbroken."""
    path = folder / SETTINGS_FILE
    return path.exists() and "sampled_tokens" not in json.loads(path.read_text(encoding="utf-8"))


def _checkpoint_to_resume(run: Run, identity: dict[str, object]) -> Path | None:
    """Refuses a folder whose content the run would destroy, or would mix with its own."""
    folder, named = run.folder, run.args.resume_from_checkpoint
    if run.data.overwrite_output_dir:
        return named and Path(named)
    if (folder / RESULTS_FILE).exists():
        raise ValueError(f"{folder} holds a finished run. {_ADVICE}")
    if not (folder / SETTINGS_FILE).exists() and folder.exists() and any(folder.iterdir()):
        raise ValueError(f"{folder} is not empty. {_ADVICE}")
    last = last_whole_checkpoint(folder)
    if last and not named and (changed := changed_settings(folder, identity)):
        raise ValueError(f"{folder} holds an unfinished run with another {', '.join(changed)}. {_ADVICE}")
    return Path(named) if named else last


def run_training(words: Sequence[str]) -> dict[str, float] | None:
    """Train as `[RECIPE] [flags]` say, or go on with a run that was stopped. The main process gets the metrics."""
    run = Run.from_words(words)
    args, folder, identity = run.args, run.folder, run.identity()
    refuse_unrelated_copies(args.world_size)
    _checkpoint_to_resume(run, identity)  # Before the wait for the data.
    corpus = load_corpus(run.data, data_seed(args))
    identity["set of dialogues"] = corpus.digest  # A Hub data set can change under the same name.
    resume = _checkpoint_to_resume(run, identity)
    if resume and args.sampled_tokens is None and _never_sampled(folder):
        args.sampled_tokens = 0
        del identity["sampled_tokens"]
    if isinstance(corpus.train, ShuffledStream) and args.max_steps < 1:
        raise ValueError("A stream has no length: set --max_steps.")
    if corpus.validation is None:
        args.eval_strategy, args.load_best_model_at_end, args.eval_on_start = IntervalStrategy.NO, False, False
    set_seed(args.seed)
    trainer = build_trainer(
        run.architecture, run.model, args, train_dataset=corpus.train, eval_dataset=corpus.validation
    )
    trainer.data_description = corpus.description
    trainer.accelerator.wait_for_everyone()  # Every rank has looked at the folder before it changes.
    if args.should_save:
        if run.data.overwrite_output_dir:
            for checkpoint in all_checkpoints(folder) if corpus.train is not None else ():
                if not resume or checkpoint.resolve() != resume.resolve():
                    remove_checkpoint(checkpoint)
            (folder / RESULTS_FILE).unlink(missing_ok=True)
        write_whole(folder / SETTINGS_FILE, json.dumps(identity, indent=2))

    metrics: dict[str, float] = {}
    with redirect_stdout(sys.stderr):  # `Trainer` prints its progress to standard output.
        if corpus.train is not None:
            if resume:
                logger.warning(f"Resuming from {resume}")
            metrics |= trainer.train(str(resume) if resume else None).metrics
        if corpus.validation is not None:
            metrics |= trainer.current_metrics() or trainer.evaluate()
        trainer.save_model()
        trainer.save_state()
    if isinstance(trainer, FlowModelTrainer):
        trainer.remove_states()
    if isinstance(corpus.train, ShuffledStream):
        report_left_out(corpus.left_out, "Left out of the stream")
    if args.should_save:
        write_whole(folder / RESULTS_FILE, json.dumps(metrics, indent=2))
    trainer.accelerator.wait_for_everyone()
    return metrics if trainer.is_world_process_zero() else None
