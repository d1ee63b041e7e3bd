import json
import math
import re
import shlex

import numpy
import pytest
import yaml
from made_up_results import log
from playwright.sync_api import expect
from support import ROOT, as_messages, json_lines, random_dialogues, run_python


def embedded(path, name):
    return json_lines(re.search(rf'<script id="{name}"[^>]*>(.*?)</script>', path.read_text("utf-8"), re.DOTALL)[1])


@pytest.fixture
def logs(write):
    """A log, and a copy of it whose replies came back empty."""

    def rows(silent):
        for number, texts in enumerate(random_dialogues(24)):
            said = ["" if silent and at % 2 else text for at, text in enumerate(texts)]
            yield {"id": f"d{number}", "messages": as_messages(said), "meta": {"plan": ("free", "paid")[number % 2]}}

    return write("old.jsonl", list(rows(False))), write("new.jsonl", list(rows(True)))


def test_compare_writes_everything_although_the_gate_fails(command, checkpoint, logs, tmp_path):
    outputs = ("--report", tmp_path / "r.html", "--summary", tmp_path / "s.md", "--by", "meta.plan")
    printed = json.loads(command("compare", checkpoint, *logs, *outputs, "--json", code=1).out)
    (figures,) = embedded(tmp_path / "r.html", "figures")
    assert figures["pairs"][0]["comparison"] | {"by": figures["breakdowns"]} == printed
    assert [group["value"] for group in printed["by"][0]["groups"]] == ["free", "paid"]
    assert "80% of 100 swaps" in figures["notes"][0]
    assert "`new` is worse than `old`" in (tmp_path / "s.md").read_text("utf-8")


def test_the_workflow_of_the_docs_fails_and_leaves_its_files(command, checkpoint, logs, tmp_path, monkeypatch):
    workflow = yaml.safe_load(re.search(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text("utf-8"), re.DOTALL)[1])
    (gate,) = (step["run"] for step in workflow["jobs"]["gate"]["steps"] if "dialoflow compare" in step.get("run", ""))
    monkeypatch.chdir(tmp_path)
    command("compare", checkpoint, *shlex.split(gate)[2:], code=1)
    assert (tmp_path / "summary.md").is_file() and (tmp_path / "report.html").is_file()


def test_the_paths_are_the_models_and_a_resumed_run_has_them_too(command, checkpoint, logs, tmp_path):
    words = ("score", checkpoint, logs[0], "--dtype", "float32", "--output", tmp_path / "scores.jsonl", "--report")
    for name in ("first.html", "resumed.html"):
        command(*words, tmp_path / name)
        transcripts = embedded(tmp_path / name, "transcripts")
        assert len(transcripts) == 24
        for transcript in transcripts:
            moves = zip(transcript["path"]["angles"], transcript["path"]["lengths"], strict=True)
            drawn = [math.cos(math.radians(angle)) * min(lengths) for angle, lengths in moves]
            assert drawn == pytest.approx(transcript["similarities"][1:], abs=0.015)
            assert transcript["expected_words"]


def test_a_score_file_is_compared_with_a_log(command, checkpoint, logs, tmp_path):
    command("score", checkpoint, logs[0], "--output", tmp_path / "scores")
    both_logs = command("compare", checkpoint, *logs, code=1).out
    assert command("compare", checkpoint, tmp_path / "scores", logs[1], code=1).out == both_logs
    other = command("compare", checkpoint, tmp_path / "scores", logs[0], "--protocol", "authors", code=2)
    assert "cannot be compared" in other.err


def test_a_mistyped_column_loses_no_result(command, checkpoint, logs, tmp_path):
    printed = command("score", checkpoint, logs[0], "--by", "plan", "--summary", tmp_path / "s.md", code=2)
    assert "--by plan: no dialogue has this column. The columns are: meta.plan" in printed.err
    assert len(json_lines(printed.out)) == 24 and "`old`" in (tmp_path / "s.md").read_text("utf-8")


def test_a_baseline_metric_has_a_report_without_paths(command, gpt2_folder, logs, tmp_path):
    words = ("--metric", "perplexity", "--by", "meta.plan", "--report", tmp_path / "r.html")
    assert re.search(r"^paid .*\(12\)$", command("score", gpt2_folder, logs[0], *words).err, re.MULTILINE)
    assert embedded(tmp_path / "r.html", "figures")[0]["metric"]["label"] == "Perplexity"
    assert not any(transcript["path"] for transcript in embedded(tmp_path / "r.html", "transcripts"))


def test_score_files_need_no_torch_and_keep_their_warning(write, tmp_path):
    generator, signature = numpy.random.default_rng(0), {"signature": "s|unvalidated"}
    files = [write(name, [result | signature for result in log(generator, 20)]) for name in "ab"]
    code = "import sys; from dialoflow_cli.main import main; main(); print('torch' in sys.modules)"
    printed = run_python("-c", code, "compare", *files, "--report", tmp_path / "r.html", "--summary", tmp_path / "s.md")
    assert printed.endswith("False\n")
    assert "Unvalidated model" in embedded(tmp_path / "r.html", "figures")[0]["warnings"][0]
    assert "Unvalidated model" in (tmp_path / "s.md").read_text("utf-8")


def test_calibrate_and_correlate_take_the_marks_as_they_are(command, checkpoint, write, visit, export, tmp_path):
    dialogues = [[*texts[:2], "And then?", "" if at % 2 else texts[0]] for at, texts in enumerate(random_dialogues(12))]
    command("score", checkpoint, write("log.jsonl", dialogues), "--report", tmp_path / "r.html")
    page = visit(tmp_path / "r.html", "view=conversations&sort=log")
    for number in range(12):
        expect(page.locator(".chat h2")).to_have_text(f"log:{number}")
        page.get_by_label("Mark turn 2 good").press("Enter")
        page.keyboard.type("bj" if number % 2 else "gj")
    marks = export(page)
    found = json.loads(command("correlate", checkpoint, marks, "--json").out)
    assert found["dialogues"] == 24 and found["metrics"]["quality"]["by_dialogue"]["pearson"]["value"] > 0
    fitted = command("calibrate", checkpoint, marks, "--output", tmp_path / "head.safetensors", "--json")
    assert json.loads(fitted.out)["dialogues"] == 24


def test_each_dialogue_has_the_expected_words_that_it_has_alone(command, checkpoint, write, tmp_path):
    def words(dialogues):
        command("score", checkpoint, write("log.jsonl", dialogues), "--dtype=float32", "--report", tmp_path / "r.html")
        return [transcript["expected_words"] for transcript in embedded(tmp_path / "r.html", "transcripts")]

    dialogues = [["Tea?", "Yes."], ["No one answers."], ["I lost my keys.", "Where?", "Here.", "Look again."]]
    together = words(dialogues)
    assert [len(own) for own in together] == [8, 0, 8] and together[0] != together[2]
    assert together[::2] == [words([dialogue])[0] for dialogue in dialogues[::2]]
