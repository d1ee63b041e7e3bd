"""A conversation's path through context space, reduced to the few numbers that the report draws."""

from typing import TypedDict

import numpy

from dialoflow.models.reading import Reading


class ContextPath(TypedDict):
    """`points` has an entry a turn from `start` on. The other lists begin a turn later, with the first move."""

    start: int
    points: list[list[float]]  # The context after the turn, in the plane.
    predicted: list[list[float]]  # The context before the turn plus its predicted influence, in the same plane.
    angles: list[int]  # Degrees between the real and the predicted move, in the full space.
    lengths: list[list[float]]  # Of the real and the predicted move in the full space, the longer being 1.
    shown: float  # The share of the moves' squared length that lies in the plane.


def first_read(reading: Reading) -> int:
    """1 after a greeting, which the model does not read. Its row of zeros is no place that the conversation was at."""
    return int(reading.contexts is not None and len(reading.contexts) > 0 and not reading.contexts[0].any())


def context_path(reading: Reading) -> ContextPath | None:
    """The path in the plane that keeps most of its real and predicted moves.

    The projection is orthogonal and has one scale, so it can shorten a gap between two moves and never widens one.
    It does change angles, which is why the true ones come with it.
    """
    start = first_read(reading)
    if reading.contexts is None or reading.predicted_influences is None or len(reading.contexts) < start + 2:
        return None
    contexts = reading.contexts[start:].astype(float)
    real, predicted = numpy.diff(contexts, axis=0), reading.predicted_influences[start + 1 :].astype(float)
    _, strengths, directions = numpy.linalg.svd(numpy.concatenate([real, predicted]), full_matrices=False)
    if not strengths.any():
        return None
    plane = directions[:2].T
    points = (contexts - contexts[0]) @ plane
    ends = points[:-1] + predicted @ plane
    scale = max(abs(points).max(), abs(ends).max())

    tiny = numpy.finfo(float).tiny
    lengths = numpy.linalg.norm([real, predicted], axis=-1).T
    cosines = (real * predicted).sum(1) / lengths.prod(1).clip(tiny)
    return {
        "start": start,
        "points": (points / scale).round(3).tolist(),
        "predicted": (ends / scale).round(3).tolist(),
        "angles": numpy.degrees(numpy.arccos(cosines.clip(-1, 1))).round().astype(int).tolist(),
        "lengths": (lengths / lengths.max(1, keepdims=True).clip(tiny)).round(2).tolist(),
        "shown": round(float((strengths[:2] ** 2).sum() / (strengths**2).sum()), 2),
    }
