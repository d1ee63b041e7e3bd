"""What version 0.1.0 wrote opens, and gives the same numbers."""

import json

import pytest
from support import ROOT, json_lines

from dialoflow.analysis.calibration import Calibration
from dialoflow.analysis.score_files import stored_results
from dialoflow.analysis.summary import summarise

RELEASED = ROOT / "tests/released"
SCORE = ("score", RELEASED / "checkpoint", RELEASED / "rated.jsonl", "--dtype", "float32")


def test_the_checkpoint_and_the_calibration_give_the_same_numbers(command):
    found = json_lines(command(*SCORE, "--calibration", RELEASED / "calibration.safetensors").out)
    for new, old in zip(found, stored_results(RELEASED / "calibrated_scores.jsonl"), strict=True):
        for name in old.keys() - {"digest", "signature"}:
            assert new[name] == pytest.approx(old[name], abs=1e-4 if name == "predicted_rating" else 1e-5), name
    assert Calibration.load(RELEASED / "calibration.safetensors").digest == "9a25f5bb"


def test_the_scores_give_the_same_means():
    systems = summarise(stored_results(RELEASED / "calibrated_scores.jsonl"))["systems"]
    means = [system[name]["value"] for name in ("flow_score", "predicted_rating") for system in systems]
    assert means == pytest.approx([1.3924, 1.3803, 2.5198, 2.7936], abs=5e-5)


def test_the_scores_are_compared_with_their_own_kind_alone(command, tmp_path):
    old = RELEASED / "scores.jsonl"
    found = json.loads(command("compare", old, old, "--json").out)
    assert (found["metric"], found["verdict"]) == ("flow_score", "no clear difference")
    assert found["baseline"]["dialogues"] == 30
    command(*SCORE, "--output", tmp_path / "new.jsonl")
    assert "Score both logs again" in command("compare", old, tmp_path / "new.jsonl", code=2).err
