import re

import pytest
from support import ROOT

from dialoflow.hub.cards import SIZES, authors_card


@pytest.mark.parametrize("size", SIZES)
def test_a_card_states_the_least_transformers(size):
    card = authors_card(SIZES[size])
    least = re.search(r"transformers>=([\d.]+)", (ROOT / "setup.py").read_text(encoding="utf-8"))[1]
    assert f"transformers {least} or later" in card
