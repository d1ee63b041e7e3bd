"""The work of `dialoflow calibrate`: fit a calibration to a rated log, and say how well it does."""

from itertools import batched

import numpy

from dialoflow.analysis.agreement import CHUNK_DIALOGUES, Agreement, Rated, RatedLog, ReadAndScore, agreement, merged
from dialoflow.analysis.calibration import QualityCalibration, features
from dialoflow.analysis.correlations import varies
from dialoflow.analysis.fitting import MIN_RATED, fit
from dialoflow.analysis.metrics import direction
from dialoflow.analysis.statistics import Array


def rated_features(log: RatedLog, read_and_score: ReadAndScore) -> tuple[list[Rated], dict[str, Array], str]:
    """The dialogues that have a rating and a quality, their features by content, and the scorer's signature."""
    items, inputs, signature = [], {}, ""
    for chunk in batched(log, CHUNK_DIALOGUES, strict=False):
        for (_, item), (reading, result) in zip(chunk, read_and_score([row for row, _ in chunk]), strict=True):
            if reading is None or (quality := result.get("quality")) is None:
                log.options.left_out["rated dialogues without a score"] += 1
                continue
            item.scores["quality"], signature = quality, result["signature"]
            if (flow_score := result.get("flow_score")) is not None:
                item.scores["flow_score"] = flow_score
            inputs[item.content] = features(reading, result)
            items.append(item)
    return items, inputs, signature


def calibrate(log: RatedLog, read_and_score: ReadAndScore, model: str) -> tuple[QualityCalibration, Agreement]:
    """The calibration for the weights that `model` names, and its agreement on dialogues that it had not seen."""
    items, inputs, signature = rated_features(log, read_and_score)
    names = ["quality", *(["flow_score"] if all("flow_score" in item.scores for item in items) else [])]
    dialogues = merged(items, lambda item: item.content)
    ratings = [item.rating for item in dialogues]
    if len(dialogues) < MIN_RATED:
        raise ValueError(
            f"A calibration needs {MIN_RATED} different rated dialogues with a quality; there are {len(dialogues)}."
        )
    if not varies(ratings):
        raise ValueError("A calibration needs ratings that vary, and nearly all of these are the same. Rate some more.")
    matrix = numpy.stack([inputs[item.content] for item in dialogues])
    fitted = fit(matrix, numpy.array(ratings), [item.system for item in dialogues], model)
    held_out = {item.content: value for item, value in zip(dialogues, fitted.held_out.tolist(), strict=True)}
    for item in items:
        item.scores["predicted_rating"] = held_out[item.content]
    signs = {name: direction(name) for name in ("predicted_rating", *names)}
    return fitted.calibration, agreement(items, signs, signature, fitted.note)
