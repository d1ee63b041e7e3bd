"""Scoring DSTC9 dialogues, against GPT-2's backbone alone in fp32, one dialogue at a time. Tokens are GPT-2's."""

import random
from argparse import Namespace
from collections import Counter
from typing import Any

import torch
from transformers import GPT2Config, GPT2Model

from benchmarks.measure import Table, apart, dialoflow_model, seconds, weight_counts
from dialoflow import DialoFlowTokenizer, FlowScorer
from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions
from dialoflow.runtime.precision import narrow_products
from dialoflow.scoring.conversation_model import cover


def _ours(args: Namespace, dialogues: list[Any]) -> float:
    scorer = FlowScorer(*dialoflow_model(args), dtype=args.dtype, allow_unvalidated=True)
    narrow_products(scorer.model, scorer.dtype)
    scorer.score([dialogues[0][:2]])
    return seconds(lambda: scorer.score(dialogues))


def _default(args: Namespace, dialogues: list[Any]) -> float:
    scorer = FlowScorer.from_pretrained(dtype=args.dtype)
    scorer.score([dialogues[0][:2]])
    return seconds(lambda: scorer.score(dialogues))


@torch.no_grad()
def _one_at_a_time(args: Namespace, windows: list[list[int]]) -> float:
    model = GPT2Model.from_pretrained(args.model).to(args.device)
    inputs = [torch.tensor([ids], device=args.device).clamp(max=model.config.vocab_size - 1) for ids in windows]
    model(inputs[0][:, :20])
    return seconds(lambda: [model(ids, use_cache=False) for ids in inputs])


def run(args: Namespace) -> Table:
    rows = random.Random(0).sample(list(read_dialogues(args.data_dir / "dstc9", ReadOptions())), args.scored)
    dialogues, tokenizer = [row["messages"] for row in rows], DialoFlowTokenizer.from_gpt2(args.model)
    windows = cover(
        tokenizer, tokenizer.encode_dialogues(dialogues), GPT2Config.from_pretrained(args.model).n_positions, Counter()
    )
    tokens, limit = sum(len(window.ids) for window in windows), args.flops / (2 * weight_counts(args)[0])
    peer = apart(_one_at_a_time, args, [window.ids for window in windows])
    results = {"fp32, one at a time": peer, "FlowScorer on GPT-2": apart(_ours, args, dialogues)}
    if not args.offline:
        results["the default scorer"] = apart(_default, args, dialogues)
    return [["scoring", "tokens/s", "ratio", "of GPT-2's limit", "peak GB"]] + [
        [name, f"{tokens / time:.0f}", f"{peer[0] / time:.2f}x", f"{tokens / time / limit:.0%}", f"{memory:.1f}"]
        for name, (time, memory) in results.items()
    ]
