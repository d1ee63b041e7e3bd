import ast
import copy
import re
import shutil
import sys

import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    CLOSE,
    DIALOGUES,
    ROOT,
    SWAPS,
    WITHOUT_THE_PACKAGE,
    as_core,
    batch_of,
    build_model,
    flat_gradient,
    gradients,
    random_dialogues,
    run_python,
)
from torch.testing import assert_close
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoTokenizer,
    BertTokenizer,
    GPT2Config,
    GPT2LMHeadModel,
)

from dialoflow import DialoFlowCollator, DialoFlowConfig, DialoFlowForConversation, DialoFlowTokenizer, generate_replies


@pytest.mark.parametrize(
    "settings",
    [
        {"objective": "paper"},
        {},
        {"tie_vocabulary_heads": True},
        {"attn_implementation": "eager"},
        {"flow_width": 16, "tie_vocabulary_heads": True},
        {"flow_width": 16, "objective": "paper"},
    ],
)
@pytest.mark.parametrize("core", [False, True])
def test_losses_and_gradients_equal_the_equations(gpt2_folder, tokenizer, settings, core):
    model = build_model(gpt2_folder, **settings)
    model = as_core(model) if core else model
    expected = reference.losses(model, tokenizer, DIALOGUES, SWAPS)
    output = model(**batch_of(tokenizer))
    assert_close({name: output[f"{name}_loss"] for name in expected}, expected, **CLOSE)
    total = sum(model.config.loss_weights[name] * loss for name, loss in expected.items())
    assert_close(output.loss, total, **CLOSE)
    found = gradients(model, output.loss)
    assert_close(found, gradients(model, total), **CLOSE)
    assert all(found[name].any() for name, _ in model.named_parameters())


@given(seed=st.integers(0, 1000), side=st.sampled_from(["left", "right"]), prompt=st.booleans())
def test_padded_logits_and_contexts_equal_the_equations(either, tokenizer, seed, side, prompt):
    dialogues = random_dialogues(3, seed)
    options = {"padding": True, "return_tensors": "pt", "tokenizer_kwargs": {"padding_side": side}}
    batch = tokenizer.apply_chat_template(dialogues, add_generation_prompt=prompt, **options)
    for output in (either(**batch), either(**batch, use_cache=True)):
        for row, present in enumerate(batch.attention_mask.bool()):
            logits, contexts, predicted, _ = reference.read(either, batch.input_ids[row, present].tolist())
            assert_close(output.logits[row, present], logits, **CLOSE)
            assert_close(output.contexts[row, output.context_mask[row]], contexts, **CLOSE)
            assert_close(output.predicted_contexts[row, : len(predicted)], predicted, **CLOSE)


def test_no_position_sees_a_later_token(model, tokenizer):
    ids = tokenizer.apply_chat_template(DIALOGUES[0], return_tensors="pt").input_ids
    whole = model(ids).logits
    for length in range(1, ids.shape[1]):
        assert_close(model(ids[:, :length]).logits, whole[:, :length], **CLOSE)


def test_a_cache_fed_in_pieces_gives_the_same_logits(either, tokenizer):
    ids = tokenizer.apply_chat_template(DIALOGUES[2], return_tensors="pt").input_ids
    cache, pieces = None, []
    for piece in ids.split(5, dim=1):
        output = either(piece, cache=cache, use_cache=True)
        cache = output.cache
        pieces.append(output.logits)
    assert_close(torch.cat(pieces, 1), either(ids).logits, **CLOSE)


def test_dialogues_packed_into_a_row_do_not_see_each_other(either, tokenizer):
    second = tokenizer.apply_chat_template(DIALOGUES[2]).input_ids
    alone = either(torch.tensor([second]))
    for dialogue in DIALOGUES[:2]:
        first = tokenizer.apply_chat_template(dialogue).input_ids
        positions = torch.tensor([[*range(len(first)), *range(len(second))]])
        packed = either(torch.tensor([first + second]), position_ids=positions)
        assert_close(packed.logits[:, len(first) :], alone.logits, **CLOSE)
        assert_close(packed.predicted_contexts[1:], alone.predicted_contexts, **CLOSE)


