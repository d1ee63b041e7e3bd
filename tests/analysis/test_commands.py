"""`correlate` and `calibrate` with a real model."""

import json

import pytest
from support import json_lines, random_dialogues

from dialoflow.analysis.calibration import Calibration


@pytest.fixture
def rated(write):
    rows = [{"system": f"bot{n % 3}", "messages": d, "rating": len(d)} for n, d in enumerate(random_dialogues(60))]
    return write("rated.jsonl", rows)


def spearman(printed, metric):
    return json.loads(printed.out)["metrics"][metric]["by_dialogue"]["spearman"]["value"]


def test_a_model_and_its_saved_scores_agree_alike(command, checkpoint, rated, tmp_path):
    command("score", checkpoint, rated, "--output", tmp_path / "scores", "--dtype", "float32")
    fresh = command("correlate", checkpoint, rated, "--json", "--dtype", "float32")
    saved = command("correlate", rated, "--scores", tmp_path / "scores", "--json")
    for metric in ("quality", "flow_score"):
        assert spearman(fresh, metric) == pytest.approx(spearman(saved, metric), abs=1e-4) != 0


def test_a_calibration_predicts_ratings_and_is_labelled(command, checkpoint, rated, tmp_path):
    head = tmp_path / "head.safetensors"
    printed = command("calibrate", checkpoint, rated, "--output", head, "--json")
    assert spearman(printed, "predicted_rating (supervised)") > 0.8 > spearman(printed, "quality")
    printed = command("score", checkpoint, rated, "--calibration", head)
    assert "predicted_rating (supervised)" in printed.err
    results = [row for row in json_lines(printed.out) if row["quality"] is not None]
    assert results and all(2 <= row["predicted_rating"] <= 6 and "supervised" in row["signature"] for row in results)
    other = Calibration.load(head)
    other.model = "another"
    other.save(head)
    assert "fitted to the model another" in command("score", checkpoint, rated, "--calibration", head, code=2).err
