import json
import shutil

import pytest
import torch
from support import DIALOGUES, as_rows
from torch.testing import assert_close
from trainers import ROWS
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2LMHeadModel

from dialoflow import DialoFlowCollator
from dialoflow.training.flat import FlatCollator, load_trainable_flat


def test_the_flat_loss_and_gradient_are_stock_gpt2s_on_each_dialogue_alone(gpt2_folder):
    stock, (flat, tokenizer) = GPT2LMHeadModel.from_pretrained(gpt2_folder), load_trainable_flat(gpt2_folder)
    alone = [torch.tensor([tokenizer.join(tokenizer.encode_texts(dialogue))]) for dialogue in DIALOGUES]
    assert tokenizer.decode(alone[1][0]) == "<|endoftext|>".join(["", *DIALOGUES[1], ""])
    batch = FlatCollator(tokenizer)(as_rows(DIALOGUES))
    assert len(batch["input_ids"]) < len(DIALOGUES)
    expected, found = sum(stock(ids, labels=ids).loss * (ids.numel() - 1) for ids in alone), flat(**batch)
    assert_close(found, expected)
    (expected + found).backward()
    assert_close(flat.transformer.wte.weight.grad, stock.transformer.wte.weight.grad, atol=1e-4, rtol=1e-3)


def test_the_flat_baseline_has_dialoflows_targets(gpt2_folder, model, tokenizer):
    rows = [*as_rows([["Tea? " * 30, "Yes."]]), {"messages": DIALOGUES[2], "context_only_turns": [1]}, *ROWS]
    flat = FlatCollator(load_trainable_flat(gpt2_folder)[1], max_length=24)(rows)["labels"]
    ours = DialoFlowCollator(tokenizer, max_length=24)(rows)["labels"]
    ours = ours[(ours >= 0) & ~torch.isin(ours, torch.tensor(model.config.control_token_ids))]
    assert flat[flat >= 0].sort().values.tolist() == ours.sort().values.tolist()


def test_the_flat_loss_stays_exact_in_bf16_where_the_logits_lie_near_minus_100(gpt2_folder):
    flat, tokenizer = load_trainable_flat(gpt2_folder)
    with torch.no_grad():
        flat.transformer.ln_f.bias[0] = 200
        flat.transformer.wte.weight[:, 0].normal_(-0.5, 0.002, generator=torch.Generator().manual_seed(0))
    batches = [FlatCollator(tokenizer)(as_rows([[word]])) for word in DIALOGUES[3]]
    with torch.autocast("cpu", torch.bfloat16):
        narrow = [flat(**batch).item() for batch in batches]
    assert narrow == pytest.approx([flat(**batch).item() for batch in batches], abs=0.06)


def test_a_flat_run_saves_a_stock_gpt2(command, gpt2_folder, write, tmp_path):
    words = ["train", "--architecture", "dialogpt", "--train_file", write("a.jsonl", ROWS), "--max_steps", 2]
    words += [
        "--validation_file",
        write("v.jsonl", [DIALOGUES[0]]),
        "--bf16",
        "false",
        "--output_dir",
        tmp_path / "out",
    ]
    metrics = json.loads(command(*words, "--model_name_or_path", shutil.copytree(gpt2_folder, tmp_path / "start")).out)
    model, tokenizer = (kind.from_pretrained(tmp_path / "out") for kind in (AutoModelForCausalLM, AutoTokenizer))
    assert model.config.architectures == ["GPT2LMHeadModel"] and len(tokenizer) == model.config.vocab_size
    ids = tokenizer(tokenizer.eos_token.join(["", *DIALOGUES[0], ""]), return_tensors="pt").input_ids
    assert metrics["eval_generation_loss"] == pytest.approx(model(ids, labels=ids).loss.item(), abs=1e-5)
    assert "eval_swap_rate" not in metrics and model.config.use_cache