def test_end_tokens_are_learned_although_they_pad(model, tokenizer):
    assert tokenizer.pad_token_id == tokenizer.eos_token_id
    texts = tokenizer.encode_texts([text for dialogue in DIALOGUES for text in dialogue])
    words = sum(map(len, texts))
    assert model.count_targets(**batch_of(tokenizer)).tolist() == [words + len(texts), len(texts), words, words, 5]


def test_a_batch_without_targets_has_no_loss_and_reaches_every_parameter(gpt2_folder, tokenizer):
    model = build_model(gpt2_folder)
    loss = model(**DialoFlowCollator(tokenizer)([])).loss
    found = gradients(model, loss)
    assert loss == 0 and len(found) == len(list(model.parameters())) and not any(part.any() for part in found.values())


def test_bf16_training_is_close_to_fp32(gpt2_folder, tokenizer):
    model = build_model(gpt2_folder, ranking_temperature=1.0)
    exact = model(**batch_of(tokenizer))
    with torch.autocast("cpu", torch.bfloat16):
        fast = model(**batch_of(tokenizer))
    assert_close(fast.loss, exact.loss, atol=0.01, rtol=0)
    first, second = (flat_gradient(model, out.loss) for out in (exact, fast))
    assert (first - second).norm() < 0.05 * first.norm()


@pytest.mark.parametrize("options", [{}, {"output_hidden_states": True}, {"use_cache": True}])
def test_labels_give_logits_unless_they_are_skipped(either, tokenizer, options):
    either, batch = copy.deepcopy(either), batch_of(tokenizer)  # transformers leaves hooks for the hidden states.
    output, lean = either(**batch, **options), either(**batch, skip_logits=True)
    present = batch["attention_mask"].bool()
    assert_close(output.logits[present], either(batch["input_ids"], present).logits[present], **CLOSE)
    assert_close(output.loss, lean.loss)
    assert lean.logits is None


@pytest.mark.parametrize("keep", [2, torch.tensor([0, 3])])
def test_only_the_logits_asked_for_are_computed(either, tokenizer, keep):
    ids = tokenizer.apply_chat_template(DIALOGUES[0], return_tensors="pt").input_ids
    columns = slice(-keep, None) if isinstance(keep, int) else keep
    assert_close(either(ids, logits_to_keep=keep).logits, either(ids).logits[:, columns], **CLOSE)


def test_a_registered_attention_function_runs_in_every_block(checkpoint, tokenizer):
    layers = []

    def watched(module, *args, **kwargs):
        layers.append(module)
        return AttentionInterface()["sdpa"](module, *args, **kwargs)

    AttentionInterface.register("watched", watched)
    AttentionMaskInterface.register("watched", AttentionMaskInterface()["sdpa"])
    model = AutoModel.from_pretrained(checkpoint, attn_implementation="watched")
    batch = batch_of(tokenizer)
    for call in (lambda: model(**batch), lambda: model.generate(batch["input_ids"][:1, :1], max_new_tokens=1)):
        layers.clear()
        call()
        assert set(layers) == {block.attn for block in (*model.transformer.h, *model.flow.h)}


def test_gradient_checkpointing_changes_no_gradient(gpt2_folder, tokenizer):
    plain, saving = build_model(gpt2_folder).train(), build_model(gpt2_folder).train()
    saving.activation_checkpointing_enable()
    calls = []
    saving.transformer.h[0].ln_1.register_forward_hook(lambda *_: calls.append(1))
    assert_close(*(gradients(model, model(**batch_of(tokenizer)).loss) for model in (plain, saving)))
    assert len(calls) == 2


def test_tied_heads_start_as_the_full_ones_and_are_saved_and_resized(gpt2_folder, tokenizer, tmp_path):
    full, tied = (DialoFlowForConversation.from_gpt2(gpt2_folder, tie_vocabulary_heads=tie) for tie in (False, True))
    influences, size = torch.randn(3, 32), full.config.vocab_size
    assert_close(*(model.word_logits(influences)[:, : size - 3].softmax(1) for model in (full, tied)))
    assert full.num_parameters() - tied.num_parameters() == 2 * 32 * (size - 32)
    tied = build_model(gpt2_folder, tie_vocabulary_heads=True)
    assert generate_replies(tied, tokenizer, DIALOGUES[:1], do_sample=False, max_new_tokens=8) == [
        reference.reply(tied, tokenizer, DIALOGUES[0])
    ]
    expected = tied.word_logits(influences)
    tied.resize_token_embeddings(size + 2, mean_resizing=False)
    tied.save_pretrained(tmp_path)
    assert_close(AutoModel.from_pretrained(tmp_path).word_logits(influences)[:, :-2], expected)


