import json
import math
import os
import signal
import subprocess
import sys

import datasets
import pytest
import torch
from safetensors.torch import load_file
from support import DIALOGUES, ROOT, as_rows, build_model, environment
from torch.testing import assert_close
from trainers import ROWS, make_trainer
from transformers import AutoConfig, AutoModel, Trainer, TrainingArguments

from dialoflow import DialoFlowCollator, lora_config
from dialoflow.training.batches import DialogueBatches
from dialoflow.training.checkpoints import last_whole_checkpoint
from dialoflow.training.checks import wilson_interval
from dialoflow.training.corpus import load_corpus
from dialoflow.training.recipe import DataSettings, parse_settings


def stream_of(rows):
    return datasets.Dataset.from_list(rows).to_iterable_dataset(num_shards=3).shuffle(seed=0, buffer_size=5)


@pytest.mark.parametrize(("objective", "sampled"), [("contrastive", 0), ("contrastive", 30), ("paper", None)])
def test_the_update_does_not_depend_on_accumulation(gpt2_folder, tokenizer, tmp_path, objective, sampled):
    results = []
    for size in (8, 2):
        model = build_model(gpt2_folder, objective=objective)
        settings = {"per_device_train_batch_size": size, "gradient_accumulation_steps": 8 // size, "logging_steps": 1}
        settings["sampled_tokens"] = sampled
        trainer = make_trainer(
            model, tokenizer, tmp_path, optim="sgd", learning_rate=0.05, max_grad_norm=0, num_train_epochs=1, **settings
        )
        trainer.train()
        names = ("loss", "generation_loss", "flow_loss", "influence_loss", "perplexity")
        results.append((model.state_dict(), [[line[name] for name in names] for line in trainer.state.log_history[:3]]))
        assert trainer.state.log_history[0]["tokens_per_second"] > 0
    assert_close(*results, atol=1e-5, rtol=1e-4)
    assert not torch.allclose(
        results[0][0]["flow.wpe.weight"], build_model(gpt2_folder, objective=objective).flow.wpe.weight
    )


def test_evaluation_is_that_of_one_big_batch(gpt2_folder, tokenizer, tmp_path):
    model = build_model(gpt2_folder)
    small, big = (
        make_trainer(model, tokenizer, tmp_path, per_device_eval_batch_size=size).evaluate() for size in (2, 64)
    )
    names = [name for name in big if not name.endswith(("runtime", "second"))]
    assert {name: small[name] for name in names} == pytest.approx({name: big[name] for name in names}, rel=1e-4)
    output = model(**DialoFlowCollator(tokenizer)(ROWS))
    assert big["eval_perplexity"] == pytest.approx(math.exp(output.generation_loss.item()), rel=1e-4)
    influences = torch.cat(
        [row[mask][1:].diff(dim=0) for row, mask in zip(output.contexts, output.context_mask, strict=True)]
    )
    spectrum = torch.linalg.eigvalsh(influences.detach().T.cov())
    assert big["eval_effective_rank"] == pytest.approx(float(spectrum.sum() ** 2 / spectrum.square().sum()), rel=1e-3)
    assert model.config.flow_checks["swap_pairs"] == 20


def test_evaluation_keeps_no_outputs(gpt2_folder, tokenizer, tmp_path):
    import weakref

    model, outputs, alive = build_model(gpt2_folder), [], []

    def count_alive(module, inputs, output):
        outputs.append(weakref.ref(output.contexts))
        alive.append(sum(tensor() is not None for tensor in outputs))

    model.register_forward_hook(count_alive)
    make_trainer(model, tokenizer, tmp_path, per_device_eval_batch_size=1).evaluate()
    assert len(alive) == 21 and max(alive) <= 2


def test_the_wilson_interval():
    assert wilson_interval(0.8, 100) == pytest.approx((0.7112, 0.8666), abs=1e-4)


def test_the_best_checkpoint_is_chosen_by_generation_loss(gpt2_folder, tokenizer, tmp_path):
    settings = {"eval_strategy": "steps", "save_strategy": "steps", "eval_steps": 1, "save_steps": 1, "max_steps": 4}
    trainer = make_trainer(
        build_model(gpt2_folder),
        tokenizer,
        tmp_path,
        learning_rate=1.0,
        warmup_steps=4,
        load_best_model_at_end=True,
        **settings,
    )
    trainer.train()
    best = min(
        (line for line in trainer.state.log_history if "eval_loss" in line),
        key=lambda line: line["eval_generation_loss"],
    )
    assert trainer.state.best_global_step == best["step"] < 4
    assert trainer.model.config.flow_checks["effective_rank"] == pytest.approx(best["eval_effective_rank"], abs=1e-4)
    assert AutoConfig.from_pretrained(trainer.state.best_model_checkpoint).use_cache


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("step", [3, 4])
def test_resuming_is_exact_in_any_pass(gpt2_folder, tokenizer, tmp_path, streamed, step):
    def train(resume):
        model = build_model(gpt2_folder, resid_pdrop=0.1, attn_pdrop=0.1)
        settings = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "max_steps": 7}
        settings["sampled_tokens"] = 30 * streamed
        data = stream_of(ROWS) if streamed else ROWS
        make_trainer(model, tokenizer, tmp_path, data, save_strategy="steps", save_steps=step, **settings).train(resume)
        return model.state_dict()

    assert_close(train(None), train(str(tmp_path / f"checkpoint-{step}")), atol=0, rtol=0)


