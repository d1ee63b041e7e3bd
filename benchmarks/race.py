"""The time until a validation perplexity: `recipes/quick.yaml`, against the stock Trainer on flat GPT-2.

Each side has the same dialogues, batch size and validation targets, and a schedule that ends near that perplexity.
"""

from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from transformers import Trainer, set_seed

from benchmarks.measure import Table, apart, seconds
from benchmarks.training import stock_trainer
from dialoflow.training.architectures import build_trainer
from dialoflow.training.corpus import Corpus, load_corpus
from dialoflow.training.flat import FlatCollator, FlatTokenizer
from dialoflow.training.run import Run

RECIPE = Path(__file__).parent.parent / "recipes/quick.yaml"
PERPLEXITY = 18.4
STOCK = "stock Trainer, flat"
# Flags on top of the recipe. docs/performance.md says how they were chosen.
CONTENDERS = {
    STOCK: ["--max_steps=490", "--learning_rate=1.25e-4"],
    "ours, for the perplexity": ["--max_steps=370", "--ranking_weight=0"],
    "ours, the whole recipe": [],
}
_SHARED_WITH_STOCK = (
    *("max_steps", "per_device_train_batch_size", "learning_rate", "warmup_steps", "adam_beta2", "weight_decay"),
    "logging_steps",
)


def _stock(run: Run, corpus: Corpus) -> Trainer:
    name = run.model.model_name_or_path
    collator = FlatCollator(FlatTokenizer.from_gpt2(name))
    assert isinstance(corpus.train, list)
    rows = [collator.tokenizer.join(window.utterances) for found in collator.windows(corpus.train) for window in found]
    settings = {key: getattr(run.args, key) for key in _SHARED_WITH_STOCK}
    return stock_trainer(name, 0.0, rows, run.args, train_sampling_strategy="group_by_length", **settings)


def _train(args: Namespace, name: str) -> tuple[int, float, dict[str, float]]:
    """The steps, their seconds, and the metrics. Loading and evaluation are not timed."""
    with TemporaryDirectory() as folder:
        words = [str(RECIPE), f"--data_dir={args.data_dir}", f"--output_dir={folder}", "--disable_tqdm=true"]
        run = Run.from_words(
            [*words, f"--bf16={args.dtype == torch.bfloat16}", "--save_strategy=no", *CONTENDERS[name]]
        )
        corpus = load_corpus(run.data, run.args.seed)
        set_seed(run.args.seed)
        data = {"train_dataset": corpus.train, "eval_dataset": corpus.validation}
        trainer = _stock(run, corpus) if name == STOCK else build_trainer("dialoflow", run.model, run.args, **data)
        time, steps = seconds(trainer.train), trainer.state.global_step
        if name == STOCK:  # Its own evaluation is a mean of the batches' means.
            weights = trainer.model.state_dict()
            trainer = build_trainer("dialogpt", run.model, run.args, **data)
            trainer.model.load_state_dict(weights)
        return steps, time, trainer.evaluate()


def run(args: Namespace) -> Table:
    results = {name: apart(_train, args, name)[0] for name in CONTENDERS}
    table = [[f"race to perplexity {PERPLEXITY}", "steps", "seconds", "sooner", "perplexity", "swap test"]]
    for name, (steps, time, metrics) in results.items():
        sooner = f"{results[STOCK][1] / time:.2f}x"
        swap = f"{metrics['eval_swap_rate']:.3f}" if "eval_swap_rate" in metrics else ""
        table.append([name, str(steps), f"{time:.0f}", sooner, f"{metrics['eval_perplexity']:.2f}", swap])
    return table
