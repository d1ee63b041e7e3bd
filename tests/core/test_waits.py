"""On another device than the CPU, results are the same and the host hardly ever waits."""

import copy
import pickle
from collections import Counter

import pytest
import torch
from simulated_gpu import DEVICE, simulated_gpu, without_autocast
from support import CLOSE, DIALOGUES, as_core, as_messages, batch_of, build_model, gradients
from torch.testing import assert_close

from dialoflow import generate_replies
from dialoflow.models import packed_attention
from dialoflow.scoring.conversation_model import ConversationReader
from flow_dialoflow import moved


def sent(batch):
    return dict(zip(batch, moved(DEVICE, *batch.values()), strict=True))


def placed(model):
    model.to(DEVICE).tie_weights()
    return model


@pytest.mark.parametrize("settings", [{}, {"objective": "paper"}, {"flow_width": 16, "plan_rate": 0.5}])
@pytest.mark.parametrize(("core", "beforehand"), [(False, False), (False, True), (True, True)])
def test_a_training_pass_waits_once_or_with_its_targets_never(gpt2_folder, tokenizer, settings, core, beforehand):
    model, batch = build_model(gpt2_folder, **settings), batch_of(tokenizer)
    model = (as_core(model) if core else model).train()
    targets = pickle.loads(pickle.dumps(model.find_targets(**batch))) if beforehand else None
    plain = copy.deepcopy(model)
    expected = plain(**batch)
    with simulated_gpu() as gpu:
        model = placed(model)
        gpu.uploads = 0
        output = model(**sent(batch), targets=targets)
        found = dict(output) | gradients(model, output.loss)
        assert len(gpu.waits) == (not beforehand) and gpu.uploads <= 12, gpu.waits
        assert model.count_targets(**sent(batch), targets=targets).tolist() == plain.count_targets(**batch).tolist()
        found = {name: tensor.cpu() for name, tensor in found.items()}
    assert_close(found, dict(expected) | gradients(plain, expected.loss), **CLOSE)


def test_the_targets_of_another_batch_are_refused(model, tokenizer):
    batch = batch_of(tokenizer)
    with pytest.raises(ValueError, match="another batch"):
        model(batch["input_ids"][:2], targets=model.find_targets(**batch))


@pytest.mark.parametrize("beams", [1, 3])
def test_no_step_of_a_reply_adds_a_wait(model, tokenizer, beams):
    def replies(model, length):
        lengths = {"min_new_tokens": length, "max_new_tokens": length, "allow_repeats": False}
        return generate_replies(model, tokenizer, DIALOGUES, num_beams=beams, do_sample=False, **lengths)

    expected, model = replies(model, 5), copy.deepcopy(model)
    with simulated_gpu() as gpu:
        assert replies(placed(model), 5) == expected
        longer, gpu.waits = gpu.waits, []
        replies(model, 3)
    assert Counter(longer) == Counter(gpu.waits)


def test_a_reading_is_that_of_the_cpu(model, tokenizer):
    def read(model):
        reader, dialogues = ConversationReader(model, tokenizer, torch.float32), list(map(as_messages, DIALOGUES))
        readings = [*reader.read(dialogues, Counter()), *map(reader.follow(Counter()).add, dialogues[0])]
        return [reading.similarities for reading in readings]

    expected, model = read(model), copy.deepcopy(model)
    with simulated_gpu():
        found = read(placed(model))
    assert_close(found, expected, **CLOSE)


@pytest.mark.parametrize("kernel", [packed_attention._flash, packed_attention._efficient])
def test_cudas_kernels_take_our_arguments_and_have_a_gradient(gpt2_folder, tokenizer, monkeypatch, kernel):
    monkeypatch.setattr(packed_attention, "_varlen_kernel", lambda states, dropout: kernel)
    model, batch = build_model(gpt2_folder).train(), batch_of(tokenizer)
    with without_autocast():  # On the meta device itself, torch checks them without running them.
        output = placed(model)(**sent(batch), targets=model.find_targets(**batch))
        assert "transformer.h.0.attn.c_attn.weight" in gradients(model, output.loss)
