import json
import random
from collections import Counter

import pytest
import torch
from safetensors.torch import load_file
from support import as_rows, json_lines
from tiny_backbones import build_flow_model, save_backbone
from torch.testing import assert_close
from trainers import ROWS, figures, quiet_arguments

from dialoflow.models.backbones.causal import CausalBackbone
from dialoflow.models.backbones.sentence import SentenceBackbone
from dialoflow.models.flow_model import FlowModel
from dialoflow.training.head_trainer import FlowModelTrainer
from dialoflow.training.run import Run

TOPICS = ("ferry", "keys", "kitchen", "bread", "harbour", "plants", "cat", "road")


def on_topics(count, seed):
    """Each dialogue keeps to one word, so that a swap can be told."""
    generator = random.Random(seed)
    topics = generator.choices(TOPICS, k=count)
    return as_rows([[f"the {topic} {topic} {generator.randrange(20)}" for _ in range(4)] for topic in topics])


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: save_backbone(tmp_path_factory.mktemp(kind), kind) for kind in ("bert", "llama")}


@pytest.fixture
def encoded(monkeypatch):
    """Counts how often each text, or for a causal model each dialogue, passes through a backbone."""
    counts = Counter()
    for kind in (CausalBackbone, SentenceBackbone):

        def states(self, dialogues, swaps, left_out, working=kind.states):
            counts.update(map(repr, dialogues))
            return working(self, dialogues, swaps, left_out)

        monkeypatch.setattr(kind, "states", states)
    return counts


