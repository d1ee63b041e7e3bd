import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import get_peft_model
from support import DIALOGUES, as_rows, build_model, json_lines, random_dialogues, run_python
from torch.nn import functional
from torch.testing import assert_close
from transformers import pipeline

from dialoflow import Chat, generate_replies, lora_config, use_int8

pytest.importorskip("onnxruntime", reason="onnxruntime has no build for this Python")
from dialoflow.decoding.int8_graph import Int8Chains, Linear


def relative_error(found, expected):
    return float((found - expected).norm() / (expected - expected.mean(0)).norm())


def first_logits(model, tokenizer, dialogues=DIALOGUES):
    batch = tokenizer.apply_chat_template(dialogues, add_generation_prompt=True, padding=True, return_tensors="pt")
    output = model.generate(**batch, max_new_tokens=1, return_dict_in_generate=True, output_logits=True)
    with torch.no_grad():
        return output.logits[0][:, :400], model(**batch).logits[:, -1, :400]


@pytest.fixture
def rounded(model):
    return use_int8(copy.deepcopy(model))


@given(seed=st.integers(0, 1000), count=st.integers(1, 7), rows=st.integers(2, 20), outlier=st.sampled_from([0, 300]))
def test_each_chain_is_close_to_its_products_and_ignores_other_rows(seed, count, rows, outlier):
    torch.manual_seed(seed)
    inputs = torch.randn(100 + rows, 48)
    inputs[:, 7] += outlier
    chains, expected = [], []
    for number in range(count):
        chains.append([Linear(torch.randn(48, 20 + number) / 7, torch.randn(20 + number), inputs[:100])])
        chains[-1][0].bias -= outlier * chains[-1][0].weight[7]
        outputs = inputs @ chains[-1][0].weight + chains[-1][0].bias
        if number % 2:
            hidden = functional.gelu(outputs, approximate="tanh")
            chains[-1].append(Linear(torch.randn(20 + number, 9), None, hidden[:100]))
            outputs = hidden @ chains[-1][1].weight
        expected.append(outputs[100:])
    session = Int8Chains(chains, threads=1)
    for number, outputs in enumerate(expected):
        assert relative_error(session(number, inputs[100:]), outputs) < 0.06
        assert_close(session(number, inputs[None, -1:])[0], session(number, inputs[100:])[-1:])


def test_only_generate_is_rounded(rounded, model, tokenizer):
    generated, computed = first_logits(rounded, tokenizer)
    assert 1e-4 < relative_error(generated, computed) < 0.05
    assert torch.equal(computed, first_logits(model, tokenizer)[1])
    assert_close(pickle.loads(pickle.dumps(rounded)).state_dict(), model.state_dict())


def test_int8_follows_the_weights_and_adapters(rounded, tokenizer):
    before, _ = first_logits(rounded, tokenizer)
    adapted = get_peft_model(rounded, lora_config(rounded, init_lora_weights=False))
    for changed in (lambda: use_int8(adapted.eval()), adapted.merge_and_unload):
        generated, computed = first_logits(changed(), tokenizer)
        assert 1e-4 < relative_error(generated, computed) < 0.05 < relative_error(before, computed)
    rounded.transformer.h[0].attn.c_proj.weight.data *= -1
    assert relative_error(*first_logits(rounded, tokenizer)) < 0.05


@pytest.mark.parametrize("settings", [{"activation_function": "tanh"}, {"tie_vocabulary_heads": True}])
def test_other_layers_are_kept(gpt2_folder, tokenizer, settings):
    assert relative_error(*first_logits(use_int8(build_model(gpt2_folder, **settings)), tokenizer)) < 0.05


def test_every_interface_gives_the_same_replies(rounded, checkpoint, tokenizer, command, write, tmp_path):
    options, dialogues = {"do_sample": False, "max_new_tokens": 6}, [texts[:1] for texts in random_dialogues(5)]
    expected = generate_replies(rounded, tokenizer, dialogues, batch_size=1, **options)
    assert [Chat(rounded, tokenizer, **options).reply(texts[0]) for texts in dialogues] == expected
    piped = pipeline("text-generation", rounded, tokenizer=tokenizer)(as_rows(dialogues)[0]["messages"], **options)
    assert piped[0]["generated_text"][-1]["content"].strip() == expected[0]

    output = tmp_path / "replies.jsonl"
    words = [
        "generate",
        checkpoint,
        write("logs.jsonl", dialogues),
        "--greedy",
        "--max-new-tokens=6",
        "--output",
        output,
    ]
    command(*words, "--dtype", "int8")
    assert [row["reply"] for row in json_lines(output.read_text())] == expected
    assert "--overwrite" in command(*words, "--dtype", "float32", code=2).err


def test_the_threads_come_back_after_an_error(rounded, tokenizer):
    torch.set_num_threads(2)
    try:
        with pytest.raises(ValueError, match="no_such_option"):
            generate_replies(rounded, tokenizer, DIALOGUES, no_such_option=1)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


def test_narrow_weights_are_refused(model):
    with pytest.raises(ValueError, match="float32 weights on the CPU"):
        use_int8(copy.deepcopy(model).bfloat16())


def test_the_package_imports_without_the_extra():
    code = "import sys; sys.modules['onnxruntime'] = None; from dialoflow import *; print(use_int8.__name__)"
    assert "use_int8" in str(run_python("-c", code))
