import errno
import os
from pathlib import Path

import pytest

from dialoflow.runtime.files import new_folder, sole_writer, write_whole


def test_text_is_utf8_with_its_own_line_ends_and_goes_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "file")
    write_whole(tmp_path / "link", "茶\n\ud800")
    assert (tmp_path / "file").read_bytes() == b"\xe8\x8c\xb6\n\\ud800" and (tmp_path / "link").is_symlink()


def test_a_failed_write_leaves_the_file_and_names_it(write, tmp_path, monkeypatch):
    def half(path, data):
        with path.open("wb") as file:
            file.write(data[:1])
        raise OSError(errno.ENOSPC, "No space left on device")

    path = write("file", "earlier")
    monkeypatch.setattr(Path, "write_bytes", half)
    with pytest.raises(OSError) as caught:
        write_whole(path, "later")
    assert caught.value.filename == path and Path(path).read_bytes() == b"earlier" and os.listdir(tmp_path) == ["file"]


def test_a_folder_appears_whole_or_not_at_all(tmp_path):
    target = tmp_path / "out"
    target.mkdir()
    with pytest.raises(ZeroDivisionError), new_folder(target) as folder:
        (folder / "half").touch()
        raise ZeroDivisionError
    assert list(tmp_path.rglob("*")) == [target]
    with new_folder(target) as folder:
        (folder / "whole").touch()
        with pytest.raises(ValueError, match="Another run is writing"), new_folder(target):
            pass
    assert list(tmp_path.rglob("*")) == [target, target / "whole"]


def test_a_folder_is_locked_where_its_parent_cannot_be_written(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    with sole_writer(tmp_path / "out"), sole_writer(tmp_path / "other"):
        assert not os.listdir(tmp_path)
        with pytest.raises(ValueError, match="Another run is writing"), sole_writer(tmp_path / "out"):
            pass
