import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from made_up_conversations import conversation, release, write_comparison
from markdown_it import MarkdownIt

from dialoflow.data.own_outputs import is_own_output
from dialoflow.reports.answer import Answer
from dialoflow.reports.markdown import markdown_summary
from dialoflow.reports.reporter import by_system
from dialoflow.runtime.tables import printable


def test_the_verdict_for_a_pull_request(tmp_path):
    summary, report = tmp_path / "summary.md", tmp_path / "report.html"
    outputs = {"summary": str(summary), "report": str(report), "by": ["intent"]}
    write_comparison(release("old"), release("new", broken=True), **outputs)
    lines = summary.read_text("utf-8").splitlines()
    assert lines[2:6] == [
        "### ❌ `new` is worse than `old`",
        "",
        "- “Empty reply” rose from 0.0% to 16.7% of replies.",
        "- Quality fell from 0.748 to 0.581.",
    ]
    assert "| `old` | 60 | 0 | 0.748 [0.725, 0.770] |" in lines
    assert any(line.startswith("| Empty reply | 0.0% | 16.7% | +16.7% [") for line in lines)
    assert "| `refund` | 0.743 [0.701, 0.784] (20) | 0.243 [0.201, 0.284] (20) |" in lines
    assert is_own_output(summary) and is_own_output(report)


def test_systems_are_ranked_and_a_warning_comes_first():
    text = markdown_summary(Answer(by_system(release("a", broken=True) + release("b")), warnings=["Unvalidated."]))
    assert "### `b` has the best mean of 2 systems\n\n> **Unvalidated.**" in text
    assert text.index("| `b` | 60 |") < text.index("| `a` | 60 |") < text.index("Empty reply 16.7%")


@pytest.mark.parametrize("systems", [1, 300])
def test_it_stays_short(systems):
    log = [conversation(n, f"s{n % systems}" * 99, ["Hi", str(n)], columns={"user": n}) for n in range(300)]
    text = markdown_summary(Answer(by_system(log), by=["user"]))
    assert len(text) < 10_000 and "Rarer values left out: 270." in text


@given(st.text("`|\\ \n\r*_[]()<>!#@:&;a\x1b\u202e", min_size=1, max_size=12).filter(str.strip))
@example("[x](http://example.com) <img src=x> @team #1 :tada:")
@example("a\\|b")
@example("`")
def test_log_text_stays_text(text):
    log = [conversation(1, text, ["Hi", "Hello"], columns={text: text}, signature=text)]
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown_summary(Answer(by_system(log), by=[text])))
    inline = [child for token in tokens for child in token.children or []]
    assert {child.type for child in inline} == {"text", "code_inline"}
    assert [child.content for child in inline if child.type == "code_inline"] == [printable(text, one_line=True)] * 6
