import sys
from importlib import import_module, invalidate_caches

import pytest
from support import run_python

from dialoflow.runtime.imports import when_imported

SOURCES = {
    "a_library": "ready = True",
    "an_addon": "import a_library",
    "our_model": "import a_library\nready = True",
    "our_broken_model": "import a_library\n1 / 0",
}


@pytest.fixture
def watch(write, tmp_path, monkeypatch):
    """Starts to watch a stand-in for transformers. Each call of the action notes which modules were whole by then."""
    for name, source in SOURCES.items():
        write(f"{name}.py", source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    invalidate_caches()
    calls = []

    def action():
        calls.append({name for name in SOURCES if hasattr(sys.modules.get(name), "ready")})

    yield lambda: when_imported("a_library", lambda name: name.startswith("our_"), action) or calls
    for name in SOURCES:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("first", "whole"),
    [("a_library", {"a_library"}), ("an_addon", {"a_library"}), ("our_model", {"a_library", "our_model"})],
)
def test_the_action_runs_once_when_what_it_needs_is_whole(watch, first, whole):
    finders, calls = list(sys.meta_path), watch()
    assert not calls and "a_library" not in sys.modules
    import_module(first), import_module("our_model")
    assert calls == [whole] and sys.meta_path == finders


def test_the_action_runs_at_once_after_the_library(watch):
    import_module("a_library")
    assert watch() == [{"a_library"}]


def test_a_failed_import_does_not_lose_the_action(watch):
    calls = watch()
    with pytest.raises(ZeroDivisionError):
        import_module("our_broken_model")
    with pytest.raises(ModuleNotFoundError):
        import_module("our_missing_model")
    import_module("our_model")
    assert len(calls) == 1


@pytest.mark.parametrize(
    "imports",
    [
        "import transformers, dialoflow",
        "import dialoflow; assert 'torch' not in sys.modules; import peft",
        "from dialoflow import DialoFlowForConversation",
    ],
)
def test_the_auto_classes_know_dialoflow_whatever_is_imported_first(checkpoint, imports):
    loads = "type(auto.from_pretrained(sys.argv[1], trust_remote_code=False)).__name__"
    script = f"import sys; {imports}; from transformers import AutoModelForCausalLM, AutoTokenizer\n"
    printed = run_python("-c", f"{script}for auto in (AutoModelForCausalLM, AutoTokenizer): print({loads})", checkpoint)
    assert printed.split() == ["DialoFlowForConversation", "DialoFlowTokenizer"]
