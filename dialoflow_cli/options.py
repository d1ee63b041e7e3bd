"""Flags that several commands share."""

import argparse
import json
import os
import re
from typing import Any

from dialoflow_cli.reading_flags import add_input, read_options


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def add_model(parser: argparse.ArgumentParser, optional: bool = False, quantised: bool = False) -> None:
    parser.add_argument("model", nargs="?" if optional else None, help="a checkpoint's folder or Hub name")
    add_hardware(parser, quantised)


def add_model_and_input(parser: argparse.ArgumentParser, quantised: bool = False) -> None:
    """`[MODEL] INPUT...`, which `take_model` tells apart."""
    parser.usage = f"{parser.prog} [MODEL] INPUT... [flags]"
    add_input(parser)
    add_hardware(parser, quantised)


def take_model(args: argparse.Namespace) -> str | None:
    """Move a model's name from the front of `args.input` to `args.model`. None stands for the shipped model."""
    if not hasattr(args, "model"):
        args.model = args.input.pop(0) if len(args.input) > 1 and _names_a_model(args.input[0]) else None
    return args.model


def _names_a_model(name: str) -> bool:
    if os.path.exists(name):
        return any(os.path.isfile(os.path.join(name, file)) for file in ("config.json", "adapter_config.json"))
    is_file_name = re.search(r"\.([a-z]{2,7}|bz2)$", name)
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name)) and not is_file_name


def add_hardware(parser: argparse.ArgumentParser, quantised: bool = False) -> None:
    dtypes = ["auto", "float32", "bfloat16", "float16", *["int8", "int4"] * quantised]
    parser.add_argument("--dtype", default="auto", choices=dtypes)
    parser.add_argument("--device", help="default: the best one there is")


def add_scoring(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-unvalidated", action="store_true", help="use a model that has not passed the swap test"
    )
    parser.add_argument("--backbone", metavar="DIR", help="a copy of the scorer's backbone, in place of the Hub's")
    parser.add_argument("--system-column", default="system", help="names each dialogue's system; else its file does")


def add_destination(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("destination", help="a new folder")
    parser.add_argument("--push-to-hub", metavar="ACCOUNT/NAME", help="also publish it")
    parser.add_argument("--private", action="store_true", help="create that repository as private")


def announce_destination(args: argparse.Namespace) -> None:
    """Print the folder that was written and, once it is published, its repository."""
    from dialoflow.hub.convert import publish

    print(args.destination)
    if args.push_to_hub:
        print(publish(args.destination, args.push_to_hub, args.private))


def add_rating(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rating-column", help="such as `rating` or `annotations.Overall`; higher is better")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")


def print_summary(args: argparse.Namespace, summary: Any, text: str, file: Any = None) -> None:
    print(json.dumps(summary, indent=2, allow_nan=False) if args.json else text, file=file)


def add_metric(parser: argparse.ArgumentParser) -> None:
    add_scoring(parser)
    parser.add_argument("--metric", default="flow_score", choices=["flow_score", "perplexity", "fed"])
    parser.add_argument("--protocol", default="default", choices=["default", "authors"])
    parser.add_argument("--calibration", help="a file of `dialoflow calibrate`; adds a supervised predicted rating")
    parser.add_argument("--follow-ups", help='for fed: a JSON file {"positive": [...], "negative": [...]}')
    parser.add_argument("--batch-tokens", type=positive, help="tokens a batch")


def log_scorer(args: argparse.Namespace, model: str | None) -> Any:
    from dataclasses import fields

    from dialoflow.scoring.findings.language import load_ahead

    load_ahead()
    from dialoflow.scoring.logs import LogScorer

    given = {item.name: getattr(args, item.name) for item in fields(LogScorer) if hasattr(args, item.name)}
    given.update(model=model, options=read_options(args))
    return LogScorer(**given)
