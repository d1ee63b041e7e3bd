"""The flat baseline: a stock GPT-2 in DialoGPT's format, trained on the batches that DialoFlow gets."""

import json
import math
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoTokenizer, GPT2LMHeadModel, set_seed
from transformers.trainer_utils import IntervalStrategy

from configuration_dialoflow import IGNORED
from dialoflow.data.options import report_left_out
from dialoflow.data.records import utterances_of
from dialoflow.models.inputs import cut_utterances, dialogpt_ids, pad_rows
from dialoflow.models.registration import DialoFlowForConversation
from dialoflow.runtime.chunks import chunks
from dialoflow.runtime.files import write_whole
from dialoflow.runtime.hardware import best_device, keep_freed_memory, resolve_dtype
from dialoflow.runtime.precision import narrow_for_replies
from dialoflow.training.arguments import data_seed
from dialoflow.training.checkpoints import last_whole_checkpoint
from dialoflow.training.corpus import load_corpus
from dialoflow.training.recipe import parse_settings
from dialoflow.training.resumable import ResumableTrainer
from dialoflow.training.run import RESULTS_FILE
from tokenization_dialoflow import DialoFlowTokenizer


class FlatTokenizer(DialoFlowTokenizer):
    """The same text ids and windows, joined without markers."""

    def join(self, utterances: Sequence[Sequence[int]], prompt: bool = False, first_turn: int = 0) -> list[int]:
        return dialogpt_ids(utterances, self.eos_token_id)


def flat_batch(tokenizer: Any, length: int, left_out: Counter[str], rows: list[dict[str, Any]]) -> dict[str, Tensor]:
    windows = []
    for whole in tokenizer.encode_dialogues(utterances_of(rows, left_out)):
        utterances = cut_utterances(whole, length, left_out)
        windows += [tokenizer.join(utterances[start:end]) for start, _, end in tokenizer.windows(utterances, length)]
    # Dialogues share rows, so that padding costs little. Positions that start again keep them apart.
    rows_of_windows: list[list[list[int]]] = []
    longest = max(map(len, windows))
    for window in sorted(windows, key=len, reverse=True):
        row = next((row for row in rows_of_windows if sum(map(len, row)) + len(window) <= longest), None)
        if row is None:
            rows_of_windows.append(row := [])
        row.append(window)
    ids = pad_rows([[token for window in row for token in window] for row in rows_of_windows], tokenizer.pad_token_id)
    positions = pad_rows([[place for window in row for place in range(len(window))] for row in rows_of_windows], 0)
    return {"input_ids": ids, "position_ids": positions, "labels": ids.masked_fill(positions == 0, IGNORED)}


class _CentredHead(nn.Linear):
    """The same softmax from logits near 0. In bf16, GPT-2's own would be rounded more coarsely than DialoFlow's."""

    def forward(self, states: Tensor) -> Tensor:
        return nn.functional.linear(states, self.weight - self.weight.detach().mean(0))


def load_trainable_flat(name: str, **config: Any) -> Any:
    # With a cache, GPT-2 would let the dialogues of one row see each other.
    model = GPT2LMHeadModel.from_pretrained(name, dtype=torch.float32, use_cache=False, **config)
    model.lm_head.__class__ = _CentredHead
    return model


def train_flat(words: Sequence[str]) -> None:
    """Train as `run_training` would with these settings, and write the same file of results."""
    settings, data, args = parse_settings(words)
    corpus = load_corpus(data, data_seed(args))
    if not isinstance(corpus.train, list) or corpus.validation is None:
        raise ValueError("The experiments need training data that is not streamed, and validation data.")
    keep_freed_memory()
    set_seed(args.seed)
    name = settings.model_name_or_path
    dropout = {key: value for key, value in settings.config_changes().items() if key.endswith("pdrop")}
    model = load_trainable_flat(name, **dropout)
    tokenizer, left_out = FlatTokenizer.from_gpt2(name), Counter[str]()
    collate = partial(flat_batch, tokenizer, args.max_length or model.config.n_positions, left_out)
    args.eval_strategy, args.load_best_model_at_end, args.eval_on_start = IntervalStrategy.NO, False, False
    trainer = ResumableTrainer(model, args, collate, corpus.train)
    resume = last_whole_checkpoint(args.output_dir)
    with redirect_stdout(sys.stderr):
        metrics = trainer.train(str(resume) if resume else None).metrics

    total = count = 0.0
    for batch in map(collate, chunks(corpus.validation, args.train_batch_size)):
        with torch.no_grad():
            loss = model.eval()(**{key: value.to(model.device) for key, value in batch.items()}).loss
        targets = int((batch["labels"] != IGNORED).sum())
        total, count = total + float(loss) * targets, count + targets
    report_left_out(left_out, "Left out of training")
    model.config.use_cache, model.generation_config = True, tokenizer.reply_defaults()
    model.save_pretrained(args.output_dir)
    AutoTokenizer.from_pretrained(name).save_pretrained(args.output_dir)
    metrics |= {"eval_generation_loss": total / count, "eval_perplexity": math.exp(total / count)}
    write_whole(Path(args.output_dir, RESULTS_FILE), json.dumps(metrics, indent=2))


class _FlatReplier(DialoFlowForConversation):
    """An untrained `from_gpt2` model predicts what its GPT-2 does, and decodes faster."""

    def _checked_prompts(self, prompts: Any, attention_mask: Tensor | None) -> Tensor:
        return prompts  # They have no markers.


def load_flat(path: str) -> tuple[Any, DialoFlowTokenizer]:
    device = best_device()
    model: Any = _FlatReplier.from_gpt2(path, objective="flat")
    return narrow_for_replies(model, resolve_dtype("auto", device)).to(device), FlatTokenizer.from_gpt2(path)
