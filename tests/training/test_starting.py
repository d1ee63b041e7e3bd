"""What a run starts from: its rows, and the heads that GPT-2 does not have."""

import json
import shutil
from collections import Counter
from typing import get_type_hints

import pytest
import torch
from hypothesis import given, strategies
from safetensors.torch import load_file
from support import CLOSE, as_messages, as_rows
from torch.testing import assert_close
from trainers import ROWS, make_trainer
from transformers import GPT2Config, GPT2LMHeadModel

from dialoflow import DialoFlowCollator, DialoFlowForConversation, lora_config
from dialoflow.data.options import ReadOptions
from dialoflow.training.corpus import load_corpus
from dialoflow.training.recipe import DataSettings, parse_settings
from dialoflow.training.rows import utterances_in


def test_an_empty_reply_is_counted_and_not_learned(tokenizer, write):
    row = {"messages": as_messages(["Hello?", "", "Anyone?", "Yes.", "Good.", "Bye."]), "context_only_turns": [3]}
    collate = DialoFlowCollator(tokenizer, swap_rate=0)
    batch = collate([row])
    assert batch["input_ids"][0].tolist() == tokenizer.join(
        tokenizer.encode_texts(["Hello? Anyone?", "Yes.", "Good.", "Bye."])
    )
    learned = tokenizer.decode(batch["labels"][batch["labels"] >= 0])
    assert "Yes." not in learned and "Bye." in learned and collate.left_out == {"empty turns": 1}
    corpus = load_corpus(DataSettings(train_file=[write("a.jsonl", [row])], validation_split_percentage=0), seed=0)
    assert corpus.left_out["empty turns"] == 1 and len(corpus.train[0]["messages"]) == 4


@given(strategies.lists(strategies.sampled_from(["a", "b c", "", " ", "\u200b"])))
def test_utterances_alternate_and_keep_every_word(texts):
    turns = utterances_in({"messages": texts}, Counter()).turns
    assert all(turn["content"] for turn in turns)
    assert all(one["role"] != other["role"] for one, other in zip(turns, turns[1:], strict=False))
    assert " ".join(turn["content"] for turn in turns).split() == " ".join(texts).replace("\u200b", "").split()


def test_every_option_of_the_reader_is_a_flag(tmp_path):
    texts = [name for name, kind in get_type_hints(ReadOptions).items() if kind == str | None and "_order" not in name]
    flags = [word for name in texts for word in (f"--{name}", f"a {name}")]
    data = parse_settings([*flags, "--keep_spacing", "--train_split", "dev", "--output_dir", str(tmp_path)])[1]
    assert {"dataset_config_name", "dataset_revision"} < {*texts}
    assert data.read_options() == ReadOptions(split="dev", keep_spacing=True, **{name: f"a {name}" for name in texts})


def test_a_run_does_not_resume_on_other_dialogues_under_the_same_name(
    command, gpt2_folder, write, tmp_path, monkeypatch
):
    monkeypatch.setattr("dialoflow.training.run.data_digest", lambda settings: 0)  # As for a Hub data set.
    words = ["train", "--model_name_or_path", gpt2_folder, "--max_steps", 1, "--output_dir", tmp_path / "out"]
    command(*words, "--train_file", write("a.jsonl", ROWS), "--tie_vocabulary_heads")
    assert json.loads((tmp_path / "out/config.json").read_text())["tie_vocabulary_heads"]
    (tmp_path / "out/all_results.json").unlink()
    changed = ["--train_file", write("a.jsonl", ROWS[1:]), "--tie_vocabulary_heads"]
    assert "another set of dialogues" in command(*words, *changed, code=2).err


@pytest.mark.parametrize("tokenised", [False, True])
def test_a_fresh_head_starts_at_the_words_frequencies(gpt2_folder, tokenizer, tmp_path, tokenised):
    model, rows = DialoFlowForConversation.from_gpt2(gpt2_folder), as_rows([["aaa", "a"]])
    data = [{"input_ids": tokenizer.apply_chat_template(rows[0]["messages"])["input_ids"]}] if tokenised else rows
    make_trainer(model, tokenizer, tmp_path, data, max_steps=1, learning_rate=0.0).train()
    expected = torch.tensor(sum(tokenizer.encode_texts(["aaa", "a"]), [])).bincount(minlength=len(tokenizer)) + 0.1
    assert_close(model.bow_head.bias.softmax(0), expected / expected.sum())
    assert not model.config.fresh_heads


def test_an_adapters_trained_head_is_not_started_again(gpt2_folder, tokenizer, tmp_path):
    from peft import PeftModel, get_peft_model

    DialoFlowForConversation.from_gpt2(gpt2_folder).save_pretrained(tmp_path / "base")
    base, other = (DialoFlowForConversation.from_pretrained(tmp_path / "base") for _ in range(2))
    first = make_trainer(get_peft_model(base, lora_config(base)), tokenizer, tmp_path, max_steps=2, learning_rate=0.1)
    first.train()
    first.save_model()
    assert first.model.bow_head.bias.max() < -1
    again = PeftModel.from_pretrained(other, tmp_path, is_trainable=True)
    make_trainer(again, tokenizer, tmp_path, ROWS[:2], max_steps=1, learning_rate=0.0).train()
    assert_close(again.bow_head.bias, first.model.bow_head.bias)


