import logging
import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from dialoflow.runtime.tables import printable, text_table


@given(st.text(st.characters(max_codepoint=0xA0) | st.characters(categories=["Cs"])))
def test_no_control_code_is_left(text):
    assert not {"Cc", "Cs"} & set(map(unicodedata.category, printable(text, one_line=True)))


def test_ordinary_text_stays():
    text = "Grüße,\t茶\u3000👩\u200d🔬\nمی\u200cروم"
    assert printable(text) == text
    assert printable("\x1b[2J\r\x9b\u202e") == r"\x1b[2J\r\x9b\u202e"


def test_a_table_shows_its_cells_as_given():
    rows = [["", "id", "score"], ["a\x1b[0m\nb", "007", "0.10"], ["c", "1e5", ""]]
    assert text_table(rows).splitlines() == ["             id   score", r"a\x1b[0m\nb  007  0.10", "c            1e5"]


def test_warnings_are_text_for_any_handler():
    logger, records = logging.getLogger("dialoflow"), []
    handler = logging.Handler()
    handler.emit = records.append
    logger.addHandler(handler)
    logger.error("100%% of %s", "\x1b[2J")
    logger.removeHandler(handler)
    assert [record.getMessage() for record in records] == [r"100% of \x1b[2J"]
