import tracemalloc

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_results import result

from dialoflow.models.reading import Reading
from dialoflow.reports.conversations import with_transcript
from dialoflow.reports.paths import context_path


def reading_of(contexts, predicted):
    return Reading(["text"] * len(contexts), [], [], numpy.array(contexts, float), numpy.array(predicted, float))


def distances(*points):
    joined = numpy.concatenate(points)
    return numpy.linalg.norm(joined[:, None] - joined, axis=-1)


def test_a_move_at_a_right_angle_and_half_as_long():
    path = context_path(reading_of([[5, 5, 5], [5, 6, 5]], [[9, 9, 9], [0, 0, 2]]))
    assert (path["angles"], path["lengths"], path["shown"]) == ([90], [[0.5, 1]], 1)


@given(st.integers(0, 1000), st.integers(2, 12))
def test_a_flat_path_is_drawn_as_it_is(seed, turns):
    generator = numpy.random.default_rng(seed)
    contexts, predicted = generator.normal(size=(2, turns, 2)) @ generator.normal(size=(2, 16))
    path = context_path(reading_of(contexts + 100, predicted))
    true, drawn = distances(contexts, contexts[:-1] + predicted[1:]), distances(path["points"], path["predicted"])
    assert drawn / drawn.max() == pytest.approx(true / true.max(), abs=0.005)
    assert path["shown"] == 1


@given(st.integers(0, 1000), st.integers(2, 12))
def test_angles_and_lengths_give_back_the_papers_similarity(seed, turns):
    contexts, predicted = numpy.random.default_rng(seed).normal(size=(2, turns, 5))
    path = context_path(reading_of(contexts, predicted))
    for turn, (angle, lengths) in enumerate(zip(path["angles"], path["lengths"], strict=True), 1):
        real = contexts[turn] - contexts[turn - 1]
        similarity = real @ predicted[turn] / max(real @ real, predicted[turn] @ predicted[turn])
        assert numpy.cos(numpy.radians(angle)) * min(lengths) == pytest.approx(similarity, abs=0.015)


def test_the_plane_keeps_the_longest_moves_and_says_how_much():
    path = context_path(reading_of([[1, 0, 0], [4, 0, 0], [4, 0, 1]], [[0, 0, 0], [0, 2, 0], [0, 0, 0]]))
    assert path["shown"] == round(13 / 14, 2)
    assert path["points"][1] == path["points"][2]


def test_a_greeting_is_not_on_the_path():
    contexts, predicted = numpy.random.default_rng(0).normal(size=(2, 4, 5))
    greeted = reading_of(*(numpy.pad(array, ((1, 0), (0, 0))) for array in (contexts, predicted)))
    assert context_path(greeted) == context_path(reading_of(contexts, predicted)) | {"start": 1}


@pytest.mark.parametrize("contexts", [[], [[1, 2]], [[0, 0], [1, 2]], [[1, 2], [1, 2]]])
def test_no_move_is_no_path(contexts):
    assert context_path(reading_of(contexts, numpy.zeros_like(contexts))) is None


def test_the_vectors_are_not_kept():
    row, generator = {"messages": ["a", "b"] * 5}, numpy.random.default_rng(0)
    tracemalloc.start()
    kept = [with_transcript(result(), row, (), reading_of(*generator.normal(size=(2, 10, 768)))) for _ in range(50)]
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size / len(kept) < 10_000  # One conversation's vectors are 120,000 bytes.
