"""Score dialogues: the Flow score, a quality from 0 to 1, and what is wrong with each reply."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy
import torch
from numpy.typing import NDArray

from dialoflow.data.options import report_left_out
from dialoflow.data.records import turns_of
from dialoflow.data.results import Result
from dialoflow.data.turns import ROLES, Turn, content_digest
from dialoflow.models.flow_model import FlowModel, is_flow_model
from dialoflow.models.loading import weights_digest
from dialoflow.models.reading import FlowReader, Reading
from dialoflow.models.registration import DialoFlowForConversation
from dialoflow.runtime.chunks import chunks
from dialoflow.runtime.hardware import best_device, keep_freed_memory, resolve_dtype
from dialoflow.runtime.precision import narrow_products
from dialoflow.scoring.conversation_model import ConversationReader
from dialoflow.scoring.live import LiveScorer
from dialoflow.scoring.protocols import NO_REPLY, PROTOCOLS, authors_lines, flow_score, greeting_length, with_greeting
from dialoflow.scoring.quality import FitJudge, Judge, judge_dialogue
from dialoflow.scoring.signals import JUDGE_FILE, SignalJudge
from dialoflow.scoring.signature import rules_digest, signature
from dialoflow.scoring.validation import refuse_assumed_roles, why_unvalidated
from tokenization_dialoflow import DialoFlowTokenizer

CHUNK_DIALOGUES = 256
DEFAULT_SCORER = Path(__file__).parent.parent / "models" / "default_scorer"


class FlowScorer:
    """Scores a bot's replies by how they follow the flow that a model expects.

    Attributes:
        signature: Names all that decides the numbers. Compare only scores with the same one.
        unvalidated: Why the model's scores may mean nothing, or None.
        left_out: Counts of what the last call of `score` dropped or cut.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        protocol: str = "default",
        dtype: str | torch.dtype = "auto",
        allow_unvalidated: bool = False,
        batch_tokens: int | None = None,
        judge: Judge | None = None,
    ) -> None:
        """`model` is a `DialoFlowForConversation`, with its tokenizer, or a `FlowModel`, which has its own dtype."""
        if protocol not in PROTOCOLS:
            raise ValueError(f"Unknown protocol {protocol!r}. Choose from {', '.join(PROTOCOLS)}.")
        self.model, self.tokenizer, self.protocol = model.eval(), tokenizer, protocol
        self.reader: FlowReader
        if isinstance(model, FlowModel):
            if protocol != "default":
                raise ValueError("The authors' protocol needs a GPT-2 DialoFlow model, such as theirs. Name one.")
            self.reader, self.dtype = model, model.dtype
            model.backbone.batch_tokens = batch_tokens
            if model.device.type == "cpu":
                keep_freed_memory()
        else:
            asked = torch.float32 if (protocol, dtype) == ("authors", "auto") else resolve_dtype(dtype, model.device)
            self.dtype = model.dtype if asked == torch.float32 else asked  # Narrow weights stay so.
            self.reader = ConversationReader(model, tokenizer, self.dtype, batch_tokens)
        self.judge = judge or FitJudge(model.config.ranking_threshold)
        self.flow_checks = self.reader.flow_checks or {}
        self.unvalidated = why_unvalidated(self.flow_checks)
        if self.unvalidated and not allow_unvalidated:
            raise ValueError(
                f"The Flow score of {model.name_or_path or 'this model'} may mean nothing: {self.unvalidated}. "
                "Pass --allow-unvalidated (`allow_unvalidated=True`) to score all the same."
            )
        self.left_out: Counter[str] = Counter()
        identity = self.reader.identity()
        self.weights = identity if isinstance(model, FlowModel) else weights_digest(model)  # Calibrations store it.
        rules = rules_digest(self.judge.digest)
        self.signature = signature(self.dtype, model=identity, protocol=protocol, rules=rules)
        self.signature += "|unvalidated" if self.unvalidated else ""

    @classmethod
    def from_pretrained(
        cls,
        path: str | os.PathLike[str] | None = None,
        protocol: str = "default",
        dtype: str | torch.dtype = "auto",
        allow_unvalidated: bool = False,
        device: str | torch.device | None = None,
        batch_tokens: int | None = None,
        backbone: str | os.PathLike[str] | None = None,
    ) -> Self:
        """A checkpoint's folder or Hub id, or without one the scorer that ships with the package.

        `backbone` is a folder with a copy of a `FlowModel`'s backbone, to use in place of the Hub's.
        """
        path = os.fspath(path or DEFAULT_SCORER)
        if is_flow_model(path):
            head = FlowModel.from_pretrained(path, os.fspath(backbone) if backbone else None, dtype, device)
            judge = SignalJudge.load(path) if Path(path, JUDGE_FILE).is_file() else None
            return cls(head, None, protocol, dtype, allow_unvalidated, batch_tokens, judge)
        if backbone:
            raise ValueError(f"{path} holds its own backbone, and takes no other.")
        model = DialoFlowForConversation.from_pretrained(path, dtype=torch.float32).to(device or best_device())
        scorer = cls(model, DialoFlowTokenizer.from_pretrained(path), protocol, dtype, allow_unvalidated, batch_tokens)
        narrow_products(model, scorer.dtype)
        return scorer

    def live(self) -> LiveScorer:
        """A scorer for one conversation that is still going on."""
        if self.protocol != "default":
            raise ValueError("A live conversation is scored by the default protocol.")
        return LiveScorer(self.reader, self.judge)

    def score(self, dialogues: Iterable[Any]) -> list[Result]:
        """A result for each dialogue, or each row with `messages`, in input order."""
        if isinstance(dialogues, str | Mapping):
            raise ValueError(f"Pass a list of dialogues, not a {type(dialogues).__name__}.")
        self.left_out = Counter()
        results: list[Result] = []
        for chunk in chunks(dialogues, CHUNK_DIALOGUES):
            results += [result for _, result in self.read_and_score(chunk, len(results))]
        report_left_out(self.left_out, "Left out of the scores")
        return results

    def read(self, dialogues: Sequence[Any]) -> list[Reading]:
        """Each dialogue's similarities, contexts and predicted influences, with a row for every turn."""
        return self._read(dialogues, 0)[1]

    def read_and_score(self, dialogues: Sequence[Any], first_id: int = 0) -> list[tuple[Reading, Result]]:
        found = []
        for number, (dialogue, turns, reading) in enumerate(
            zip(dialogues, *self._read(dialogues, first_id), strict=True), first_id
        ):
            identifier = dialogue.get("id", number) if isinstance(dialogue, Mapping) else number
            found.append((reading, self._result(identifier, turns, reading)))
        return found

    def expected_words(self, influences: Sequence[NDArray[Any]]) -> list[list[str]]:
        """The words that each predicted influence favours; none if the model has no bag-of-words head."""
        if isinstance(self.reader, ConversationReader) and len(influences):
            return self.reader.expected_words(influences)
        return [[] for _ in influences]

    def _read(self, dialogues: Sequence[Any], first_id: int) -> tuple[list[list[Turn]], list[Reading]]:
        every = turns_of(dialogues, self.left_out if self.protocol == "default" else Counter(), first_id + 1)
        if self.protocol == "authors":
            assert isinstance(self.reader, ConversationReader)
            readings = self.reader.read_as_the_authors(list(map(authors_lines, dialogues)), self.left_out)
        else:
            refuse_assumed_roles(dialogues)
            read = self.reader.read([turns[greeting_length(turns) :] for turns in every], self.left_out)
            readings = list(map(with_greeting, every, read, strict=True))
        if not all(numpy.isfinite(reading.similarities).all() for reading in readings):
            raise ValueError(f"The model's states are not finite in {self.dtype}. Try float32, or other weights.")
        return every, readings

    def _result(self, identifier: str | int, turns: list[Turn], reading: Reading) -> Result:
        content, reason = content_digest(turns), NO_REPLY
        if self.protocol == "authors":
            turns = [Turn(role=ROLES[index % 2], content=text.strip()) for index, text in enumerate(reading.texts)]
            reason = "the authors' protocol needs 4 utterances"
        scored = [reading.similarities[turn] for turn in reading.bot_turns]
        verdict = judge_dialogue(self.judge, turns, reading)
        return {
            "id": identifier,
            "quality": verdict.quality,
            "flow_score": flow_score(scored) if scored and not verdict.out_of_scope else None,
            "reason": verdict.out_of_scope if scored else reason,
            "out_of_scope": verdict.out_of_scope,
            "turns": verdict.turns,
            "similarities": reading.similarities,
            "bot_turns": reading.bot_turns,
            "turn_scores": [flow_score([value]) for value in scored],
            "content": content,
            "signature": self.signature,
        }
