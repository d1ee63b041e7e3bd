import pytest
import reference
import torch
from support import CLOSE, DIALOGUES, SWAPS, batch_of, build_model
from torch.testing import assert_close

from dialoflow import DialoFlowForConversation, FlowScorer, generate_replies


def test_a_narrow_model_saves_loads_replies_and_scores(gpt2_folder, tokenizer, tmp_path):
    model = build_model(gpt2_folder, flow_width=16, tie_vocabulary_heads=True)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    loaded = DialoFlowForConversation.from_pretrained(tmp_path)
    assert_close(loaded.state_dict(), model.state_dict())
    influence = torch.randn(16, generator=torch.Generator().manual_seed(0))
    found = generate_replies(loaded, tokenizer, DIALOGUES[:1], influence=influence, do_sample=False, max_new_tokens=8)
    assert found == [reference.reply(model, tokenizer, DIALOGUES[0], influence)]
    result = FlowScorer.from_pretrained(tmp_path, dtype="float32", allow_unvalidated=True).score(DIALOGUES[:1])[0]
    expected = reference.similarities(model, tokenizer.join(tokenizer.encode_texts(DIALOGUES[0])))
    assert result["similarities"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("width", [8, 20, -16])
def test_a_width_that_splits_no_attention_heads_is_refused(gpt2_folder, width):
    with pytest.raises(ValueError, match="multiple of 16"):
        DialoFlowForConversation.from_gpt2(gpt2_folder, flow_width=width)


def test_the_generator_trains_on_real_influences_and_is_evaluated_without(gpt2_folder, tokenizer):
    model = build_model(gpt2_folder, plan_rate=1.0)
    model.context_norm.deferred = True
    texts = tokenizer.encode_texts(DIALOGUES[0])
    ids, place, terms = tokenizer.join(texts), 0, []
    for text, real in zip(texts, reference.read(model, ids)[1].diff(dim=0), strict=True):
        logits = reference.read(model, ids, real)[0][place : place + len(text) + 1]
        terms += -logits.log_softmax(1)[range(len(logits)), [*text, tokenizer.eos_token_id]]
        place += len(text) + 3
    batch = batch_of(tokenizer, DIALOGUES[:1], SWAPS[:1])
    assert_close(model.train()(**batch).generation_loss, torch.stack(terms).mean(), **CLOSE)
    expected = reference.losses(model.eval(), tokenizer, DIALOGUES[:1], SWAPS[:1])["generation"]
    assert_close(model(**batch).generation_loss, expected, **CLOSE)
