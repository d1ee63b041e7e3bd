"""The peak memory of loading a model and replying with it. It times nothing."""

from argparse import Namespace
from functools import partial
from typing import Any

import torch

from benchmarks import contenders
from benchmarks.decoding import Build, measured_histories
from benchmarks.measure import Table, apart, peak_memory
from dialoflow.runtime.hardware import has_fast_bf16

_JOBS = [("sampling", 1), ("sampling", 8), ("beam 5", 8)]  # Each needs more than the one before.


def _peaks(build: Build, histories: list[Any]) -> list[float]:
    peaks = [peak_memory()]
    reply, *_ = build().values()
    for mode, size in _JOBS:
        reply(histories[:size], **contenders.settings(mode))
        peaks.append(peak_memory())
    return peaks


def run(args: Namespace) -> Table:
    histories = [history for history, _ in measured_histories(args)]
    table: Table = [["peak GB", "the imports", *(f"{mode}, batch {size}" for mode, size in _JOBS)]]
    with contenders.saved_models(args, engines=False):
        builds = {"stock generate, float32": partial(contenders.stock, args, torch.float32)}
        narrow = ["bfloat16"] * has_fast_bf16(args.device) + ["int8", "int4"] * (args.device.type == "cpu")
        for dtype in ("float32", *narrow):
            builds[f"ours, {dtype}"] = partial(contenders.ours, args, dtype)
        for name, build in builds.items():
            table.append([name, *(f"{peak:.2f}" for peak in apart(_peaks, build, histories)[0])])
    return table
