"""Replies in int8 and int4, against CTranslate2 and llama.cpp on flat GPT-2."""

from argparse import Namespace
from functools import partial

from benchmarks import contenders
from benchmarks.decoding import measured_histories, race, rows_of
from benchmarks.measure import Table


def _ours(args: Namespace, dtype: str) -> dict[str, contenders.Replier]:
    found = contenders.ours(args, dtype)
    return {dtype: found["ours"], f"{dtype}, guarded": found["guarded"]}


def run(args: Namespace) -> Table:
    if args.device.type != "cpu":
        return [["int8 and int4 are for a CPU"]]
    # CTranslate2 reads a batch's prompts at once only up to the shortest, so all get prompts of one length.
    histories, lengths = zip(*measured_histories(args, even=True), strict=True)
    peers = contenders.installed_engines(args)
    with contenders.saved_models(args):
        builds = [partial(_ours, args, "int8"), partial(_ours, args, "int4")]
        builds += [partial(contenders.engine, args, name) for name in peers]
        results = race(args, builds, list(histories))
    table: Table = [[f"ms a reply to {lengths[0]} text tokens (over our best)", *results[0]]]
    for (mode, size), times in zip(rows_of(args), results, strict=True):
        best = min(times["int8"], times["int4"])
        cells = (f"{time:.0f}" + f" ({time / best:.2f}x)" * (name in peers) for name, time in times.items())
        table.append([f"{mode}, batch {size}", *cells])
    return table
