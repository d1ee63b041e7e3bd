"""Replies to the dialogues of files: `dialoflow generate`."""

import json
import logging
import zlib
from collections.abc import Collection, Iterable
from typing import Any

import torch
from transformers import PreTrainedModel

from dialoflow.data.files import Source
from dialoflow.data.loading import read_dialogues, reply_contexts
from dialoflow.data.options import ReadOptions, report_left_out
from dialoflow.data.turns import content_digest
from dialoflow.decoding.quantised import QUANTISERS, precision_of
from dialoflow.models.loading import load_for_replies, weights_digest
from dialoflow.replies.batched import generate_replies
from dialoflow.runtime.processes import processes
from dialoflow.runtime.resumable_output import Row, stream_results
from tokenization_dialoflow import DialoFlowTokenizer

logger = logging.getLogger("dialoflow")

CHUNK_DIALOGUES = 512

# The paper gives the beams. The Reddit lengths and bonus are from the authors' script; for DailyDialog they give none,
# and these were chosen on validation data.
_PAPER = {"do_sample": False, "allow_repeats": True}
_REDDIT = _PAPER | {"min_new_tokens": 11, "max_new_tokens": 40}
PRESETS: dict[str, dict[str, Any]] = {
    "dailydialog": _PAPER | {"num_beams": 5, "max_new_tokens": 40, "no_repeat_ngram_size": 3},
    "reddit": _REDDIT | {"num_beams": 10, "length_penalty": 0.0, "token_bonus": 0.1},
    "reddit-base": _REDDIT,
}


def write_replies(
    model_name: str | None,
    source: Source,
    options: ReadOptions,
    generation: dict[str, Any],
    *,
    output: str | None,
    overwrite: bool,
    preset: str | None,
    batch_size: int | None,
    seed: int | None,
    dtype: str,
    device: str | None,
) -> None:
    implied = ["allow_repeats"] if preset else []  # Files that were begun before it was a setting go on.
    generation = PRESETS.get(preset or "", {}) | generation
    place = device or (None if dtype in QUANTISERS else processes().device)
    model, tokenizer = load_for_replies(model_name, dtype, place)
    rows = reply_contexts(read_dialogues(source, options))
    reply_to_rows(model, tokenizer, rows, generation, output, overwrite, batch_size, seed, implied)
    report_left_out(options.left_out)


def reply_to_rows(
    model: PreTrainedModel,
    tokenizer: DialoFlowTokenizer,
    rows: Iterable[Row],
    generation: dict[str, Any],
    output: str | None,
    overwrite: bool = False,
    batch_size: int | None = None,
    seed: int | None = None,
    implied: Collection[str] = (),
) -> None:
    """Write a line for each row. `implied` names settings that follow from the others, and so tell no runs apart."""

    def answer(rows: list[Row]) -> list[Row]:
        if seed is not None:  # By chunk, so that the number of processes changes nothing.
            torch.manual_seed(zlib.crc32(f"{seed}/{rows[0]['id']}".encode()))
        replies = generate_replies(model, tokenizer, rows, batch_size, **generation)
        return [
            {"id": row["id"], "content": content_digest(row["messages"]), "reply": reply, "cut": reply.cut}
            for row, reply in zip(rows, replies, strict=True)
        ]

    named = {name: value for name, value in generation.items() if name not in implied}
    settings = json.dumps([weights_digest(model), precision_of(model), named, seed], sort_keys=True)
    results = stream_results(rows, answer, settings, output, overwrite, CHUNK_DIALOGUES)
    if (cut := sum(result.get("cut", False) for _, result in results)) and processes().is_main_process:
        logger.warning(f"Replies cut at the length limit: {cut:,}. Their lines have `cut`; raise --max-new-tokens.")
