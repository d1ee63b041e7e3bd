"""The paper's baselines on any causal language model: utterance perplexity, and FED's follow-up likelihood."""

import json
import math
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from dialoflow.data.records import turns_of
from dialoflow.data.results import Result
from dialoflow.data.turns import content_digest, reply_indices
from dialoflow.models.inputs import CUT_TOKENS, dialogpt_ids, encode_ends, pad_inputs
from dialoflow.runtime.hardware import best_device, resolve_dtype
from dialoflow.runtime.precision import narrow_head, narrow_products
from dialoflow.scoring.protocols import NO_REPLY, greeting_length
from dialoflow.scoring.signature import BASELINE_RULES, model_identity, signature
from dialoflow.scoring.validation import refuse_assumed_roles
from tokenization_dialoflow import MARKERS_PER_UTTERANCE, DialoFlowTokenizer

_LONGEST_WINDOW = 1024
# Settings that say how a model was trained or saved, and not what it computes.
_IDLE_SETTINGS = re.compile(
    r".*(drop|dropout|_weight|_version|name_or_path)|(summary|ranking|task)_.*|architectures|auto_map|dtype|use_cache"
    r"|initializer_range|flow_checks|fresh_heads"
)


def read_follow_ups(path: str | None) -> dict[str, list[str]]:
    source = Path(path) if path else files("dialoflow.scoring") / "follow_ups.json"
    try:
        found = json.loads(source.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{source}: not valid JSON: {error}") from error
    for kind in ("positive", "negative"):
        texts = found.get(kind) if isinstance(found, dict) else None
        if (
            not texts
            or not isinstance(texts, list)
            or not all(isinstance(text, str) and text.strip() for text in texts)
        ):
            raise ValueError(f"{source}: {kind!r} must be a list of utterances, with at least one.")
    return {kind: found[kind] for kind in ("positive", "negative")}


class LanguageModelScorer:
    """Scores dialogues by `perplexity` (lower is better) or `fed` (higher is better).

    A DialoFlow model reads its own format. Any other reads DialoGPT's: each utterance, then the end token.
    """

    def __init__(
        self,
        path: str,
        metric: str,
        dtype: str = "auto",
        device: str | torch.device | None = None,
        follow_ups: str | None = None,
    ) -> None:
        if metric not in ("perplexity", "fed"):
            raise ValueError(f"Unknown baseline {metric!r}. Choose perplexity or fed.")
        self.metric, self.follow_ups = metric, read_follow_ups(follow_ups)
        self.tokenizer = AutoTokenizer.from_pretrained(path, trust_remote_code=False)
        self.model = AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32, trust_remote_code=False)
        self.model.to(device or best_device())
        self.dtype = resolve_dtype(dtype, self.model.device)
        self.window = min(getattr(self.model.config, "max_position_embeddings", _LONGEST_WINDOW), _LONGEST_WINDOW)
        self._has_markers = isinstance(self.tokenizer, DialoFlowTokenizer)
        self._end = self.tokenizer.sep_token_id if self.tokenizer.eos_token_id is None else self.tokenizer.eos_token_id
        if self._end is None:
            raise ValueError(f"The tokenizer of {path} has no end token to put between utterances.")
        self.left_out: Counter[str] = Counter()
        changed = self.model.config.to_diff_dict().items()
        settings = {name: value for name, value in changed if not _IDLE_SETTINGS.fullmatch(name)}
        identity = model_identity(self.model.state_dict().items(), settings | {"end": self._end}, self.tokenizer)
        parts = {"model": identity, "metric": metric, "rules": BASELINE_RULES}
        if metric == "fed":
            parts["follow_ups"] = f"{zlib.crc32(json.dumps(self.follow_ups).encode()):08x}"
        self.signature = signature(self.dtype, **parts)
        narrow_products(self.model, self.dtype)
        narrow_head(self.model, self.dtype)

    @torch.no_grad()
    def score(self, dialogues: Sequence[Any]) -> list[Result]:
        refuse_assumed_roles(dialogues)
        results = []
        for number, turns in enumerate(turns_of(dialogues, self.left_out)):
            result = Result(id=number, content=content_digest(turns), reason=None, signature=self.signature)
            turns = turns[greeting_length(turns) :]
            if replies := reply_indices(turns):
                value = self._value([turn["content"] for turn in turns[: replies[-1] + 1]], replies)
            else:
                value, result["reason"] = None, NO_REPLY
            if self.metric == "perplexity":
                result["perplexity"] = value
            else:
                result["fed"] = value
            results.append(result)
        return results

    def _value(self, texts: list[str], replies: list[int]) -> float:
        utterances = self._encode(texts)
        if self.metric == "perplexity":
            return self._perplexity(utterances, replies)
        # FED looks at the last turn alone, and a model may not mind silence.
        silent = sum(not texts[turn] for turn in replies) / len(replies)
        return (1 - silent) * self._fed(utterances) - silent * math.log(self.model.config.vocab_size)

    def _encode(self, texts: list[str]) -> list[list[int]]:
        if self._has_markers:
            encoded = self.tokenizer.encode_texts(texts, self.left_out)
        else:
            encode = partial(self.tokenizer, add_special_tokens=False, split_special_tokens=True, verbose=False)
            encoded = encode_ends(lambda parts: encode(parts).input_ids, texts, self.window, self.left_out)
        longest = self.window // 2 - MARKERS_PER_UTTERANCE
        self.left_out[CUT_TOKENS] += sum(max(len(text) - longest, 0) for text in encoded)
        return [text[:longest] for text in encoded]

    def _join(self, utterances: Sequence[list[int]]) -> tuple[list[int], list[range]]:
        """The ids, and where each utterance's text and end token stand in them."""
        if self._has_markers:
            ids, step = self.tokenizer.join(utterances), MARKERS_PER_UTTERANCE
        else:
            ids, step = dialogpt_ids(utterances, self._end), 1
        spans, start = [], 1
        for text in utterances:
            spans.append(range(start, start + len(text) + 1))
            start += len(text) + step
        return ids, spans

    def _forward(self, **inputs: Any) -> Any:
        device = self.model.device
        inputs = {name: value.to(device) if isinstance(value, Tensor) else value for name, value in inputs.items()}
        with torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.model(**inputs)

    @staticmethod
    def _losses(logits: Tensor, targets: Sequence[int]) -> Tensor:
        return torch.nn.functional.cross_entropy(
            logits.float(), logits.new_tensor(targets, dtype=torch.long), reduction="none"
        )

    def _perplexity(self, utterances: list[list[int]], bot_turns: list[int]) -> float:
        # An empty reply counts as a blind guess, however well the model predicts a lone end token.
        perplexities = [float(self.model.config.vocab_size) for turn in bot_turns if not utterances[turn]]
        for start, first_new, end in DialoFlowTokenizer.windows(utterances, self.window, self.window // 4):
            ids, spans = self._join(utterances[start:end])
            scored = [spans[turn - start] for turn in bot_turns if first_new <= turn < end and utterances[turn]]
            if places := [place for span in scored for place in span]:
                before = torch.tensor(places) - 1
                logits = self._forward(input_ids=torch.tensor([ids]), logits_to_keep=before, use_cache=False).logits[0]
                if len(logits) != len(before):  # Not every model takes that argument.
                    logits = logits[before]
                losses = self._losses(logits, [ids[place] for place in places]).cpu()
                perplexities += [math.exp(part.mean()) for part in losses.split([len(span) for span in scored])]
        return fmean(perplexities)

    def _fed(self, utterances: list[list[int]]) -> float:
        """The negative follow-ups' mean loss, as the answer to the bot's last turn, less that of the positive."""
        follow_ups = self._encode(self.follow_ups["positive"] + self.follow_ups["negative"])
        start = DialoFlowTokenizer.latest(utterances, self.window - max(map(len, follow_ups)) - MARKERS_PER_UTTERANCE)
        self.left_out["old turns beyond the window"] += start
        joined = [self._join([*utterances[start:], text]) for text in follow_ups]
        shared = joined[0][1][-1].start - 1
        # The history is encoded once; the follow-ups go on from copies of its cache.
        cache = self._forward(input_ids=torch.tensor([joined[0][0][:shared]]), use_cache=True, logits_to_keep=1).cache
        cache.batch_repeat_interleave(len(joined))
        tails = [ids[shared : spans[-1].stop] for ids, spans in joined]
        inputs = pad_inputs([tail[:-1] for tail in tails], self._end)
        mask = torch.nn.functional.pad(inputs["attention_mask"], (shared, 0), value=1)
        logits = self._forward(input_ids=inputs["input_ids"], attention_mask=mask, cache=cache, use_cache=True).logits
        means = [
            float(self._losses(row[: len(tail) - 1], tail[1:]).mean()) for row, tail in zip(logits, tails, strict=True)
        ]
        positives = len(self.follow_ups["positive"])
        return fmean(means[positives:]) - fmean(means[:positives])
