import re

import pytest
from transformers import AutoTokenizer

from benchmarks import gpu, made_up, measure


@pytest.fixture(autouse=True)
def no_limits_are_measured(monkeypatch):
    monkeypatch.setattr(measure, "machine_limits", lambda device, dtype: (1e12, 1e11))


def test_every_part_runs_from_random_weights(capsys):
    status = gpu.main(["--tiny"])
    printed = capsys.readouterr().out
    assert status == 0, printed
    assert all(re.search(rf"^{part} .* s\)\n(.+\n)+?.*\d\.\d\dx", printed, re.MULTILINE) for part in gpu.PARTS)


def test_a_part_that_fails_does_not_stop_the_next(capsys, monkeypatch):
    monkeypatch.setattr("benchmarks.training.run", lambda args: 1 / 0)
    monkeypatch.setattr("benchmarks.scoring.run", lambda args: [["reached"], ["1"]])
    assert gpu.main(["--tiny", "--only", "training", "scoring"]) == 1
    assert re.search("ZeroDivisionError.*reached", capsys.readouterr().out, re.DOTALL)


def test_a_made_up_word_is_one_token(tmp_path):
    dialogues = made_up.dialogues(made_up.save_gpt2(tmp_path, **gpu.TINY_SHAPE | {"vocab_size": 2000}), 500, 8, 14)
    texts = [text for dialogue in dialogues for text in dialogue]
    lengths = list(map(len, AutoTokenizer.from_pretrained(tmp_path)(texts).input_ids))
    assert lengths == [len(text.split()) for text in texts]
    assert (len(texts) / 500, sum(lengths) / len(texts)) == pytest.approx((8, 14), rel=0.1)
