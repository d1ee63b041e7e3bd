import bz2
import json
import lzma
import random
from compression import zstd
from pathlib import Path

import duckdb
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dialoflow import load_dialogues
from dialoflow.data.reddit import prepare as reddit
from dialoflow.data.reddit.markup import plain_text, plain_texts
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
        ("url", {"body": "see [this](/r/tea)"}),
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


def test_bodies_become_the_text_that_readers_saw(write, tmp_path):
    shown = {
        "I'm a **devout** *fan*, ~~not~~ __really__": "I'm a devout fan, not really",
        "tea &amp;amp; milk&amp;trade; &lt;3 &quot;hot&quot; it&amp;#39;s": 'tea & milk™ <3 "hot" it\'s',
        "one\n\n&amp;#x200B;\n\ntwo&amp;nbsp;three": "one two three",
        "# Plan\n* tea\n* milk\n\n---\n1984. A book": "Plan tea milk 1984. A book",
        "try [skiing](http://x.y/a_(b)) ![gif](giphy|1)": "try skiing",
        "type `a*b* &amp;amp;`\n\n    x = *p": "type a*b* &amp; x = *p",
        "&gt;!he lives!&lt; ^(or not) ^^maybe": "he lives or not maybe",
        "a|b\n-|-\nc|d": "a b c d",
        "\\*sigh\\* 2^10 ^_^ a_b_c 2 * 3 &lt;b&gt; AT&amp;T": "*sigh* 2^10 ^_^ a_b_c 2 * 3 <b> AT&T",
        "ask _u/secret\\_name_ now": "ask someone now",
    }
    dump = write("RC", [comment(str(number), None, body) for number, body in enumerate(shown)])
    reddit.prepare_reddit([dump], tmp_path / "out", RedditRules(min_turns=1, disabled=["url"]), 0)
    assert chains(tmp_path / "out") == sorted([text] for text in shown.values())


PIECES = st.sampled_from(["a", "b c", "1.", " ", "    ", "\n", "\n\n", "\r", "&gt;", "[a]", *"*_`#-+=:()!\\^|~"])


@settings(max_examples=100)
@given(st.lists(st.lists(PIECES, max_size=6).map("".join), min_size=1, max_size=20), st.sampled_from([None, 1]))
def test_only_bodies_that_parsing_would_not_change_or_save_are_spared_it(bodies, limit):
    found = plain_texts(pyarrow.chunked_array([bodies]), limit).to_pylist()
    for text, expected in zip(found, map(plain_text, bodies), strict=True):
        too_long = limit is not None and min(len(text.split()), len(expected.split())) > limit
        assert too_long or text.split() == expected.split()


@pytest.fixture(params=[(".zst", zstd), (".bz2", bz2), (".xz", lzma)], ids=lambda kind: kind[0])
def streams(request):
    """A dump's name, and its two compressed streams of 100 comments. Noise keeps them larger than a read buffer."""
    (suffix, library), generator = request.param, random.Random(0)
    lines = [json.dumps(comment(str(n), None, noise=generator.randbytes(4000).hex())) + "\n" for n in range(200)]
    return "RC" + suffix, *(library.compress("".join(half).encode()) for half in (lines[:100], lines[100:]))


def test_a_truncated_dump_is_told_from_a_corrupt_one(streams, command, write, tmp_path):
    name, first, second = streams
    words = ("reddit", tmp_path / name, "--output", tmp_path / "out")
    for damaged in (b"\x01" * 8 + first[8:] + second, first + b"\x01" * 8 + second[8:]):
        write(name, damaged)
        assert f"{name} is corrupt" in command(*words, "--skip-bad-records", code=2).err
    write(name, first + second[:50])
    assert f"{name}, line 101: the file is truncated" in command(*words, code=2).err
    report = json.loads(command(*words, "--skip-bad-records").out)
    assert (report["comments"], report["truncated_dumps"]) == (100, 1)


def test_the_memory_limit_follows_the_machine_and_the_flag(command, write, tmp_path, monkeypatch):
    def limit(database):
        number, unit = database.execute("SELECT current_setting('memory_limit')").fetchone()[0].split()
        return float(number) * 1024 ** "BKMGT".index(unit[0])

    limits, buckets = [], reddit._buckets
    monkeypatch.setattr(reddit, "_buckets", lambda base, path: limits.append(limit(base)) or buckets(base, path))
    words = ("reddit", write("RC", [comment("a", None)]), "--output")
    command(*words, tmp_path / "a"), command(*words, tmp_path / "b", "--memory-limit", "3GiB")
    assert limits == pytest.approx([limit(duckdb.connect(config={"memory_limit": "100%"})) / 2, 3 * 2**30], rel=0.05)
    assert "such as 8GB" in command(*words, tmp_path / "c", "--memory-limit", "much", code=2).err
    (line,) = command(*words, tmp_path / "c", "--memory-limit", "1kB", code=2).err.splitlines()
    assert "out of memory" in line and "--memory-limit" in line and not (tmp_path / "c").exists()


def test_the_output_of_version_0_1_opens():
    (row,) = load_dialogues(Path(__file__).parent / "released_reddit")
    assert [turn["content"] for turn in row["messages"]] == [
        "Is the *ferry* running?",
        "Only until noon.",
        "Thanks, someone",
    ]
    assert (row["id"], row["thread"]) == ("c", "t3_t")