@pytest.mark.parametrize("tied", [False, True])
def test_from_gpt2_starts_from_its_predictions(gpt2_folder, tokenizer, tied):
    model = DialoFlowForConversation.from_gpt2(gpt2_folder, tie_vocabulary_heads=tied)
    source = GPT2LMHeadModel.from_pretrained(gpt2_folder)
    ids = torch.tensor(tokenizer.encode_texts([DIALOGUES[0][0]]))
    assert_close(model(ids).logits[..., : source.config.vocab_size], source(ids).logits, **CLOSE)
    assert model.lm_head.weight is model.transformer.wte.weight
    assert all(parameter.abs().max() < 10 and parameter.requires_grad for parameter in model.parameters())


def test_a_word_piece_vocabulary_without_an_end_token(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "你", "好", "吗"]
    BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(tmp_path)
    GPT2LMHeadModel(GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=2, n_positions=32)).save_pretrained(tmp_path)
    model, tokenizer = DialoFlowForConversation.from_gpt2(tmp_path), DialoFlowTokenizer.from_gpt2(tmp_path)
    prompt = tokenizer.apply_chat_template(["你好吗"], add_generation_prompt=True, return_tensors="pt")
    assert prompt.input_ids.tolist() == [
        [tokenizer.speaker1_token_id, 5, 6, 7, 3, tokenizer.context_token_id, tokenizer.speaker2_token_id]
    ]
    assert set(model.generate(**prompt, num_return_sequences=20)[:, 7:].flatten().tolist()) <= {0, 3, 5, 6, 7}
    with pytest.raises(ValueError, match="token for the line break"):
        DialoFlowForConversation.from_gpt2(tmp_path, turns_as_lines=True)


def test_plain_gpt2_is_not_loaded_as_dialoflow(gpt2_folder):
    with pytest.raises(ValueError, match="from_gpt2"):
        DialoFlowForConversation.from_pretrained(gpt2_folder)


@pytest.mark.parametrize("auto", [AutoModel, AutoModelForCausalLM])
def test_saving_and_loading_initialises_nothing_again(model, checkpoint, auto):
    loaded, report = auto.from_pretrained(checkpoint, output_loading_info=True, local_files_only=True)
    assert type(loaded) is DialoFlowForConversation and not any(report.values())
    assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert type(AutoConfig.from_pretrained(checkpoint)) is DialoFlowConfig
    assert type(AutoTokenizer.from_pretrained(checkpoint)) is DialoFlowTokenizer


def code_files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*_dialoflow.py")}


def test_saving_over_an_older_checkpoint_replaces_all_its_code(model, tmp_path):
    model.save_pretrained(shutil.copytree(ROOT / "tests/released/checkpoint", tmp_path / "old"))
    assert code_files(tmp_path / "old") == code_files(ROOT)


def test_the_core_imports_only_public_names_and_parses_on_python_3_12():
    paths = sorted(ROOT.glob("*_dialoflow.py"))
    allowed = {"torch", "transformers", *sys.stdlib_module_names, *(path.stem for path in paths)}
    assert len(paths) == 5
    for path in paths:
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"), feature_version=(3, 12))))
        imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
        names = [f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for node in imports for alias in node.names]
        assert all(name.split(".")[0] in allowed and "._" not in name for name in names)
        # `_init_weights` is the documented hook for a new model's weights.
        private = {node.attr for node in nodes if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr)}
        assert not {name for name in private - {"_init_weights"} if hasattr(GPT2LMHeadModel, name)}


