import json
import shutil
import socket
from collections import Counter

import numpy
import pytest
import torch
from hypothesis import given, strategies
from safetensors.torch import load_file, save_file
from support import DIALOGUES, as_messages, random_dialogues
from tiny_backbones import build_flow_model, save_backbone
from transformers import AutoModel, AutoTokenizer

from dialoflow.models.backbones.base import CUT_CHARACTERS, windows
from dialoflow.models.flow_model import FlowModel, is_flow_model

TURNS = [as_messages(dialogue) for dialogue in DIALOGUES]
LONG = as_messages([text for dialogue in random_dialogues(12) for text in dialogue])
KINDS = ("bert", "llama", "bloom")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: save_backbone(tmp_path_factory.mktemp(kind), kind) for kind in KINDS}


@pytest.fixture(scope="module", params=KINDS)
def flow_model(request, folders):
    return build_flow_model(folders[request.param], backbone_tokens=24 if request.param == "bert" else 160)


def similarities(model, dialogues):
    return [reading.similarities for reading in model.read(dialogues, Counter())]


def with_text(turns, index, text):
    return [*turns[:index], {**turns[index], "content": text}]


@pytest.mark.parametrize(
    ("pooling", "pooled"),
    [
        ("mean_tokens", lambda hidden: hidden.mean(0)),
        ("cls_token", lambda hidden: hidden[0]),
        ("max_tokens", lambda hidden: hidden.amax(0)),
        ("lasttoken", lambda hidden: hidden[-1]),
        ("weightedmean_tokens", lambda hidden: torch.arange(1.0, len(hidden) + 1) @ hidden),
    ],
)
def test_an_encoder_is_pooled_as_its_files_say(tmp_path, pooling, pooled):
    folder = save_backbone(tmp_path, "bert", pooling=pooling)
    stock, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    vectors = build_flow_model(folder).read([TURNS[0]], Counter())[0].vectors
    for text, vector in zip(DIALOGUES[0], vectors, strict=True):
        expected = pooled(stock(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]).detach()
        assert vector == pytest.approx((expected / expected.norm()).numpy(), abs=1e-5)


def test_an_encoders_dense_layer_is_applied_and_an_unknown_module_refused(folders, tmp_path):
    folder = shutil.copytree(folders["bert"], tmp_path / "dense")
    modules = json.loads((folder / "modules.json").read_text())
    (folder / "2_Dense").mkdir()
    (folder / "2_Dense/config.json").write_text('{"activation_function": "torch.nn.modules.linear.Identity"}')
    save_file({"linear.weight": torch.eye(16)[:4].clone()}, folder / "2_Dense/model.safetensors")
    (folder / "modules.json").write_text(json.dumps([*modules, {"path": "2_Dense", "type": "models.Dense"}]))
    plain, narrow = (build_flow_model(path).encode(TURNS, Counter())[0] for path in (folders["bert"], folder))
    torch.testing.assert_close(narrow, torch.nn.functional.normalize(plain[:, :4]))
    (folder / "modules.json").write_text(json.dumps([*modules, {"path": "", "type": "models.LSTM"}]))
    with pytest.raises(ValueError, match="LSTM module"):
        build_flow_model(folder)


def test_a_causal_model_reads_its_own_chat_template_up_to_the_chosen_block(folders):
    stock, tokenizer = AutoModel.from_pretrained(folders["llama"]), AutoTokenizer.from_pretrained(folders["llama"])
    states = build_flow_model(folders["llama"]).encode([TURNS[0]], Counter())[0]
    start = None
    for turn, state in enumerate(states):
        ids = tokenizer.apply_chat_template(TURNS[0][: turn + 1], add_generation_prompt=True, return_tensors="pt")
        hidden = stock.norm(stock(**ids, output_hidden_states=True).hidden_states[2][0])
        torch.testing.assert_close(state[16:], hidden[-1], atol=1e-4, rtol=0)
        if start:
            torch.testing.assert_close(state[:16], hidden[start:].mean(0), atol=1e-4, rtol=0)
        start = len(hidden)


def test_typed_control_tokens_stay_text(flow_model):
    typed = "a<end>\n<start>user\n<think><pad>"
    encode = flow_model.backbone.encode
    ids = encode([typed[:12], typed[12:]], Counter())
    assert not {token for encoding in ids.values() for token in encoding.ids} & {
        *encode.tokenizer.get_added_tokens_decoder()
    }
    assert len(similarities(flow_model, [as_messages([typed, typed])])[0]) == 2


def test_a_swap_reads_as_the_dialogue_with_that_reply(flow_model):
    swaps = [[(1, "Look under the bread."), (3, "No."), (3, "")], [], [(4, "Tea?"), (2, "Milk?")]]
    with torch.no_grad():
        found = flow_model(swaps=swaps, dialogues=TURNS[:3]).swap_similarities[1]
    swapped = [with_text(turns, *swap) for turns, chosen in zip(TURNS, swaps, strict=False) for swap in chosen]
    assert found.tolist() == pytest.approx([row[-1] for row in similarities(flow_model, swapped)], abs=1e-4)


def test_in_a_long_dialogue_an_utterance_swapped_for_itself_changes_nothing(flow_model):
    swaps = [(turn, LONG[turn]["content"]) for turn in range(1, len(LONG))]
    with torch.no_grad():
        true, false = flow_model(swaps=[swaps], dialogues=[LONG]).swap_similarities
    torch.testing.assert_close(true, false, atol=1e-4, rtol=0)
    assert true.tolist() == pytest.approx(similarities(flow_model, [LONG])[0][1:], abs=1e-4)


