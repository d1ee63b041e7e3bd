import pytest

from dialoflow_cli.main import build_parser


@pytest.mark.parametrize(
    ("command", "names", "flag"),
    [
        ("score", ["runs/cpu", "a.jsonl", "b.jsonl"], ["--dtype", "float32"]),
        ("generate", ["runs/cpu", "a.jsonl", "b.jsonl"], ["--seed", "1"]),
        ("correlate", ["runs/cpu", "a.jsonl"], ["--json"]),
        ("compare", ["old.jsonl", "new.jsonl"], ["--margin", "0.1"]),
        ("compare", ["runs/cpu", "old.jsonl", "new.jsonl"], ["--paired"]),
        ("evaluate", ["test.json", "a.txt", "b.txt"], ["--preset", "reddit"]),
    ],
)
def test_a_flag_may_stand_anywhere_among_the_names(command, names, flag):
    parse = build_parser().parse_args
    expected = parse([command, *names, *flag])
    assert expected != parse([command, *names])
    assert all(parse([command, *names[:at], *flag, *names[at:]]) == expected for at in range(len(names)))


def test_a_name_may_start_with_a_dash_after_two():
    assert build_parser().parse_args(["inspect", "a.jsonl", "--json", "--", "-b.jsonl"]).input == [
        "a.jsonl",
        "-b.jsonl",
    ]


def test_an_unknown_flag_is_refused(capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["score", "runs/cpu", "--jsno", "a.jsonl"])
    assert "--jsno" in capsys.readouterr().err
