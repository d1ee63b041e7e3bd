import re
import runpy
import shlex
import shutil
from importlib.util import find_spec

import pytest
from huggingface_hub import ModelCard
from support import DIALOGUES, ROOT, as_messages, as_rows, random_dialogues
from tiny_backbones import build_flow_model, save_backbone
from transformers import AutoConfig

from dialoflow.hub.cards import SIZES, authors_card
from dialoflow.training.recipe import parse_settings
from dialoflow_cli.main import build_parser

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("model_cards/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_snippets_run(page, checkpoint, gpt2_folder, write, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "metrics", "metrics")
    for name in ("logs.jsonl", "train.jsonl", "validation.jsonl"):
        write(name, as_rows(DIALOGUES))
    if page.name == "steering.md":
        head = build_flow_model(save_backbone(tmp_path / "backbone", "llama"), fresh_heads=False)
        head.fit_words(list(map(as_messages, DIALOGUES)))
        head.save_pretrained("runs/head-smollm2")
    names = {}
    for code in blocks(page, "python"):
        if "use_int8" in code and not find_spec("onnxruntime"):
            continue
        code = re.sub(r'"(org/dialoflow-\w+|runs/cpu|runs/quick)"', repr(checkpoint), code).replace(
            '"openai-community/gpt2"', repr(gpt2_folder)
        )
        exec(code.replace(", trust_remote_code=True", ""), names)
    assert capsys.readouterr().out.strip()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if line.startswith("dialoflow "):
            words = shlex.split(line, comments=True)[1:]
            args, unknown = build_parser().parse_known_args(words)
            if args.command in ("train", "experiments"):
                assert parse_settings(words[1:] if args.command == "train" else [args.recipe, *unknown])
            else:
                assert not unknown
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()


@pytest.mark.parametrize("size", SIZES)
def test_the_cards_are_valid_and_from_the_template(size):
    text = (ROOT / f"model_cards/dialoflow-{size}.md").read_text(encoding="utf-8")
    assert text == authors_card(SIZES[size])
    assert (ModelCard(text).data.library_name, ModelCard(text).data.language) == ("transformers", "en")


def run_example(monkeypatch, name, *words):
    monkeypatch.setattr("sys.argv", [name, *map(str, words)])
    runpy.run_path(str(ROOT / "examples" / name))


@pytest.mark.parametrize(("name", "result"), [("finetune.py", "."), ("lora.py", "merged")])
def test_the_training_examples(name, result, checkpoint, write, tmp_path, monkeypatch):
    run_example(monkeypatch, name, checkpoint, write("a.jsonl", random_dialogues(30)), tmp_path / "out")
    assert AutoConfig.from_pretrained(tmp_path / "out" / result).flow_checks["swap_pairs"] == 2


def test_the_scoring_examples(checkpoint, write, monkeypatch, capsys):
    run_example(monkeypatch, "score_logs.py", checkpoint, write("a.jsonl", DIALOGUES))
    assert len(capsys.readouterr().out.splitlines()) == 5
    run_example(monkeypatch, "rerank.py", checkpoint, "Hello")
    similarities = [float(line.split("\t")[0]) for line in capsys.readouterr().out.splitlines()]
    assert len(similarities) == 8 and similarities == sorted(similarities, reverse=True)
