"""Write the shipped reply model as an ordinary checkpoint, to load with transformers, fine-tune, serve or publish."""

import argparse

from dialoflow_cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_destination(parser)


def run(args: argparse.Namespace) -> None:
    from dialoflow.hub.export import export

    export(args.destination, args.push_to_hub)
    options.announce_destination(args)
