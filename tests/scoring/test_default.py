import json
import shutil

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DIALOGUES, ROOT, as_messages, json_lines

from dialoflow import FlowScorer, compare, load_dialogues
from dialoflow.models.backbones.files import locate
from dialoflow.scoring.flow import DEFAULT_SCORER
from recipes.scorer.judge import Mix, fit_weights

ASKED = ["Which tent would you suggest for rainy weather?", "The Ridge 2 is a good tent for rain: it has taped seams."]


@pytest.fixture(scope="module")
def scorer():
    return FlowScorer.from_pretrained(dtype="float32")


def test_the_demos_verdict_is_right(scorer):
    old, new = (scorer.score(load_dialogues(ROOT / f"demo/{name}.jsonl")) for name in ("old", "new"))
    assert compare(old, new)["verdict"] == "worse" and compare(new, old)["verdict"] == "better"
    assert compare(old[::2], old[1::2])["verdict"] == "no clear difference"
    assert sum(bool(turn["findings"]) for result in old for turn in result["turns"]) <= 4
    qualities = [result["quality"] for result in new]
    assert 0 < min(qualities) < 0.4 and 0.75 < max(qualities) < 1 and not scorer.unvalidated


def test_a_stray_reply_and_a_cold_reaction_lower_the_quality(scorer):
    stray = [ASKED[0], "My favourite singer released a new album last week and I love it."]
    dialogues = [[*ASKED, "Great, thanks!"], [*ASKED, "That's not what I meant at all."], ASKED, stray]
    pleased, cold, open_ended, strayed = (result["turns"][0] for result in scorer.score(dialogues))
    assert pleased["quality"] > cold["quality"] + 0.2 and open_ended["quality"] > strayed["quality"] + 0.2
    assert strayed["findings"] == ["off_topic"] and not pleased["findings"] and not open_ended["findings"]
    assert not scorer.score([["Please cancel my subscription.", "Done."]])[0]["turns"][0]["findings"]


@pytest.mark.parametrize(
    ("language", "dialogue"),
    [
        ("de", ["Wo ist meine Bestellung? Sie sollte gestern ankommen.", "Bitte nennen Sie mir die Bestellnummer."]),
        ("zh", ["我的订单在哪里？昨天就应该到了。", "请把你的订单号告诉我。"]),
    ],
)
def test_another_language_is_named_and_not_scored(scorer, language, dialogue):
    (result,) = scorer.score([[*dialogue, dialogue[0] + "!", ""]])
    assert result["quality"] is result["flow_score"] is None and repr(language) in result["out_of_scope"]
    assert [turn["quality"] for turn in result["turns"]] == [None, None] and "empty" in result["turns"][1]["findings"]


def test_a_greeting_and_the_rest_of_the_log_move_no_quality(scorer):
    greeted = [{"role": "assistant", "content": "Welcome to the harbour!"}, *as_messages(DIALOGUES[0])]
    together = scorer.score([greeted, *DIALOGUES])
    assert together[0]["quality"] == pytest.approx(together[1]["quality"], abs=1e-4)
    assert scorer.score(DIALOGUES[2:3])[0]["quality"] == pytest.approx(together[3]["quality"], abs=1e-4)


@pytest.mark.parametrize("first", ["user", "assistant"])
def test_live_results_are_those_of_the_finished_conversation(scorer, first):
    texts = [turn["content"] for row in list(load_dialogues(ROOT / "demo/new.jsonl"))[:12] for turn in row["messages"]]
    messages = [{"role": first, "content": "Hello!"}, *as_messages(texts)]
    live = scorer.live()
    for count, message in enumerate(messages, 1):
        live.add(message["role"], message["content"])
        if count in (3, 4, 9, len(messages)):
            expected = scorer.score([messages[:count]])[0]["turns"]
            assert [turn | {"quality": pytest.approx(turn["quality"], abs=1e-3)} for turn in live.turns] == expected


def test_the_command_needs_no_model_and_takes_a_backbone_folder(scorer, command, write, gpt2_folder, tmp_path):
    config = scorer.model.config
    folder = shutil.copytree(locate(config.backbone, config.backbone_revision)[0], tmp_path / "backbone")
    words = ["score", write("a.jsonl", [ASKED]), write("b.jsonl", [ASKED]), "--dtype", "float32"]
    for extra in ([], ["--backbone", folder]):
        first, second = json_lines(command(*words, *extra).out)
        assert (first["signature"], second["system"]) == (scorer.signature, "b")
        assert first["quality"] == pytest.approx(scorer.score([ASKED])[0]["quality"], abs=1e-5)
    assert "other weights" in command(*words, "--backbone", gpt2_folder, code=2).err
    assert "name one" in command(*words, "--metric", "fed", code=2).err.lower()


def test_the_shipped_files_are_small_pinned_and_name_no_folder():
    config = json.loads((DEFAULT_SCORER / "config.json").read_text(encoding="utf-8"))
    assert len(config["backbone_revision"]) == 40 and config["flow_checks"]["swap_rate_low"] > 0.85
    assert not [value for value in config.values() if str(value).startswith("/")]
    weights = [path for path in (ROOT / "dialoflow").rglob("*") if path.suffix in (".safetensors", ".npz")]
    assert 1e6 < sum(path.stat().st_size for path in weights) < 20e6


@given(seed=st.integers(0, 1000))
def test_the_fit_ignores_each_sets_scale_and_learns_from_its_ratings(seed):
    generator = numpy.random.default_rng(seed)
    sets = [(features, features[:, 6]) for features in generator.normal(size=(2, 200, 10))]
    weights = fit_weights(sets, Mix())
    assert weights.argmax() == 6 and not fit_weights(sets, Mix(penalty=None))[6:].any()
    assert fit_weights([sets[0], (sets[1][0] + 3, 10 * sets[1][1] + 7)], Mix()) == pytest.approx(weights)
