import json
import math
import shutil
from collections import Counter

import evaluate
import numpy
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a
from support import ROOT, random_dialogues

import dialoflow
from dialoflow import reference_metrics
from dialoflow.data.options import ReadOptions
from dialoflow.evaluation import reference
from dialoflow.evaluation.reply_files import read_test_set, split_like_dailydialog

SENTENCES = st.lists(st.sampled_from(["a", "B", "b", "0", "1.5", "c,", "d."]), min_size=1, max_size=7).map(" ".join)


def plain_nist(replies, references, orders):
    def grams(text, n):
        words = Tokenizer13a()(text.lower()).split()
        return Counter(tuple(words[at : at + n]) for at in range(len(words) - n + 1))

    counts = sum((grams(text, n) for group in references for text in group for n in range(1, 5)), Counter())
    counts[()] = sum(count for gram, count in counts.items() if len(gram) == 1)
    total = 0
    for n in range(1, orders + 1):
        gained = 0
        for reply, group in zip(replies, references, strict=True):
            for gram, count in grams(reply, n).items():
                if matched := min(count, max(grams(text, n)[gram] for text in group)):
                    gained += matched * math.log2(counts[() if gram[:-1] == ("0",) else gram[:-1]] / counts[gram])
        total += gained / max(sum(grams(reply, n).total() for reply in replies), 1)
    mean_length = sum(grams(text, 1).total() / len(group) for group in references for text in group)
    ratio = min(sum(grams(reply, 1).total() for reply in replies) / mean_length, 1)
    return total * math.exp(-math.log(2) * (math.log(ratio) / math.log(1.5)) ** 2)


@given(st.lists(st.tuples(SENTENCES, st.lists(SENTENCES, min_size=1, max_size=3)), min_size=1, max_size=5))
def test_nist_and_bleu_equal_plain_versions(items):
    replies, references = map(list, zip(*items, strict=True))
    found = reference_metrics(replies, references)
    streams = [[(group + [None] * 3)[n] for group in references] for n in range(3)]
    for order in (2, 4):
        assert found[f"nist_{order}"] == pytest.approx(plain_nist(replies, references, order))
        bleu = sacrebleu.BLEU(lowercase=True, max_ngram_order=order).corpus_score(replies, streams)
        assert found[f"bleu_{order}"] == pytest.approx(bleu.score / 100)


def test_diversity_and_empty_replies():
    found = reference_metrics(["a b a b a", "A"], [["a"], ["b"]])
    assert [found[name] for name in ("dist_1", "dist_2", "entropy_4", "mean_length")] == pytest.approx(
        [0.5, 0.5, math.log(2), 3]
    )
    assert set(reference_metrics([""], [["a"]]).values()) == {0}


def test_the_dailydialog_split():
    assert split_like_dailydialog("Don't go. It's late!") == "do n't go . it 's late !"


def test_the_evaluate_module(tmp_path):
    metric = evaluate.load(str(ROOT / "metrics/reference_metrics"), cache_dir=tmp_path)
    assert metric.compute(predictions=["a b c"], references=[["a b", "c"]]) == reference_metrics(
        ["a b c"], [["a b", "c"]]
    )


def test_the_command_pairs_systems(command, write, tmp_path):
    test_set = write("test.tsv", "".join(f"hi{' EOS ho' * (n % 2)}\tit is {n} now\tno\n" for n in range(20)))
    good = write("good.jsonl", [{"id": f"test:{n}", "reply": f"it is {n} now"} for n in reversed(range(20))])
    found = json.loads(
        command(
            "evaluate", test_set, write("bad.txt", "it was\n" * 20), good, "--json", "--plot", tmp_path / "p.png"
        ).out
    )
    assert (
        found["systems"][1]["scores"]["bleu_4"] == pytest.approx(1)
        and found["systems"][1]["difference"]["nist_4"]["low"] > 0
    )
    assert [group["contexts"] for group in found["systems"][0]["by_history"]] == [10, 10] and (
        tmp_path / "p.png"
    ).exists()
    assert "has 1 replies" in command("evaluate", test_set, write("short.txt", "a\n"), code=2).err


def test_the_values_of_mteval(command, shared):
    folder = shared / "data/dailydialog_multiref"
    found = json.loads(command("evaluate", folder / "multireftest.json", folder / "hredf.txt", "--json").out)[
        "systems"
    ][0]["scores"]
    names = ("nist_2", "nist_4", "bleu_2", "bleu_4", "entropy_4", "mean_length")
    assert [found[name] for name in names] == pytest.approx([2.1050, 2.1704, 0.2157, 0.0617, 8.0053, 7.9527], abs=5e-5)


