"""Time the product and its peers in one run, on real dialogues. Each contender has a process of its own."""

import argparse
import platform
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

SECTIONS = (
    *("agreement", "gate", "findings", "calibration", "scoring", "live", "commands", "report", "reading"),
    *("training", "race", "decoding", "quantised", "memory", "rounding", "bf16", "chat", "repeats", "reddit"),
)


def parse_arguments(words: Sequence[str] | None = None) -> argparse.Namespace:
    """The flags, with the device and its limits."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data_dir", type=Path, help="the folder that docs/training.md describes")
    parser.add_argument("--only", nargs="+", default=SECTIONS, choices=SECTIONS)
    parser.add_argument("--model", default="openai-community/gpt2", help="any GPT-2")
    parser.add_argument("--checkpoint", help="a trained DialoFlow model, for rounding, bf16, repeats and commands")
    parser.add_argument("--peer", help="the dialoflow executable of another release, for the commands section")
    parser.add_argument("--dtype", default="auto", choices=["auto", "float32", "bfloat16"], help="for both sides")
    parser.add_argument("--steps", type=int, default=4, help="timed training steps")
    parser.add_argument("--batch", type=int, default=16, help="dialogues of a training step")
    parser.add_argument("--dropout", type=float, default=0.0)
    parser.add_argument("--turns", type=int, default=5, help="of each history that is replied to")
    parser.add_argument("--modes", nargs="+", choices=["greedy", "sampling", "beam 5", "beam 10"], help="default: all")
    parser.add_argument("--inputs", type=int, default=10, help="histories that the commands score and reply to")
    parser.add_argument("--repeats", type=int, default=2, help="of each decoding row; the fastest counts")
    parser.add_argument("--scored", type=int, default=44, help="DSTC9 dialogues")
    parser.add_argument("--comments", type=int, default=5_000_000, help="in the generated Reddit dump")
    parser.add_argument("--offline", action="store_true", help="leave out the rows that need another model")
    args = parser.parse_args(words)

    from benchmarks.measure import machine_limits
    from dialoflow.runtime.hardware import best_device, resolve_dtype

    args.device = best_device()
    args.dtype = resolve_dtype(args.dtype, args.device)
    args.flops, args.bandwidth = machine_limits(args.device, args.dtype)
    return args


def main() -> None:
    args = parse_arguments()

    import torch

    from dialoflow.runtime.tables import text_table

    print(f"{args.model}, {args.dtype}, {args.device} ({platform.machine()}, {torch.get_num_threads()} threads)")
    print(f"Limits: {args.flops / 1e9:.0f} GFLOP/s in matrix products, {args.bandwidth / 1e9:.0f} GB/s from memory")
    for section in args.only:
        print(f"\n{text_table(import_module(f'benchmarks.{section}').run(args))}", flush=True)


if __name__ == "__main__":
    main()
