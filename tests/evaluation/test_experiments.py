import csv
import io
import json
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from support import DIALOGUES, as_rows, random_dialogues
from transformers import GPT2LMHeadModel

from dialoflow import generate_replies
from dialoflow.evaluation import experiments as comparison
from dialoflow.evaluation.flat import FlatTokenizer, flat_batch, load_flat
from dialoflow.evaluation.study import sign_test
from dialoflow_cli.experiments import SYSTEMS


def test_the_flat_loss_is_that_of_each_dialogue_alone(gpt2_folder):
    model, tokenizer = (
        GPT2LMHeadModel.from_pretrained(gpt2_folder, use_cache=False),
        FlatTokenizer.from_gpt2(gpt2_folder),
    )
    alone = [torch.tensor([tokenizer.join(tokenizer.encode_texts(dialogue))]) for dialogue in DIALOGUES]
    assert tokenizer.decode(alone[1][0]) == "<|endoftext|>".join(["", *DIALOGUES[1], ""])
    total = sum(model(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in alone)
    batch = flat_batch(tokenizer, 128, Counter(), as_rows(DIALOGUES))
    assert len(batch["input_ids"]) < len(DIALOGUES)
    assert model(**batch).loss.item() == pytest.approx(total / sum(ids.numel() - 1 for ids in alone), abs=1e-5)


@pytest.mark.parametrize("beams", [1, 3])
def test_the_flat_replies_are_those_of_stock_gpt2(gpt2_folder, beams, monkeypatch):
    monkeypatch.setattr("dialoflow.runtime.hardware.has_fast_bf16", lambda device: False)
    (fast, tokenizer), stock = load_flat(gpt2_folder), GPT2LMHeadModel.from_pretrained(gpt2_folder)
    stock.generation_config, options = fast.generation_config, {"do_sample": False, "num_beams": beams}
    found, expected = (generate_replies(model, tokenizer, DIALOGUES, **options) for model in (fast, stock))
    assert found == expected


def test_the_experiments_run_once_and_keep_test_dialogues_out(command, gpt2_folder, write, tmp_path, monkeypatch):
    dialogues = random_dialogues(30)
    write("train.jsonl", dialogues[:24]), write("validation.jsonl", dialogues[24:]), write("seen.jsonl", dialogues[:3])
    write("test.tsv", "".join(f"{' EOS '.join(turns[:-1])}\t{turns[-1]}\tno\n" for turns in dialogues[:8]))
    recipe = "train_file: train.jsonl\nvalidation_file: validation.jsonl\nexclude_file: seen.jsonl\nmax_steps: 3\n"
    words = ["experiments", write("r.yaml", recipe), "--data_dir", tmp_path, "--test_set", "test.tsv", "--json"]
    words += ["--model_name_or_path", gpt2_folder, "--output_dir", tmp_path / "out", "--save_steps", 2]
    printed = command(*words)
    assert printed.err.count("training dialogues that stand in exclude_file: 3") == 5
    flat, paper, _, bare, default = systems = json.loads(printed.out)["systems"]
    assert [system["system"] for system in systems] == list(SYSTEMS) == list(comparison.SYSTEMS)
    assert "eval_influence_loss" in paper["training"] and "eval_flow_loss" not in bare["training"]
    assert "nist_4" in default["difference"] and (tmp_path / "out/history.png").exists()

    (tmp_path / "out/flat/all_results.json").unlink()
    for path in (tmp_path / "out/flat").glob("checkpoint-3/*whole"):
        path.unlink()
    monkeypatch.setattr(comparison, "run_training", None)
    resumed, *others = json.loads(command(*words).out)["systems"]
    assert others == systems[1:]
    assert resumed["training"]["eval_perplexity"] == pytest.approx(flat["training"]["eval_perplexity"])
    assert "another learning_rate" in command(*words, "--learning_rate", 1, code=2).err


@given(st.integers(0, 60), st.integers(1, 60))
def test_the_sign_test(wins, losses):
    assert sign_test(wins, losses) == pytest.approx(binomtest(wins, wins + losses).pvalue)


@pytest.fixture
def sheet(command, write, tmp_path):
    files = [write("in.jsonl", random_dialogues(12)), write("good.txt", "=good\n" * 12), write("bad.txt", "bad\n" * 12)]
    words = ["sheet", *files, "--output", tmp_path / "sheet.csv", "--key", tmp_path / "key.json", "--cases", 10]
    command(*words)
    assert "exists" in command(*words, code=2).err
    with (tmp_path / "sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def test_a_sheet_is_blind_and_its_answers_reach_the_right_system(sheet, command, write, tmp_path):
    header, *rows = sheet
    assert Counter(row[2] for row in rows) == {"'=good": 5, "bad": 5} and ".txt" not in str(sheet)
    filled = [[*row[:4], *(("B", "a") if row[2] == "bad" else (" A", "b")), "Tie"] for row in rows]
    contrary = [[*row[:4], row[5], "", ""] for row in filled]
    judges = [
        write("1.csv", as_csv([header, *filled])),
        write("2.csv", as_csv([["My answers"], header, [], *reversed(filled)], ";")),
        write("3.csv", as_csv([header, *contrary])),
    ]
    printed = command("tally", tmp_path / "key.json", *judges, "--json")
    assert json.loads(printed.out)["questions"] == {
        "relevance": {"wins": 10, "ties": 0, "losses": 0, "p": 2 / 1024},
        "informativeness": {"wins": 0, "ties": 0, "losses": 10, "p": 2 / 1024},
        "human-likeness": {"wins": 0, "ties": 10, "losses": 0, "p": 1},
    }
    assert "unanswered questions: 20" in printed.err


@pytest.mark.parametrize(("column", "value", "cause"), [(4, "maybe", "Write A, B or tie"), (0, "case-1", "this key")])
def test_a_bad_answer_is_named(sheet, command, write, tmp_path, column, value, cause):
    sheet[1][column] = value
    message = command("tally", tmp_path / "key.json", write("1.csv", as_csv(sheet)), code=2).err
    assert "1.csv, line 2" in message and cause in message
