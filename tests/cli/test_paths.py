"""No output replaces an input. The commands' own work is left out: the check comes before it."""

import os
from dataclasses import fields
from pathlib import Path

import pytest
from support import DIALOGUES, ROOT, json_lines

from dialoflow.data.own_outputs import is_own_output
from dialoflow.runtime.files import sole_writer
from dialoflow.training import named_paths
from dialoflow_cli import paths
from dialoflow_cli.main import COMMANDS, build_parser

RELEASED = ROOT / "tests/released"
RESULT = '{"digest": "0123456789ab", "id": 1}\n'
FILES = {
    "model/config.json": '{"model_type": "dialoflow"}',
    "model/model.safetensors": "weights",
    "model/spiece.model": "pieces",
    "model/scores.jsonl": RESULT,
    "backbone/config.json": '{"model_type": "bert"}',
    "backbone/1_Pooling/config.json": "{}",
    "run/checkpoint-2/config.json": '{"model_type": "dialoflow"}',
    "cache/models--a--b/blobs/0a": "weights",
    "logs/a.jsonl": '["Tea?", "Yes."]\n',
    "logs/scores.jsonl": RESULT,
    "old.jsonl": RESULT,
    "new.jsonl": RESULT,
    "other.json": "{}",
    "replies.txt": "Yes.\n",
    "onto_model.yaml": "model_name_or_path: model\noutput_dir: model\n",
    "into_data.yaml": "data_dir: logs\ntrain_file: [.]\noutput_dir: logs/run\n",
}


@pytest.fixture
def check(command, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    for name, content in FILES.items():
        write(name, content)
    Path("soft").symlink_to("logs/a.jsonl"), Path("soft_model").symlink_to("model")
    Path("soft_blob").symlink_to("cache/models--a--b/blobs/0a")
    os.link("logs/a.jsonl", "hard"), os.link("model/model.safetensors", "hard_weights")
    Path("copy").mkdir(), os.link("model/model.safetensors", "copy/model.safetensors")
    for name in COMMANDS:
        monkeypatch.setattr(f"dialoflow_cli.{name}.run", lambda args: print("ran"))
    return lambda line, code: command(*line.split(), code=code)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        *((f"score model logs --output {name} --overwrite", "one of the inputs") for name in ("soft", "hard")),
        ("score model logs/*.jsonl --report model/../logs/a.jsonl", "one of the inputs"),
        ("score model old.jsonl --output old.jsonl --overwrite", "one of the inputs"),
        ("score model logs --report other.json --calibration other.json", "one of the inputs"),
        ("score model logs --output other.json --follow-ups other.json", "one of the inputs"),
        ("score logs --backbone backbone --output backbone/config.json", "one of the inputs"),
        ("compare old.jsonl new.jsonl --summary old.jsonl", "one of the inputs"),
        ("compare model logs new.jsonl --report new.jsonl", "one of the inputs"),
        ("compare old.jsonl new.jsonl --report x --summary x", "two outputs"),
        ("score model logs --output x --report ./x", "two outputs"),
        ("score model logs --output logs", "is a folder"),
        ("score model logs --output model/generation_config.json", "of the model"),
        ("score model logs --output backbone/1_Pooling/config.json", "of the model"),
        ("calibrate model logs --output model/model.safetensors", "one of the inputs"),
        ("calibrate model logs --output soft_model/spiece.model", "one of the inputs"),
        ("calibrate model logs --output hard_weights", "one of the inputs"),
        ("calibrate a/b logs --output cache/models--a--b/blobs/0a", "the Hub's cache"),
        ("calibrate a/b logs --output soft_blob", "the Hub's cache"),
        ("generate model logs --output model/config.json --overwrite", "one of the inputs"),
        ("plot model logs --output hard", "one of the inputs"),
        ("evaluate logs/a.jsonl replies.txt old.jsonl --plot old.jsonl", "one of the inputs"),
        ("sheet logs old.jsonl new.jsonl --output x --key new.jsonl", "one of the inputs"),
        ("sheet logs old.jsonl new.jsonl --output x --key x", "two outputs"),
        ("reddit dump --output cache/reddit", "the Hub's cache"),
        ("train onto_model.yaml --overwrite_output_dir", "one of the inputs"),
        ("train --model-name-or-path=soft_model --output-dir=copy", "one of the inputs"),
        ("train --model_name_or_path run/checkpoint-2 --output_dir run", "one of the inputs"),
        ("train --train_file logs/a.jsonl other.json --output_dir .", "one of the inputs"),
        ("train into_data.yaml", "would be read as data"),
        ("train --train_file **/*.json --output_dir fresh", "would be read as data"),
        ("experiments into_data.yaml --output_dir model --flat_model model", "one of the inputs"),
        ("experiments onto_model.yaml --data_dir . --test_set other.json --output_dir .", "one of the inputs"),
    ],
)
def test_a_clash_is_refused_before_the_command_runs(check, line, cause):
    printed = check(line, code=2)
    assert cause in printed.err and not printed.out


