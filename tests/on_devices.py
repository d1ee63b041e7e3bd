"""What the tests of devices and kernels share."""

import warnings
from contextlib import contextmanager

import torch

from dialoflow.models.packed_attention import PackedAttention, PackedSwaps

# The largest error of a result, over its size: a few roundings of each dtype, through a few layers.
ERRORS = {torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 6e-2}


def error(found, expected):
    found, expected = (torch.as_tensor(part).detach().cpu().double() for part in (found, expected))
    assert found.shape == expected.shape
    return float((found - expected).norm() / expected.norm())


def sent(batch, device):
    return {name: tensor.to(device) for name, tensor in batch.items()}


def autocast(device, dtype):
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


@contextmanager
def waits():
    """The lines on which the host waited for the GPU."""
    lines = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield lines
        finally:
            torch.cuda.set_sync_debug_mode("default")
    lines += [f"{found.filename}:{found.lineno}" for found in caught if "called a synchronizing" in str(found.message)]


def attention_of(model, batch):
    """The packed attention of a batch, and which of its tokens each may see, worked out one token at a time."""
    targets = model.find_targets(**batch)
    dialogues, swaps = targets.dialogues, targets.swaps
    seen = [list(range(token - place, token + 1)) for token, place in enumerate(dialogues.positions.tolist())]
    turns, own = iter(swaps.turns.tolist() if swaps else ()), []
    for token in swaps.ids.tolist() if swaps else ():
        own = own or seen[dialogues.turn_starts[next(turns)]][:-1]
        seen.append(own := [*own, len(seen)])
        own = [] if token == model.config.context_token_id else own
    mask = torch.zeros(len(seen), len(seen), dtype=torch.bool)
    for row, columns in zip(mask, seen, strict=True):
        row[columns] = True
    return PackedAttention(dialogues.lengths, swaps and PackedSwaps(model.config, dialogues, swaps)), mask


def plain_attention(states, mask, scale):
    queries, keys, values = states.permute(1, 2, 0, 3)
    return ((queries @ keys.mT * scale).masked_fill(~mask, -torch.inf).softmax(-1) @ values).transpose(0, 1)
