from xml.etree import ElementTree

import pytest
from support import DIALOGUES, as_messages


@pytest.mark.parametrize("method", ["pca", "tsne"])
def test_the_plot(command, checkpoint, write, tmp_path, method):
    greeted = [{"role": "assistant", "content": "Welcome!"}, *as_messages(["It is $5 or $\\6\x1b", *DIALOGUES[2]])]
    source = write("logs.jsonl", [{"messages": as_messages(DIALOGUES[1])}, {"messages": greeted}])
    words = ("plot", checkpoint, source, "--method", method, "--output", tmp_path / "plot.svg")
    command(*words, "--id", "logs:1")
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    texts = [note.text.strip() for note in ElementTree.parse(tmp_path / "plot.svg", parser).iter(ElementTree.Comment)]
    assert {"1. Welcome!", "2. It is $5 or $\\6\\x1b", "7. Found them!"} <= set(texts)
    assert [text for text in texts if text.isdigit()] == list("234567")
    assert "needs 3 utterances" in command(*words, code=2).err
    assert "No dialogue has the id 'x'" in command(*words, "--id", "x", code=2).err