@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_a_head_learns_from_states_computed_once_and_every_command_takes_it(
    command, folders, write, tmp_path, encoded, kind
):
    data = [
        "--train_file",
        write("a.jsonl", on_topics(200, 0)),
        "--validation_file",
        write("v.jsonl", on_topics(60, 1)),
    ]
    words = ["train", "--model_name_or_path", folders[kind], *data, "--head_width", 32, "--learning_rate", 0.01]
    words += ["--bf16", "false", "--states_cache", tmp_path / "states", "--dropout", 0]
    head = tmp_path / "head"
    metrics = json.loads(command(*words, "--output_dir", head).out)
    assert metrics["eval_swap_rate_low"] > 0.55 and "eval_perplexity" not in metrics
    assert max(encoded.values()) <= (2 if kind == "bert" else 1)  # A text may stand in both files.
    assert f"{metrics['eval_swap_rate']:.4g}" in (head / "README.md").read_text()
    encoded.clear()
    assert figures(json.loads(command(*words, "--output_dir", tmp_path / "again").out)) == figures(metrics)
    assert not encoded
    tested = command(
        "train", "--model_name_or_path", head, *data[2:], "--bf16", "false", "--output_dir", tmp_path / "t"
    )
    assert json.loads(tested.out)["eval_loss"] == pytest.approx(metrics["eval_loss"], abs=1e-4)
    assert not (tmp_path / "t/_states").exists()

    good, others = on_topics(40, 2), on_topics(40, 3)
    bad = [
        {"messages": [(other if turn % 2 else row)["messages"][turn] for turn in range(4)]}
        for row, other in zip(good, others, strict=True)
    ]
    logs = write("good.jsonl", good), write("bad.jsonl", bad)
    scores = [sum(row["flow_score"] for row in json_lines(command("score", head, log).out)) for log in logs]
    assert scores[0] < scores[1]
    assert json.loads(command("compare", head, *logs, "--json", code=1).out)["verdict"] == "worse"
    rated = write("rated.jsonl", [row | {"rating": rating} for rows, rating in ((good, 5), (bad, 1)) for row in rows])
    command("calibrate", head, rated, "--output", tmp_path / "calibration.safetensors")
    calibrated = json_lines(command("score", head, rated, "--calibration", tmp_path / "calibration.safetensors").out)
    ratings = [row["predicted_rating"] for row in calibrated]
    assert sum(ratings[:40]) > sum(ratings[40:]) + 40
    command("plot", head, logs[0], "--output", tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def trained(folder, output, data=ROWS, lora_rank=0, **settings):
    model = build_flow_model(folder, lora_rank=lora_rank, state_dropout=0.0)
    settings = {"optim": "sgd", "learning_rate": 0.02, "max_steps": 4, "swap_rate": 1.0} | settings
    trainer = FlowModelTrainer(model, quiet_arguments(output, **settings), train_dataset=data, eval_dataset=ROWS)
    trainer.train()
    return trainer


@pytest.mark.parametrize(("kind", "rank"), [("bert", 0), ("llama", 0), ("bert", 2), ("llama", 2)])
def test_every_tensor_trains_whatever_the_split_of_a_batch(folders, tmp_path, kind, rank):
    data = [*ROWS, {"messages": ["Tea?", "Yes.", "Milk?"], "context_only_turns": [1]}, {"messages": []}]
    whole, split = (
        trained(
            folders[kind],
            tmp_path,
            data,
            rank,
            per_device_train_batch_size=8 // parts,
            gradient_accumulation_steps=parts,
        )
        for parts in (1, 4)
    )
    assert_close(whole.model.state_dict(), split.model.state_dict(), atol=2e-4, rtol=1e-3)
    start = build_flow_model(folders[kind], lora_rank=rank)
    still = {name for name, tensor in start.state_dict().items() if torch.equal(tensor, whole.model.state_dict()[name])}
    assert still <= {"history.out.bias"}  # The contexts' running mean takes any constant away.
    assert whole.model.flow_checks is None
    whole.evaluate()
    whole.save_model()
    loaded = FlowModel.from_pretrained(tmp_path, dtype="float32")
    assert (loaded.identity(), loaded.flow_checks["swap_pairs"]) == (whole.model.identity(), 20)


@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_cached_states_give_the_figures_of_a_stream_that_is_encoded_as_it_comes(folders, tmp_path, kind):
    trainer = trained(folders[kind], tmp_path, train_sampling_strategy="sequential")
    cached = figures(trainer.evaluate())
    trainer.states = None
    assert figures(trainer.evaluate()) == pytest.approx(cached, abs=1e-4)


@pytest.mark.parametrize("resumes", [False, True])
def test_training_adds_the_word_head_to_an_earlier_head_or_run(folders, tmp_path, monkeypatch, resumes):
    settings = {"save_strategy": "steps", "save_steps": 2}
    with monkeypatch.context() as patch:
        patch.setattr(FlowModel, "fit_words", lambda *_: None)
        earlier = trained(folders["llama"], tmp_path, **settings)
    model = build_flow_model(folders["llama"], state_dropout=0.0) if resumes else earlier.model
    identity = earlier.model.identity()
    trainer = FlowModelTrainer(model, earlier.args, train_dataset=ROWS)
    trainer.train(str(tmp_path / "checkpoint-2") if resumes else None)
    assert (model.identity() == identity) == resumes
    loaded = FlowModel.from_pretrained(tmp_path / "checkpoint-4", dtype="float32")
    assert loaded.word_logits(loaded.reply_influences([[]], [["Tea?"]])[1][0]).std() > 0


def test_the_best_head_is_chosen_by_its_ranking_loss(folders, tmp_path):
    settings = {"eval_strategy": "steps", "save_strategy": "steps", "eval_steps": 1, "save_steps": 1}
    trainer = trained(folders["bert"], tmp_path, load_best_model_at_end=True, **settings)
    losses = [line["eval_ranking_loss"] for line in trainer.state.log_history if "eval_loss" in line]
    assert trainer.model.flow_checks and trainer.evaluate()["eval_ranking_loss"] == pytest.approx(min(losses))


def test_a_head_trains_on_a_stream_with_adapters_in_bf16(command, folders, write, tmp_path):
    words = ["train", "--model_name_or_path", folders["llama"], "--train_file", write("a.jsonl", ROWS), "--streaming"]
    command(*words, "--lora_rank", 2, "--max_steps", 3, "--bf16", "--output_dir", tmp_path / "out")
    adapters = [tensor for name, tensor in load_file(tmp_path / "out/model.safetensors").items() if "lora_B" in name]
    assert len(adapters) == 2 * 7 and all(tensor.any() and tensor.dtype == torch.float32 for tensor in adapters)


def test_the_defaults_follow_the_model_and_yield_to_flags(folders, gpt2_folder):
    def run(model, *flags):
        return Run.from_words(["--model_name_or_path", str(model), "--output_dir", "unused", *flags])

    found = [run(gpt2_folder), run(folders["bert"]), run(folders["llama"], "--learning_rate", "0.5")]
    assert [(one.architecture, one.args.learning_rate) for one in found] == [
        ("dialoflow", 1e-4),
        ("head", 2e-3),
        ("head", 0.5),
    ]
    for model, flags, cause in [
        (folders["bert"], ["--objective", "paper"], "--objective does not apply"),
        (folders["llama"], ["--architecture", "dialogpt"], "trains as --architecture head"),
        (gpt2_folder, ["--lora_rank", "4"], "--lora_rank does not apply"),
        (folders["bert"].parent, [], "no config.json"),
    ]:
        with pytest.raises(ValueError, match=cause):
            run(model, *flags)


def test_the_output_does_not_replace_the_backbone_of_a_head(command, write, tmp_path):
    build_flow_model(save_backbone(tmp_path / "bert", "bert")).save_pretrained(tmp_path / "head")
    words = ["train", "--model_name_or_path", tmp_path / "head", "--train_file", write("a.jsonl", ROWS)]
    assert (
        "holds the backbone" in command(*words, "--output_dir", tmp_path / "bert", "--overwrite_output_dir", code=2).err
    )