@pytest.mark.parametrize("objective", ["contrastive", "paper"])
def test_by_default_only_the_papers_objective_has_full_heads_and_the_whole_softmax(
    gpt2_folder, tokenizer, tmp_path, monkeypatch, objective
):
    monkeypatch.setattr("dialoflow.training.trainer.SAMPLED_TOKENS", 30)
    losses = []
    for sampled in (None, 0):
        torch.manual_seed(0)
        model = DialoFlowForConversation.from_gpt2(gpt2_folder, objective=objective)
        trainer = make_trainer(model, tokenizer, tmp_path, max_steps=1, learning_rate=0.0, sampled_tokens=sampled)
        losses.append((trainer.train().training_loss, trainer.evaluate()["eval_generation_loss"]))
    (trained, evaluated), (exactly_trained, exactly_evaluated) = losses
    assert model.config.tie_vocabulary_heads == (trained != exactly_trained) == (objective != "paper")
    assert evaluated == exactly_evaluated


def test_a_run_from_before_tied_heads_and_sampling_ends_as_if_unbroken(
    command, gpt2_folder, write, tmp_path, monkeypatch
):
    monkeypatch.setattr("dialoflow.training.trainer.SAMPLED_TOKENS", 30)
    words = ["train", "--model_name_or_path", gpt2_folder, "--train_file", write("a.jsonl", ROWS), "--max_steps", 3]
    words += ["--save_steps", 1, "--bf16=false", "--output_dir", folder := tmp_path / "out"]
    command(*words, "--tie_vocabulary_heads=false", "--sampled_tokens=0")
    unbroken = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    settings = json.loads((folder / "run_settings.json").read_text()) | {"tie_vocabulary_heads": None}
    del settings["sampled_tokens"]
    (folder / "run_settings.json").write_text(json.dumps(settings))
    for stopped_before in (2, 3):
        (folder / "all_results.json").unlink()
        for step in range(stopped_before, 4):
            shutil.rmtree(folder / f"checkpoint-{step}")
        assert "Resuming" in command(*words).err
        assert_close(load_file(folder / "model.safetensors"), unbroken, atol=0, rtol=0)
        assert not json.loads((folder / "config.json").read_text())["tie_vocabulary_heads"]


def test_an_adapter_with_full_heads_opens_on_a_default_model(gpt2_folder, tokenizer, tmp_path):
    from peft import PeftModel, get_peft_model

    base = DialoFlowForConversation.from_gpt2(gpt2_folder, tie_vocabulary_heads=False)
    trainer = make_trainer(get_peft_model(base, lora_config(base)), tokenizer, tmp_path, max_steps=2, learning_rate=0.1)
    trainer.train()
    trainer.save_model()
    loaded = PeftModel.from_pretrained(DialoFlowForConversation.from_gpt2(gpt2_folder), tmp_path)
    batch = DialoFlowCollator(tokenizer)(ROWS[:3])
    assert_close(loaded(**batch).loss, trainer.model.eval()(**batch).loss)


@pytest.mark.parametrize("tied_table", [True, False])
def test_turns_can_start_as_lines(gpt2_folder, tokenizer, tmp_path, tied_table):
    source = GPT2LMHeadModel(GPT2Config.from_pretrained(gpt2_folder, tie_word_embeddings=tied_table)).eval()
    source.save_pretrained(shutil.copytree(gpt2_folder, tmp_path / "gpt2"))
    model = DialoFlowForConversation.from_gpt2(str(tmp_path / "gpt2"), turns_as_lines=True)
    first, second, [line_break] = *tokenizer.encode_texts(["Hello.", "Yes?"]), tokenizer.encode("\n")
    end, markers = tokenizer.eos_token_id, model.config.control_token_ids
    found = model(torch.tensor([[*first, end, *second]])).logits[0]
    expected = source(torch.tensor([[*first, line_break, *second]])).logits[0]
    others = [token for token in range(source.config.vocab_size) if token not in (end, line_break)]
    assert_close(found[:, [end, *others]], expected[:, [line_break, *others]], **CLOSE)
    assert (found[:, [line_break, *markers]] < found[:, [end]] - 5).all()

    table = model.transformer.wte.weight
    assert_close(table[markers].mean(0), table[line_break])
    assert torch.pdist(table[markers]).min() > 0.05


def test_the_ranking_temperature_is_a_flag(command, gpt2_folder, write, tmp_path):
    words = ["train", "--model_name_or_path", gpt2_folder, "--max_steps", 1, "--train_file", write("a.jsonl", ROWS)]
    command(*words, "--ranking_temperature", 0.3, "--output_dir", tmp_path / "out")
    assert json.loads((tmp_path / "out/config.json").read_text())["ranking_temperature"] == 0.3
    refused = command(*words, "--ranking_temperature", 0, "--output_dir", tmp_path / "zero", code=2)
    assert "ranking_temperature must be positive" in refused.err


def test_turns_as_lines_is_a_flag_for_a_gpt2_alone(command, gpt2_folder, checkpoint, tokenizer, write, tmp_path):
    words = ["train", "--turns_as_lines", "--max_steps", 1, "--train_file", write("a.jsonl", ROWS), "--output_dir"]
    command(*words, tmp_path / "out", "--model_name_or_path", gpt2_folder, "--learning_rate", 1e-9)
    table = load_file(tmp_path / "out/model.safetensors")["transformer.wte.weight"]
    assert_close(table[tokenizer.eos_token_id], table[tokenizer.encode("\n")[0]])
    refused = command(*words, tmp_path / "more", "--model_name_or_path", checkpoint, code=2)
    assert "--turns_as_lines does not apply" in refused.err
