"""The time until a validation perplexity: `recipes/cpu.yaml`, against the stock Trainer on flat GPT-2.

Each side has the same dialogues and validation targets.
"""

from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import Trainer, set_seed

from benchmarks.measure import Table, apart, seconds
from benchmarks.training import stock_trainer
from dialoflow.training.architectures import build_trainer
from dialoflow.training.corpus import Corpus, load_corpus
from dialoflow.training.flat import FlatCollator, FlatTokenizer
from dialoflow.training.run import Run

RECIPE = Path(__file__).parent.parent / "recipes/cpu.yaml"
PERPLEXITY = 18.4
# The schedule of the recipe. No other has been tried for the peer.
STOCK: dict[str, Any] = {"max_steps": 360, "learning_rate": 2e-4, "warmup_steps": 20, "adam_beta2": 0.98}


def _stock(run: Run, corpus: Corpus) -> Trainer:
    name = run.model.model_name_or_path
    collator = FlatCollator(FlatTokenizer.from_gpt2(name))
    assert isinstance(corpus.train, list)
    rows = [collator.tokenizer.join(window.utterances) for found in collator.windows(corpus.train) for window in found]
    settings = {"per_device_train_batch_size": 8, "train_sampling_strategy": "group_by_length", "weight_decay": 0.01}
    return stock_trainer(name, 0.0, rows, run.args, **settings, **STOCK)


def _train(args: Namespace, is_stock: bool) -> tuple[int, float, dict[str, float]]:
    """The steps, their seconds, and the metrics. Loading and evaluation are not timed."""
    with TemporaryDirectory() as folder:
        words = [str(RECIPE), f"--data_dir={args.data_dir}", f"--output_dir={folder}", "--disable_tqdm=true"]
        words += [f"--bf16={args.dtype == torch.bfloat16}", "--eval_on_start=false", "--save_strategy=no"]
        run = Run.from_words(words + ["--architecture=dialogpt"] * is_stock)
        corpus = load_corpus(run.data, run.args.seed)
        set_seed(run.args.seed)
        data = {"train_dataset": corpus.train, "eval_dataset": corpus.validation}
        trainer = _stock(run, corpus) if is_stock else build_trainer(run.architecture, run.model, run.args, **data)
        time, steps = seconds(trainer.train), trainer.state.global_step
        if is_stock:  # Its own evaluation is a mean of the batches' means.
            weights = trainer.model.state_dict()
            trainer = build_trainer(run.architecture, run.model, run.args, **data)
            trainer.model.load_state_dict(weights)
        return steps, time, trainer.evaluate()


def run(args: Namespace) -> Table:
    results = {"stock Trainer, flat": apart(_train, args, True)[0], "recipes/cpu.yaml": apart(_train, args, False)[0]}
    table = [[f"race to perplexity {PERPLEXITY}", "steps", "seconds", "sooner", "perplexity", "swap test"]]
    for name, (steps, time, metrics) in results.items():
        sooner = f"{results['stock Trainer, flat'][1] / time:.2f}x"
        swap = f"{metrics['eval_swap_rate']:.3f}" if "eval_swap_rate" in metrics else ""
        table.append([name, str(steps), f"{time:.0f}", sooner, f"{metrics['eval_perplexity']:.2f}", swap])
    return table