@pytest.mark.parametrize(
    "line",
    [
        "score model logs --output model/scores.jsonl --report model/report.html",
        f"score model logs --output {os.devnull} --report {os.devnull}",
        "score model logs --output other.json --overwrite",
        "calibrate model logs --output model/head.safetensors",
        "train onto_model.yaml --output_dir model/tuned",
        "train into_data.yaml --output_dir run --resume_from_checkpoint run/checkpoint-2",
        "train --train_file **/*.zip --output_dir run",
        "reddit logs --output logs/reddit",
    ],
)
def test_other_outputs_are_let_through(check, line):
    assert check(line, code=0).out == "ran\n"


def test_two_runs_do_not_share_a_folder(check):
    with sole_writer("run"):
        assert "Another run is writing run" in check("train --output_dir run", code=2).err
    assert check("train --output_dir run", code=0).out == "ran\n"


def free_text_arguments():
    (commands,) = build_parser()._subparsers._group_actions
    for command, parser in commands.choices.items():
        for action in parser._actions:
            if action.nargs != 0 and not action.choices and action.type in (None, str, Path):
                yield command, action


def test_every_free_text_argument_is_classified():
    settings = {*named_paths.DATA_SETTINGS, *named_paths.OTHER_INPUT_SETTINGS, *named_paths.FOLDER_SETTINGS}
    unknown = [
        f"{command}.{action.dest}"
        for command, action in free_text_arguments()
        if paths.role(command, action.dest) is None and not (command == "train" and action.dest in settings)
    ]
    assert not unknown, "List these in dialoflow_cli/paths.py"


def test_every_free_text_setting_of_a_run_is_classified():
    from dialoflow.training.recipe import DataSettings, ModelSettings

    listed = {*named_paths.DATA_SETTINGS, *named_paths.OTHER_INPUT_SETTINGS, *named_paths.FOLDER_SETTINGS}
    texts = {
        item.name for item in (*fields(ModelSettings), *fields(DataSettings)) if item.init and "str" in str(item.type)
    }
    no_paths = ("objective", "_split", "_role", "_column", "_revision", "_config_name", "_order")
    assert not {name for name in texts - listed if not name.endswith(no_paths)}, "List these in named_paths.py"


@pytest.mark.parametrize("source", ["logs", "logs/*", "as the shell expands it"])
def test_outputs_among_the_logs_are_not_read_back(command, checkpoint, write, tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    write("logs/bot.jsonl", DIALOGUES)
    runs = []
    for flags in ([], [], ["--overwrite"]):
        inputs = [source] if source.startswith("logs") else sorted(Path("logs").iterdir())
        outputs = ["--output", "logs/scores.jsonl", "--report", "logs/report.html", "--summary", "logs/summary.md"]
        command("score", checkpoint, *inputs, *outputs, *flags)
        runs.append(json_lines(Path("logs/scores.jsonl").read_text(encoding="utf-8")))
    assert runs[0] == runs[1] == runs[2] and len(runs[0]) == len(DIALOGUES)


def test_a_calibration_is_told_from_a_models_weights(checkpoint):
    assert is_own_output(RELEASED / "calibration.safetensors")
    assert not is_own_output(Path(checkpoint, "model.safetensors"))


def test_scores_of_version_0_1_are_not_resumed_and_stay_whole(command, write):
    earlier = (RELEASED / "scores.jsonl").read_bytes()
    output = write("scores.jsonl", earlier)
    printed = command("score", RELEASED / "checkpoint", RELEASED / "rated.jsonl", "--output", output, code=2)
    assert "another model, version or setting" in printed.err and Path(output).read_bytes() == earlier
