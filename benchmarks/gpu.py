"""Time training, replies and scoring beside their peers, from random weights: no download, no data folder."""

import argparse
import sys
import time
import traceback
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers

from benchmarks import made_up
from benchmarks.__main__ import parse_arguments
from benchmarks.measure import one_process
from dialoflow.runtime.hardware import without_cudnn_attention
from dialoflow.runtime.tables import text_table

# Each is a section of `python -m benchmarks`, and its flags.
PARTS = {
    "training": ["training --batch 16 --steps 24", "training --batch 128 --steps 12"],
    "decoding": ["decoding"],
    "scoring": ["scoring --scored 256"],
}
TINY_PARTS = {
    "training": ["training --batch 2 --steps 1"],
    "decoding": ["decoding --modes greedy --repeats 1"],
    "scoring": ["scoring --scored 2"],
}
TINY_SHAPE = {"vocab_size": 500, "n_embd": 16, "n_layer": 1, "n_head": 2}


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(PARTS), choices=list(PARTS))
    parser.add_argument("--tiny", action="store_true", help="check that it runs, on a CPU too; the times mean nothing")
    options = parser.parse_args(words)
    if not options.tiny and not torch.cuda.is_available():
        parser.error("torch finds no GPU. --tiny checks the benchmarks without one.")
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    print(f"{device}, torch {torch.__version__}, transformers {transformers.__version__}")

    failed = False
    # The peers are spared cuDNN's planning too.
    with TemporaryDirectory() as folder, one_process(), without_cudnn_attention():
        model, data = Path(folder, "gpt2"), Path(folder, "data")
        transformers.set_seed(0)
        vocabulary = made_up.save_gpt2(model, **TINY_SHAPE if options.tiny else {})
        made_up.save_data(data, vocabulary, *(200, 2) if options.tiny else (8000, 256))
        for part in (part for name in options.only for part in (TINY_PARTS if options.tiny else PARTS)[name]):
            started = time.perf_counter()
            try:
                args = parse_arguments([str(data), "--model", str(model), "--offline", "--only", *part.split()])
                table = text_table(import_module(f"benchmarks.{args.only[0]}").run(args))
                print(f"\n{part} ({args.dtype}, {time.perf_counter() - started:.0f} s)\n{table}", flush=True)
            except Exception:
                failed = True
                print(f"\n{part} failed:\n{traceback.format_exc()}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
