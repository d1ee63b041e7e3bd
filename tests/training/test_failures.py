"""A run that cannot go on says so in a line and keeps what it has, and no run saves a secret."""

import copy
import json
import pickle

import pytest
import torch
from safetensors.torch import load_file
from support import build_model
from torch.testing import assert_close
from trainers import ROWS, figures, make_trainer, quiet_arguments
from transformers import Trainer, TrainingArguments

from dialoflow import DialoFlowCollator, DialoFlowTrainer, DialoFlowTrainingArguments
from dialoflow.training.checkpoints import all_checkpoints, last_whole_checkpoint

SECRET = "hf_notarealtoken"


@pytest.fixture
def words(gpt2_folder, write, tmp_path):
    flags = "--max_steps 5 --save_steps 2 --save_total_limit 1 --dropout 0.1 --learning_rate 1e-2 --bf16 false"
    data = ["--train_file", write("train.jsonl", ROWS[:18]), "--validation_file", write("valid.jsonl", ROWS[18:])]
    return ["train", "--model_name_or_path", gpt2_folder, *data, *flags.split(), "--output_dir", tmp_path / "out"]


@pytest.mark.parametrize(
    ("kind", "trainer_class"),
    [
        (DialoFlowTrainingArguments, DialoFlowTrainer),
        (TrainingArguments, DialoFlowTrainer),
        (DialoFlowTrainingArguments, Trainer),
    ],
)
def test_no_saved_file_holds_a_credential(gpt2_folder, tokenizer, tmp_path, kind, trainer_class):
    settings = {"hub_token": SECRET, "max_steps": 1, "save_strategy": "steps", "remove_unused_columns": False}
    args = quiet_arguments(tmp_path, kind, **settings)
    args.tracker_api_key, args.eos_token = SECRET, "<kept>"
    trainer = trainer_class(build_model(gpt2_folder), args, DialoFlowCollator(tokenizer), ROWS, None, tokenizer)
    trainer.train()
    trainer.save_model()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert sum(path.name == "training_args.bin" for path in files) == 2
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]
    saved = torch.load(tmp_path / "training_args.bin", weights_only=False)
    assert (saved.hub_token, saved.eos_token, saved.max_steps) == (None, "<kept>", 1)
    assert args.hub_token == copy.deepcopy(args).hub_token == copy.copy(args).hub_token == SECRET
    assert SECRET.encode() not in pickle.dumps(copy.deepcopy(args))


@pytest.mark.parametrize(
    ("launcher", "settings", "expected"),
    [
        ("bf16", {"bf16": False}, "no"),
        ("fp16", {"bf16": False}, "no"),
        ("fp16", {"bf16": None}, "fp16"),
        ("bf16", {"bf16": None}, "bf16"),
        ("no", {"bf16": True}, "bf16"),
    ],
)
def test_the_runs_precision_outranks_the_launchers(tmp_path, monkeypatch, launcher, settings, expected):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", launcher)
    args = quiet_arguments(tmp_path, **settings)
    assert (args.mixed_precision, args.bf16, args.fp16) == (expected, expected == "bf16", expected == "fp16")


def test_deepspeed_is_refused(model, tokenizer, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="DeepSpeed is not supported"):
        quiet_arguments(tmp_path, deepspeed={"zero_optimization": {"stage": 2}})
    stock = quiet_arguments(tmp_path, TrainingArguments)
    monkeypatch.setenv("ACCELERATE_USE_DEEPSPEED", "true")
    with pytest.raises(ValueError, match="DeepSpeed is not supported"):
        DialoFlowTrainer(model, stock, processing_class=tokenizer)


def break_at(patch, step, method, fault):
    working = getattr(Trainer, method)

    def broken(self, *args, **kwargs):
        result = working(self, *args, **kwargs)
        return fault(self, result) if self.state.global_step == step else result

    patch.setattr(Trainer, method, broken)


def poison(trainer, result, gradient=False):
    weight = trainer.model.flow.ln_f.weight
    (weight.grad if gradient else weight.data).fill_(torch.nan)
    return result


def fail_with(message):
    def fail(trainer, result):
        raise RuntimeError(message)

    return fail


@pytest.mark.parametrize(
    ("step", "method", "fault", "cause"),
    [
        (2, "training_step", lambda _, loss: loss * torch.nan, "loss is not finite at step 3"),
        (3, "training_step", lambda *call: poison(*call, gradient=True), "gradients are not finite at step 4"),
        (3, "_get_learning_rate", poison, "weights are not finite at step 4"),
        (4, "_save_rng_state", fail_with("PytorchStreamWriter failed writing file data/0"), "no space is left"),
        (3, "training_step", fail_with("DefaultCPUAllocator: can't allocate memory"), "out of memory"),
    ],
)
def test_a_failure_is_one_line_and_keeps_the_last_good_checkpoint(
    command, words, tmp_path, monkeypatch, step, method, fault, cause
):
    break_at(monkeypatch, step, method, fault)
    printed = command(*words, code=2).err
    assert cause in printed.splitlines()[-1] and "Traceback" not in printed
    assert all_checkpoints(tmp_path / "out") == [last_whole_checkpoint(tmp_path / "out")]
    assert all(
        tensor.isfinite().all() for tensor in load_file(tmp_path / "out/checkpoint-2/model.safetensors").values()
    )
    assert not (tmp_path / "out/model.safetensors").exists()


@pytest.mark.parametrize("architecture", ["dialoflow", "dialogpt", "head"])
def test_a_run_stopped_midway_or_after_its_last_step_gives_the_same_figures(
    command, words, tmp_path, monkeypatch, architecture
):
    words = [*words, "--architecture", architecture, "--per_device_train_batch_size", 5]
    unbroken = json.loads(command(*words, "--output_dir", tmp_path / "unbroken").out)
    for step, method in ((3, "training_step"), (5, "evaluate")):
        with monkeypatch.context() as patch:
            break_at(patch, step, method, fail_with("out of memory"))
            command(*words, code=2)
    printed = command(*words)
    assert "checkpoint-5" in printed.err and figures(json.loads(printed.out)) == figures(unbroken)
    assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("out", "unbroken")), atol=0, rtol=0)


def test_weights_that_give_no_finite_loss_pass_no_evaluation(gpt2_folder, tokenizer, tmp_path):
    trainer = make_trainer(build_model(gpt2_folder), tokenizer, tmp_path)
    poison(trainer, None)
    with pytest.raises(ValueError, match="validation loss is not finite"):
        trainer.evaluate()
    assert trainer.model.config.flow_checks is None
