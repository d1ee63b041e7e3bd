"""What int8 does to the predictions of a model, on DailyDialog's validation dialogues."""

from argparse import Namespace
from itertools import islice

import torch
from torch.nn import functional

from benchmarks.measure import Table, apart, dialoflow_model
from dialoflow import use_int8
from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions
from dialoflow.pretrained import load_for_replies
from products_dialoflow import decoding_products

DIALOGUES = 50


@torch.no_grad()
def _compare(args: Namespace) -> list[str]:
    model, tokenizer = load_for_replies(args.checkpoint, "float32") if args.checkpoint else dialoflow_model(args)
    use_int8(model.cpu())
    columns = []
    for row in islice(read_dialogues(args.data_dir / "dailydialog/validation.zip", ReadOptions()), DIALOGUES):
        ids = tokenizer.apply_chat_template(row["messages"], return_tensors="pt")["input_ids"]
        is_target = ~torch.isin(ids[0, 1:], torch.tensor(model.config.control_token_ids))
        exact = model(ids).logits[0, :-1][is_target].log_softmax(1)
        with decoding_products(model):
            rounded = model(ids).logits[0, :-1][is_target].log_softmax(1)
        losses = (functional.nll_loss(side, ids[0, 1:][is_target], reduction="none") for side in (exact, rounded))
        columns.append(torch.stack([*losses, exact.argmax(1) == rounded.argmax(1)]))
    exact_loss, rounded_loss, agreement = torch.cat(columns, 1).mean(1)
    return [f"{exact_loss.exp():.2f}", f"{rounded_loss.exp():.2f}", f"{agreement:.1%}"]


def run(args: Namespace) -> Table:
    return [
        ["int8", "perplexity in fp32", "in int8", "same likeliest token"],
        [f"{DIALOGUES} dialogues", *apart(_compare, args)[0]],
    ]
