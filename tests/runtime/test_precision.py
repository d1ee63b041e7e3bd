import copy
import shutil

import pytest
import torch
from support import DIALOGUES, as_messages, as_rows, build_model, flat_gradient, random_dialogues
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GPT2LMHeadModel

from benchmarks.bf16 import RoundedProducts
from dialoflow import DialoFlowCollator, DialoFlowTrainingArguments, generate_replies, load_for_replies
from dialoflow.evaluation.flat import load_flat
from dialoflow.runtime.hardware import resolve_dtype
from dialoflow.scoring.baselines import LanguageModelScorer

NARROW = ["bfloat16", "float16"]


@pytest.fixture(scope="module")
def low_gpt2(gpt2_folder, tmp_path_factory):
    """As in GPT-2 base, one huge state meets a column that all tokens share, and puts the logits near -100."""
    folder = shutil.copytree(gpt2_folder, tmp_path_factory.mktemp("low") / "gpt2")
    model = GPT2LMHeadModel.from_pretrained(gpt2_folder)
    torch.manual_seed(0)
    with torch.no_grad():
        model.transformer.ln_f.bias[0] = 200
        model.transformer.wte.weight[:, 0].normal_(-0.5, 0.002)
    model.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def low_checkpoint(low_gpt2, tokenizer, tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("checkpoint"), build_model(low_gpt2)
    with torch.no_grad():
        model.transformer.wte.weight[:, 0].normal_(-0.5, 0.002)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def prompt(tokenizer):
    messages = as_messages(DIALOGUES[2])
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")["input_ids"]


def distance(first, second):
    """The mean share of probability that moves."""
    return float((first.float().softmax(-1) - second.float().softmax(-1)).abs().sum(-1).mean().detach() / 2)


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_replies_keep_the_logits(low_checkpoint, prompt, dtype):
    exact, narrow = (load_for_replies(low_checkpoint, name, "cpu")[0] for name in ("float32", dtype))
    expected, found = exact(prompt).logits, narrow(prompt).logits
    assert expected.max() < -80 and distance(expected, copy.deepcopy(exact).bfloat16()(prompt).logits) > 0.05
    assert distance(expected, found) < 0.01
    assert_close(found, expected, atol=0.6, rtol=0)  # The offset is back, for the repetition penalty.
    assert narrow.dtype == getattr(torch, dtype)
    assert_close(narrow.context_norm.state_dict(), exact.context_norm.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("settings", [{}, {"use_cache": False}, {"num_beams": 3}])
def test_each_decoding_step_keeps_its_logits_in_bf16(low_checkpoint, prompt, settings):
    exact, narrow = (load_for_replies(low_checkpoint, name, "cpu")[0] for name in ("float32", "bfloat16"))
    distances = []

    def compare(ids, scores):
        allowed = scores.isfinite()
        distances.append(distance(exact(ids).logits[:, -1].masked_fill(~allowed, -torch.inf), scores))
        return scores

    narrow.generate(prompt, do_sample=False, min_new_tokens=6, max_new_tokens=6, logits_processor=[compare], **settings)
    assert len(distances) == 6 and max(distances) < 0.02


def test_a_narrowed_model_is_saved_with_its_predictions(low_checkpoint, prompt, tmp_path):
    narrow, _ = load_for_replies(low_checkpoint, "bfloat16", "cpu")
    narrow.save_pretrained(tmp_path)
    assert distance(narrow(prompt).logits, AutoModelForCausalLM.from_pretrained(tmp_path)(prompt).logits) < 0.01


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize(("metric", "tolerance"), [("perplexity", {"rel": 0.01}), ("fed", {"abs": 0.003})])
@pytest.mark.parametrize("folder", ["low_gpt2", "low_checkpoint"])
def test_narrow_baselines_are_close_to_fp32(request, folder, metric, tolerance, dtype):
    path, rows = request.getfixturevalue(folder), as_rows(random_dialogues(4))
    exact, narrow = (LanguageModelScorer(path, metric, name, "cpu").score(rows) for name in ("float32", dtype))
    assert [row[metric] for row in narrow] == pytest.approx([row[metric] for row in exact], **tolerance)
    assert narrow[0]["signature"] != exact[0]["signature"]


def test_the_flat_baseline_replies_as_exactly_as_ours(low_gpt2, prompt, monkeypatch):
    ids, stock = prompt.clamp(max=400), GPT2LMHeadModel.from_pretrained(low_gpt2)
    expected = stock(ids)
    monkeypatch.setattr("dialoflow.runtime.hardware.has_fast_bf16", lambda device: True)
    model, tokenizer = load_flat(low_gpt2)
    logits = model(ids.to(model.device)).logits[..., : stock.config.vocab_size].cpu()
    assert model.dtype == torch.bfloat16 and distance(expected.logits, logits) < 0.01
    assert generate_replies(model, tokenizer, [["Hello"]], max_new_tokens=3)[0]


def test_the_benchmarks_simulation_matches_torchs_bf16(gpt2_folder, tokenizer):
    model, batch = build_model(gpt2_folder, ranking_temperature=1.0), DialoFlowCollator(tokenizer)(as_rows(DIALOGUES))

    def gradient(narrow):
        with torch.autocast("cpu", torch.bfloat16, enabled=narrow):
            loss = model(**batch).loss
        return flat_gradient(model, loss)

    exact, expected = gradient(False), gradient(True)
    with RoundedProducts():
        found = gradient(True)
    assert 0.7 < (found - exact).norm() / (expected - exact).norm() < 1.3


@pytest.mark.parametrize(
    ("capabilities", "warnings"),
    [
        ({"architecture": "x86_64"}, 2),
        ({"architecture": "x86_64", "amx_bf16": True}, 0),
        ({"architecture": "arm64"}, 0),
    ],
)
def test_asking_for_emulated_bf16_warns(capabilities, warnings, monkeypatch, tmp_path):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: capabilities)
    said = []
    monkeypatch.setattr("dialoflow.runtime.hardware.logger.warning", said.append)
    for dtype, bf16 in (("auto", None), ("bfloat16", True)):
        resolve_dtype(dtype, torch.device("cpu"))
        DialoFlowTrainingArguments(tmp_path, use_cpu=True, bf16=bf16)
    assert "".join(said).count("no bf16 instructions") == warnings


@pytest.mark.parametrize(
    ("kind", "settings"), [("phi", {}), ("gemma2", {"final_logit_softcapping": 1.0, "head_dim": 16})]
)
def test_narrow_baselines_keep_a_heads_bias_and_cap(kind, settings, gpt2_folder, tmp_path):
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 2}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(kind, vocab_size=420, num_hidden_layers=1, **shape, **settings)
    )
    with torch.no_grad():
        for parameter in model.lm_head.parameters():
            parameter.normal_(0.2, 0.2)
    model.save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(gpt2_folder).save_pretrained(tmp_path)
    rows = as_rows(DIALOGUES[:4])
    exact, narrow = (LanguageModelScorer(tmp_path, "perplexity", name).score(rows) for name in ("float32", "bfloat16"))
    assert [row["perplexity"] for row in narrow] == pytest.approx([row["perplexity"] for row in exact], rel=0.01)
