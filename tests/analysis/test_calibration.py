import json
import zlib
from dataclasses import replace

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_results import result
from safetensors.numpy import save_file
from scipy.stats import rankdata, spearmanr

from dialoflow.analysis import fitting
from dialoflow.analysis.agreement import RatedLog
from dialoflow.analysis.calibrate import calibrate
from dialoflow.analysis.calibration import PLAIN_FEATURES, Calibration
from dialoflow.data.options import ReadOptions
from dialoflow.models.reading import Reading

PREDICTED = "predicted_rating (supervised)"


def made_up_inputs(generator, count, systems=1):
    """Features whose contexts lie near 8 dimensions, as a model's do, and tell the systems apart."""
    codes = numpy.arange(count) % systems
    hidden = generator.normal(size=(count, 8)) + (systems > 1) * generator.normal(size=(systems, 8))[codes]
    contexts = hidden @ generator.normal(size=(8, 64)) + generator.normal(size=(count, 64))
    return numpy.hstack([generator.normal(size=(count, PLAIN_FEATURES)), contexts]), list(map(str, codes))


def gain_on_new_dialogues(generator, rate, count=50):
    inputs, systems = made_up_inputs(generator, count + 500)
    ratings = rate(inputs) + generator.normal(size=len(inputs))
    calibration = fitting.fit(inputs[:count], ratings[:count], systems[:count], "m").calibration
    new = inputs[count:]
    return spearmanr(calibration.ratings(new), ratings[count:])[0] - spearmanr(new[:, 0], ratings[count:])[0]


@pytest.mark.parametrize("strength", [0, 0.4, 1.5])
def test_fifty_ratings_that_hold_nothing_new_do_not_end_below_quality(strength):
    generator = numpy.random.default_rng(0)
    gains = [gain_on_new_dialogues(generator, lambda inputs: strength * inputs[:, 0]) for _ in range(60)]
    assert numpy.mean(gains) > -0.005 and gains.count(0) >= 55


@pytest.mark.parametrize(("column", "count"), [(3, 50), (PLAIN_FEATURES + 5, 150)])
def test_what_quality_misses_is_learned(column, count):
    def rate(inputs):
        return 0.5 * inputs[:, 0] + 3 * inputs[:, column] / inputs[:, column].std()

    generator = numpy.random.default_rng(0)
    assert numpy.median([gain_on_new_dialogues(generator, rate, count) for _ in range(5)]) > 0.4


@pytest.mark.parametrize("systems", [1, 2, 3, 6])
@pytest.mark.parametrize("between_systems", [0, 1])
def test_random_ratings_give_an_agreement_of_about_zero(systems, between_systems):
    """A system's own level can be learned while its dialogues are in other folds, but must never count against."""
    generator, agreements = numpy.random.default_rng(0), []
    for _ in range(25):
        inputs, names = made_up_inputs(generator, 60, systems)
        ratings = generator.normal(size=60) + between_systems * generator.normal(size=systems)[list(map(int, names))]
        agreements.append(spearmanr(fitting.fit(inputs, ratings, names, "m").held_out, ratings)[0])
    is_learnable = between_systems and 1 < systems < 5
    assert -0.07 < numpy.mean(agreements) < (0.6 if is_learnable else 0.1)


def test_a_held_out_systems_ratings_do_not_reach_its_corrections():
    inputs, systems = made_up_inputs(numpy.random.default_rng(0), 100, 5)
    folds, method = fitting.assign_folds(systems)
    is_first = numpy.array(systems) == "0"
    first, second = (fitting.held_out_corrections(inputs, inputs[:, 3] + is_first * by, folds) for by in (0, 1))
    assert first[is_first] == pytest.approx(second[is_first]) and first[is_first].all()
    assert "whole systems" in method and not numpy.allclose(first, second)


