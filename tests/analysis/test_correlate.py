import json

import numpy
import pytest
from made_up_results import result
from scipy import stats
from support import ROOT, as_messages, json_lines, run_python

from dialoflow.analysis.score_files import stored_results
from dialoflow.data.turns import content_digest

RELEASED = ROOT / "tests/released"


def rated_and_scored(count=40, systems=2, reply="Answer"):
    generator, rows, results = numpy.random.default_rng(0), [], []
    for n in range(count):
        names, rating = {"id": str(n), "system": f"bot{n % systems}"}, int(generator.integers(1, 6))
        messages = as_messages([f"Question {n}" + " please" * rating, reply])
        rows.append({**names, "messages": messages, "rating": [rating, "N/A (none)"]})
        quality = rating / 10 + generator.random() / 2
        results.append(result(quality, flow_score=2 - quality, content=content_digest(messages), **names))
    return rows, results


@pytest.fixture
def correlate(command, write):
    def run(rows, results, *flags, code=0):
        return command("correlate", write("rated.jsonl", rows), "--scores", write("scores", results), *flags, code=code)

    return run


def by_dialogue(printed, metric="quality"):
    return json.loads(printed.out)["metrics"][metric]["by_dialogue"]["pearson"]


def test_quality_and_the_lengths_are_correlated(correlate):
    rows, results = rated_and_scored()
    printed = correlate([*rows, {"messages": ["No", "rating"]}], results, "--json")
    expected = stats.pearsonr([item["quality"] for item in results], [row["rating"][0] for row in rows]).statistic
    figures = {name: by_dialogue(printed, name)["value"] for name in json.loads(printed.out)["metrics"]}
    lengths = {"turn_count": None, "reply_length": None, "user_length": 1}
    assert figures == pytest.approx({"quality": expected, "flow_score": expected} | lengths)
    assert "dialogues without a rating: 1" in printed.err and "N/A ratings: 40" in printed.err
    assert "No dialogue has a rating in stars" in correlate(rows, results, "--rating-column", "stars", code=2).err


def test_scores_follow_the_content_whatever_the_ids(correlate):
    rows, results = rated_and_scored()
    renumbered = [item | {"id": other["id"]} for item, other in zip(results[::-1], results, strict=True)]
    assert correlate(rows, renumbered).out == correlate(rows, results).out


@pytest.mark.parametrize("kept", [0, 39])
def test_another_logs_scores_with_the_same_ids_are_refused(correlate, kept):
    (rows, results), (_, others) = rated_and_scored(), rated_and_scored(reply="Another answer")
    assert f"the id '{kept}' is not of this log's" in correlate(rows, results[:kept] + others[kept:], code=2).err


def test_dialogues_without_a_score_are_counted(correlate):
    rows, results = rated_and_scored()
    printed = correlate(rows, [results[0] | {"quality": None}, *results[1:30]])
    assert "29 dialogues" in printed.out and "without a score: 11" in printed.err
    assert "needs 5 different dialogues" in correlate(rows, results[:4], code=2).err


def test_sources_must_not_be_mixed_up(correlate, write):
    rows, results = rated_and_scored()
    assert "one at a time" in correlate(rows, results, "--scores", write("again", results), code=2).err
    assert "made differently" in correlate(rows, [results[0] | {"signature": "t"}, *results[1:]], code=2).err


def test_copies_are_one_dialogue_with_their_mean_rating(correlate):
    rows, results = rated_and_scored(systems=5)
    copies = [rows[0] | {"id": f"copy {n}", "rating": rows[0]["rating"][0] + (-1) ** n} for n in range(50)]
    once, copied = (json.loads(correlate(log, results, "--json").out) for log in (rows, copies + rows))
    assert copied["metrics"] == once["metrics"] and (copied["dialogues"], copied["copies"]) == (40, 50)
    halves = [json.loads(correlate(rows + copies, results, "--json", "--half", name).out) for name in ("even", "odd")]
    assert [half["dialogues"] for half in halves] == [20, 20]


@pytest.mark.parametrize("systems", [3, 4, 5])
def test_a_correlation_by_system_needs_five(correlate, systems):
    log = rated_and_scored(systems=systems)
    found = json.loads(correlate(*log, "--json").out)["metrics"]["quality"]["by_system"]["pearson"]
    assert (found["value"] is not None) == (found["low"] is not None) == (systems == 5)
    assert ("Pearson by system" in correlate(*log).out) == (systems == 5)


def test_scores_of_the_first_version_are_tied_to_their_log(correlate):
    rows, results = (json_lines((RELEASED / name).read_text("utf-8")) for name in ("rated.jsonl", "scores.jsonl"))
    found = by_dialogue(correlate(rows, results[::-1], "--json"), "flow_score")
    assert found["value"] == pytest.approx(0.055, abs=5e-4)  # As that version printed it.
    rows[7]["messages"][1]["content"] = "Another reply, in a dialogue of the same shape."
    assert "the id 'd7' is not of this log's" in correlate(rows, results, code=2).err


def test_scores_of_the_first_version_outlast_new_ratings_and_kept_empty_replies(correlate):
    texts = [["Hi", "", "Hello?", "Yes"], *([f"Question {n}", "Answer"] for n in range(5))]
    rows = [{"id": str(n), "messages": as_messages(dialogue), "rating": n} for n, dialogue in enumerate(texts)]
    # That version's, of this log without its ratings.
    digests = ["ff8f72abfc68", "10734f3fab8a", "1cf65361f709", "e28caa4f523a", "4dfc170cdc3a", "2f0c3a950b91"]
    results = [
        {"digest": digest, "id": str(n), "system": "rated", "flow_score": 2 - n / 10, "signature": "s"}
        for n, digest in enumerate(digests)
    ]
    assert "6 dialogues" in correlate(rows, results).out


def test_the_authors_stored_scores_give_the_published_agreement(command, shared):
    printed = command("correlate", shared / "data/dstc9", "--score-column", "flow", "--json")
    found = json.loads(printed.out)["metrics"]["flow"]
    values = [found[level][kind]["value"] for level in ("by_system", "by_dialogue") for kind in ("pearson", "spearman")]
    assert values == pytest.approx([0.907, 0.900, 0.146, 0.140], abs=5e-4)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"quality": float("nan")}, "its quality is not a finite"),
        ({"quality": "0.5"}, "its quality is not a finite"),
        ({"turns": [{"findings": ["rude"]}]}, "its turns are damaged"),
        ({"content": ["a"]}, "its content is not text"),
    ],
)
def test_a_damaged_score_file_is_refused_with_its_line(write, fields, cause):
    with pytest.raises(ValueError, match=f"scores, line 2: .*{cause}"):
        stored_results(write("scores", [result(), result() | fields]))


def test_score_files_need_no_heavy_library(write):
    rated, scores = map(write, ("rated.jsonl", "scores.jsonl"), rated_and_scored(), strict=True)
    script = f"""
import sys
from dialoflow_cli.main import main
assert main(["compare", {scores!r}, {scores!r}]) == main(["correlate", {rated!r}, "--scores", {scores!r}]) == 0
assert not {{"torch", "transformers", "datasets", "pyarrow", "scipy", "sklearn"}} & sys.modules.keys()
"""
    assert "no clear difference" in run_python("-c", script)