@pytest.mark.parametrize("ranks", [1, 2, 5])
@pytest.mark.parametrize("streamed", [False, True])
def test_no_dialogue_is_lost_or_seen_twice(ranks, streamed):
    data = stream_of(ROWS) if streamed else datasets.Dataset.from_list(ROWS)
    shares = [list(iter(DialogueBatches(data, list, 2, rank, ranks, seed=0, swap_rate=0.5))) for rank in range(ranks)]
    assert len({len(batches) for batches in shares}) == 1
    assert sorted(repr(row["messages"]) for batches in shares for batch in batches for row in batch) == sorted(
        repr(row["messages"]) for row in ROWS
    )


def test_the_stock_trainer_learns_and_voids_old_checks(gpt2_folder, tokenizer, tmp_path):
    model = build_model(gpt2_folder, flow_checks={"source": "authors"})
    args = TrainingArguments(
        tmp_path, max_steps=12, learning_rate=3e-3, use_cpu=True, remove_unused_columns=False, save_strategy="no"
    )
    data = datasets.Dataset.from_list(as_rows(DIALOGUES))
    trainer = Trainer(model, args, DialoFlowCollator(tokenizer), data, data)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < before - 0.5
    assert model.config.flow_checks is None and model.context_norm.updates == 12


def test_lora_trains_and_saves_the_flow_module_and_heads(checkpoint, tokenizer, tmp_path):
    from peft import PeftModel, get_peft_model

    model = AutoModel.from_pretrained(checkpoint)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    trainer = make_trainer(
        get_peft_model(model, lora_config(model)), tokenizer, tmp_path, max_steps=3, learning_rate=1e-2
    )
    trainer.train()
    trainer.save_model()
    merged = PeftModel.from_pretrained(AutoModel.from_pretrained(checkpoint), tmp_path).merge_and_unload()
    ids = tokenizer.apply_chat_template(DIALOGUES[0], return_tensors="pt").input_ids
    assert_close(merged(ids).logits, trainer.model.eval()(ids).logits, atol=1e-4, rtol=1e-4)
    moved = {name for name, tensor in merged.state_dict().items() if not torch.equal(tensor, before[name])}
    assert {name for name in before if name.startswith(("flow", "bow", "influence", "context"))} <= moved
    assert "transformer.h.0.mlp.c_fc.weight" in moved and "transformer.wte.weight" not in moved
    assert trainer.model.generate(input_ids=ids[:, :1], max_new_tokens=2, min_new_tokens=2).shape == (1, 3)


def test_the_train_command(command, gpt2_folder, write, tmp_path):
    train, validation = write("train.jsonl", ROWS), write("valid.jsonl", ROWS[:3] + as_rows(DIALOGUES))
    recipe = write(
        "recipe.yaml", f"model_name_or_path: {gpt2_folder}\nmax_steps: 99\nlearning_rate: 1e-3\nsave_strategy: no\n"
    )
    words = (
        "train",
        recipe,
        "--train_file",
        train,
        "--validation_file",
        validation,
        "--output_dir",
        tmp_path / "out",
        "--max_steps",
        2,
    )
    printed = command(*words)
    assert "3 validation dialogues also stand in the training data" in printed.err
    metrics, card = json.loads(printed.out), (tmp_path / "out/README.md").read_text()
    assert (
        f"| perplexity | {metrics['eval_perplexity']:.4g} |" in card
        and "| steps | 2 |" in card
        and "18 dialogues" in card
    )
    assert AutoConfig.from_pretrained(tmp_path / "out").flow_checks["swap_rate"] == pytest.approx(
        metrics["eval_swap_rate"], abs=1e-4
    )
    assert "finished run" in command(*words, code=2).err
    assert "not empty" in command(*words, "--output_dir", tmp_path, code=2).err
    assert json.loads(command(*words, "--overwrite_output_dir").out)["eval_loss"] == metrics["eval_loss"]
    (tmp_path / "out/all_results.json").unlink()
    (tmp_path / "out/checkpoint-1").mkdir(), (tmp_path / "out/checkpoint-1/checkpoint_is_whole").touch()
    assert "another adam_beta2" in command(*words, "--adam_beta2", 0.9, code=2).err
    write("train.jsonl", ROWS[::-1])
    assert "another content of the data" in command(*words, code=2).err
    only_evaluate = ("--model_name_or_path", tmp_path / "out", "--validation_file", validation)
    assert "one of the inputs" in command("train", *only_evaluate, *words[-4:-2], "--overwrite_output_dir", code=2).err
    tested = json.loads(command("train", *only_evaluate, "--output_dir", tmp_path / "tested").out)
    assert tested["eval_loss"] == pytest.approx(metrics["eval_loss"], rel=1e-3)
    assert "unknown setting 'rate'" in command("train", write("bad.yaml", "rate: 1"), code=2).err


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("recipes/*.yaml")), ids=lambda path: path.stem)
def test_the_recipes_parse(recipe):
    _, data, training = parse_settings([str(recipe)])
    assert data.train_file and training.output_dir.startswith("runs/")


