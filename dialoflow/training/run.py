"""A whole training run: `dialoflow train` and `train.py`."""

import json
import logging
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, set_seed
from transformers.trainer_utils import IntervalStrategy

from configuration_dialoflow import DialoFlowConfig
from dialoflow.data.options import report_left_out
from dialoflow.models.registration import DialoFlowForConversation
from dialoflow.runtime.files import write_whole
from dialoflow.runtime.processes import refuse_unrelated_copies
from dialoflow.training.arguments import DialoFlowTrainingArguments, data_seed
from dialoflow.training.checkpoints import all_checkpoints, last_whole_checkpoint, remove_checkpoint
from dialoflow.training.corpus import ShuffledStream, data_digest, load_corpus
from dialoflow.training.recipe import DataSettings, ModelSettings, parse_settings
from dialoflow.training.trainer import DialoFlowTrainer
from tokenization_dialoflow import DialoFlowTokenizer

logger = logging.getLogger("dialoflow")

SETTINGS_FILE = "run_settings.json"
RESULTS_FILE = "all_results.json"  # Written last: it marks a finished run.
_SETTINGS_THAT_SHAPE_A_RUN = (
    *("per_device_train_batch_size", "gradient_accumulation_steps", "world_size", "num_train_epochs", "max_steps"),
    *("learning_rate", "warmup_steps", "weight_decay", "seed", "data_seed", "max_length", "swap_rate"),
    *("lr_scheduler_type", "optim", "adam_beta1", "adam_beta2", "max_grad_norm", "new_layer_rate_factor"),
)


def run_training(words: Sequence[str]) -> dict[str, float] | None:
    """Train as `[RECIPE] [flags]` say, or go on with a run that was stopped. The main process gets the metrics."""
    model_settings, data_settings, args = parse_settings(words)
    refuse_unrelated_copies(args.world_size)
    folder = Path(args.output_dir or "")
    identity = run_identity(model_settings, data_settings, args)
    resume = args.resume_from_checkpoint
    if not data_settings.overwrite_output_dir:
        _refuse_to_overwrite(folder, identity, explicit_resume=bool(resume))
        resume = resume or last_whole_checkpoint(folder)

    corpus = load_corpus(data_settings, data_seed(args))
    if isinstance(corpus.train, ShuffledStream) and args.max_steps < 1:
        raise ValueError("A stream has no length: set --max_steps.")
    if corpus.validation is None:
        args.eval_strategy, args.load_best_model_at_end, args.eval_on_start = IntervalStrategy.NO, False, False
    set_seed(args.seed)
    model, tokenizer = _load_model(model_settings)
    trainer = DialoFlowTrainer(
        model=model, args=args, train_dataset=corpus.train, eval_dataset=corpus.validation, processing_class=tokenizer
    )
    trainer.data_description = corpus.description
    trainer.accelerator.wait_for_everyone()  # Every rank has looked at the folder before it changes.
    if args.should_save:
        if data_settings.overwrite_output_dir:
            for checkpoint in all_checkpoints(folder) if corpus.train is not None else ():
                if not resume or checkpoint.resolve() != Path(resume).resolve():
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
    if isinstance(corpus.train, ShuffledStream):
        report_left_out(corpus.left_out, "Left out of the stream")
    if args.should_save:
        write_whole(folder / RESULTS_FILE, json.dumps(metrics, indent=2))
    trainer.accelerator.wait_for_everyone()
    return metrics if trainer.is_world_process_zero() else None


def run_identity(model: ModelSettings, data: DataSettings, args: DialoFlowTrainingArguments) -> dict[str, Any]:
    """What must be the same for a run to resume. Folders are left out, as this file is published with the model."""
    settings = asdict(model) | asdict(data) | {name: getattr(args, name) for name in _SETTINGS_THAT_SHAPE_A_RUN}
    del settings["overwrite_output_dir"], settings["data_dir"], settings["skip_bad_records"]
    settings["model_name_or_path"] = Path(model.model_name_or_path).name
    files = ("train_file", "validation_file", "exclude_file")
    settings |= {name: [Path(path).name for path in settings[name]] for name in files}
    return settings | {"content of the data": data_digest(data)}


def changed_settings(folder: Path, identity: dict[str, Any]) -> list[str]:
    earlier = json.loads((folder / SETTINGS_FILE).read_text(encoding="utf-8"))
    return [name for name in identity if earlier.get(name, identity[name]) != identity[name]]


def _refuse_to_overwrite(folder: Path, identity: dict[str, Any], explicit_resume: bool) -> None:
    advice = "Choose another --output_dir, or pass --overwrite_output_dir."
    if (folder / RESULTS_FILE).exists():
        raise ValueError(f"{folder} holds a finished run. {advice}")
    if (folder / SETTINGS_FILE).exists():
        changed = changed_settings(folder, identity)
        if changed and last_whole_checkpoint(folder) and not explicit_resume:
            raise ValueError(f"{folder} holds an unfinished run with another {', '.join(changed)}. {advice}")
    elif folder.exists() and any(folder.iterdir()):
        raise ValueError(f"{folder} is not empty. {advice}")


def _load_model(settings: ModelSettings) -> tuple[DialoFlowForConversation, DialoFlowTokenizer]:
    name, changes = settings.model_name_or_path, settings.config_changes()
    if not isinstance(AutoConfig.from_pretrained(name, trust_remote_code=False), DialoFlowConfig):
        return DialoFlowForConversation.from_gpt2(name, **changes), DialoFlowTokenizer.from_gpt2(name)
    model = DialoFlowForConversation.from_pretrained(name, dtype=torch.float32, **changes)
    if settings.objective == "contrastive" and not model.config.standardize_contexts:
        logger.warning(f"{name} does not standardise its contexts, and keeps to that. Watch the effective rank.")
    return model, DialoFlowTokenizer.from_pretrained(name)
