"""What int8 does to the predictions of a model, on DailyDialog's validation dialogues."""

from argparse import Namespace

from benchmarks.measure import Table, apart, dialoflow_model
from benchmarks.predictions import DIALOGUES, Agreement, agreement, predictions, validation_rows
from dialoflow import load_for_replies, use_int8
from dialoflow.decoding.kernels import decoding_kernels


def _compare(args: Namespace) -> Agreement:
    model, tokenizer = load_for_replies(args.checkpoint, "float32") if args.checkpoint else dialoflow_model(args)
    rows = validation_rows(args)
    exact = predictions(use_int8(model.cpu()), tokenizer, rows)
    with decoding_kernels(model):
        return agreement(exact, predictions(model, tokenizer, rows))


def run(args: Namespace) -> Table:
    return [
        ["int8", "perplexity in fp32", "in int8", "same likeliest token"],
        [f"{DIALOGUES} dialogues", *apart(_compare, args)[0]],
    ]