KILLED_IN_A_SAVE = """
import os, sys, transformers
from dialoflow_cli.main import main
save = transformers.Trainer._save_rng_state
def die(self, folder):
    os.kill(os.getpid(), 9) if folder.endswith("checkpoint-6") else save(self, folder)
transformers.Trainer._save_rng_state = die
main(sys.argv[1:])
"""


def test_a_run_killed_in_a_save_ends_with_the_same_weights(command, gpt2_folder, write, tmp_path):
    shards = [write("a.jsonl", ROWS[:5]), write("b.jsonl", ROWS[5:])]
    flags = (
        "--streaming --max_steps 8 --save_steps 2 --save_total_limit 1 --dropout 0.1 --learning_rate 1e-2 --output_dir"
    )
    words = ["train", "--model_name_or_path", gpt2_folder, "--train_file", *shards, *flags.split()]
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_IN_A_SAVE, *words, tmp_path / "killed"], env=environment(), capture_output=True
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert (tmp_path / "killed/checkpoint-6").exists() and last_whole_checkpoint(
        tmp_path / "killed"
    ).name == "checkpoint-4"
    assert "another seed" in command(*words, tmp_path / "killed", "--seed", 1, code=2).err
    assert "Resuming from" in command(*words, tmp_path / "killed").err
    command(*words, tmp_path / "unbroken")
    assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("killed", "unbroken")), atol=0, rtol=0)


def test_a_swap_comes_from_the_source_of_its_dialogue(tokenizer, write):
    files = [
        str(write(f"{word}.jsonl", as_rows([[f"{word} {number} {turn}" for turn in range(5)] for number in range(30)])))
        for word in ("cats", "dogs")
    ]
    rows = load_corpus(DataSettings(train_file=files), seed=0).train
    for rate in (1.0, None):
        # The first dialogue of a source has no peer yet.
        swapped = list(DialogueBatches(rows, lambda batch: batch[0], 1, 0, 1, seed=0, swap_rate=rate))[10:]
        pairs = {(row["messages"][0]["content"][:4], text[:4]) for row in swapped for _, text in row["swaps"]}
        assert pairs == {("cats", "cats"), ("dogs", "dogs")}
    batch = DialoFlowCollator(tokenizer, swap_rate=1.0)([*rows[:3], *rows[-3:]])
    assert ["dogs" in text for text in tokenizer.decode(batch["swap_ids"])] == [False] * 3 + [True] * 3


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_change_neither_the_update_nor_the_counts(gpt2_folder, tokenizer, tmp_path, persistent):
    def train(**settings):
        model = build_model(gpt2_folder, resid_pdrop=0.1)
        trainer = make_trainer(model, tokenizer, tmp_path, num_train_epochs=2, max_length=12, **settings)
        trainer.train()
        return model.state_dict(), dict(trainer.left_out)

    alone = train()
    workers = {"dataloader_persistent_workers": persistent, "dataloader_multiprocessing_context": "fork"}
    assert_close(train(dataloader_num_workers=2, **workers), alone, atol=0, rtol=0)
    assert alone[1]


def test_workers_collate_in_other_processes(model, tokenizer, tmp_path):
    trainer = make_trainer(
        model, tokenizer, tmp_path, dataloader_num_workers=2, dataloader_multiprocessing_context="fork"
    )
    trainer.data_collator = lambda rows: os.getpid()
    assert len(set(iter(trainer.get_train_dataloader())) - {os.getpid()}) == 2
