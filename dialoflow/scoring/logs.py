"""Score the dialogues of log files: the work behind `score`, `compare`, `correlate` and `calibrate`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy

from dialoflow.analysis.answers import METRICS, agreement, direction
from dialoflow.analysis.calibration import MIN_RATED, Calibration, cross_validate, features
from dialoflow.data.files import Source, expand, json_lines
from dialoflow.data.loading import read_dialogues
from dialoflow.data.options import ReadOptions, report_left_out
from dialoflow.data.ratings import USUAL_RATINGS, length_baselines, number_in, rating_of, system_of
from dialoflow.runtime.chunks import chunks
from dialoflow.runtime.processes import processes
from dialoflow.runtime.resumable_output import Row, stream_results
from dialoflow.scoring.baselines import LanguageModelScorer
from dialoflow.scoring.flow import CHUNK_DIALOGUES, FlowScorer

_BASELINES = {"turn_count": 1, "reply_length": 1}


@dataclass
class LogScorer:
    """A metric, and how to read the logs that it scores. The model loads on first use."""

    model: str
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

    @cached_property
    def scorer(self) -> Any:
        device = self.device or processes().device
        if self.metric == "flow_score":
            settings = (self.protocol, self.dtype, self.allow_unvalidated, device, self.batch_tokens)
            return FlowScorer.from_pretrained(self.model, *settings)
        if self.protocol != "default":
            raise ValueError("--protocol applies to the Flow score alone.")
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
        self, source: Source, output: str | None = None, overwrite: bool = False, to_stdout: bool = False
    ) -> Iterator[tuple[Row, Row]]:
        """Each dialogue of `source` with its result."""
        expand(source, ReadOptions())  # A mistyped name should not wait for the model.
        rows = read_dialogues(source, self.options)
        settings = f"{self.signature}|{self.system_column}"
        yield from stream_results(rows, self.score_rows, settings, output, overwrite, CHUNK_DIALOGUES, to_stdout)
        self.report()

    def report(self) -> None:
        report_left_out(self.options.left_out + self.scorer.left_out)
        self.options.left_out.clear()
        self.scorer.left_out.clear()

    def score_rows(self, rows: list[Row]) -> list[Row]:
        if self.metric == "flow_score":
            readings = self.scorer.read(rows, with_states=self.head is not None)
            results = [self.scorer.result(reading) for reading in readings]
            for result, reading in zip(results, readings, strict=True):
                if self.head:
                    result |= {"predicted_rating": self.head.predict(reading), "predicted_rating_is": "supervised"}
        else:
            results = self.scorer.score(rows)
        return [
            {"id": row["id"], "system": system_of(row, self.system_column), **result, "signature": self.signature}
            for row, result in zip(rows, results, strict=True)
        ]

    def calibrate(self, source: Source, rating_column: str | None, output: str) -> dict[str, Any]:
        """Fit and save a head. The agreement that this returns is from dialogues that the head had not seen."""
        left_out = self.options.left_out
        rated, inputs = [], []
        for rows in chunks(_rated(read_dialogues(source, self.options), rating_column, left_out), CHUNK_DIALOGUES):
            for (row, rating), reading in zip(rows, self.scorer.read([row for row, _ in rows], True), strict=True):
                if not reading.bot_turns:
                    left_out["dialogues without a score"] += 1
                    continue
                inputs.append(features(reading))
                scores = {"flow_score": self.scorer.result(reading)["flow_score"], **length_baselines(row)}
                rated.append({"system": system_of(row, self.system_column), "rating": rating, **scores})
        self.report()
        ratings = numpy.array([row["rating"] for row in rated])
        if len(rated) < MIN_RATED or numpy.ptp(ratings) == 0:
            raise ValueError(
                f"A calibration needs {MIN_RATED} dialogues, with ratings that vary; {len(rated)} are rated."
            )
        predictions, method = cross_validate(numpy.stack(inputs), ratings, [row["system"] for row in rated])
        for row, prediction in zip(rated, predictions, strict=True):
            row["predicted_rating"] = prediction
        Calibration.fit(numpy.stack(inputs), ratings, self.scorer.weights).save(output)
        found = agreement(rated, {"predicted_rating": 1, "flow_score": -1, **_BASELINES})
        return found | {"note": method, "signature": self.scorer.signature}


def _rated(rows: Iterator[Row], column: str | None, left_out: Counter[str]) -> Iterator[tuple[Row, float]]:
    found = False
    for row in rows:
        if (rating := rating_of(row, column, left_out)) is None:
            left_out["dialogues without a rating"] += 1
        else:
            found = True
            yield row, rating
    if not found:
        raise ValueError(
            f"No dialogue has a rating in {column or ', '.join(USUAL_RATINGS)}. Name it with --rating-column."
        )


def stored_results(path: str) -> list[Row]:
    """The results in a file of `dialoflow score`."""
    results = []
    for where, record in json_lines(path):
        is_result = isinstance(record, dict) and {"id", "signature"} <= record.keys() and record.keys() & set(METRICS)
        if not is_result or not all(isinstance(record.get(name), int | float | None) for name in METRICS):
            raise ValueError(f"{where}: not a result of `dialoflow score`. To score logs, name a model first.")
        results.append(record)
    return results


def correlate(
    source: Source,
    options: ReadOptions,
    scorer: LogScorer | None,
    score_files: Sequence[str],
    score_columns: dict[str, int | None],
    rating_column: str | None,
    system_column: str,
    half: str | None = None,
) -> dict[str, Any]:
    """Agreement with the ratings of a model's scores, of saved results and of columns, on the dialogues all cover.

    `score_columns` gives each column's sign, or None for that of the metric of its name. `half` keeps the `even` or
    `odd` rated dialogues of each system, counting from 0.
    """
    left_out = options.left_out
    signs = {name: sign or direction(name) for name, sign in score_columns.items()}
    saved = [_by_id(path) for path in score_files]
    signatures: dict[str, None] = {}
    items: list[Row] = []
    numbers: Counter[str] = Counter()
    for rows in chunks(_rated(read_dialogues(source, options), rating_column, left_out), CHUNK_DIALOGUES):
        kept: list[tuple[Row, Row]] = []
        for row, rating in rows:
            system = system_of(row, system_column)
            numbers[system] += 1
            if half in (None, "even" if numbers[system] % 2 else "odd"):
                stored = {name: number_in(row, name, Counter()) for name in score_columns}
                kept.append((row, {"system": system, "rating": rating, **stored, **length_baselines(row)}))
        sources = [[results.get((item["system"], row["id"]), {}) for row, item in kept] for results in saved]
        for results in sources + ([scorer.score_rows([row for row, _ in kept])] if scorer else []):
            for (_, item), result in zip(kept, results, strict=True):
                for name in filter(result.__contains__, METRICS):
                    if name in item:
                        raise ValueError(f"Two of the sources give a {name}. Correlate them one at a time.")
                    item[name], signs[name] = result[name], direction(name)
                    signatures[result["signature"]] = None
        items += [item for _, item in kept]
    complete = [item for item in items if all(item.get(name) is not None for name in signs)]
    left_out["rated dialogues without a score"] += len(items) - len(complete)
    report_left_out(left_out + (scorer.scorer.left_out if scorer else Counter()))
    if len(complete) < 3 or not signs:
        raise ValueError(
            f"Under 3 rated dialogues have scores ({', '.join(signs) or 'no id matches the saved results'})."
        )
    return agreement(complete, signs | _BASELINES) | {"signature": "\n".join(signatures)}


def _by_id(path: str) -> dict[tuple[str, str], Row]:
    results = stored_results(path)
    by_id = {(str(result.get("system")), str(result["id"])): result for result in results}
    if len(by_id) < len(results):
        raise ValueError(f"{path}: an id stands twice in one system, so scores cannot be matched to ratings.")
    return by_id
