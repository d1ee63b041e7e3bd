import json

import pytest
from support import DIALOGUES, random_dialogues
from trainers import figures
from transformers import GPT2LMHeadModel

from dialoflow import generate_replies
from dialoflow.evaluation import experiments as comparison
from dialoflow.evaluation.flat import load_flat
from dialoflow_cli.experiments import SYSTEMS


@pytest.mark.parametrize("beams", [1, 3])
def test_the_flat_replies_are_those_of_stock_gpt2(gpt2_folder, beams, monkeypatch):
    monkeypatch.setattr("dialoflow.runtime.hardware.has_fast_bf16", lambda device: False)
    (fast, tokenizer), stock = load_flat(gpt2_folder), GPT2LMHeadModel.from_pretrained(gpt2_folder)
    fast.generation_config.allow_repeats = True
    stock.generation_config, options = fast.generation_config, {"do_sample": False, "num_beams": beams}
    found, expected = (generate_replies(model, tokenizer, DIALOGUES, **options) for model in (fast, stock))
    assert found == expected


def test_the_experiments_run_once_and_keep_test_dialogues_out(command, gpt2_folder, write, tmp_path):
    dialogues = random_dialogues(30)
    write("train.jsonl", dialogues[:24]), write("validation.jsonl", dialogues[24:]), write("seen.jsonl", dialogues[:3])
    write("test.tsv", "".join(f"{' EOS '.join(turns[:-1])}\t{turns[-1]}\tno\n" for turns in dialogues[:8]))
    recipe = "train_file: train.jsonl\nvalidation_file: validation.jsonl\nexclude_file: seen.jsonl\nmax_steps: 3\n"
    words = ["experiments", write("r.yaml", recipe), "--data_dir", tmp_path, "--test_set", "test.tsv", "--json"]
    words += [
        "--model_name_or_path",
        gpt2_folder,
        "--output_dir",
        tmp_path / "out",
        "--save_steps",
        2,
        "--dropout",
        0.1,
    ]
    printed = command(*words)
    assert printed.err.count("training dialogues that stand in exclude_file: 3") == 5
    flat, paper, _, bare, default = systems = json.loads(printed.out)["systems"]
    assert [system["system"] for system in systems] == list(SYSTEMS) == list(comparison.SYSTEMS)
    assert "eval_influence_loss" in paper["training"] and "eval_flow_loss" not in bare["training"]
    assert "nist_4" in default["difference"] and (tmp_path / "out/history.png").exists()

    for name in ("all_results.json", "checkpoint-3/checkpoint_is_whole", "replies-8.jsonl"):
        (tmp_path / "out/flat" / name).unlink()
    printed = command(*words)
    resumed, *others = json.loads(printed.out)["systems"]
    assert others == systems[1:] and printed.err.count("Resuming from") == 1
    assert resumed | {"training": figures(resumed["training"])} == flat | {"training": figures(flat["training"])}
    assert "another learning_rate" in command(*words, "--learning_rate", 1, code=2).err
