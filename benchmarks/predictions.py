"""Compare a model's predictions at two precisions."""

from argparse import Namespace
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions

DIALOGUES = 50


def validation_rows(args: Namespace) -> list[Any]:
    return list(islice(read_dialogues(args.data_dir / "dailydialog/validation.zip", ReadOptions()), DIALOGUES))


@torch.no_grad()
def predictions(model: Any, tokenizer: Any, rows: list[Any]) -> tuple[Tensor, Tensor]:
    """For each token that is no marker: its loss, and the token that was likeliest in its place."""
    losses, likeliest = [], []
    for row in rows:
        ids = tokenizer.apply_chat_template(row["messages"], return_tensors="pt")["input_ids"].to(model.device)
        is_target = ~torch.isin(ids[0, 1:], ids.new_tensor(model.config.control_token_ids))
        logits = model(ids).logits[0, :-1][is_target].float()
        losses.append(torch.nn.functional.cross_entropy(logits, ids[0, 1:][is_target], reduction="none"))
        likeliest.append(logits.argmax(1))
    return torch.cat(losses), torch.cat(likeliest)


class Agreement(NamedTuple):
    exact_perplexity: str
    rounded_perplexity: str
    same_token: str  # The share of places with the same likeliest token.


def agreement(exact: tuple[Tensor, Tensor], rounded: tuple[Tensor, Tensor]) -> Agreement:
    same = (exact[1] == rounded[1]).float().mean()
    return Agreement(f"{exact[0].mean().exp():.2f}", f"{rounded[0].mean().exp():.2f}", f"{same:.1%}")
