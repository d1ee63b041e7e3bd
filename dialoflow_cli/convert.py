"""Turn a checkpoint of the paper's authors into an ordinary model folder. No pickled code is run."""

import argparse

from dialoflow_cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="their pickled model, or its state dict in safetensors")
    options.add_destination(parser)
    parser.add_argument("--num-heads", type=options.positive, help="for a state dict whose width is not a GPT-2 size")
    parser.add_argument("--vocabulary", default="openai-community/gpt2", help="for a state dict: GPT-2's tokenizer")


def run(args: argparse.Namespace) -> None:
    from dialoflow.hub.convert import convert

    convert(args.source, args.destination, args.num_heads, args.vocabulary, args.push_to_hub)
    options.announce_destination(args)
