import pytest
from made_up_results import result

from dialoflow.analysis.summary import summarise, summary_text


def test_a_summary_counts_every_kind_of_dialogue_and_copies_once():
    scored = [result(n / 10, [["empty"] * (n < 2), []], flow_score=1.5) for n in range(8)]
    foreign = result(None, [["loops"]] * 4, out_of_scope="Thai")
    results = [*scored, *[scored[0]] * 30, foreign, result(None, []), result(1.0, system="other\x1b[2J")]
    summary = summarise(iter(results))
    system, other = summary["systems"]
    counts = {name: system[name] for name in ("dialogues", "copies", "unscored", "out_of_scope", "replies")}
    assert counts == {"dialogues": 40, "copies": 30, "unscored": 1, "out_of_scope": 1, "replies": 20}
    assert system["quality"] == pytest.approx({"value": 0.35, "low": 0.1452, "high": 0.5548}, abs=1e-4)
    assert [system["findings"][name]["value"] for name in ("empty", "loops", "cut_off")] == [0.1, 0.2, 0]
    assert other["quality"] == {"value": 1, "low": None, "high": None}
    text = summary_text(summary)
    assert text.index("out of scope") < text.index("quality") < text.index("flow_score") < text.index("loops")
    assert "cut_off" not in text and "\x1b" not in text


def test_the_interval_of_quality_stays_on_its_scale():
    assert summarise(result(value) for value in (1, 1, 1, 1, 0.2))["systems"][0]["quality"]["high"] == 1


def test_results_of_the_first_version_have_no_findings():
    results = [{"id": n, "signature": "s", "perplexity": value} for n, value in enumerate([9, 9, 12, None, None])]
    summary = summarise(results)
    (system,) = summary["systems"]
    assert (system["copies"], system["unscored"], system["perplexity"]["value"]) == (1, 2, 10.5)
    assert system["findings"] == {} and "finding" not in summary_text(summary)
