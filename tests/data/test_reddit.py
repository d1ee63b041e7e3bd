import json
import random
from compression import zstd

import pytest

from dialoflow import load_dialogues
from dialoflow.data.reddit import prepare as reddit
from dialoflow.data.reddit.rules import RedditRules


def comment(name, parent, body="fine words", thread="t", **fields):
    parent_id = f"t1_{parent}" if parent else f"t3_{thread}"
    return {
        "id": name,
        "parent_id": parent_id,
        "link_id": f"t3_{thread}",
        "body": body,
        "score": 1,
        "author": "secret_name",
        "subreddit": "Tea",
    } | fields


def chains(folder):
    return sorted([message["content"] for message in row["messages"]] for row in load_dialogues(folder))


def test_chains_are_the_paths_from_root_to_leaf(write, tmp_path, monkeypatch):
    monkeypatch.setattr(reddit, "BUCKET_COMMENTS", 50)
    generator, comments, paths = random.Random(0), [], {}
    for number in range(300):
        thread = f"h{number % 20}"
        parent = generator.choice(
            [None, *[item["id"] for item in comments if item["link_id"] == f"t3_{thread}"][-3:] * 3]
        )
        comments.append(comment(f"c{number}", parent, f"word {number}", thread))
        paths[f"c{number}"] = [*paths.get(parent, []), f"word {number}"]
    parents = {item["parent_id"][3:] for item in comments}
    generator.shuffle(comments)
    dumps = [write("RC_1", comments[:170]), write("RC_2", comments[150:])]
    report = reddit.prepare_reddit(dumps, tmp_path / "out", RedditRules(), validation_share=0.3)
    expected = sorted(path for name, path in paths.items() if name not in parents and len(path) > 1)
    assert chains(tmp_path / "out") == expected and max(map(len, expected)) > 5
    assert report["dropped_comments"]["duplicate"] == 20
    assert not set(load_dialogues(tmp_path / "out/train")["thread"]) & set(
        load_dialogues(tmp_path / "out/validation")["thread"]
    )


@pytest.mark.parametrize(
    ("rule", "fields"),
    [
        ("deleted", {"body": "[deleted]"}),
        ("quote", {"body": "well\n&gt; you said"}),
        ("too_few_words", {"body": " yes\n"}),
        ("too_many_words", {"body": "a b " * 15 + "c"}),
        ("blocked_subreddit", {"subreddit": "Coffee"}),
        ("url", {"body": "see HTTPs://x.y"}),
        ("brackets", {"body": "yes (no)"}),
        ("capitals", {"body": "oh HELLO"}),
        ("blocked_word", {"body": "a Bad w.rd!"}),
        ("low_score", {"score": "0"}),
        ("long_word", {"body": "a " + "b" * 31}),
        ("repeated_word", {"body": "oh no No no"}),
        ("long_chain", {"body": "a b " * 6}),
    ],
)
def test_each_rule_drops_its_case_alone(write, tmp_path, rule, fields):
    near_misses = "NASA no no a bad word " + "b" * 30
    dump = write("RC", [comment("a", None), comment("b", "a", near_misses), comment("c", "a") | fields])
    rules = RedditRules(max_chain_words=13, blocked_words=["bad w.rd"], blocked_subreddits=["r/coffee"])
    report = reddit.prepare_reddit([dump], tmp_path / "out", rules, 0)
    assert {name: n for name, n in (report["dropped_comments"] | report["dropped_chains"]).items() if n} == {rule: 1}
    assert chains(tmp_path / "out") == [["fine words", near_misses]]


def test_the_command_on_a_long_window_dump(command, write, tmp_path):
    comments = [
        comment("a", "gone", "ask /u/secret_name &amp; @secret_name"),
        comment("b", "a", "LOUDER please"),
        comment("x", "y"),
        comment("y", "x"),
    ]
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    data = (
        packer.compress("".join(json.dumps(item) + "\n" for item in comments).encode() + b'{"id": "cut')
        + packer.flush()
    )
    words = ("reddit", write("RC.zst", data), "--output", tmp_path / "out", "--disable", "capitals")
    assert "RC.zst, line 5: not valid JSON" in command(*words, code=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["RC.zst"]
    report = json.loads(command(*words, "--skip-bad-records").out)
    assert (
        report["bad_records"],
        report["dropped_comments"]["circular"],
        report["chains_that_start_below_a_missing_comment"],
    ) == (1, 2, 1)
    assert chains(tmp_path / "out") == [["ask someone & someone", "LOUDER please"]]
    assert "not an empty folder" in command(*words, code=2).err


def test_real_dumps_go_through_training(command, shared, gpt2_folder, tmp_path):
    report = json.loads(
        command(
            "reddit",
            shared / "data/reddit",
            "--output",
            tmp_path / "out",
            "--skip-bad-records",
            "--validation-share",
            0.2,
        ).out
    )
    assert report["bad_records"] == 1 and report["chains"] == sum(report["dropped_chains"].values()) + sum(
        report["dialogues"].values()
    )
    flags = ["--train_file", "train", "--validation_file", "validation", "--streaming", "--max_steps", "2"]
    printed = command(
        "train",
        "--model_name_or_path",
        gpt2_folder,
        "--data_dir",
        tmp_path / "out",
        *flags,
        "--output_dir",
        tmp_path / "model",
    )
    assert json.loads(printed.out)["eval_swap_pairs"] > 10
