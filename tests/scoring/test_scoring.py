import copy
import json
import math
import random

import evaluate
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DIALOGUES, ROOT, as_messages, as_rows, json_lines, random_dialogues
from transformers import AutoModelForCausalLM, AutoTokenizer

from dialoflow import FlowScorer
from dialoflow.scoring import logs
from dialoflow.scoring.baselines import LanguageModelScorer
from dialoflow.scoring.protocols import NO_REPLY, flow_score


@pytest.fixture
def scorer(model, tokenizer):
    return FlowScorer(model, tokenizer, dtype="float32")


def test_scores_equal_the_equations(scorer, model, tokenizer):
    for dialogue, result in zip(DIALOGUES, scorer.score(DIALOGUES), strict=True):
        expected = reference.similarities(model, tokenizer.apply_chat_template(dialogue).input_ids)
        assert result["similarities"] == pytest.approx(expected, abs=1e-5)
        if bot := expected[1::2]:
            assert result["flow_score"] == pytest.approx(
                2 ** (-sum(math.log((s + 1) / 2) for s in bot) / len(bot)), abs=1e-5
            )


def test_there_is_a_number_or_a_reason(scorer):
    results = scorer.score([[], ["Hi"], ["", "Hi"], ["Hi", "Hello", "Bye"], ["Hi", "^" * 500]])
    assert [result["reason"] for result in results] == [NO_REPLY] * 3 + [None] * 2
    assert [result["bot_turns"] for result in results] == [[], [], [], [1], [1]]
    assert all(math.isfinite(result["flow_score"]) for result in results[3:]) and math.isfinite(flow_score([-1]))
    assert scorer.left_out["tokens of turns longer than the window"] == 500 - 61


@given(seed=st.integers(0, 1000), budget=st.integers(1, 400))
def test_order_and_batch_size_change_no_score(model, tokenizer, seed, budget):
    rows = [{"id": number, **row} for number, row in enumerate(as_rows(random_dialogues(6, seed) + [DIALOGUES[2] * 6]))]
    shuffled = random.Random(seed).sample(rows, len(rows))
    expected = FlowScorer(model, tokenizer, dtype="float32").score(rows)
    found = FlowScorer(model, tokenizer, dtype="float32", batch_tokens=budget).score(shuffled)
    assert [result["id"] for result in found] == [row["id"] for row in shuffled]
    assert all(
        result["flow_score"] == pytest.approx(expected[result["id"]]["flow_score"], abs=1e-5) for result in found
    )


def test_every_turn_of_a_long_dialogue_is_scored_with_history(scorer, model, tokenizer):
    dialogue = ["^" * 12 + letter for letter in "ABCDEFGHIJKLMNOPQRST"]  # 8 utterances a window, 2 of them history
    (result,) = scorer.score([dialogue])
    windows = [
        reference.similarities(model, tokenizer.apply_chat_template(dialogue[start : start + 8]).input_ids)
        for start in (0, 6, 12)
    ]
    assert result["similarities"] == pytest.approx(windows[0] + windows[1][2:] + windows[2][2:], abs=1e-5)
    assert result["bot_turns"] == list(range(1, 20, 2))


def test_no_vocabulary_logits_are_computed(scorer, model):
    calls = []
    hooks = [
        head.register_forward_hook(lambda *_: calls.append(1))
        for head in (model.lm_head, model.bow_head, model.influence_head)
    ]
    scorer.score(DIALOGUES)
    for hook in hooks:
        hook.remove()
    assert not calls


@pytest.mark.parametrize(
    ("checks", "reason"),
    [
        (None, "not been given the swap test"),
        ({"swap_rate": 0.6, "swap_rate_low": 0.49, "swap_rate_high": 0.7, "swap_pairs": 80}, "60% of 80 swaps"),
    ],
)
def test_an_unvalidated_model_is_refused_or_marked(command, model, tokenizer, write, tmp_path, checks, reason):
    weak = copy.deepcopy(model)
    weak.config.flow_checks = checks
    weak.save_pretrained(tmp_path / "weak"), tokenizer.save_pretrained(tmp_path / "weak")
    words = ("score", tmp_path / "weak", write("logs.jsonl", DIALOGUES), "--json")
    assert reason in command(*words, code=2).err
    assert json.loads(command(*words, "--allow-unvalidated", "--report", tmp_path / "r.html").out)[
        "signature"
    ].endswith("|unvalidated")
    assert reason in (tmp_path / "r.html").read_text()


