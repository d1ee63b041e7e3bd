import random

import pytest
import torch
from support import DIALOGUES, as_messages, random_dialogues
from tiny_backbones import build_flow_model, save_backbone
from torch.testing import assert_close

from dialoflow.models.flow_model import FlowModel
from dialoflow.models.word_head import WordHead

TURNS = [as_messages(dialogue) for dialogue in DIALOGUES]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: save_backbone(tmp_path_factory.mktemp(kind), kind) for kind in ("bert", "llama", "bloom")}


@pytest.mark.parametrize("kind", ["bert", "llama", "bloom"])
def test_the_influences_of_replies_are_those_of_the_whole_dialogues(folders, kind):
    model = build_flow_model(folders[kind], n_flow_positions=4)
    histories, replies = [TURNS[3], [], TURNS[1], TURNS[4]], [["No.", "Only until noon."], ["Hello"], [], ["Tea?"]]
    predicted, real = model.reply_influences(histories, replies)
    assert [len(rows) for rows in real] == [2, 1, 0, 1]
    for history, texts, expected, found in zip(histories, replies, predicted, real, strict=True):
        for place, text in enumerate(texts or ["Milk?"]):
            flow = model(dialogues=[as_messages([*(turn["content"] for turn in history), text])])
            assert_close(expected, flow.predicted_influences[-1], atol=1e-4, rtol=0)
            if texts:
                assert_close(found[place], flow.influences[-1], atol=1e-4, rtol=0)
    assert model.reply_influences([], [])[0].shape == (0, 16)
    with pytest.raises(ValueError, match="a list of texts"):
        model.reply_influences(TURNS[:1], ["No."])


def test_a_topic_raises_its_words_though_neither_the_text_nor_the_data_holds_them():
    torch.manual_seed(0)
    table = (torch.randn(30, 1, 64) + 0.7 * torch.randn(30, 50, 64)).flatten(0, 1) + 5  # 30 topics of 50 words.
    generator = random.Random(0)
    topics = [range(50 * topic, 50 * topic + 50) for topic in range(30)]
    head = WordHead(table, 24)
    head.fit([[generator.sample(words, 4) for _ in range(4)] for words in topics[:20] * 5])
    for words in topics[20:]:
        said, neutral = head(head.topics([[0, *words[:2]], [0]]))
        assert sum(token in words for token in (said - neutral).topk(50).indices.tolist()) >= 40
    history = head.topics([topics[3][:4], topics[3][4:8]])
    assert head(head.predict(history)).argmax().item() in topics[3]
    assert_close(head(head.topics([[]]))[0], head.bias)


def test_the_word_head_is_saved_and_changes_no_score(folders, tmp_path):
    model = build_flow_model(folders["llama"])
    identity, (before, _) = model.identity(), model.reply_influences(TURNS[:2], [[], []])
    with pytest.raises(ValueError, match="earlier version"):
        model.word_logits(before)
    model.fit_words([as_messages(dialogue) for dialogue in random_dialogues(30)])
    model.save_pretrained(tmp_path)
    loaded = FlowModel.from_pretrained(tmp_path, dtype="float32")
    found, expected = (one.reply_influences([*TURNS[:2], []], [["Tea?", ""], [], []]) for one in (loaded, model))
    assert loaded.identity() == identity
    assert_close(found[0][:2, :16], before, atol=1e-4, rtol=0)
    assert_close(loaded.word_logits(found[1][0]), model.word_logits(expected[1][0]))
    assert loaded.word_logits(found[0]).shape == (3, len(loaded.token_table))
    with pytest.raises(ValueError, match="32 columns"):
        loaded.word_logits(before)
    with pytest.raises(ValueError, match="sentence encoder"):
        build_flow_model(folders["bert"]).word_logits(before)