def test_the_values_of_mteval_for_one_reference_against_the_rest(shared):
    contexts = read_test_set(shared / "data/dailydialog_multiref/multireftest.json", ReadOptions())
    groups = [[text.lower() for text in row["references"]] for row in contexts]
    found = reference_metrics([group[0] for group in groups], [group[1:] for group in groups])
    names = ("nist_2", "nist_4", "bleu_2", "bleu_4", "entropy_4", "mean_length")
    assert [found[name] for name in names] == pytest.approx([2.1462, 2.1965, 0.1291, 0.0363, 11.0596, 14.457], abs=5e-5)


def test_an_empty_reference_counts_towards_the_mean_length():
    references = [["a b c d e f", ""]]
    assert reference_metrics(["a b c"], references)["nist_2"] == pytest.approx(plain_nist(["a b c"], references, 2))


@pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")
def test_the_value_of_the_meteor_jar(shared):
    case = json.loads((shared / "cases/reference_metrics/small.json").read_text())
    found = reference_metrics(case["hypotheses"], case["references"], meteor=True)
    assert {name: found[name] for name in case["expected"]} == pytest.approx(case["expected"], abs=5e-5)


def test_one_reference_needs_no_list(command, write):
    files = (
        write("test.jsonl", [{"messages": ["Tea?"], "references": "yes with some milk"}]),
        write("replies.txt", "yes with some milk\n"),
    )
    printed = command("evaluate", *files, "--preset", "dailydialog").out
    assert "references:1|" in printed and "1.0000" in printed
    assert "one of the inputs" in command("evaluate", *files, "--plot", files[1], code=2).err


def test_the_paired_interval_is_that_of_a_plain_bootstrap_over_dialogues(monkeypatch):
    monkeypatch.setattr(reference, "BOOTSTRAP_SAMPLES", 40)
    references, first, second = ([" ".join(turns) for turns in random_dialogues(12, seed)] for seed in range(3))
    systems = [reference.ScoredReplies(replies, references) for replies in (first, second)]
    found = reference.paired_differences(*systems, [str(number // 2) for number in range(12)])["bleu_2"]
    gaps = []
    for draw in numpy.random.default_rng(0).integers(6, size=(40, 6)):
        chosen = [2 * dialogue + turn for dialogue in draw for turn in (0, 1)]
        before, after = (
            reference_metrics([replies[n] for n in chosen], [references[n] for n in chosen])["bleu_2"]
            for replies in (first, second)
        )
        gaps.append(after - before)
    assert [found["low"], found["high"]] == pytest.approx(numpy.quantile(gaps, [0.025, 0.975]))
    assert found["low"] < found["high"]


def test_copies_of_a_context_give_no_interval(command, write):
    files = (
        write("test.tsv", "hi EOS ho\ta b c\td\n" * 30),
        write("a.txt", "a x\n" * 30),
        write("b.txt", "a b c\n" * 30),
    )
    difference = json.loads(command("evaluate", *files, "--json").out)["systems"][1]["difference"]["bleu_2"]
    assert difference["value"] > 0 and difference["low"] is None


def test_the_signature_changes_just_when_numbers_stop_being_comparable(command, write):
    def signature(lines, *flags, replies="a\nb\n"):
        printed = command("evaluate", write("test.tsv", lines), write("replies.txt", replies), *flags, "--json")
        return json.loads(printed.out)["signature"]

    lines = "hi EOS ho\ta\tb\nho\tc\n"
    assert signature(lines) == signature("ho\tc\nhi EOS ho\tb\ta\n", "--preset", "reddit", replies="x\ny\n")
    assert (
        len({signature(lines), signature("hi EOS ho\ta\tb\nho\td\n"), signature(lines, "--preset", "dailydialog")}) == 3
    )
    assert dialoflow.__version__ not in signature(lines)


@pytest.mark.parametrize("references", [None, [], [" "], [1], 7])
def test_bad_references_are_named(command, write, references):
    test_set = write("test.jsonl", [{"id": "q", "messages": ["Tea?"], "references": references}])
    assert f"Dialogue q of {test_set} has no" in command("evaluate", test_set, write("a.txt", "yes"), code=2).err
