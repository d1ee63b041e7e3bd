import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from configuration_dialoflow import FlowConfig
from flow_dialoflow import FlowHead

SMALL = {"state_size": 24, "n_embd": 8, "n_head": 2, "resid_pdrop": 0.0, "attn_pdrop": 0.0, "initializer_range": 0.3}


def small_head(**settings):
    torch.manual_seed(0)
    return FlowHead(FlowConfig(**SMALL | settings)).eval()


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@given(counts=st.lists(st.integers(1, 6), min_size=1, max_size=4))
def test_packed_and_padded_dialogues_equal_the_equations(counts, attention):
    head = small_head(attn_implementation=attention)
    states = torch.randn(len(counts), 7, 24)
    dialogues = [rows[:count] for rows, count in zip(states, counts, strict=True)]
    expected = []
    for rows in dialogues:
        after = reference.normalise(head, rows) @ head.projection.weight.T
        contexts = torch.cat([torch.zeros(1, 8), after / after.square().mean(1, keepdim=True).sqrt()])
        predicted = reference.stack(head, contexts[:-1])
        expected += map(reference.similarity, predicted - contexts[:-1], contexts.diff(dim=0), strict=True)
    for given_states in (states, torch.cat(dialogues)):
        assert_close(head(given_states, counts).similarities, torch.stack(expected), atol=1e-4, rtol=0)


def test_a_head_learns_to_tell_the_next_state_from_another():
    head, topics = small_head().train(), torch.randn(6, 24) + 5

    def flow():
        order = (torch.randint(6, (16, 1)) + torch.arange(4)) % 6
        wrong = (order[:, 3] + torch.randint(1, 6, (16,))) % 6
        return head(topics[order], [4] * 16, topics[wrong], torch.arange(3, 64, 4))

    optimizer = torch.optim.Adam(head.parameters(), 0.02)
    for _ in range(80):
        optimizer.zero_grad()
        output = flow()
        (output.flow_loss + output.ranking_loss).backward()
        optimizer.step()
    true, false = flow().swap_similarities
    assert (true > false).all() and all(parameter.grad.any() for parameter in head.parameters())
    assert head.context_norm.mean.mean() == pytest.approx(5, abs=0.5)


def test_a_head_is_saved_and_loaded_alone(tmp_path):
    head, states = small_head(), torch.randn(5, 24)
    head.context_norm.observe(states)
    head.save_pretrained(tmp_path)
    assert_close(FlowHead.from_pretrained(tmp_path)(states, [2, 3]).predicted, head(states, [2, 3]).predicted)


def test_states_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="4 states for 5 utterances"):
        small_head()(torch.randn(4, 24), [2, 3])
    with pytest.raises(ValueError, match="4 utterances; the Flow module reads 3"):
        small_head(n_flow_positions=3)(torch.randn(4, 24), [4])
