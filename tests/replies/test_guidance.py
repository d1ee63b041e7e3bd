import copy
import io
from collections import Counter
from itertools import pairwise

import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import CLOSE, DIALOGUES, as_messages, build_model, json_lines, prompts, random_dialogues
from tiny_backbones import build_flow_model, save_backbone
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, GPT2LMHeadModel

from dialoflow import Chat, FlowGuide, generate_replies
from dialoflow.models.candidates import CandidateReader
from dialoflow.replies.agreement import agreements
from dialoflow.replies.batched import Reply
from dialoflow.replies.boosts import WordBoost
from dialoflow.replies.guide import FLOW_WEIGHT, RECALL
from flow_dialoflow import similarity

SHORT = {"max_new_tokens": 8}


@pytest.fixture(scope="module")
def trained(gpt2_folder):
    return build_model(gpt2_folder, fresh_heads=False)


@pytest.fixture(scope="module")
def guide(trained, tokenizer):
    return FlowGuide(trained, tokenizer)


@given(seed=st.integers(0, 1000))
def test_each_candidate_has_the_influence_that_it_would_have_alone(either, tokenizer, seed):
    histories, replies = [*random_dialogues(2, seed), []], [*random_dialogues(2, seed + 1), ["Hello"]]
    replies[seed % 2] = replies[seed % 2][: seed % 3]
    predicted, real = CandidateReader(either, tokenizer).reply_influences(list(map(as_messages, histories)), replies)
    assert list(map(len, real)) == list(map(len, replies))
    for history, texts, expected, influences in zip(histories, replies, predicted, real, strict=True):
        for text, influence in zip(texts, influences, strict=True):
            _, contexts, ahead, _ = reference.read(either, tokenizer.join(tokenizer.encode_texts([*history, text])))
            assert_close(influence, contexts[-1] - contexts[-2], **CLOSE)
            assert_close(expected, ahead[-1] - contexts[-2], **CLOSE)


def test_a_long_history_and_a_long_candidate_fit_the_window(guide):
    assert len(guide.rerank([["the north road " * 40] * 9], [["Tea? " * 300, "No."]], steer="tea " * 9000)[0]) == 2


@given(st.lists(st.lists(st.sampled_from(["a", "B", "b", "?"]), max_size=5), min_size=2, max_size=4), st.floats(0, 1))
def test_agreement_is_the_mean_f_score_of_words_and_pairs(texts, recall):
    bags = [Counter([*words, *pairwise(words)]) for words in ([word.lower() for word in text] for text in texts)]
    for place, found in enumerate(agreements([" ".join(text) for text in texts], recall)):
        own, others = bags[place], bags[:place] + bags[place + 1 :]
        shares = [(own & bag).total() / ((1 - recall) * own.total() + recall * bag.total() or 1) for bag in others]
        assert found == pytest.approx(sum(shares) / len(shares))


