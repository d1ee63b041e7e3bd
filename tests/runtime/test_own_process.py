import gc
import json
import sys
from importlib import import_module, invalidate_caches

import pytest
from support import DIALOGUES, run_python
from tiny_backbones import build_flow_model, save_backbone

from dialoflow.runtime.lean_imports import standing_in

PROGRAM = """
import atexit, gc, json, sys
from dialoflow_cli.main import main, program
first, *others = json.loads(sys.argv[1])
sys.argv[1:], threshold = first, gc.get_threshold()
assert program() == 0 and not any(map(main, others)) and gc.get_threshold() == threshold
unused = {"sympy", "scipy", "sklearn", "pandas", "torch._dynamo", "torch.distributed.tensor"}
assert not unused & sys.modules.keys(), unused & sys.modules.keys()

import torch, transformers.models as models
from transformers.utils.import_utils import _LazyModule, define_import_structure
usual = _LazyModule("models", models.__file__, define_import_structure(models.__file__))
assert set(models.__all__) == set(usual.__all__)
from transformers import masking_utils as masks
from transformers.integrations import flex_attention
assert torch.distributed.is_available() and torch.ones(99).normal_().std() > 0.5
assert not isinstance(torch.ones(1), masks.BlockMask)
assert isinstance(masks.create_block_mask(masks.causal_mask_function, 1, 1, 4, 4, "cpu"), masks.BlockMask)
assert flex_attention.flex_default_block_size == torch.nn.attention.flex_attention._DEFAULT_SPARSE_BLOCK_SIZE
assert masks.sdpa_mask(1, 3, 3, allow_is_causal_skip=False, use_vmap=True).sum() == 6
atexit.register(print, "the handlers ran", end="")
"""


def test_the_executable_gives_the_same_results_with_fewer_imports_and_can_make_up_for_them(
    checkpoint, command, write, tmp_path
):
    import torch

    build_flow_model(save_backbone(tmp_path / "encoder", "bert")).save_pretrained(tmp_path / "head")
    logs = write("logs.jsonl", [list(dialogue) for dialogue in DIALOGUES])
    commands = [
        ["score", checkpoint, logs],
        ["score", str(tmp_path / "head"), logs, "--allow-unvalidated"],
        ["generate", checkpoint, logs, "--seed=1", "--max-new-tokens=5"],
    ]
    before = gc.get_threshold(), gc.get_freeze_count(), torch.empty_like
    expected = "".join(command(*words).out for words in commands)
    assert (gc.get_threshold(), gc.get_freeze_count(), torch.empty_like) == before
    assert run_python("-c", PROGRAM, json.dumps(commands)) == expected + "the handlers ran"


@pytest.fixture
def stand_ins(write, tmp_path, monkeypatch):
    write("a_compiler/__init__.py", "hint, other = 'real', 'real'")
    write("a_compiler/known.py", "name = 'real'")
    write("a_compiler/unknown.py", "name = 'real'")
    monkeypatch.syspath_prepend(tmp_path)
    invalidate_caches()
    yield {"a_compiler": {"hint": "stand-in"}, "a_compiler.known": {"name": "stand-in"}}
    for name in ("a_compiler", "a_compiler.known", "a_compiler.unknown"):
        sys.modules.pop(name, None)


def test_a_stand_in_lasts_for_the_block(stand_ins):
    with standing_in(stand_ins):
        from a_compiler.known import name

        assert name == import_module("a_compiler").hint == "stand-in"
    assert import_module("a_compiler.known").name == import_module("a_compiler").hint == "real"


@pytest.mark.parametrize(("module", "name"), [("a_compiler", "other"), ("a_compiler.unknown", "name")])
def test_a_name_that_a_later_release_wants_brings_the_real_modules(stand_ins, module, name):
    with standing_in(stand_ins):
        assert getattr(import_module(module), name) == import_module("a_compiler.known").name == "real"
    assert sys.modules["a_compiler"].hint == "real"


def test_a_module_that_is_imported_already_stays(stand_ins):
    real = import_module("a_compiler")
    with standing_in(stand_ins):
        assert import_module("a_compiler") is real
    assert sys.modules["a_compiler"] is real
