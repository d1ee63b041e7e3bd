"""Talk to a model. /steer TOPIC steers the replies; /reset starts afresh; /quit or Ctrl-D ends."""

import argparse

from dialoflow_cli import decoding_flags, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser, optional=True, quantised=True)
    decoding_flags.add_decoding(parser)


def run(args: argparse.Namespace) -> None:
    from dialoflow.models.loading import load_for_replies
    from dialoflow.replies.terminal import converse

    converse(*load_for_replies(args.model, args.dtype, args.device), args.seed, **decoding_flags.decoding(args))
