"""The Flow score of dialogues."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dialoflow import __version__
from dialoflow.data.options import report_left_out
from dialoflow.data.records import file_of, utterances_of
from dialoflow.models.loading import weights_digest
from dialoflow.runtime.chunks import chunks
from dialoflow.runtime.hardware import best_device, resolve_dtype
from dialoflow.runtime.precision import narrow_products
from dialoflow.scoring.protocols import AUTHORS_FIRST_SCORED, PROTOCOLS, authors_cut, authors_lines, flow_score
from dialoflow.scoring.windows import Window, by_token_budget, cover, default_token_budget, window_inputs
from modeling_dialoflow import DialoFlowForConversation
from tokenization_dialoflow import DialoFlowTokenizer

CHUNK_DIALOGUES = 256


@dataclass
class Reading:
    """A dialogue as the protocol cut it, and what the model made of each utterance."""

    texts: list[str]
    bot_turns: list[int]
    similarities: list[float]
    contexts: Tensor | None = None  # (utterances, width): the context after each
    predicted_influences: Tensor | None = None


def why_unvalidated(config: Any) -> str | None:
    checks = config.flow_checks or {}
    if checks.get("source") == "authors" or checks.get("swap_rate_low", 0) > 0.5:
        return None
    if "swap_rate" not in checks:
        command = "dialoflow train --model_name_or_path MODEL --validation_file FILE --output_dir NEW"
        return f"these weights have not been given the swap test; `{command}` saves a tested copy"
    return (
        f"it preferred the true reply in {checks['swap_rate']:.0%} of {checks['swap_pairs']:.0f} swaps (95% interval "
        f"{checks['swap_rate_low']:.1%} to {checks['swap_rate_high']:.1%}), which is not clearly above chance"
    )


def refuse_assumed_roles(dialogues: Iterable[Any]) -> None:
    for row in dialogues:
        if isinstance(row, Mapping) and row.get("roles_assumed"):
            raise ValueError(
                f"Dialogue {row.get('id')} of {file_of(row)} has the speakers {row['roles_assumed']}. "
                "Say which is the bot with --bot-role (`bot_role=` in `load_dialogues`)."
            )


class FlowScorer:
    """Scores how closely a bot's replies follow the flow that the model expects. Lower is better.

    Attributes:
        signature: Names the weights, protocol, version and dtype. Compare only scores with the same one.
        left_out: Counts of what the last call of `score` dropped or cut.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: DialoFlowTokenizer,
        protocol: str = "default",
        dtype: str | torch.dtype = "auto",
        allow_unvalidated: bool = False,
        batch_tokens: int | None = None,
    ) -> None:
        if protocol not in PROTOCOLS:
            raise ValueError(f"Unknown protocol {protocol!r}. Choose from {', '.join(PROTOCOLS)}.")
        self.unvalidated = why_unvalidated(model.config)
        if self.unvalidated and not allow_unvalidated:
            raise ValueError(
                f"The Flow score of {model.name_or_path or 'this model'} may mean nothing: {self.unvalidated}. "
                "Pass --allow-unvalidated (`allow_unvalidated=True`) to score all the same."
            )
        self.model, self.tokenizer, self.protocol = model.eval(), tokenizer, protocol
        self.dtype = torch.float32 if (protocol, dtype) == ("authors", "auto") else resolve_dtype(dtype, model.device)
        if self.dtype == torch.float32:
            self.dtype = model.dtype  # Weights that were loaded narrower stay so.
        self.batch_tokens = batch_tokens or default_token_budget(model.device)
        self.left_out: Counter[str] = Counter()
        self.weights = weights_digest(model)
        parts = {"model": self.weights, "protocol": protocol, "version": __version__}
        parts["dtype"] = str(self.dtype).removeprefix("torch.")
        self.signature = "|".join(f"{name}:{value}" for name, value in parts.items())
        self.signature += "|unvalidated" if self.unvalidated else ""

    @classmethod
    def from_pretrained(
        cls,
        path: str,
        protocol: str = "default",
        dtype: str | torch.dtype = "auto",
        allow_unvalidated: bool = False,
        device: str | torch.device | None = None,
        batch_tokens: int | None = None,
    ) -> FlowScorer:
        model = DialoFlowForConversation.from_pretrained(path, dtype=torch.float32).to(device or best_device())
        scorer = cls(model, DialoFlowTokenizer.from_pretrained(path), protocol, dtype, allow_unvalidated, batch_tokens)
        narrow_products(model, scorer.dtype)
        return scorer

    def score(self, dialogues: Iterable[Any]) -> list[dict[str, Any]]:
        """A result for each dialogue, or each row with `messages`, in input order.

        A result has `id`, `flow_score` (None, with a `reason`, if no turn is scored), `similarities` (one an
        utterance), `bot_turns` (the indices of the scored ones), `turn_scores` (their Flow scores) and `signature`.
        """
        if isinstance(dialogues, str | Mapping):
            raise ValueError(f"Pass a list of dialogues, not a {type(dialogues).__name__}.")
        self.left_out = Counter()
        results: list[dict[str, Any]] = []
        for chunk in chunks(dialogues, CHUNK_DIALOGUES):
            for dialogue, reading in zip(chunk, self.read(chunk, first_number=len(results) + 1), strict=True):
                identifier = dialogue.get("id", len(results)) if isinstance(dialogue, Mapping) else len(results)
                results.append({"id": identifier, **self.result(reading)})
        report_left_out(self.left_out, "Left out of the scores")
        return results

    def result(self, reading: Reading) -> dict[str, Any]:
        scored = [reading.similarities[turn] for turn in reading.bot_turns]
        reason = "the bot has no turn" if self.protocol == "default" else "the authors' protocol needs 4 utterances"
        return {
            "flow_score": flow_score(scored) if scored else None,
            "reason": None if scored else reason,
            "similarities": reading.similarities,
            "bot_turns": reading.bot_turns,
            "turn_scores": [flow_score([value]) for value in scored],
            "signature": self.signature,
        }

    def read(self, dialogues: Sequence[Any], with_states: bool = False, first_number: int = 1) -> list[Reading]:
        """Each dialogue's similarities and, `with_states`, its contexts and predicted influences."""
        readings, windows = self._plan(dialogues, first_number)
        states: list[list[Tensor]] = [[] for _ in readings]
        for window, similarities, state in self._run(windows, with_states):
            new = slice(window.first_new - window.start, None)
            readings[window.dialogue].similarities += similarities[new].tolist()
            states[window.dialogue].append(state[new])
        for reading, parts in zip(readings, states, strict=True):
            if with_states:
                joined = torch.cat(parts) if parts else torch.zeros(0, 2, self.model.config.n_embd)
                reading.contexts, reading.predicted_influences = joined.unbind(1)
        return readings

    def _plan(self, dialogues: Sequence[Any], first_number: int) -> tuple[list[Reading], list[Window]]:
        if self.protocol == "default":
            refuse_assumed_roles(dialogues)
            utterances = utterances_of(dialogues, self.left_out, first_number)
            readings = [
                Reading(
                    [message["content"] for message in messages],
                    [turn for turn, message in enumerate(messages) if message["role"] == "assistant"],
                    [],
                )
                for messages in utterances
            ]
            encoded = self.tokenizer.encode_dialogues(utterances)
            return readings, cover(self.tokenizer, encoded, self.model.config, self.left_out)
        readings, windows = [], []
        for index, lines in enumerate(map(authors_lines, dialogues)):
            kept = authors_cut(self.tokenizer.encode_texts(lines), self.model.config, self.left_out)
            readings.append(Reading(lines[: len(kept)], list(range(AUTHORS_FIRST_SCORED, len(kept), 2)), []))
            if kept:
                windows.append(Window(index, 0, 0, len(kept), self.tokenizer.join(kept)))
        return readings, windows

    def _run(self, windows: Sequence[Window], with_states: bool) -> Iterator[tuple[Window, Tensor, Tensor]]:
        device = self.model.device
        for batch in by_token_budget(windows, lambda window: len(window.ids), self.batch_tokens):
            with torch.no_grad(), torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32):
                flow = self.model.read_flow(**window_inputs(batch, device))
            similarities = flow.similarities.cpu()
            if not similarities.isfinite().all():
                raise ValueError(f"The model's states are not finite in {self.dtype}. Try float32, or other weights.")
            states = torch.stack([flow.after, flow.predicted_influences], 1).cpu() if with_states else similarities
            counts = flow.dialogues.turn_counts
            yield from zip(batch, similarities.split(counts), states.split(counts), strict=True)
