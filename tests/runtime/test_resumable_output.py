import errno
import json
import os
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dialoflow.runtime.resumable_output import stream_results


def by_chunk(rows):
    """Results that depend on the whole chunk, as seeded replies do."""
    return [{"id": row, "chunk": rows, "signature": "new"} for row in rows]


def run(path, rows=range(10), work=by_chunk, overwrite=False, settings="new"):
    return list(stream_results(rows, work, settings, str(path), overwrite, 4))


@given(st.floats(0, 1), st.integers(1, 13))
def test_a_run_stopped_at_any_byte_ends_as_an_unbroken_one(tmp_path_factory, share, count):
    path = tmp_path_factory.mktemp("run") / "out.jsonl"
    unbroken, whole = run(path, range(count)), path.read_bytes()
    cut = whole[: round(share * len(whole))]
    path.write_bytes(cut)
    redone = []
    assert run(path, range(count), lambda rows: redone.extend(rows) or by_chunk(rows)) == unbroken
    assert path.read_bytes() == whole and os.listdir(path.parent) == ["out.jsonl"]
    assert redone == ([] if cut == whole else list(range(cut.count(b"\n") // 4 * 4, count)))


@pytest.mark.parametrize("content", [b"notes", b"notes\n", b'{"digest": "broken\n', b"[1]\n"])
def test_another_file_is_left_whole(write, content):
    path = Path(write("out.jsonl", content))
    with pytest.raises(ValueError, match="Line 1 of .*out.jsonl holds other results, or other data"):
        run(path)
    assert path.read_bytes() == content
    assert len(run(path, overwrite=True)) == path.read_bytes().count(b'{"digest"') == 10


def test_results_of_other_rows_are_left_whole(tmp_path):
    run(tmp_path / "out")
    whole = (tmp_path / "out").read_bytes()
    for rows, line in ((range(5), 6), ([0, 1, 7], 3)):
        with pytest.raises(ValueError, match=f"Line {line} of"):
            run(tmp_path / "out", rows)
    assert (tmp_path / "out").read_bytes() == whole


def test_results_of_another_signature_are_left_whole_and_named(tmp_path):
    path = tmp_path / "out"
    run(path, work=lambda rows: [{"id": row, "signature": "version:0.1.0"} for row in rows], settings="version:0.1.0")
    whole = path.read_bytes()
    with pytest.raises(ValueError, match=r"another model, version or setting .*version:0\.1\.0.*left as it is"):
        run(path)
    assert path.read_bytes() == whole


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_run_on_the_file_is_refused_until_the_first_ends(tmp_path, overwrite):
    path = tmp_path / "out"
    (tmp_path / "link").symlink_to(path)
    first = stream_results(range(10), by_chunk, "new", str(path), False, 4)
    next(first)
    for name in ("out", "link"):
        with pytest.raises(ValueError, match="Another run is writing"):
            run(tmp_path / name, overwrite=overwrite)
    assert len(list(first)) == 9
    assert [json.loads(line)["id"] for line in path.read_bytes().splitlines()] == list(range(10))
    assert len(run(path, overwrite=overwrite)) == 10


def test_overwriting_waits_for_the_first_results_and_spares_a_hard_link(write, tmp_path):
    path = Path(write("out", "earlier"))
    with pytest.raises(ZeroDivisionError):
        run(path, work=lambda rows: 1 / 0, overwrite=True)
    assert path.read_bytes() == b"earlier"
    os.link(path, tmp_path / "other")
    run(path, overwrite=True)
    assert (tmp_path / "other").read_bytes() == b"earlier" and path.read_bytes().count(b"\n") == 10


@pytest.mark.skipif(sys.platform == "win32", reason="Limits a file's size through `resource`")
@pytest.mark.parametrize("room", [0, 500])
def test_a_full_disk_keeps_the_finished_lines(tmp_path, room):
    import resource

    expected, path = run(tmp_path / "whole"), tmp_path / "out"
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            run(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    assert path.stat().st_size == room if room else not path.exists()
    assert run(path) == expected and path.read_bytes() == (tmp_path / "whole").read_bytes()
