import re
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from dialoflow.runtime.mapped import FileMaps

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows its page tables")
VALUES = torch.arange(2**20, dtype=torch.float32)


@pytest.fixture
def path(tmp_path):
    save_file({name: VALUES.clone() for name in "abc"}, tmp_path / "weights")
    return tmp_path / "weights"


def resident_kilobytes(path):
    return sum(
        map(int, re.findall(rf"{re.escape(str(path))}\n.*?Rss: *(\d+)", Path("/proc/self/smaps").read_text(), re.S))
    )


def test_released_pages_leave_memory_and_come_back(path):
    weights = load_file(path)
    assert torch.equal(weights["b"], VALUES)
    before = resident_kilobytes(path)
    FileMaps().release(weights["b"])
    assert before - resident_kilobytes(path) > 4000
    assert torch.equal(weights["b"], VALUES)


@pytest.mark.parametrize("place", [0, 12345, -1])
def test_a_write_is_seen_and_never_lost(path, place):
    weights = load_file(path)
    pages = FileMaps().pages_of(weights["b"])
    assert pages.hold(weights["b"]) and not pages.hold(weights["a"]) and not pages.hold(weights["b"].view(2, -1))
    weights["b"].data[place] = -1
    assert not pages.hold(weights["b"]) and FileMaps().pages_of(weights["b"]) is None
    pages.release()
    assert weights["b"][place] == -1


def test_a_write_to_a_neighbour_is_never_lost(path):
    weights = load_file(path)
    pages = FileMaps().pages_of(weights["b"])
    weights["a"][-1] = weights["c"][0] = -1
    pages.release()
    assert weights["a"][-1] == weights["c"][0] == -1


def test_other_memory_is_left_alone(path):
    for weight in (VALUES.clone(), VALUES.clone().share_memory_(), torch.from_file(str(path), True, 2**20)):
        assert FileMaps().pages_of(weight) is None
