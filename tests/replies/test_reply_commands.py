import io
import json
from itertools import islice
from pathlib import Path

import pytest
import reference
import torch
from support import DIALOGUES, as_messages, as_rows, build_model, json_lines, random_dialogues

from dialoflow.data.loading import read_dialogues, reply_contexts
from dialoflow.data.options import ReadOptions
from dialoflow.data.turns import content_digest
from dialoflow.models.flow_config import FlowModelConfig
from dialoflow.models.loading import weights_digest
from dialoflow.runtime.resumable_output import stream_results


def test_the_chat_command_varies_its_replies(command, checkpoint, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("Hello\n\n" * 5 + "/quit\nunread\n"))
    replies = command("chat", checkpoint, "--seed", 0, "--max-new-tokens", 6).out.split("you: Hello\nbot: ")[1:]
    assert len(set(replies)) == len(replies) == 5


def test_the_generate_command(command, model, tokenizer, checkpoint, write):
    path = write("in.jsonl", as_rows(DIALOGUES))
    found = json_lines(
        command("generate", checkpoint, path, "--greedy", "--max-new-tokens", 8, "--dtype", "float32").out
    )
    assert [(row["id"], row["reply"]) for row in found] == [
        (f"in:{n}", reference.reply(model, tokenizer, d)) for n, d in enumerate(DIALOGUES)
    ]
    assert found[0]["content"] == content_digest(as_messages(DIALOGUES[0]))
    assert path in command("generate", checkpoint, path, "--output", path, "--overwrite", code=2).err


@pytest.mark.parametrize("beams", [1, 2])
def test_escape_codes_in_a_chat_stay_text(command, gpt2_folder, tokenizer, tmp_path, monkeypatch, beams):
    model = build_model(gpt2_folder)
    with torch.no_grad():
        model.influence_head.bias[tokenizer.encode_texts(["\x1b"])[0]] += 99
    model.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO("\x1b[2JHello\n"))
    printed = command("chat", tmp_path, "--num-beams", beams, "--max-new-tokens", 2).out
    assert printed.splitlines() == [r"you: \x1b[2JHello", r"bot: \x1b\x1b [cut]"]


@pytest.mark.parametrize("kept_lines", [2, 4, 5])
def test_a_stopped_run_goes_on_to_the_same_replies(command, checkpoint, write, tmp_path, monkeypatch, kept_lines):
    monkeypatch.setattr("dialoflow.replies.files.CHUNK_DIALOGUES", 4)
    output = tmp_path / "replies.jsonl"
    words = ["generate", checkpoint, write("in.jsonl", as_rows(random_dialogues(10))), "--max-new-tokens", 5]
    command(*words, "--seed", 1, "--output", output)
    whole = output.read_bytes()
    output.write_bytes(b"".join(whole.splitlines(keepends=True)[: kept_lines + 1])[:-9])
    command(*words, "--seed", 1, "--output", output)
    assert output.read_bytes() == whole
    replies = [[row["reply"] for row in json_lines(text)] for text in (whole, command(*words, "--seed", 2).out)]
    assert replies[0] != replies[1]


@pytest.mark.parametrize("preset", [[], ["--preset", "dailydialog"]])
def test_cut_replies_are_marked_and_older_files_go_on(command, model, checkpoint, write, preset):
    rows = [{"id": f"d{number}", **row} for number, row in enumerate(as_rows(DIALOGUES))]
    path, output = write("in.jsonl", rows), write("replies.jsonl", "")
    named = {"do_sample": False, "num_beams": 5, "no_repeat_ngram_size": 3} if preset else {}
    settings = json.dumps([weights_digest(model), "torch.float32", named | {"max_new_tokens": 1}, None], sort_keys=True)
    first = islice(reply_contexts(read_dialogues(path, ReadOptions())), 2)
    older = list(
        stream_results(first, lambda rows: [{"id": r["id"], "reply": "Hi"} for r in rows], settings, output, False, 9)
    )
    printed = command(
        "generate", checkpoint, path, "--output", output, "--max-new-tokens", 1, "--dtype", "float32", *preset
    )
    found = json_lines(Path(output).read_text())
    assert found[:2] == [result for _, result in older] and [row["cut"] for row in found[2:]] == [True] * 4
    assert "cut at the length limit: 4" in printed.err


def test_a_model_without_a_generator_is_refused(command, tmp_path):
    FlowModelConfig().save_pretrained(tmp_path)
    assert "writes no replies" in command("chat", tmp_path, code=2).err
