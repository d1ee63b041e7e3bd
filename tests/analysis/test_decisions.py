import json

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import RidgeCV
from support import json_lines, random_dialogues

from dialoflow.analysis import calibration
from dialoflow.analysis.statistics import correlations, mean_estimate


@given(seed=st.integers(0, 1000), size=st.integers(8, 40))
def test_correlations_equal_scipys(seed, size):
    x, y = numpy.random.default_rng(seed).integers(6, size=(2, size))
    found = correlations(x, y)
    assert found["pearson"]["value"] == pytest.approx(stats.pearsonr(x, y)[0])
    assert found["spearman"]["value"] == pytest.approx(stats.spearmanr(x, y)[0])


def test_a_constant_has_no_correlation():
    assert correlations([0.1] * 7, range(7))["pearson"] == {"value": None, "low": None, "high": None}


@pytest.mark.parametrize("size", [6, 60])
def test_the_interval_holds_the_true_mean_95_times_in_100(size):
    intervals = [mean_estimate(sample) for sample in numpy.random.default_rng(0).normal(size=(600, size))]
    assert 0.92 < numpy.mean([interval["low"] < 0 < interval["high"] for interval in intervals]) < 0.98


def test_compare_gates_on_the_interval(command, write):
    def scores(name, shift, signature="s"):
        return write(name, [{"id": n, "flow_score": 1 + n / 100 + shift, "signature": signature} for n in range(30)])

    base, close, worse = scores("base", 0), scores("close", 0.01), scores("worse", 0.2)
    found = json.loads(command("compare", base, worse, "--json", code=1).out)
    assert found["verdict"] == "worse" and 0.14 < found["difference"]["low"] < 0.2 < found["difference"]["high"] < 0.26
    assert "candidate: better" in command("compare", worse, base).out
    assert "no clear difference" in command("compare", base, close).out
    command("compare", base, close, "--fail-if", "not-better", code=1)
    command("compare", base, close, "--paired", code=1)
    command("compare", base, close, "--paired", "--margin", 0.02)
    assert "made differently" in command("compare", base, scores("other", 0, "t"), code=2).err


def test_compare_scores_logs(command, checkpoint, write):
    logs = write("a.jsonl", random_dialogues(8))
    assert json.loads(command("compare", checkpoint, logs, logs, "--json").out)["difference"]["value"] == 0
    assert "name a model first" in command("compare", logs, logs, code=2).err


@pytest.fixture
def rated(write):
    rows = [
        {"system": f"bot{n % 3}", "messages": d, "rating": [len(d), "N/A (none)"]}
        for n, d in enumerate(random_dialogues(60))
    ]
    return write("rated.jsonl", [*rows, {"messages": ["No", "rating"]}])


def test_correlate_with_a_model_or_its_saved_scores(command, checkpoint, rated, tmp_path):
    command("score", checkpoint, rated, "--output", tmp_path / "scores", "--dtype", "float32")
    printed = command("correlate", checkpoint, rated, "--json", "--dtype", "float32")
    saved = command("correlate", rated, "--scores", tmp_path / "scores", "--json")
    scores = [row["flow_score"] for row in json_lines((tmp_path / "scores").read_text())][:60]
    expected = -stats.pearsonr(scores, [len(dialogue) for dialogue in random_dialogues(60)])[0]
    for found in (json.loads(printed.out)["metrics"], json.loads(saved.out)["metrics"]):
        assert found["flow_score"]["by_dialogue"]["pearson"]["value"] == pytest.approx(expected, abs=1e-4)
        assert found["turn_count"]["by_system"]["pearson"]["value"] == pytest.approx(1) and "reply_length" in found
    assert "dialogues without a rating: 1" in printed.err and "N/A ratings: 60" in printed.err
    assert (
        "No dialogue has a rating in stars"
        in command("correlate", checkpoint, rated, "--rating-column", "stars", code=2).err
    )


def test_the_authors_stored_scores_give_the_published_agreement(command, shared):
    found = json.loads(command("correlate", shared / "data/dstc9", "--score-column", "flow", "--json").out)["metrics"][
        "flow"
    ]
    values = [found[level][kind]["value"] for level in ("by_system", "by_dialogue") for kind in ("pearson", "spearman")]
    assert values == pytest.approx([0.907, 0.900, 0.146, 0.140], abs=5e-4)


def test_the_ridge_head_equals_scikit_learns():
    generator = numpy.random.default_rng(0)
    inputs = generator.normal(size=(40, 12))
    ratings = inputs[:, 0] + generator.normal(size=40)
    weights, intercept = calibration.fit_ridge(inputs, ratings)
    standard = (inputs - inputs.mean(0)) / inputs.std(0)
    assert inputs @ weights + intercept == pytest.approx(
        RidgeCV(calibration._PENALTIES).fit(standard, ratings).predict(standard)
    )


def test_a_held_out_systems_ratings_do_not_reach_its_predictions():
    generator = numpy.random.default_rng(0)
    inputs, ratings, systems = generator.normal(size=(30, 5)), generator.normal(size=30), numpy.array(list("abc" * 10))
    first, second = (
        calibration.cross_validate(inputs, ratings + shift * (systems == "a"), systems)[0] for shift in (0, 9)
    )
    assert first[systems == "a"] == pytest.approx(second[systems == "a"]) and not numpy.allclose(first, second)


def test_a_calibration_predicts_ratings_and_is_labelled(command, checkpoint, rated, tmp_path):
    head = tmp_path / "head.safetensors"
    found = json.loads(command("calibrate", checkpoint, rated, "--output", head, "--json").out)
    assert found["metrics"]["predicted_rating (supervised)"]["by_dialogue"]["spearman"]["value"] > 0.8
    assert "whole systems" in found["note"]
    printed = command("score", checkpoint, rated, "--calibration", head)
    assert "predicted_rating (supervised)" in printed.err
    assert all(
        2 <= row["predicted_rating"] <= 6 and "supervised" in row["signature"] for row in json_lines(printed.out)
    )
    other = calibration.Calibration.load(head)
    other.model = "another"
    other.save(head)
    assert "fitted to the model another" in command("score", checkpoint, rated, "--calibration", head, code=2).err
    assert "not a file of" in command("score", checkpoint, rated, "--calibration", rated, code=2).err


def test_a_crash_is_no_verdict_and_outputs_stay_apart(command, checkpoint, write, tmp_path):
    logs = write("logs.jsonl", [["Tea?", "Yes."]])
    assert "gpu" in command("compare", checkpoint, logs, logs, "--device", "gpu", code=2).err
    words = ("--output", tmp_path / "both", "--report", tmp_path / "both")
    assert "two outputs" in command("score", checkpoint, logs, *words, code=2).err
