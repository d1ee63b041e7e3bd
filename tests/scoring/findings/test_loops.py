import random

import pytest

from dialoflow.scoring.findings.loops import goes_in_circles


def has_three_copies(words):
    return any(
        words[start : start + size] * 3 == words[start : start + 3 * size]
        for size in range(2, len(words))
        for start in range(len(words))
    )


@pytest.mark.parametrize("seed", range(5))
def test_one_pass_finds_what_a_search_of_all_stretches_does(seed):
    generator, vocabulary = random.Random(seed), [first + second for first in "bcdfg" for second in "aeiou"]
    for _ in range(100):
        before, unit, after = (generator.choices(vocabulary, k=generator.randint(2, 12)) for _ in range(3))
        words = before + unit * generator.choice((1, 3, 4)) + after
        assert goes_in_circles(" ".join(words)) == has_three_copies(words), words


@pytest.mark.parametrize(
    ("text", "loops"),
    [
        ("Your order is on its way. Thanks. Your order is on its way. Bye. Your order is on its way.", True),
        ("1. Check the cable\n2. Check the cable\n3. Check the cable", True),
        ("Wellllllllllllllllllllllll", True),
        ("我不知道我不知道我不知道我不知道", True),
        ("No, no, no! It is very, very good.", False),
        ("**Create a resource group**: Create a resource group in the portal, and give it a name.", False),
        ("The row is 0 0 0 0 0 0 0 0, or 1000000000000000.", False),
        ("Title\n==============================\nText", False),
    ],
)
def test_loops(text, loops):
    assert goes_in_circles(text) == loops