def test_prefixes_are_roles_and_unknown_speakers_need_an_option(command, checkpoint, scorer, write):
    expected = scorer.score([[{"role": "assistant", "content": "Tea?"}, *as_messages(["Yes.", "Milk?"])]])[0][
        "flow_score"
    ]
    named = write("b.txt", "Bo: Tea?\nAnn: Yes.\nBo: Milk?")
    for words in ([write("a.txt", "System: Tea?\nUser: Yes.\nSystem: Milk?")], [named, "--bot-role", "bo"]):
        assert json.loads(command("score", checkpoint, *words, "--dtype", "float32").out)[
            "flow_score"
        ] == pytest.approx(expected)
    assert "Bo, Ann. Say which is the bot" in command("score", checkpoint, named, code=2).err


def test_a_killed_run_goes_on_where_it_stopped(command, checkpoint, write, tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "CHUNK_DIALOGUES", 2)
    source, output = write("logs.jsonl", DIALOGUES), tmp_path / "scores.jsonl"
    words = ("score", checkpoint, source, "--output", output, "--json")
    summary, whole = command(*words).out, output.read_bytes()
    output.write_bytes(b"".join(whole.splitlines(keepends=True)[:3])[:-20])
    resumed = command(*words)
    assert (resumed.out, output.read_bytes()) == (summary, whole) and "after the 2 results" in resumed.err
    assert "Line 1" in command(*words, "--protocol", "authors", code=2).err
    write("logs.jsonl", [DIALOGUES[0], ["Another", "text"]])
    assert "Line 2" in command(*words, code=2).err and output.read_bytes() == whole
    command(*words, "--overwrite")
    assert len(json_lines(output.read_text())) == 2
    output.write_text("my notes")
    assert "other data" in command(*words, code=2).err and output.read_text() == "my notes"


def test_the_evaluate_metric(checkpoint, scorer, tmp_path):
    metric = evaluate.load(str(ROOT / "metrics/flow_score"), cache_dir=tmp_path)
    expected = [result["flow_score"] for result in scorer.score(DIALOGUES)]
    for dialogues in (DIALOGUES, [as_messages(dialogue) for dialogue in DIALOGUES]):
        assert metric.compute(dialogues=dialogues, model_id=checkpoint, dtype="float32")["scores"] == pytest.approx(
            expected
        )


@pytest.mark.parametrize("kind", ["gpt2_folder", "checkpoint"])
def test_the_baselines_equal_one_pass_an_utterance(request, kind, write):
    folder = request.getfixturevalue(kind)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)

    def loss(history, text):
        flat = "".join(f"{tokenizer.eos_token}{turn}" for turn in [*history, ""])
        prompt = (
            tokenizer(flat).input_ids
            if kind == "gpt2_folder"
            else tokenizer.apply_chat_template(history, add_generation_prompt=True).input_ids
        )
        reply = tokenizer(text + tokenizer.eos_token).input_ids
        return torch.nn.functional.cross_entropy(
            model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1], torch.tensor(reply)
        ).item()

    dialogue = DIALOGUES[2]
    perplexity = (math.exp(loss(dialogue[:1], dialogue[1])) + math.exp(loss(dialogue[:3], dialogue[3]))) / 2
    assert LanguageModelScorer(folder, "perplexity", "float32", "cpu").score([dialogue])[0][
        "perplexity"
    ] == pytest.approx(perplexity, rel=1e-4)
    follow_ups = write("set.json", json.dumps({"positive": ["Good."], "negative": ["What on earth?", "No"]}))
    fed = (loss(dialogue[:4], "What on earth?") + loss(dialogue[:4], "No")) / 2 - loss(dialogue[:4], "Good.")
    assert LanguageModelScorer(folder, "fed", "float32", "cpu", follow_ups).score([dialogue])[0][
        "fed"
    ] == pytest.approx(fed, abs=1e-4)
    assert math.isfinite(LanguageModelScorer(folder, "perplexity").score([dialogue * 9])[0]["perplexity"])
