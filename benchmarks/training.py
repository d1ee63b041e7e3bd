"""Training, against the stock Trainer on flat GPT-2 with batches grouped by length."""

import random
from argparse import Namespace
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

from benchmarks.measure import Table, apart, dailydialog, dialoflow_model, now, weight_counts
from dialoflow import DialoFlowTokenizer, DialoFlowTrainer, DialoFlowTrainingArguments
from dialoflow.models.inputs import dialogpt_ids, pad_inputs, pad_rows

_GROUPED_BATCHES = 50  # `LengthGroupedSampler` sorts this many batches at a time.


class _Clock(TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.ends.append(now())


def _flat_batch(rows: list[dict[str, list[int]]]) -> dict[str, torch.Tensor]:
    ids = [row["input_ids"] for row in rows]
    return pad_inputs(ids, 0) | {"labels": pad_rows(ids, -100)}


def _dropouts(rate: float) -> dict[str, float]:
    return dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), rate)


def stock_trainer(
    name: str, dropout: float, rows: list[list[int]], like: TrainingArguments, **settings: Any
) -> Trainer:
    """The peer, with the device and precision of `like`."""
    shared = {key: getattr(like, key) for key in ("output_dir", "bf16", "use_cpu", "save_strategy", "disable_tqdm")}
    model = GPT2LMHeadModel.from_pretrained(name, **_dropouts(dropout))
    return Trainer(model, TrainingArguments(**shared | settings), _flat_batch, [{"input_ids": ids} for ids in rows])


def _train(args: Namespace, objective: str | None, rows: list[Any]) -> float:
    """The seconds of all steps but the first."""
    with TemporaryDirectory() as folder:
        order = {"per_device_train_batch_size": args.batch, "train_sampling_strategy": "sequential"}
        order |= {"num_train_epochs": 1}
        hardware = {"bf16": args.dtype == torch.bfloat16, "use_cpu": args.device.type == "cpu"}
        ours = DialoFlowTrainingArguments(folder, save_strategy="no", disable_tqdm=True, **order, **hardware)
        if objective is None:
            trainer = stock_trainer(args.model, args.dropout, rows, ours, **order)
        else:
            model, tokenizer = dialoflow_model(args, objective=objective, **_dropouts(args.dropout))
            trainer = DialoFlowTrainer(model, ours, train_dataset=rows, processing_class=tokenizer)
        trainer.add_callback(clock := _Clock())
        trainer.train()
    return clock.ends[-1] - clock.ends[0]


def run(args: Namespace) -> Table:
    tokenizer, generator = DialoFlowTokenizer.from_gpt2(args.model), random.Random(0)
    dialogues = generator.sample(dailydialog(args), args.batch * _GROUPED_BATCHES)
    pairs = sorted(
        zip(tokenizer.encode_dialogues(dialogues), dialogues, strict=True), key=lambda p: sum(map(len, p[0]))
    )
    # Evenly spaced batches of one sorted group have the padding of a whole grouped epoch. The shortest warms up.
    starts = [int((step + 0.5) * _GROUPED_BATCHES / args.steps) * args.batch for step in range(args.steps)]
    warm, timed = pairs[: args.batch], [pair for start in starts for pair in pairs[start : start + args.batch]]
    tokens = sum(len(text) for encoded, _ in timed for text in encoded)
    grouped = [dialogpt_ids(encoded, tokenizer.eos_token_id)[:1024] for encoded, _ in warm + timed]
    shuffled = [{"messages": messages} for _, messages in warm + generator.sample(timed, len(timed))]

    limit = args.flops / (6 * sum(weight_counts(args)))
    peer_seconds, peer_memory = apart(_train, args, None, grouped)
    results = {"stock Trainer, flat": (peer_seconds, peer_memory)}
    results |= {f"DialoFlow, {name}": apart(_train, args, name, shuffled) for name in ("paper", "contrastive")}
    return [["training", "text tokens/s", "ratio", "of the limit", "peak GB", "of the peer's"]] + [
        [
            *(name, f"{tokens / time:.0f}", f"{peer_seconds / time:.2f}x", f"{tokens / time / limit:.0%}"),
            *(f"{memory:.1f}", f"{memory / peer_memory:.0%}"),
        ]
        for name, (time, memory) in results.items()
    ]
