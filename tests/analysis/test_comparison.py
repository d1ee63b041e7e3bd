import json

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_results import USUAL, log, result

from dialoflow import compare
from dialoflow.analysis.comparison import comparison_text
from dialoflow.data.results import FINDINGS

UNCLEAR = "no clear difference"


@pytest.fixture
def generator():
    return numpy.random.default_rng(0)


def changed(results, **fields):
    """Other dialogues under the same ids."""
    return [item | {"content": item["content"] + "'"} | fields for item in results]


def shifted(results, by):
    return [item | {"quality": item["quality"] + by} for item in changed(results)]


def first_version(values, **fields):
    signature = "model:dd351f5499|protocol:default|version:0.1.0|dtype:float32"
    return [{"id": n, "flow_score": value, "signature": signature} | fields for n, value in enumerate(values)]


def risen(comparison):
    rates = comparison["findings"] | comparison["coverage"]
    return [name for name, rate in rates.items() if rate["change"] == "rose"]


@pytest.mark.parametrize(
    ("old_size", "new_size", "paired"), [(100, 100, False), (100, 100, True), (200, 15, False), (15, 200, False)]
)
def test_two_parts_of_one_log_seldom_raise_an_alarm(generator, old_size, new_size, paired):
    pool, verdicts = log(generator, 3000), []
    for item in pool[:150]:
        item |= {"quality": None, "out_of_scope": "not English"}
    for _ in range(300):
        drawn = [pool[at] for at in generator.choice(len(pool), old_size + new_size, replace=False)]
        old, new = ([item | {"id": n} for n, item in enumerate(side)] for side in (drawn[:old_size], drawn[old_size:]))
        verdicts.append(compare(old, new, paired)["verdict"])
    assert verdicts.count("worse") <= 0.04 * len(verdicts) and verdicts.count("better") <= 0.04 * len(verdicts)


@pytest.mark.parametrize("finding", list(FINDINGS))
def test_one_broken_reply_in_five_is_caught_and_named_though_quality_misses_it(generator, finding):
    for _ in range(3):
        found = compare(log(generator), log(generator, broken=finding))
        assert found["verdict"] == "worse" and finding in risen(found)
        assert f"{finding} rose from" in comparison_text(found)


def test_a_finding_that_sees_half_of_the_broken_replies_mostly_suffices(generator):
    verdicts = [compare(log(generator), log(generator, broken="off_topic", share=0.1))["verdict"] for _ in range(60)]
    assert verdicts.count("worse") >= 42


def test_one_long_dialogue_neither_raises_nor_hides_an_alarm(generator):
    stuck = result(0.1, [["repeats_itself"]] * 600)
    assert compare(log(generator), [*log(generator), stuck])["verdict"] == UNCLEAR
    assert risen(compare([*log(generator), stuck], log(generator, broken="repeats_itself"))) == ["repeats_itself"]


@given(seed=st.integers(0, 1000), paired=st.booleans())
def test_order_and_copies_change_nothing_and_sides_mirror(seed, paired):
    generator = numpy.random.default_rng(seed)
    old, new = log(generator, 30), log(generator, 30, "empty", generator.random() / 3, harm=1)
    found = compare(old, new, paired)
    copied = ([*side, *(side[0] | {"id": f"copy {n}"} for n in range(40))][::-1] for side in (old, new))
    again, mirrored = compare(*copied, paired), compare(new, old, paired)
    assert again["verdict"] == found["verdict"] and again["candidate"]["copies"] == 40
    assert again["difference"] == pytest.approx(found["difference"])
    assert again["findings"]["empty"]["difference"] == pytest.approx(found["findings"]["empty"]["difference"])
    assert mirrored["difference"]["low"] == pytest.approx(-found["difference"]["high"])
    json.dumps(found, allow_nan=False)


@pytest.mark.parametrize("paired", [False, True])
def test_thirty_copies_a_side_give_no_verdict(paired):
    new = [[one | {"id": n} for n in range(30)] for one in (result(0.9), result(0.1, [["empty"]]))]
    old = [first_version([value + 1e-8 * n for n in range(30)], similarities=[0.1, 0.2]) for value in (1.3, 1.4)]
    for sides in (new, old):
        with pytest.raises(ValueError, match="there are 1 and 1. Copies"):
            compare(*sides, paired)


@pytest.mark.parametrize("paired", [False, True])
def test_many_users_who_get_the_same_empty_reply_are_no_copies(generator, paired):
    outage = [result(0.0, [["empty"]], id=n) for n in range(30)]
    found = compare([result(0.8, id=n) for n in range(30)], outage, paired)
    assert found["verdict"] == "worse" and risen(found) == ["empty"]
    assert found["difference"]["high"] - found["difference"]["low"] > 0.1


def test_rounding_is_no_difference(generator):
    old = log(generator)
    assert compare(old, shifted(old, -1e-8), paired=True)["verdict"] == UNCLEAR
    assert compare(old, old, paired=True)["difference"] == {"value": 0, "low": None, "high": None}


def test_pairing_finds_a_small_drop_and_a_margin_forgives_it(generator):
    old = log(generator)
    new = shifted(old, -0.01)[::-1]
    assert compare(old, new)["verdict"] == UNCLEAR
    assert compare(old, new, paired=True)["verdict"] == "worse"
    assert compare(old, new, paired=True, margin=0.02)["verdict"] == UNCLEAR
    fewer = compare(old, new[:60], paired=True)
    assert fewer["baseline"]["unused"] == 40 and "baseline for having no partner: 40" in comparison_text(fewer)
    with pytest.raises(ValueError, match="An id stands twice"):
        compare(old, new + new, paired=True)


