"""Compare a model's predictions at two precisions."""

from argparse import Namespace
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import DynamicCache

from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions
from dialoflow.decoding.kernels import decoding_kernels
from dialoflow.decoding.quantised import precision_of

DIALOGUES = 50


def validation_rows(args: Namespace) -> list[Any]:
    return list(islice(read_dialogues(args.data_dir / "dailydialog/validation.zip", ReadOptions()), DIALOGUES))


def decoding_logits(model: Any, ids: Tensor) -> Tensor:
    """The logits of one sequence, from the kernels that `generate` uses."""
    with torch.no_grad(), decoding_kernels(model):
        if precision_of(model) != "int4":
            return model(ids, use_cache=True).logits[0]
        # Only a step reads 4 bits. So here the whole history is in them, which is worse than in a reply.
        cache = DynamicCache(config=model.config)
        return torch.cat([model(token, cache=cache).logits[0] for token in ids.split(1, dim=1)])


def scored(pairs: Iterable[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """From logits and their targets: each target's loss, and the token that was likeliest in its place."""
    losses, likeliest = [], []
    for logits, targets in pairs:
        losses.append(torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none"))
        likeliest.append(logits.max(1).indices)
    return torch.cat(losses), torch.cat(likeliest)


def predictions(model: Any, tokenizer: Any, rows: list[Any]) -> tuple[Tensor, Tensor]:
    """`scored`, for each token that is no marker."""

    def pair(row: Any) -> tuple[Tensor, Tensor]:
        ids = tokenizer.apply_chat_template(row["messages"], return_tensors="pt")["input_ids"].to(model.device)
        is_target = ~torch.isin(ids[0, 1:], ids.new_tensor(model.config.control_token_ids))
        return decoding_logits(model, ids)[:-1][is_target], ids[0, 1:][is_target]

    return scored(map(pair, rows))


class Agreement(NamedTuple):
    exact_perplexity: str
    rounded_perplexity: str
    same_token: str  # The share of places with the same likeliest token.


def agreement(exact: tuple[Tensor, Tensor], rounded: tuple[Tensor, Tensor]) -> Agreement:
    same = (exact[1] == rounded[1]).float().mean()
    return Agreement(f"{exact[0].mean().exp():.2f}", f"{rounded[0].mean().exp():.2f}", f"{same:.1%}")
