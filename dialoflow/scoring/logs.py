"""Score the dialogues of log files: the work behind `score`, `compare`, `correlate` and `calibrate`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dialoflow.analysis.calibration import Calibration
from dialoflow.data.files import Source, expand
from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions, report_left_out
from dialoflow.data.ratings import system_of
from dialoflow.data.records import Dialogue
from dialoflow.data.results import Result
from dialoflow.models.reading import Reading
from dialoflow.runtime.chunks import chunks
from dialoflow.runtime.processes import processes
from dialoflow.runtime.resumable_output import stream_results
from dialoflow.scoring.baselines import LanguageModelScorer
from dialoflow.scoring.flow import CHUNK_DIALOGUES, FlowScorer


@dataclass
class LogScorer:
    """A metric, and how to read the logs that it scores. The model, or without one the default, loads on first use."""

    model: str | None
    options: ReadOptions
    metric: str = "flow_score"
    protocol: str = "default"
    dtype: str = "auto"
    device: str | None = None
    allow_unvalidated: bool = False
    system_column: str = "system"
    calibration: str | None = None
    follow_ups: str | None = None
    batch_tokens: int | None = None
    backbone: str | None = None

    @cached_property
    def scorer(self) -> Any:
        device = self.device or processes().device
        if self.metric == "flow_score":
            settings = (self.protocol, self.dtype, self.allow_unvalidated, device, self.batch_tokens, self.backbone)
            return FlowScorer.from_pretrained(self.model, *settings)
        if self.protocol != "default" or self.backbone:
            raise ValueError("--protocol and --backbone apply to the Flow score alone.")
        if self.model is None:
            raise ValueError(f"--metric {self.metric} needs a causal language model: name one before the input.")
        return LanguageModelScorer(self.model, self.metric, self.dtype, device, self.follow_ups)

    @cached_property
    def head(self) -> Calibration | None:
        if self.calibration is None:
            return None
        if (self.metric, self.protocol) != ("flow_score", "default"):
            raise ValueError("A calibration goes with the Flow score's default protocol.")
        head = Calibration.load(self.calibration)
        if head.model != self.scorer.weights:
            raise ValueError(f"{self.calibration} was fitted to the model {head.model}, not {self.scorer.weights}.")
        return head

    @property
    def signature(self) -> str:
        return self.scorer.signature + (f"|supervised:{self.head.digest}" if self.head else "")

    def scored(
        self,
        source: Source,
        output: str | None = None,
        overwrite: bool = False,
        to_stdout: bool = False,
        on_reading: Callable[[Dialogue, Reading], None] | None = None,
    ) -> Iterator[tuple[Dialogue, Result]]:
        """Each dialogue of `source` with its result. `on_reading` is called before each, if there are readings."""
        expand(source, ReadOptions())  # A mistyped name should not wait for the model.
        readings: dict[str, Reading] = {}

        def work(rows: list[Dialogue]) -> list[Result]:
            found = self.read_and_score(rows)
            readings.update({result["content"]: reading for reading, result in found if reading and on_reading})
            return [result for _, result in found]

        rows = read_dialogues(source, self.options)
        settings = f"{self.signature}|{self.system_column}"
        scored: Iterator[Any] = stream_results(rows, work, settings, output, overwrite, CHUNK_DIALOGUES, to_stdout)
        if on_reading is None or self.metric != "flow_score":
            yield from scored
        else:
            for pairs in chunks(scored, CHUNK_DIALOGUES):
                # An earlier run, or another process, made these results.
                unread = {result["content"]: row for row, result in pairs if result["content"] not in readings}
                readings.update(zip(unread, self.scorer.read(list(unread.values())), strict=True))
                for row, result in pairs:
                    on_reading(row, readings[result["content"]])
                    yield row, result
                readings.clear()
        self.report()

    def report(self) -> None:
        report_left_out(self.options.left_out + self.scorer.left_out)
        self.options.left_out.clear()
        self.scorer.left_out.clear()

    def read_and_score(self, rows: list[Dialogue]) -> list[tuple[Reading | None, Result]]:
        """The baselines have no readings."""
        if self.metric == "flow_score":
            found = self.scorer.read_and_score(rows)
        else:
            found = [(None, result) for result in self.scorer.score(rows)]
        for row, (reading, result) in zip(rows, found, strict=True):
            result |= {"id": row["id"], "system": system_of(row, self.system_column), "signature": self.signature}
            if self.head:
                result |= {"predicted_rating": self.head.predict(reading, result), "predicted_rating_is": "supervised"}
        return found
