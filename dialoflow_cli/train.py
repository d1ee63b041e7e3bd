"""Train or fine-tune a model.

It takes a YAML recipe, the flags of Hugging Face's example scripts, or both. Run it again to resume a stopped run.
"""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "dialoflow train [RECIPE.yaml] [flags]"
    parser.add_argument("--model_name_or_path", help="GPT-2 (the default), a DialoFlow model, or a backbone for a head")
    parser.add_argument("--train_file", nargs="+", help="files, folders or globs")
    parser.add_argument("--validation_file", nargs="+", help="default: 5%% of the training data")
    parser.add_argument("--dataset_name", help="a Hub data set")
    parser.add_argument("--output_dir")
    parser.add_argument("--objective", choices=["contrastive", "paper", "flat"])
    parser.add_argument("--lora_rank", type=int, help="for a head: adapt its backbone too, which is otherwise frozen")
    parser.add_argument("--all-flags", action="store_true", help="list every flag, with those of TrainingArguments")
    parser.add_argument("--json", action="store_true", help="accepted for symmetry: the metrics are always JSON")


def run(args: argparse.Namespace) -> None:
    from dialoflow.training.run import run_training

    if (metrics := run_training([word for word in args.words if word != "--json"])) is not None:
        print(json.dumps(metrics, indent=2))
