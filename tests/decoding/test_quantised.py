import copy
import pickle
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import get_peft_model
from support import DIALOGUES, as_rows, build_model, json_lines, prompts, random_dialogues, run_python
from torch.testing import assert_close
from transformers import pipeline

from dialoflow import Chat, generate_replies, load_for_replies, lora_config, use_int4, use_int8

pytest.importorskip("onnxruntime", reason="onnxruntime has no build for this Python")
from dialoflow.decoding import graph_backbone, quantised, rounding
from dialoflow.decoding.graph import Graph
from dialoflow.decoding.graph_heads import GraphTokenHead, influence_head

# Without VNNI weights have 7 bits. Twice their error beside that of the inputs is sqrt(5 / 2) times as much in all.
COARSENESS = 1 if rounding._largest_level() == 127 else 2.5**0.5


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


@pytest.fixture(scope="module", params=[use_int8, use_int4])
def shared_rounded(model, request):
    return request.param(copy.deepcopy(model))


@given(seed=st.integers(0, 1000), rows=st.integers(2, 20), outlier=st.sampled_from([0, 300]))
def test_the_heads_are_close_to_their_products_and_ignore_other_rows(seed, rows, outlier):
    torch.manual_seed(seed)
    table, bias, states, plans = (
        torch.randn(70, 48) / 7,
        torch.randn(70),
        torch.randn(100 + rows, 48),
        torch.randn(rows, 48),
    )
    states[:, 7] += outlier
    with Graph() as graph:
        backbone = SimpleNamespace(parts=[4, 8], last_bits=8)
        tokens = GraphTokenHead(graph, table, states[:100], backbone)
        influences = influence_head(graph, SimpleNamespace(weight=table, bias=bias))
        graph.open(threads=1)
    for head, inputs, added in ((tokens, states[100:], 0), (tokens, plans, 0), (influences, plans, bias)):
        assert relative_error(head(inputs), inputs @ table.T + added) < 0.03
        assert_close(head(inputs[-1:]), head(inputs)[-1:], atol=1e-4, rtol=1e-5)
    assert not tokens(torch.zeros(1, 48)).any()

    backbone.last_bits = 4
    found, expected = tokens(states[100:]), states[100:] @ table.T
    best = expected.topk(10).indices
    assert 0.01 < relative_error(found, expected) < 0.15
    assert_close(found.gather(1, best), expected.gather(1, best), atol=1e-4, rtol=1e-5)


@given(seed=st.integers(0, 1000), width=st.sampled_from([5, 128, 300]))
def test_four_bits_are_right_on_the_typical_input(seed, width):
    torch.manual_seed(seed)
    weight, sample = torch.randn(width, 9), torch.rand(50, width)
    layer = rounding.round_linear(weight, None, sample, smooth=False)
    blocks = rounding.in_four_bits(layer)
    levels, zeros = (
        torch.stack([part & 15, part >> 4], -1).flatten(-2).float() for part in (blocks.levels, blocks.zeros)
    )
    restored = ((levels - zeros[:, : levels.shape[1], None]) * blocks.steps[..., None]).flatten(1)[:, :width]
    assert relative_error(restored, weight.T) < 0.13
    assert_close(
        restored @ sample.mean(0) + blocks.lost, sample.mean(0) @ (layer.levels * layer.steps), atol=1e-4, rtol=0
    )


