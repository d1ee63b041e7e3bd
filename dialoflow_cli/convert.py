"""Turn a checkpoint of the paper's authors into an ordinary model folder. No pickled code is run."""

import argparse

from dialoflow_cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="their pickled model, or its state dict in safetensors")
    parser.add_argument("destination", help="a new folder")
    parser.add_argument("--num-heads", type=options.positive, help="for a state dict whose width is not a GPT-2 size")
    parser.add_argument("--vocabulary", default="openai-community/gpt2", help="for a state dict: GPT-2's tokenizer")
    parser.add_argument("--push-to-hub", metavar="ACCOUNT/NAME", help="also publish it")
    parser.add_argument("--private", action="store_true", help="create that repository as private")


def run(args: argparse.Namespace) -> None:
    from dialoflow.hub.convert import convert, publish

    convert(args.source, args.destination, args.num_heads, args.vocabulary, args.push_to_hub)
    print(args.destination)
    if args.push_to_hub:
        print(publish(args.destination, args.push_to_hub, args.private))
