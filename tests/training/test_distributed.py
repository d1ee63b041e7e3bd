import json

import pytest
from safetensors.torch import load_file
from support import ROOT, as_rows, random_dialogues, run_python, two_ranks
from tiny_backbones import save_backbone
from torch.testing import assert_close

ROWS = as_rows(random_dialogues(25, seed=3))


@pytest.mark.parametrize("streamed", [False, True])
def test_two_ranks_make_the_update_of_one_process(command, checkpoint, write, tmp_path, streamed):
    # 25 dialogues in batches of 8 leave the second rank nothing for the last step.
    shards = [write("a.jsonl", ROWS[:2]), write("b.jsonl", ROWS[2:21]), write("c.jsonl", ROWS[21:])]
    flags = ["--optim=sgd", "--learning_rate=0.05", "--bf16=false", "--use_cpu", "--max_steps=5", "--save_strategy=no"]
    words = ["--model_name_or_path", checkpoint, "--train_file", *shards, *flags, "--streaming", streamed]
    words += ["--sampled_tokens", 30 * streamed]
    words += ["--validation_file", write("v.jsonl", as_rows(random_dialogues(9)))]
    one = command("train", *words, "--per_device_train_batch_size", 8, "--output_dir", tmp_path / "one").out
    words += ["--per_device_train_batch_size", 2, "--gradient_accumulation_steps", 2, "--output_dir", tmp_path / "two"]
    if streamed:
        launch = ["-m", "accelerate.commands.launch", "--config_file", ROOT / "recipes/accelerate/cpu.yaml"]
        run_python(*launch, "--main_process_port", 0, ROOT / "train.py", *words)
    else:
        two_ranks(ROOT / "train.py", *words)
    assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("one", "two")), atol=1e-5, rtol=1e-4)
    two = json.loads((tmp_path / "two/all_results.json").read_text())
    for name in ("train_loss", "eval_loss", "eval_swap_rate", "eval_effective_rank"):
        assert two[name] == pytest.approx(json.loads(one)[name], rel=1e-4)


SEVERAL_RUNS = """
import json, sys, torch
from dialoflow_cli.main import main
for words in json.loads(sys.argv[1]):
    assert main(words) == 0
torch.distributed.destroy_process_group()
"""


def test_idle_layers_heads_and_the_baseline_train_on_two_ranks_as_on_one(command, gpt2_folder, write, tmp_path):
    gpt2 = ["--model_name_or_path", gpt2_folder, "--activation_checkpointing"]
    runs = {
        "flat": [*gpt2, "--objective=flat"],
        "no words": [*gpt2, "--objective=paper", "--influence_weight=0"],
        "baseline": [*gpt2, "--architecture=dialogpt", "--sampled_tokens=30"],
        "head": ["--model_name_or_path", str(save_backbone(tmp_path / "llama", "llama")), "--dropout=0"],
    }
    flags = ["--optim=sgd", "--learning_rate=0.01", "--bf16=false", "--use_cpu", "--max_steps=4", "--save_strategy=no"]
    flags += ["--train_file", write("a.jsonl", ROWS), "--validation_file", write("v.jsonl", random_dialogues(5))]

    def words(name, ranks):
        size, folder = f"--per_device_train_batch_size={8 // ranks}", str(tmp_path / f"{name} {ranks}")
        return ["train", *runs[name], *flags, size, "--output_dir", folder]

    two_ranks(write("script.py", SEVERAL_RUNS), json.dumps([words(name, 2) for name in runs]))
    for name in runs:
        command(*words(name, 1))
        weights = (load_file(tmp_path / f"{name} {ranks}/model.safetensors") for ranks in (1, 2))
        assert_close(*weights, atol=1e-4, rtol=1e-3)


SHARDED_AND_SPLIT = """
import sys, torch, transformers, yaml
from accelerate.utils import FullyShardedDataParallelPlugin, fsdp2_prepare_model
from support import DIALOGUES, ROOT
from trainers import make_trainer
import dialoflow, dialoflow.replies.files, dialoflow.scoring.logs
from dialoflow_cli.main import main

checkpoint, logs, folder = sys.argv[1:]
dialoflow.replies.files.CHUNK_DIALOGUES = dialoflow.scoring.logs.CHUNK_DIALOGUES = 4
common = [checkpoint, logs, "--dtype", "float32", "--device", "cpu", "--output"]
assert main(["score", *common, folder + "/scores"]) == 0
assert main(["generate", *common, folder + "/replies", "--greedy", "--max-new-tokens", "4"]) == 0

whole, sharded = (dialoflow.DialoFlowForConversation.from_pretrained(checkpoint) for _ in range(2))
collate = dialoflow.DialoFlowCollator(dialoflow.DialoFlowTokenizer.from_pretrained(checkpoint))
rows = [{"messages": dialogue, "swaps": [(1, "No.")]} for dialogue in DIALOGUES]
whole(**collate(rows)).loss.backward()

# Accelerate switches FSDP on only for GPUs, so this does what it would with the recipe and bf16.
recipe = yaml.safe_load((ROOT / "recipes/accelerate/fsdp.yaml").read_text())["fsdp_config"]
layers = [recipe["fsdp_transformer_layer_cls_to_wrap"]]
plugin = FullyShardedDataParallelPlugin(
    fsdp_version=2, auto_wrap_policy=recipe["fsdp_auto_wrap_policy"], transformer_cls_names_to_wrap=layers
)
plugin.set_mixed_precision("bf16")
create = transformers.Trainer.create_accelerator_and_postprocess
def with_fsdp(self):
    create(self)
    self.accelerator.state.fsdp_plugin, self.is_fsdp_enabled = plugin, True
transformers.Trainer.create_accelerator_and_postprocess = with_fsdp
fsdp2_prepare_model(make_trainer(sharded, collate.tokenizer, folder).accelerator, sharded)
assert isinstance(sharded.flow.h[0], torch.distributed.fsdp.FSDPModule)
share = collate(rows[:1] if torch.distributed.get_rank() else rows[1:])
(2 * sharded(**share, skip_logits=True, loss_counts=whole.count_targets(**collate(rows))).loss).backward()
for expected, found in zip(whole.parameters(), sharded.parameters(), strict=True):
    torch.testing.assert_close(found.grad.full_tensor(), expected.grad, atol=1e-5, rtol=1e-3)
torch.distributed.destroy_process_group()
"""


def test_fsdp_gradients_and_inputs_split_across_processes(command, checkpoint, write, tmp_path):
    logs = write("logs.jsonl", ROWS)
    two_ranks(write("script.py", SHARDED_AND_SPLIT), checkpoint, logs, tmp_path)
    common = (checkpoint, logs, "--dtype", "float32", "--device", "cpu")
    assert (tmp_path / "replies").read_text() == command("generate", *common, "--greedy", "--max-new-tokens", 4).out
    alone, split = command("score", *common).out.splitlines(), (tmp_path / "scores").read_text().splitlines()
    assert [json.loads(line)["flow_score"] for line in split] == pytest.approx(
        [json.loads(line)["flow_score"] for line in alone], abs=1e-5
    )


def test_unrelated_copies_are_refused(command, checkpoint, write, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    logs = write("logs.jsonl", ROWS)
    assert "connected to no other" in command("score", checkpoint, logs, code=2).err
    assert (
        "connected to no other" in command("train", "--train_file", logs, "--output_dir", tmp_path / "out", code=2).err
    )
