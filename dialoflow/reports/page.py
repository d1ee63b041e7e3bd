"""One self-contained HTML page on a run of `dialoflow score`."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import Any

import numpy
import torch
from jinja2 import Environment

from dialoflow.runtime.files import write_whole
from dialoflow.runtime.resumable_output import Row
from dialoflow.runtime.tables import with_interval
from dialoflow.scoring.flow import FlowScorer

WORST_TURNS = 12
_TURNS_BEFORE, _TURNS_AFTER = 4, 1
_EXPECTED_WORDS = 8
_BINS = 30


class Report:
    """Keeps the scores, and only those dialogues that hold the worst turns so far."""

    def __init__(self, scorer: FlowScorer) -> None:
        self.scorer = scorer
        self._scores: dict[str, list[float]] = defaultdict(list)
        self._worst: list[tuple[float, int, int, Row, Row]] = []

    def watch(self, scored: Iterable[tuple[Row, Row]]) -> Iterator[tuple[Row, Row]]:
        for number, (row, result) in enumerate(scored):
            if result["flow_score"] is not None:
                self._scores[result["system"]].append(result["flow_score"])
                # An opening line follows nothing, so it can break no flow.
                replies = [pair for pair in zip(result["turn_scores"], result["bot_turns"], strict=True) if pair[1]]
                if replies:
                    score, turn = max(replies)
                    keep = heapq.heappush if len(self._worst) < WORST_TURNS else heapq.heappushpop
                    keep(self._worst, (score, -number, turn, row, result))
            yield row, result

    def write(self, summary: Row, path: str) -> None:
        template = Environment(autoescape=True).from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
        systems = sorted(summary["systems"], key=lambda system: system["flow_score"]["value"] or numpy.inf)
        ends = [value for system in systems for value in system["flow_score"].values() if value is not None] or [0]
        every_score = [score for scores in self._scores.values() for score in scores]
        edges = numpy.histogram_bin_edges(every_score, _BINS)
        counts = {name: numpy.histogram(scores, edges)[0] for name, scores in self._scores.items()}
        page = template.render(
            systems=systems,
            signature=summary["signature"],
            unvalidated=self.scorer.unvalidated,
            checks=self.scorer.model.config.flow_checks or {},
            with_interval=with_interval,
            place=lambda value: round(4 + 92 * (value - min(ends)) / (max(ends) - min(ends) or 1), 2),
            edges=edges.tolist(),
            heights={name: (row / row.max()).round(3).tolist() for name, row in counts.items()},
            worst=self._worst_turns(),
        )
        write_whole(path, page)

    def _worst_turns(self) -> list[dict[str, Any]]:
        worst = sorted(self._worst, reverse=True)
        readings = self.scorer.read([row for *_, row, _ in worst], with_states=True)
        found = []
        for (score, _, turn, _, result), reading in zip(worst, readings, strict=True):
            assert reading.predicted_influences is not None
            shown = range(max(0, turn - _TURNS_BEFORE), min(len(reading.texts), turn + _TURNS_AFTER + 1))
            found.append(
                {
                    "result": result,
                    "turn": turn,
                    "score": score,
                    "lines": [(at, at in reading.bot_turns, reading.texts[at]) for at in shown],
                    "expected": self._expected_words(reading.predicted_influences[turn]),
                }
            )
        return found

    @torch.no_grad()
    def _expected_words(self, influence: torch.Tensor) -> list[str]:
        """The words that this influence favours. Their probability counts by its fourth root, or `the` would lead."""
        model = self.scorer.model
        inputs = torch.stack([influence, torch.zeros_like(influence)]).to(model.device)
        here, anywhere = model.word_logits(inputs).float().log_softmax(-1)
        tokens = ((here / 4).exp() * (here - anywhere)).argsort(descending=True)[:200].tolist()
        words = (self.scorer.tokenizer.decode([token], skip_special_tokens=True).strip().lower() for token in tokens)
        return [word for word in dict.fromkeys(words) if word.isalpha()][:_EXPECTED_WORDS]
