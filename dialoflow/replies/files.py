"""Replies to the dialogues of files: `dialoflow generate`."""

import json
import zlib
from collections import deque
from collections.abc import Iterable
from typing import Any

from transformers import PreTrainedModel, set_seed

from dialoflow.data.files import Source
from dialoflow.data.loading import read_dialogues, reply_contexts
from dialoflow.data.options import ReadOptions, report_left_out
from dialoflow.data.turns import content_digest
from dialoflow.decoding.kernels import engines
from dialoflow.models.loading import load_for_replies, weights_digest
from dialoflow.replies.batched import generate_replies
from dialoflow.runtime.processes import processes
from dialoflow.runtime.resumable_output import Row, stream_results
from tokenization_dialoflow import DialoFlowTokenizer

CHUNK_DIALOGUES = 512

# The paper gives the beams. The Reddit lengths and bonus are from the authors' script; for DailyDialog they give none,
# and these were chosen on validation data.
_REDDIT = {"do_sample": False, "min_new_tokens": 11, "max_new_tokens": 40}
PRESETS: dict[str, dict[str, Any]] = {
    "dailydialog": {"do_sample": False, "num_beams": 5, "max_new_tokens": 40, "no_repeat_ngram_size": 3},
    "reddit": _REDDIT | {"num_beams": 10, "length_penalty": 0.0, "token_bonus": 0.1},
    "reddit-base": _REDDIT,
}


def write_replies(
    model_name: str,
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
    generation = PRESETS.get(preset or "", {}) | generation
    model, tokenizer = load_for_replies(model_name, dtype, device or (None if dtype == "int8" else processes().device))
    rows = reply_contexts(read_dialogues(source, options))
    reply_to_rows(model, tokenizer, rows, generation, output, overwrite, batch_size, seed)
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
) -> None:
    def answer(rows: list[Row]) -> list[Row]:
        if seed is not None:  # By chunk, so that the number of processes changes nothing.
            set_seed(zlib.crc32(f"{seed}/{rows[0]['id']}".encode()))
        replies = generate_replies(model, tokenizer, rows, batch_size, **generation)
        return [
            {"id": row["id"], "content": content_digest(row["messages"]), "reply": reply}
            for row, reply in zip(rows, replies, strict=True)
        ]

    precision = "int8" if model in engines else str(model.dtype)
    settings = json.dumps([weights_digest(model), precision, generation, seed], sort_keys=True)
    deque(stream_results(rows, answer, settings, output, overwrite, CHUNK_DIALOGUES), maxlen=0)
