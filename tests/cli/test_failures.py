import errno
import os
import subprocess
import sys
import warnings

import pytest
from support import environment

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Needs Linux's limits and /dev/full")


@pytest.fixture
def failing(command, monkeypatch):
    """What a command prints when its work is `action`."""

    def run(action, code=2):
        monkeypatch.setattr("dialoflow_cli.generate.run", lambda args: action())
        return command("generate", "model", "logs.jsonl", code=code).err

    return run


def raising(error):
    def action():
        raise error

    return action


@pytest.mark.parametrize("library", ["python", "numpy", "torch", "device"])
def test_no_memory_is_one_line(failing, library):
    import numpy
    import torch

    actions = {
        "python": lambda: bytearray(2**60),
        "numpy": lambda: numpy.empty(2**58),
        "torch": lambda: torch.empty(2**58),
        "device": raising(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.\nSee documentation")),
    }
    (line,) = failing(actions[library]).splitlines()
    assert line.startswith("dialoflow generate: error: out of memory.") and "--batch-size" in line


@on_linux
@pytest.mark.parametrize("library", ["safetensors", "torch", "tokenizers", "pyarrow", "duckdb"])
def test_a_full_disk_is_one_line(failing, library, tmp_path):
    import resource

    import duckdb
    import pyarrow.parquet
    import torch
    from safetensors.torch import save_file
    from tokenizers import Tokenizer, models

    path, tensors = str(tmp_path / "file"), {"a": torch.zeros(10**5)}
    actions = {
        "safetensors": lambda: save_file(tensors, path),
        "torch": lambda: torch.save(tensors, path),
        "tokenizers": lambda: Tokenizer(models.WordLevel({str(n): n for n in range(999)})).save(path),
        "pyarrow": lambda: pyarrow.parquet.write_table(pyarrow.table({"a": range(9999)}), path),
        "duckdb": lambda: duckdb.execute("COPY (FROM range(9999)) TO ?", [path]),
    }

    def with_little_room():
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            actions[library]()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    (line,) = failing(with_little_room).splitlines()
    assert "error: no space is left on the disk" in line


def test_a_full_disk_names_its_file_through_other_errors(failing):
    error = RuntimeError("Saving failed")
    error.__cause__ = OSError(errno.ENOSPC, "No space left on device", "scores.jsonl")
    (line,) = failing(raising(error)).splitlines()
    assert "no space is left on the disk for scores.jsonl" in line


def test_a_log_that_speaks_of_memory_is_only_quoted(failing):
    assert failing(raising(ValueError("line 3: 'out of memory'"))).endswith("error: line 3: 'out of memory'\n")


@pytest.mark.parametrize(
    ("kind", "has_traceback"), [(ValueError, False), (FloatingPointError, False), (TypeError, True)]
)
def test_errors_are_text_and_only_our_faults_have_a_traceback(failing, kind, has_traceback):
    printed = failing(raising(kind("bad \x1b[2J")))
    assert printed.endswith("error: bad \\x1b[2J\n") and "\x1b" not in printed
    assert ("Traceback" in printed) == has_traceback


def test_a_librarys_warning_is_text(failing):
    shown = []
    failing(lambda: shown.append(warnings.formatwarning("Glyph \x1b", UserWarning, "plot.py", 1)), code=0)
    assert shown == ["plot.py:1: UserWarning: Glyph \\x1b\n"]


@pytest.mark.parametrize(("version", "hint"), [((3, 14), '".[int8]"'), ((3, 15), "no build for Python 3.15")])
def test_the_hint_for_int8(failing, monkeypatch, version, hint):
    monkeypatch.setattr("dialoflow.runtime.failures.sys", type("sys", (), {"version_info": version}))
    assert hint in failing(raising(ModuleNotFoundError(name="onnxruntime")))


def inspect(path, stdout):
    variables = environment(LC_ALL="C", PYTHONCOERCECLOCALE="0", PYTHONUTF8="0", PYTHONUNBUFFERED="")
    words = [sys.executable, "-m", "dialoflow_cli", "inspect", path]
    return subprocess.run(words, env=variables, stdout=stdout, stderr=subprocess.PIPE, timeout=60)


def test_standard_output_is_utf8_in_any_locale(write):
    assert "茶".encode() in inspect(write("logs.jsonl", [["茶?", "Yes."]]), subprocess.PIPE).stdout


@on_linux
def test_standard_output_that_is_full_or_closed(write):
    logs = write("logs.jsonl", [["Tea?", "Yes."]])
    with open("/dev/full", "wb") as full:
        done = inspect(logs, full)
    assert done.returncode == 2 and done.stderr.endswith(b"run this again.\n") and b"Traceback" not in done.stderr
    reader, writer = os.pipe()
    os.close(reader)
    done = inspect(logs, writer)
    os.close(writer)
    assert done.returncode == 141 and b"Error" not in done.stderr