@given(seed=st.integers(0, 1000), slope=st.sampled_from([-3, 0, 3]))
def test_the_line_keeps_qualitys_order_within_the_bounds_of_any_marks(seed, slope):
    generator = numpy.random.default_rng(seed)
    inputs, _ = made_up_inputs(generator, 200)
    marks = (slope * inputs[:30, 0] + generator.normal(size=30) > 0) * 1.0
    ratings = fitting.fit_line(inputs[:30], marks, "m").ratings(inputs)
    assert (rankdata(ratings) == rankdata(inputs[:, 0])).all() and 0 < ratings.min() < ratings.max() < 1


def read_and_score(rows):
    """A scorer whose quality and contexts say nothing. It has no quality for a dialogue that starts with `Thai`."""
    found = []
    for row in rows:
        texts = [message["content"] for message in row["messages"]]
        generator = numpy.random.default_rng(zlib.crc32(texts[0].encode()))
        reading = Reading(texts, [1], [0.0, 0.1], generator.normal(size=(2, 6)).astype("float32"))
        found.append((reading, result(None if texts[0] == "Thai" else generator.random())))
    return found


def rated_rows(rate, count=60):
    return [{"messages": [f"Question {n}", "word " * round(1.08**n)], "rating": rate(n)} for n in range(count)]


def run(write, rows):
    return calibrate(RatedLog(write("rated.jsonl", rows), ReadOptions()), read_and_score, "weights")


@pytest.mark.parametrize("rate", [lambda n: 1 + n // 12, lambda n: n >= 30], ids=["stars", "marks"])
def test_a_calibration_learns_and_survives_its_file(write, tmp_path, rate):
    calibration, found = run(write, [*rated_rows(rate), {"messages": ["Thai", "Thai"], "rating": 1}])
    figures = {name: levels["by_dialogue"]["spearman"]["value"] for name, levels in found["metrics"].items()}
    assert figures[PREDICTED] > 0.8 > 0.4 > figures["quality"] and found["dialogues"] == 60
    json.dumps(found, allow_nan=False)
    calibration.save(tmp_path / "head")
    loaded = Calibration.load(tmp_path / "head")
    assert (loaded.model, loaded.digest) == ("weights", calibration.digest)
    assert replace(calibration, intercept=calibration.intercept + 1).digest != calibration.digest
    dialogues = [["New", "word"], ["New", "word " * 5000], ["Thai", "Thai"]]
    scored = read_and_score([{"messages": [{"content": text} for text in texts]} for texts in dialogues])
    short, long, foreign = predicted = [loaded.predict(*pair) for pair in scored]
    assert rate(0) < short < long < rate(59) and foreign is None
    assert predicted == [calibration.predict(*pair) for pair in scored]
    reading, its_result = scored[0]
    with pytest.raises(ValueError, match="another width"):
        loaded.predict(replace(reading, contexts=numpy.zeros((2, 7))), its_result)


def test_copies_do_not_give_their_ratings_away(write):
    rows = rated_rows(numpy.random.default_rng(0).normal(size=30).item, 30)
    (once, single), (again, copied) = run(write, rows), run(write, rows * 8)
    assert copied["metrics"] == single["metrics"] and again.digest == once.digest and copied["copies"] == 210
    assert (
        single["metrics"][PREDICTED]["by_dialogue"]["spearman"]
        == single["metrics"]["quality"]["by_dialogue"]["spearman"]
    )


@pytest.mark.parametrize(
    ("rows", "cause"), [(rated_rows(int, 19) * 2, "there are 19"), (rated_rows(lambda n: int(n > 1)), "that vary")]
)
def test_too_few_ratings_are_refused(write, rows, cause):
    with pytest.raises(ValueError, match=cause):
        run(write, rows)


def test_other_files_are_no_calibration(write, tmp_path):
    save_file({"weights": numpy.zeros(3)}, tmp_path / "model")
    save_file({"weights": numpy.zeros(3)}, tmp_path / "part", {"format": "dialoflow-calibration-2", "model": "m"})
    for path in (write("text", "Hello"), tmp_path / "model", tmp_path / "part"):
        with pytest.raises(ValueError, match="not a file of `dialoflow calibrate`"):
            Calibration.load(path)
