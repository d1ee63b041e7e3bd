"""The host never waits for the device. The meta device stands in for a GPU: it holds no values that could be read."""

import contextlib
import pickle

import pytest
import torch
from support import CLOSE, as_core, batch_of, build_model
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dialoflow.models import packed_attention
from flow_dialoflow import moved

META = torch.device("meta")


class Transfers(TorchDispatchMode):
    """Counts copies to the device, and refuses an operator that would make one by itself or read a mask."""

    copies = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        tensors = [part for part in tree_leaves((args, kwargs, result)) if isinstance(part, torch.Tensor)]
        if len({tensor.device for tensor in tensors if tensor.ndim}) > 1:
            assert operator is torch.ops.aten._to_copy.default, f"{operator} mixes devices"
            self.copies += 1
        if operator.__name__.startswith(("index.", "index_put")) and args[0].is_meta:
            assert all(index is None or index.dtype != torch.bool for index in args[1]), f"{operator} reads a mask"
        return result


@pytest.mark.parametrize("settings", [{}, {"objective": "paper"}, {"flow_width": 16, "plan_rate": 0.5}])
@pytest.mark.parametrize("kernel", [None, packed_attention._flash, packed_attention._efficient])
def test_a_training_pass_reads_nothing_back_and_makes_few_copies(gpt2_folder, tokenizer, monkeypatch, settings, kernel):
    monkeypatch.setattr(packed_attention, "_varlen_kernel", lambda states, dropout: kernel)
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: contextlib.nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *args: False)
    model, batch = build_model(gpt2_folder, **settings).train(), batch_of(tokenizer)
    targets = model.find_targets(**batch)
    model.to(META)
    with Transfers() as transfers:
        output = model(**dict(zip(batch, moved(META, *batch.values()), strict=True)), targets=targets)
        output.loss.backward()
    assert transfers.copies <= 9 and model.flow.wpe.weight.grad.is_meta


@pytest.mark.parametrize("core", [False, True])
def test_targets_found_beforehand_change_nothing(model, tokenizer, core):
    model, batch = as_core(model) if core else model, batch_of(tokenizer)
    targets = pickle.loads(pickle.dumps(model.find_targets(**batch)))
    assert_close(dict(model(**batch, targets=targets)), dict(model(**batch)), **CLOSE)
    assert_close(model.count_targets(**batch, targets=targets), model.count_targets(**batch))
    with pytest.raises(ValueError, match="another batch"):
        model(batch["input_ids"][:2], targets=targets)


def test_tensors_keep_their_shape_and_type_when_moved_together():
    given = [torch.ones(2, 3, dtype=torch.bool), None, torch.tensor(4), torch.zeros(0, dtype=torch.int32)]
    for before, after in zip(given, moved(META, *given), strict=True):
        assert after is before is None or (after.shape, after.dtype, after.device) == (before.shape, before.dtype, META)