@given(seed=st.integers(0, 1000), written=st.integers(0, 4), quota=st.sampled_from([None, 2.0]))
def test_a_boost_fades_and_is_given_once(seed, written, quota):
    generator = torch.Generator().manual_seed(seed)
    boosts, scores = torch.rand(2, 7, generator=generator), torch.randn(6, 7, generator=generator)
    ids, expected = torch.randint(7, (6, 3 + written), generator=generator), scores.clone()
    for row, used in enumerate(ids[:, 3:].tolist()):
        strength = max(0, 1 - boosts[row // 3, used].sum() / quota) if quota else 1
        for token in set(range(7)) - set(used):
            expected[row, token] += strength * boosts[row // 3, token]
    assert_close(WordBoost(boosts, 3, quota)(ids, scores), expected)


def test_a_processor_for_other_prompts_is_refused():
    with pytest.raises(ValueError, match="made for 2 prompts"):
        WordBoost(torch.zeros(2, 7), 3)(torch.zeros(3, 3, dtype=torch.long), torch.zeros(3, 7))


def test_reranking_adds_agreement_and_similarity(guide, trained, tokenizer):
    history, texts = DIALOGUES[0][:3], DIALOGUES[3] + DIALOGUES[2]
    fits = [reference.similarities(trained, tokenizer.join(tokenizer.encode_texts([*history, t])))[-1] for t in texts]
    scores = torch.tensor(agreements(texts, RECALL)) + FLOW_WEIGHT * torch.tensor(fits)
    assert guide.rerank([history], [texts]) == [[texts[place] for place in scores.argsort(descending=True)]]
    assert guide.rerank([history], [texts], flow_weight=0) != guide.rerank([history], [texts])
    assert guide.rerank([history], [["", Reply("No.", cut=True), "No. No", "Tea?"]])[0][2:] == ["No.", ""]


def test_candidates_are_the_samples_that_reranking_puts_first(guide, trained, tokenizer):
    torch.manual_seed(0)
    samples = generate_replies(trained, tokenizer, DIALOGUES, num_return_sequences=4, **SHORT)
    ranked = guide.rerank(DIALOGUES, [samples[start : start + 4] for start in range(0, len(samples), 4)])
    torch.manual_seed(0)
    chosen = generate_replies(trained, tokenizer, DIALOGUES, candidates=4, num_return_sequences=2, **SHORT)
    assert chosen == [reply for group in ranked for reply in group[:2]]


def test_saved_candidates_apply_only_to_one_sampled_reply(trained, tokenizer):
    saved = copy.deepcopy(trained)
    saved.generation_config.candidates = 4

    def replies(model, **generation):
        torch.manual_seed(0)
        return generate_replies(model, tokenizer, DIALOGUES, **generation, **SHORT)

    assert replies(saved) == replies(trained, candidates=4) != replies(trained)
    for generation in ({"do_sample": False}, {"num_beams": 2}, {"num_return_sequences": 2}):
        assert replies(saved, **generation) == replies(trained, **generation)


@pytest.mark.parametrize("generation", [{"do_sample": False}, {"num_beams": 3}])
def test_each_interface_steers_as_the_processor_does(guide, trained, tokenizer, generation):
    inputs, generation = prompts(tokenizer, [["Tea?"]]), generation | SHORT
    length = inputs.input_ids.shape[1]
    ids = trained.generate(**inputs, logits_processor=[guide.steering("the harbour", length)], **generation)
    expected = tokenizer.decode(ids[0, length:], skip_special_tokens=True).strip()
    assert generate_replies(trained, tokenizer, [["Tea?"]], steer="the harbour", **generation) == [expected]
    assert Chat(trained, tokenizer, **generation).reply("Tea?", steer="the harbour") == expected
    assert Chat(trained, tokenizer, steer="the harbour", **generation).reply("Tea?") == expected
    assert Chat(trained, tokenizer, **generation).reply("Tea?") != expected


def test_guidance_gives_each_history_its_own_words(trained, tokenizer):
    options = {"guidance": 3.0, "do_sample": False} | SHORT
    together = generate_replies(trained, tokenizer, DIALOGUES, **options)
    assert together == [generate_replies(trained, tokenizer, [history], **options)[0] for history in DIALOGUES]
    assert together != generate_replies(trained, tokenizer, DIALOGUES, **options | {"guidance": 0})


def test_a_head_guides_the_stock_generate_of_its_backbone(tmp_path):
    head = build_flow_model(save_backbone(tmp_path, "llama"), fresh_heads=False)
    head.fit_words([as_messages(dialogue) for dialogue in random_dialogues(30)])
    guide, model, ids = FlowGuide(head), AutoModelForCausalLM.from_pretrained(tmp_path), torch.tensor([[1, 9, 7]])
    history, texts = as_messages(DIALOGUES[0][:3]), DIALOGUES[3]
    for processor in (guide.steering("the harbour", 3, 100.0), guide.guidance([history], 3, 1000.0)):
        written = model.generate(ids, logits_processor=[processor], max_new_tokens=1, do_sample=False)
        assert processor.boosts[0, written[0, -1]] >= 0.9 * processor.boosts.max() > 0
    predicted, [real] = head.reply_influences([history], [texts])
    order = similarity(predicted, real).argsort(descending=True)
    assert guide.rerank([history], [texts], flow_weight=1e6) == [[texts[place] for place in order]]


def test_the_commands_steer(command, trained, tokenizer, write, tmp_path, monkeypatch):
    trained.save_pretrained(tmp_path / "m"), tokenizer.save_pretrained(tmp_path / "m")
    flags = ["--greedy", "--max-new-tokens", 8, "--dtype", "float32"]
    [expected] = generate_replies(trained, tokenizer, [["Tea?"]], steer="a {b}", do_sample=False, **SHORT)
    printed = command("generate", tmp_path / "m", write("a.jsonl", [["Tea?"]]), "--steer", "a {b}", *flags)
    assert json_lines(printed.out)[0]["reply"] == expected
    outputs = []
    for typed, more in (("Tea?", ["--steer", "a {b}"]), ("/steer a {b}\nTea?", []), ("/steer a\n/steer\nTea?", [])):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        outputs.append(command("chat", tmp_path / "m", *more, *flags).out)
    assert outputs[0] == outputs[1] != outputs[2]


def test_a_chosen_reply_reaches_the_streamer(trained, tokenizer):
    class Collector(list):
        put = list.append

        def end(self):
            self.append(None)

    reply = Chat(trained, tokenizer, candidates=3, **SHORT).reply("Tea?", streamer := Collector())
    assert len(streamer) == 3 and tokenizer.decode(streamer[1]) == reply


@pytest.mark.parametrize(
    ("generation", "message"),
    [
        ({"steer": " "}, "plain text"),
        ({"steer": ["tea"]}, "plain text"),
        ({"candidates": 0}, "from 1 to 256"),
        ({"candidates": 10**6}, "from 1 to 256"),
        ({"candidates": 2, "do_sample": False}, "without sampling"),
        ({"candidates": 4, "num_beams": 3}, "from 1 to 3"),
    ],
)
def test_wrong_settings_are_refused(trained, tokenizer, generation, message):
    with pytest.raises(ValueError, match=message):
        generate_replies(trained, tokenizer, [["Tea?"]], **generation)


def test_a_model_without_a_trained_head_cannot_steer(gpt2_folder, model, tokenizer):
    for untrained in (model, build_model(gpt2_folder, objective="flat", fresh_heads=False)):
        with pytest.raises(ValueError, match="trained bag-of-words head"):
            generate_replies(untrained, tokenizer, [["Tea?"]], steer="tea")
    with pytest.raises(ValueError, match="no Flow head"):
        FlowGuide(GPT2LMHeadModel.from_pretrained(gpt2_folder))
