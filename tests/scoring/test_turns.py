import copy
import json
import shutil
import tracemalloc

import pytest
import torch
from support import DIALOGUES, as_messages, as_rows, json_lines

from dialoflow import FlowScorer, compare, load_dialogues
from dialoflow.scoring.baselines import LanguageModelScorer

GREETING = {"role": "assistant", "content": "Welcome to the harbour!"}
CALL = {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}


@pytest.fixture
def scorer(model, tokenizer):
    return FlowScorer(model, tokenizer, dtype="float32")


@pytest.mark.parametrize("blank", ["", " \n", "\u200b", None, []])
def test_an_empty_reply_is_the_worst_turn_through_every_path(scorer, command, checkpoint, write, blank):
    messages = as_messages(["Tea?", "Yes.", "Milk?", blank, "Hello?", "No."])
    path = write("log.jsonl", [{"messages": messages}])
    printed = json_lines(command("score", checkpoint, path).out)
    for (result,) in (scorer.score([messages]), scorer.score(load_dialogues(path)), printed):
        assert result["bot_turns"] == [1, 3, 5] and result["similarities"][3] == -1
        assert result["turns"][1]["quality"] == 0 and "empty" in result["turns"][1]["findings"]
        assert result["turn_scores"][1] > 5 * max(result["turn_scores"][::2])


def test_a_long_outage_fits_the_flow_module(scorer):
    (result,) = scorer.score([["^", ""] * 60])
    live = scorer.live()
    for turn in range(120):
        live.add(("user", "assistant")[turn % 2], "" if turn % 2 else "^")
    assert result["quality"] == live.quality == 0 and len(result["similarities"]) == 120


def test_neither_a_tool_call_nor_a_last_user_turn_is_an_empty_reply(scorer):
    user, bot, last = as_messages(["Tea?", "Yes.", "Thanks."])
    plain, called = scorer.score([[user, bot], [user, CALL, {"role": "tool", "content": "1"}, bot, last, CALL]])
    assert called["flow_score"] == pytest.approx(plain["flow_score"]) and called["bot_turns"] == [1]


@pytest.mark.parametrize("metric", ["flow_score", "perplexity", "fed"])
def test_an_outage_fails_the_gate(scorer, checkpoint, metric):
    healthy = [[f"Table {number}, please.", *DIALOGUES[3][1:6]] for number in range(20)]
    outage = [[text if turn < 3 or turn % 2 == 0 else "" for turn, text in enumerate(texts)] for texts in healthy]
    score = scorer.score if metric == "flow_score" else LanguageModelScorer(checkpoint, metric, "float32").score
    if metric == "perplexity":  # A random model does worse than a blind guess on real text too.
        assert score([["Tea?", ""]])[0][metric] == scorer.model.config.vocab_size
    else:
        assert compare(score(healthy), score(outage))["verdict"] == "worse"


def test_a_greeting_moves_no_score(scorer, checkpoint):
    dialogues = [as_messages(DIALOGUES[0]), [GREETING, *as_messages(DIALOGUES[0])]]
    plain, greeted = scorer.score(dialogues)
    assert greeted["bot_turns"] == [2, 4] and greeted["similarities"][1:] == pytest.approx(
        plain["similarities"], abs=1e-6
    )
    assert [greeted[name] for name in ("quality", "flow_score")] == pytest.approx(
        [plain["quality"], plain["flow_score"]]
    )
    assert [len(reading.contexts) for reading in scorer.read(dialogues)] == [4, 5]
    first, second = LanguageModelScorer(checkpoint, "perplexity", "float32").score(dialogues)
    assert first["perplexity"] == second["perplexity"]


def test_a_huge_message_is_read_in_little_memory(scorer):
    text = "harbour " * 700_000
    tracemalloc.start()
    (result,) = scorer.score([["Tea?", text]])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result["flow_score"] > 1 and peak < 8 * len(text) and scorer.left_out.total() > 700_000


@pytest.mark.parametrize(
    ("change", "comparable"),
    [
        ({"layer_norm_epsilon": 0.1}, False),
        ({"n_head": 4}, False),
        ({"activation_function": "relu"}, False),
        ({"scale_attn_by_inverse_layer_idx": True}, False),
        ({"standardize_contexts": False}, False),
        ({"resid_pdrop": 0.3, "flow_weight": 2.0, "transformers_version": "5.99.0"}, True),
    ],
)
def test_the_signature_changes_just_when_the_numbers_do(checkpoint, tmp_path, monkeypatch, change, comparable):
    folder = shutil.copytree(checkpoint, tmp_path / "copy")
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text("utf-8")) | change), "utf-8")
    for make, metric in ((FlowScorer.from_pretrained, "flow_score"), (lambda p: LanguageModelScorer(p, "fed"), "fed")):
        with monkeypatch.context() as patch:
            (before,) = make(checkpoint).score(as_rows(DIALOGUES[:1]))
            patch.setattr("dialoflow.__version__", "9.9")
            (after,) = make(str(folder)).score(as_rows(DIALOGUES[:1]))
        assert (before["signature"] == after["signature"]) == (before[metric] == after[metric]) == comparable


def test_the_signature_sees_one_changed_weight_and_no_vocabulary_head(scorer, model, tokenizer):
    changed = copy.deepcopy(model)
    with torch.no_grad():
        changed.bow_head.weight += 1
        assert FlowScorer(changed, tokenizer, dtype="float32").signature == scorer.signature
        changed.transformer.wte.weight[3, 5] += 1
        assert FlowScorer(changed, tokenizer, dtype="float32").signature != scorer.signature
