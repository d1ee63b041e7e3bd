import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DIALOGUES, as_core, as_rows, batch_of, build_model, gradients
from torch.testing import assert_close

from dialoflow.models.loss_vocabulary import draw_sample, sampled_softmax
from dialoflow.training.flat import FlatCollator, load_trainable_flat


def sample_for(labels, vocab_size):
    """A sample, and the term on all logits that has its effect."""
    certain = labels[labels >= 0].bincount(minlength=vocab_size) > 0
    sample = draw_sample(certain, 1 / torch.arange(1, vocab_size + 1), 40, torch.Generator().manual_seed(0))
    return sample, torch.full([vocab_size], -torch.inf).index_put((sample.ids,), sample.log_weights)


@given(seed=st.integers(0, 1000), size=st.integers(1, 60))
def test_a_sample_holds_each_certain_token_once_and_for_itself_alone(seed, size):
    generator = torch.Generator().manual_seed(seed)
    certain, importance = torch.rand(50, generator=generator) < 0.2, torch.rand(50, generator=generator) + 0.01
    sample = draw_sample(certain, importance, size, generator)
    assert (sample is None) == (size + certain.sum() >= 49)
    if sample:
        assert len(sample.ids) == size + certain.sum() and (sample.ids.diff() > 0).all()
        assert sample.log_weights[certain[sample.ids]].tolist() == [0] * certain.sum()


def test_each_token_has_a_mean_weight_of_one():
    generator, weights = torch.Generator().manual_seed(0), torch.zeros(10_000, 8)
    for row in weights:
        sample = draw_sample(torch.arange(8) == 5, 1 / torch.arange(1, 9), 4, generator)
        row[sample.ids] = sample.log_weights.exp()
    assert_close(weights.mean(0), torch.ones(8), atol=0.05, rtol=0)  # Four standard errors.


@pytest.mark.parametrize(
    "config",
    [
        {"tie_vocabulary_heads": False},
        {"tie_vocabulary_heads": True, "flow_width": 16},
        {"tie_vocabulary_heads": True, "tie_word_embeddings": False},
        {"objective": "flat"},
    ],
    ids=str,
)
def test_the_sampled_losses_are_the_cores_with_the_other_tokens_masked(gpt2_folder, tokenizer, config):
    model, batch = build_model(gpt2_folder, **config), batch_of(tokenizer)
    core, (sample, mask) = as_core(model), sample_for(batch["labels"], model.config.vocab_size)
    logits, word_logits = core._logits, core.word_logits
    core._logits, core.word_logits = lambda *inputs: logits(*inputs) + mask, lambda inputs: word_logits(inputs) + mask
    with sampled_softmax(sample):
        found = model(**batch, skip_logits=True).loss
    expected = core(**batch, skip_logits=True).loss
    assert_close(found, expected)
    assert_close(gradients(model, found), gradients(core, expected), atol=1e-4, rtol=1e-3)
    assert abs(found - model(**batch).loss) > 1e-3


def test_the_flat_baseline_samples_too(gpt2_folder):
    flat, tokenizer = load_trainable_flat(gpt2_folder)
    batch = FlatCollator(tokenizer)(as_rows(DIALOGUES[:1]))
    sample, mask = sample_for(batch["labels"], flat.config.vocab_size)
    with sampled_softmax(sample):
        found = flat(**batch)
    logits = flat.lm_head(flat.transformer(batch["input_ids"]).last_hidden_state[0, :-1]) + mask
    assert_close(found, torch.nn.functional.cross_entropy(logits, batch["labels"][0, 1:], reduction="sum"))