@given(
    seed=st.integers(0, 1000),
    options=st.sampled_from(
        [
            {},
            {"num_return_sequences": 3},
            {"num_beams": 3},
            {"num_beams": 2, "return_dict_in_generate": True},
            {"use_cache": False},
            {"prefill_chunk_size": 7, "return_dict_in_generate": True},
        ]
    ),
    tokens=st.sampled_from([1, 5]),
    at_once=st.sampled_from([40, 512]),
)
def test_every_step_is_close_to_fp32(shared_rounded, model, tokenizer, seed, options, tokens, at_once):
    batch, steps = prompts(tokenizer, random_dialogues(4, seed)), []

    def keep(ids, scores):
        steps.append((ids.clone(), scores[:, 1:400].log_softmax(1)))
        return scores

    settings = {
        "allow_repeats": True,
        "begin_suppress_tokens": None,
        "min_new_tokens": tokens,
        "max_new_tokens": tokens,
    }
    with mock.patch.object(graph_backbone, "_TOKENS_AT_ONCE", at_once):
        shared_rounded.generate(**batch, logits_processor=[keep], **settings, **options)
    assert len(steps) == tokens
    few = options.get("num_beams", options.get("num_return_sequences", 1)) < 3 and "use_cache" not in options
    for step, (ids, found) in enumerate(steps):
        is_rough = (
            quantised.precision_of(shared_rounded) == "int4" and few and (step or "prefill_chunk_size" in options)
        )
        mask = torch.nn.functional.pad(batch.attention_mask, (0, step), value=1).repeat_interleave(len(ids) // 4, 0)
        with torch.no_grad():
            error = relative_error(found, model(ids, mask).logits[:, -1, 1:400].log_softmax(1))
        assert 0.06 * bool(step) < error < 0.45 if is_rough else 1e-4 < error < 0.06 * COARSENESS


@pytest.mark.parametrize(("use", "beams"), [(use_int8, 1), (use_int8, 2), (use_int4, 1)])
def test_a_reply_does_not_depend_on_its_batch(terse, tokenizer, use, beams):
    rounded, dialogues = use(copy.deepcopy(terse)), random_dialogues(12)
    options = {"do_sample": False, "num_beams": beams, "max_new_tokens": 12}
    alone = generate_replies(rounded, tokenizer, dialogues, batch_size=1, **options)
    assert generate_replies(rounded, tokenizer, dialogues, **options) == alone
    assert len(set(map(len, alone))) > 3


def test_a_checkpoint_is_quantised_once_and_again_after_a_change(checkpoint, tokenizer):
    loaded, _ = load_for_replies(checkpoint, "int8")
    with mock.patch.object(quantised, "_quantise", side_effect=quantised._quantise) as quantise:
        assert torch.equal(first_logits(loaded, tokenizer)[0], first_logits(loaded, tokenizer)[0])
        assert quantise.call_count == 1
        for part in (loaded.transformer.h[1].mlp.c_fc.weight, loaded.transformer.ln_f.bias, loaded.influence_head.bias):
            part.data.neg_()
            assert relative_error(*first_logits(loaded, tokenizer)) < 0.05


def test_only_generate_is_rounded(rounded, model, tokenizer):
    generated, computed = first_logits(rounded, tokenizer)
    assert 1e-4 < relative_error(generated, computed) < 0.05
    assert torch.equal(computed, first_logits(model, tokenizer)[1])
    assert_close(pickle.loads(pickle.dumps(rounded)).state_dict(), model.state_dict())


def test_int8_follows_the_weights_and_adapters(rounded, tokenizer):
    before, _ = first_logits(rounded, tokenizer)
    adapted = get_peft_model(rounded, lora_config(rounded, init_lora_weights=False))
    first_logits(adapted.eval(), tokenizer)
    with adapted.disable_adapter():
        assert relative_error(first_logits(adapted, tokenizer)[0], before) < 0.05
    for changed in (lambda: adapted, adapted.merge_and_unload):
        generated, computed = first_logits(changed(), tokenizer)
        assert 1e-4 < relative_error(generated, computed) < 0.05 * COARSENESS < relative_error(before, computed)
    rounded.transformer.h[0].attn.c_proj.weight.data *= -1
    assert relative_error(*first_logits(rounded, tokenizer)) < 0.05 * COARSENESS


@pytest.mark.parametrize(
    "settings",
    [
        *({"activation_function": name} for name in ("tanh", "relu", "silu", "gelu")),
        {"tie_vocabulary_heads": True, "flow_width": 16},
        {"scale_attn_by_inverse_layer_idx": True, "attn_implementation": "eager"},
    ],
)
def test_other_architectures(gpt2_folder, tokenizer, settings):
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