def test_a_folder_loads_and_saves_offline_without_the_package(model, tokenizer, checkpoint, tmp_path):
    shutil.copytree(ROOT / "tests/released/checkpoint", tmp_path / "again")  # Its older code must not be loaded.
    script = f"""{WITHOUT_THE_PACKAGE}
from transformers import AutoModelForCausalLM, AutoTokenizer
for folder in ({checkpoint!r}, "again"):
    model = AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True)
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    prompt = tokenizer.apply_chat_template(["Hello [C]"], add_generation_prompt=True, return_tensors="pt")
    print(model.generate(**prompt, do_sample=False, max_new_tokens=5)[0].tolist())
    model.save_pretrained("again"), tokenizer.save_pretrained("again")
"""
    printed = run_python("-c", script, cwd=tmp_path, HF_HUB_OFFLINE="1", HF_MODULES_CACHE=str(tmp_path / "modules"))
    prompt = tokenizer.apply_chat_template(["Hello [C]"], add_generation_prompt=True).input_ids
    assert printed.splitlines() == [str(prompt + reference.greedy(model, prompt, 5))] * 2
    assert code_files(tmp_path / "again") == code_files(ROOT)


def test_resizing_grows_every_head(model, tokenizer, tmp_path):
    grown, size = copy.deepcopy(model), model.config.vocab_size
    grown.resize_token_embeddings(size + 3, mean_resizing=False)
    grown.save_pretrained(tmp_path)
    grown = DialoFlowForConversation.from_pretrained(tmp_path)
    ids = tokenizer.apply_chat_template(DIALOGUES[0], return_tensors="pt").input_ids
    assert_close(grown(ids).logits[..., :size], model(ids).logits, **CLOSE)
    ids[0, 1] = size + 2
    assert grown(ids, labels=ids).loss.isfinite()


def test_a_model_built_from_a_config_has_sound_weights():
    model = DialoFlowForConversation(
        DialoFlowConfig(vocab_size=20, n_embd=8, n_layer=1, n_head=2, eos_token_id=0, bos_token_id=0)
    )
    ids = torch.tensor([[18, 4, 5, 0, 17, 19, 6, 0, 17]])
    assert not model.influence_head.weight.any()
    assert model(ids, labels=ids).generation_loss.item() == pytest.approx(3.0, abs=0.2)


def test_a_dialogue_past_the_window_is_refused(model):
    with pytest.raises(ValueError, match="129 tokens"):
        model(torch.ones(1, 129, dtype=torch.long))


@pytest.mark.parametrize(
    "options",
    [{"attn_implementation": "eager"}, {"device_map": "auto"}, {"dtype": torch.bfloat16}, {"dtype": torch.float16}],
)
def test_ways_of_loading(model, tokenizer, checkpoint, options):
    loaded = AutoModelForCausalLM.from_pretrained(checkpoint, **options)
    batch = tokenizer.apply_chat_template(
        DIALOGUES[:2], add_generation_prompt=True, padding=True, return_tensors="pt"
    ).to(loaded.device)
    expected, present = model(**copy.copy(batch).to("cpu")).logits, batch.attention_mask.bool().cpu()
    for use_cache in (False, True):
        found = loaded(**batch, use_cache=use_cache).logits.float().cpu()
        assert_close(found[present], expected[present], atol=0.15 if "dtype" in options else 1e-4, rtol=0)
    assert loaded.context_norm.variance.dtype == torch.float32
    assert loaded.generate(**batch, num_beams=2, min_new_tokens=3, max_new_tokens=3).shape[1] == present.shape[1] + 3


def test_a_model_offloaded_to_disk_gives_the_same_loss(model, tokenizer, checkpoint, tmp_path):
    places = dict.fromkeys(["transformer", "lm_head", "context_norm"], "cpu")
    places |= dict.fromkeys(["flow", "influence_head", "bow_head"], "disk")
    loaded = AutoModel.from_pretrained(checkpoint, device_map=places, offload_folder=tmp_path)
    assert_close(loaded(**batch_of(tokenizer)).loss, model(**batch_of(tokenizer)).loss)


def test_attentions_and_hidden_states_are_the_backbones(checkpoint, tokenizer):
    loaded = AutoModel.from_pretrained(checkpoint, attn_implementation="eager")
    ids = tokenizer.apply_chat_template(DIALOGUES[0], return_tensors="pt").input_ids
    output = loaded(ids, output_attentions=True, output_hidden_states=True)
    assert len(output.attentions) == 2 and len(output.hidden_states) == 3
    assert_close(output.hidden_states[-1][0], reference.states(loaded, ids[0].tolist())[0], **CLOSE)
