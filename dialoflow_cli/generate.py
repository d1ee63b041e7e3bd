"""Write the next utterance of each dialogue, as JSON Lines with its `id` and the `reply`."""

import argparse

from dialoflow_cli import decoding_flags, options, reading_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_and_input(parser, quantised=True)
    decoding_flags.add_decoding(parser)
    parser.add_argument("--preset", choices=["dailydialog", "reddit", "reddit-base"], help="the paper's decoding")
    parser.add_argument("--batch-size", type=options.positive, help="default: by a budget of tokens")
    parser.add_argument("--output", help="default: standard output. A stopped run goes on from where this file ends")
    parser.add_argument("--overwrite", action="store_true", help="start --output afresh")


def run(args: argparse.Namespace) -> None:
    from dialoflow.replies.files import write_replies

    write_replies(
        options.take_model(args),
        args.input,
        reading_flags.read_options(args),
        decoding_flags.decoding(args),
        **{
            name: getattr(args, name)
            for name in ("output", "overwrite", "preset", "batch_size", "seed", "dtype", "device")
        },
    )