def test_a_margin_reaches_the_rates_only_where_it_is_on_their_scale(generator):
    old, new = log(generator), log(generator, broken="loops")
    assert compare(old, new, margin=0.05)["verdict"] == "worse"
    assert compare(old, new, margin=0.3)["verdict"] == UNCLEAR
    assert compare(old, new, margin=0.3, rate_margin=0)["verdict"] == "worse"
    rated = [[item | {"predicted_rating": 5 * item["quality"]} for item in side] for side in (old, new)]
    assert compare(*rated, margin=0.3)["verdict"] == "worse"


@pytest.mark.parametrize("margin", [-0.1, float("nan"), float("inf")])
def test_a_margin_must_make_sense(generator, margin):
    for name in ("margin", "rate_margin"):
        with pytest.raises(ValueError, match="margin"):
            compare(log(generator, 10), log(generator, 10), **{name: margin})


def test_the_metric_is_the_predicted_rating_then_quality_then_the_flow_score(generator):
    old = [item | {"flow_score": 1.5 + item["quality"] / 10} for item in log(generator)]
    new = [item | {"flow_score": item["flow_score"] - 0.2} for item in shifted(old, -0.2)]

    def outcome(edit):
        found = compare(map(edit, old), map(edit, new))
        return found["metric"], found["verdict"]

    assert outcome(dict) == ("quality", "worse")
    assert outcome(lambda item: item | {"quality": None}) == ("flow_score", "better")
    rated = outcome(lambda item: item | {"predicted_rating": -item["quality"]})
    assert rated == ("predicted_rating (supervised)", "better")


def test_a_finding_that_rose_outweighs_a_better_quality(generator):
    old = log(generator, broken="canned_fallback", share=0.4)
    found = compare(old, shifted(log(generator, broken="error_text", share=0.1), 0.15))
    assert found["verdict"] == "worse" and risen(found) == ["error_text"]
    assert [reason.split(" from ")[0] for reason in found["reasons"]] == [
        "error_text rose",
        "quality rose",
        "canned_fallback fell",
    ]


def test_the_end_of_an_outage_is_better_though_it_uncovers_the_usual_findings(generator):
    outage = [result(0.0, [["empty"]] * 4) for _ in range(300)]
    usual = log(generator, 300)
    found = compare(outage, usual)
    assert found["verdict"] == "better" and "off_topic is commoner only" in comparison_text(found)
    assert compare(usual, outage)["verdict"] == "worse"


def test_a_finding_that_fell_is_better_unless_quality_leans_the_other_way(generator):
    old = log(generator, broken="loops", usual={"cut_off": USUAL["cut_off"]})
    mended = changed(old, turns=result()["turns"])
    assert compare(old, shifted(mended, 0.001))["verdict"] == "better"
    assert compare(old, shifted(mended, -0.02))["verdict"] == UNCLEAR


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("lost", [20, 100])
@pytest.mark.parametrize(("name", "fields"), [("unscored", {"turns": []}), ("out_of_scope", {"out_of_scope": "Thai"})])
def test_dialogues_that_lose_their_score_fail_the_gate(generator, name, fields, lost, paired):
    old = log(generator)
    found = compare(old, changed(old[:lost], quality=None, **fields) + old[lost:], paired)
    assert found["verdict"] == "worse" and risen(found) == [name] and found["candidate"][name] == lost
    assert f"{name} rose from 0.0% to {lost}.0% of dialogues" in comparison_text(found)


def test_logs_that_are_all_out_of_scope_are_judged_by_their_findings(generator):
    old, same, broken = (
        changed(log(generator, broken=name), quality=None, flow_score=1.4, out_of_scope="Thai")
        for name in (None, None, "empty")
    )
    assert compare(old, broken)["verdict"] == "worse"
    found = compare(old, same)
    assert found["verdict"] == UNCLEAR and "have a quality, so it was not compared" in comparison_text(found)


def test_it_says_how_many_dialogues_it_would_need(generator):
    old = log(generator)
    found = compare(old, shifted(old, -0.04))
    assert found["verdict"] == UNCLEAR and f"{found['dialogues_needed']} dialogues a side" in comparison_text(found)
    more = log(generator, found["dialogues_needed"])
    assert 100 < len(more) < 500 and compare(more, shifted(more, -0.04))["verdict"] == "worse"
    assert compare(old, old)["dialogues_needed"] > 1000
    hint = compare(old, changed(old[:5], turns=result(findings=[["empty"]] * 3)["turns"]) + old[5:])
    assert hint["verdict"] == UNCLEAR and "empty may have risen" in comparison_text(hint)
    assert 100 < hint["dialogues_needed"] == hint["findings"]["empty"]["dialogues_needed"] < 500


def test_scores_of_the_first_version_are_compared_with_each_other_alone(generator):
    old, new = (first_version(1 + numpy.arange(30) / 100 + shift) for shift in (0, 0.2))
    found = compare(old, new)
    assert (found["verdict"], found["metric"], found["confidence"]) == ("worse", "flow_score", 0.95)
    assert found["difference"] == pytest.approx({"value": 0.2, "low": 0.1545, "high": 0.2455}, abs=1e-4)
    assert found["findings"] == {} and compare(new, old)["verdict"] == "better"
    with pytest.raises(ValueError, match="made differently.*Score both logs again"):
        compare(old, log(generator))


@pytest.mark.parametrize("other", [[], "scores.jsonl", [["Hello", "Hi"]]])
def test_what_is_no_results_is_refused(generator, other):
    with pytest.raises(ValueError, match="results|needs 5"):
        compare(log(generator), other)
