"""What each lossy mode does to the predictions, ours and the peers', on DailyDialog's validation dialogues."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import AutoTokenizer, GPT2LMHeadModel

from benchmarks import contenders
from benchmarks.measure import Table, apart
from benchmarks.predictions import DIALOGUES, agreement, decoding_logits, predictions, scored, validation_rows
from dialoflow import load_for_replies
from dialoflow.decoding.quantised import QUANTISERS


def _flat_contenders(args: Namespace) -> Iterator[tuple[str, Callable[[Tensor], Tensor]]]:
    exact = GPT2LMHeadModel.from_pretrained(args.model)
    yield "fp32", lambda ids: exact(ids).logits[0]
    for dtype in QUANTISERS:
        ours, _ = contenders.load_ours(args, dtype)  # Its new layers add nothing yet, so it is flat GPT-2 too.
        yield f"ours, {dtype}", lambda ids, ours=ours: decoding_logits(ours, ids)[:, : exact.config.vocab_size]  # type: ignore[misc]
    for name in contenders.installed_engines(args):
        engine = contenders.load_engine(args, name)
        yield name, lambda ids, engine=engine: engine.logits(ids[0].tolist())  # type: ignore[misc]


@torch.no_grad()
def _compare(args: Namespace) -> Table:
    rows, tokenizer = validation_rows(args), AutoTokenizer.from_pretrained(args.model)
    texts = [tokenizer.encode(contenders.flat_text(row["messages"]), return_tensors="pt") for row in rows]
    results: dict[str, Any] = {
        name: scored((logits(ids)[:-1], ids[0, 1:]) for ids in texts) for name, logits in _flat_contenders(args)
    }
    exact = results.pop("fp32")
    table = [[f"flat GPT-2: {name}", *agreement(exact, result)] for name, result in results.items()]
    if args.checkpoint:
        pair = (predictions(*load_for_replies(args.checkpoint, dtype, "cpu"), rows) for dtype in ("float32", "int8"))
        table.append(["the checkpoint: ours, int8", *agreement(*pair)])
    return table


def run(args: Namespace) -> Table:
    args = Namespace(**vars(args) | {"device": torch.device("cpu")})
    with contenders.saved_models(args):
        rows = apart(_compare, args)[0]
    return [[f"{DIALOGUES} dialogues", "perplexity in fp32", "rounded", "same likeliest token"], *rows]
