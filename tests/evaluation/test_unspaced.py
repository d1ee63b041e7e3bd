import math

import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from dialoflow import reference_metrics
from dialoflow.evaluation.unspaced import with_spaces

CHINESE = st.text("请把你的订单号。，", min_size=4, max_size=12).map("我".__add__)


@pytest.mark.parametrize(
    ("reference", "near_miss"),
    [
        ("请把你的订单号告诉我。", "请把您的订单号告诉我。"),
        ("ご注文番号を教えてください。", "ご注文の番号を教えてください。"),
        ("กรุณาบอกหมายเลขคำสั่งซื้อของคุณ", "กรุณาแจ้งหมายเลขคำสั่งซื้อของคุณ"),
        ("សូមប្រាប់ខ្ញុំពីលេខបញ្ជាទិញរបស់អ្នក", "សូមប្រាប់ពីលេខបញ្ជាទិញរបស់អ្នក"),
    ],
)
def test_an_equal_reply_scores_1_and_a_near_miss_most_of_that(reference, near_miss):
    equal, near, other = (reference_metrics([reply], [reference]) for reply in (reference, near_miss, "今日は晴れ"))
    assert (equal["bleu_2"], equal["bleu_4"], other["bleu_4"]) == (1, 1, 0)
    assert 0.65 < near["bleu_4"] < 1 and 0.8 * equal["nist_4"] < near["nist_4"] < equal["nist_4"]


@pytest.mark.parametrize("reply", ["好", "好的。", "はい", "ค่ะ"])
def test_a_short_equal_reply_scores_1(reply):
    found = reference_metrics([reply], [reply])
    assert (found["bleu_2"], found["bleu_4"]) == (1, 1)
    assert reference_metrics([reply[0]], ["好的，请把你的订单号告诉我。"])["bleu_4"] < 0.01


def test_length_and_diversity_count_characters():
    found = reference_metrics(["好的好的好"], ["好"])
    expected = {"mean_length": 5, "dist_1": 0.4, "dist_2": 0.5, "entropy_4": math.log(2)}
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@given(st.lists(st.tuples(CHINESE, CHINESE), min_size=1, max_size=4))
def test_chinese_bleu_is_sacrebleus(pairs):
    replies, references = map(list, zip(*pairs, strict=True))
    expected = sacrebleu.BLEU(tokenize="zh").corpus_score(replies, [references]).score / 100
    assert reference_metrics(replies, references)["bleu_4"] == pytest.approx(expected)


def test_other_words_and_marks_stay_whole():
    assert with_spaces("订单A17到了！OK？コーヒー ที่") == "订 单 A17 到 了 ！ OK ？ コ ー ヒ ー ที่"


@pytest.mark.parametrize("text", ["I ’ ll go。 “Fine”…", "Grüße,  привет", "주문 번호를 알려 주세요."])
def test_text_with_spaces_is_untouched(text):
    assert with_spaces(text) == text