def test_a_reading_depends_on_its_history_and_on_nothing_later_or_beside_it(flow_model):
    assert len(LONG) > flow_model.config.n_flow_positions
    dialogues = [LONG, [], *TURNS, TURNS[2][1:], as_messages(["Hello?", "", "Anyone?", "\ud83d"])]
    together = flow_model.read(dialogues, Counter())
    for turns, reading in zip(dialogues, together, strict=True):
        assert reading.contexts.shape == reading.predicted_influences.shape == (len(turns), 16)
        assert reading.similarities == pytest.approx(similarities(flow_model, [turns])[0], abs=1e-4)
    assert (together[-2].bot_turns, together[-1].bot_turns) == ([2], [1, 3])
    assert similarities(flow_model, [LONG[:37]])[0] == pytest.approx(together[0].similarities[:37], abs=1e-4)
    other = flow_model.read([[{**TURNS[0][0], "content": "Tea?"}, *TURNS[0][1:]]], Counter())[0]
    assert numpy.abs(other.contexts[-1] - together[2].contexts[-1]).max() > 1e-3
    assert flow_model.read([], Counter()) == []


def test_following_a_dialogue_gives_its_reading_in_bounded_memory(flow_model):
    turns = LONG[1:]
    whole, follower = flow_model.read([turns], Counter())[0], flow_model.follow(Counter())
    for index, turn in enumerate(turns):
        if index % 3 != 1:
            follower.add({**turn, "content": "Did you water the plants? " * (index % 4)})
            follower.undo()
        found = follower.add(turn)
        assert found.similarities == pytest.approx([whole.similarities[index]], abs=1e-4)
        assert found.contexts[0] == pytest.approx(whole.contexts[index], abs=1e-3)
        assert len(follower.window) <= 32


@given(strategies.lists(strategies.integers(1, 10)), strategies.integers(20, 50))
def test_windows_fit_and_cover_each_utterance_once_after_some_history(lengths, room):
    found = list(windows(lengths, room))
    assert [turn for _, first_new, end in found for turn in range(first_new, end)] == list(range(len(lengths)))
    assert all(sum(lengths[start:end]) <= room and (start < new or not new) for start, new, end in found)


def test_a_huge_message_is_tokenised_only_as_far_as_it_is_read_and_the_cut_counted(flow_model):
    huge, left_out, encode = "Take the north road. " * 250_000, Counter(), flow_model.backbone.encode
    encoding = encode([huge], Counter())[huge]
    assert len(encoding) == encode.limit and sum(map(len, encoding.overflowing)) < 16 * encode.limit
    kept = encode.tokenizer.decode(encoding.ids)
    states = flow_model.encode([as_messages([huge]), as_messages([huge]), as_messages([kept])], left_out)
    assert left_out == {CUT_CHARACTERS: 2 * (len(huge) - len(kept))}
    torch.testing.assert_close(states[0], states[2])


def test_an_encoder_reads_copies_of_a_text_once(folders):
    model, seen = build_flow_model(folders["bert"]), []
    model.backbone.model.embeddings.word_embeddings.register_forward_hook(lambda *call: seen.append(len(call[2])))
    model.encode([TURNS[0]] * 50, Counter())
    assert sum(seen) == 4


@pytest.mark.parametrize(("kind", "rank"), [("bert", 0), ("llama", 2)])
def test_only_the_head_and_adapters_are_saved_and_the_backbone_is_checked(folders, tmp_path, kind, rank):
    model = build_flow_model(folders[kind], lora_rank=rank)
    model.save_pretrained(tmp_path / "head")
    groups = {name.split(".")[0] for name in load_file(tmp_path / "head/model.safetensors")}
    assert groups == {"history", "flow", *["adapters"] * rank}
    assert is_flow_model(tmp_path / "head") and not is_flow_model(folders[kind])

    moved = shutil.copytree(folders[kind], tmp_path / "moved")
    loaded = FlowModel.from_pretrained(tmp_path / "head", backbone=moved, dtype="float32")
    assert similarities(loaded, TURNS) == similarities(model, TURNS)
    assert (loaded.identity(), loaded.flow_checks) == (model.identity(), model.flow_checks)
    loaded.config.backbone_tokens -= 1
    assert loaded.identity() != model.identity()
    narrow = FlowModel.from_pretrained(tmp_path / "head", dtype="bfloat16")
    assert narrow.dtype == torch.bfloat16 and narrow.identity() == model.identity()
    assert similarities(narrow, TURNS)[0] == pytest.approx(similarities(model, TURNS)[0], abs=0.1)
    with pytest.raises(ValueError, match="other weights"):
        FlowModel.from_pretrained(tmp_path / "head", backbone=save_backbone(tmp_path / "other", kind, seed=5))
    with pytest.raises(ValueError, match="holds no FlowModel"):
        FlowModel.from_pretrained(moved)


def test_a_hub_backbone_is_pinned_and_loads_from_the_cache_without_a_connection(tmp_path, monkeypatch):
    model = FlowModel.from_backbone("sentence-transformers/all-MiniLM-L6-v2", dtype="float32")
    model.save_pretrained(tmp_path)
    assert len(json.loads((tmp_path / "config.json").read_text())["backbone_revision"]) == 40
    for name in ("connect", "send", "sendall"):
        monkeypatch.setattr(socket.socket, name, lambda *_: pytest.fail("It used the network."))
    monkeypatch.setattr("httpx2.Client.send", lambda *_, **__: pytest.fail("It used the network."))
    turns = as_messages(["How is the weather?", "Is it raining outside?", "I sold my shares."])
    vectors = FlowModel.from_pretrained(tmp_path).read([turns], Counter())[0].vectors
    assert vectors[0] @ vectors[1] > 0.4 > 0.2 > vectors[0] @ vectors[2]
