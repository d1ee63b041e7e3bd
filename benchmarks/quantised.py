"""Replies in int8, against CTranslate2 and llama.cpp on flat GPT-2."""

from argparse import Namespace
from functools import partial

from benchmarks import contenders
from benchmarks.decoding import measured_histories, race, rows_of
from benchmarks.measure import Table


def run(args: Namespace) -> Table:
    if args.device.type != "cpu":
        return [["int8 is for a CPU"]]
    # CTranslate2 reads a batch's prompts at once only up to the shortest, so all get prompts of one length.
    histories, lengths = zip(*measured_histories(args, even=True), strict=True)
    peers = contenders.installed_engines(args)
    with contenders.saved_models(args):
        builds = [partial(contenders.ours, args, "int8"), *(partial(contenders.engine, args, name) for name in peers)]
        results = race(args, builds, list(histories))
    table: Table = [[f"ms a reply to {lengths[0]} text tokens (over ours)", *results[0]]]
    for (mode, size), times in zip(rows_of(args), results, strict=True):
        cells = (f"{time:.0f}" + f" ({time / times['ours']:.2f}x)" * (name in peers) for name, time in times.items())
        table.append([f"{mode}, batch {size}", *cells])
    return table
