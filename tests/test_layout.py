"""The repository's rules of structure, read from the source without importing it."""

import ast
from functools import cache

from support import ROOT

LAYERS = [
    {"runtime", "core"},
    {"models", "decoding", "data"},
    {"training", "replies", "scoring", "analysis", "hub"},
    {"reports", "evaluation"},
    {"commands"},
]
LEVELS = {room: level for level, rooms in enumerate(LAYERS) for room in rooms}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for pattern in ("*_dialoflow.py", "dialoflow/**/*.py", "dialoflow_cli/*.py")
    for path in ROOT.glob(pattern)
}
SLOW = {"torch", "transformers", "accelerate", "datasets", "peft"}


def room(module):
    top, _, rest = module.partition(".")
    if top == "dialoflow":
        return rest.partition(".")[0] or None  # The package's own names are above all rooms, and load on first use.
    return "commands" if top == "dialoflow_cli" else "core"


def statements(node, at_import):
    for child in ast.iter_child_nodes(node):
        is_typing = isinstance(child, ast.If) and "TYPE_CHECKING" in ast.unparse(child.test)
        if not (at_import and (is_typing or isinstance(child, ast.FunctionDef))):
            yield child
            yield from statements(child, at_import)


@cache
def tree(path):
    return ast.parse(path.read_text(encoding="utf-8"))


@cache
def imports(module, at_import=False):
    """The modules that this one names; with `at_import`, only those that importing it loads."""
    found = set()
    for node in statements(tree(MODULES[module]), at_import):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level or room(module) == "core", f"{module} has a relative import"
            found |= {node.module} | ({f"{node.module}.{alias.name}" for alias in node.names} & MODULES.keys())
    return found


def loaded_with(module):
    found, waiting = set(), [module]
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += [*imports(name, at_import=True), name.rpartition(".")[0]] if name in MODULES else []
    return {name.partition(".")[0] for name in found}


def test_imports_point_one_way():
    assert {room(module) for module in MODULES} == {None, *LEVELS}
    upward = [
        f"{module} imports {target}"
        for module in filter(room, MODULES)
        for target in filter(room, imports(module) & MODULES.keys())
        if LEVELS[room(target)] > LEVELS[room(module)] or (room(module) == "core" and room(target) != "core")
    ]
    assert not upward


def test_reading_analysing_and_reporting_do_not_wait_for_torch():
    light = [module for module in MODULES if room(module) in (None, "data", "analysis", "reports")]
    light += [f"dialoflow.runtime.{name}" for name in ("files", "failures", "processes", "resumable_output")]
    light += ["dialoflow.evaluation.reply_files", "dialoflow.evaluation.study", "dialoflow.training.named_paths"]
    assert not {module: slow for module in light if (slow := loaded_with(module) & SLOW)}
    assert "torch" in loaded_with("dialoflow.models.loading")


def test_help_does_not_wait_for_the_package():
    assert not [module for module in MODULES if room(module) == "commands" and "dialoflow" in loaded_with(module)]


def uses_the_locale(call):
    name = ast.unparse(call.func)
    if "encoding" in (keyword.arg for keyword in call.keywords):
        return False
    if name == "open" or (name.endswith(".open") and "path" in name.lower() and name != "os.open"):
        modes = [*call.args[name == "open" :][:1], *(item.value for item in call.keywords if item.arg == "mode")]
        return not any(isinstance(mode, ast.Constant) and "b" in mode.value for mode in modes)
    return name.endswith((".read_text", ".write_text", "TextIOWrapper"))


def test_no_text_file_is_in_the_locales_encoding():
    others = [
        path for folder in ("benchmarks", "examples", "metrics", "recipes") for path in ROOT.glob(f"{folder}/**/*.py")
    ]
    calls = ((path, node) for path in (*MODULES.values(), *others) for node in ast.walk(tree(path)))
    assert not [f"{path}:{node.lineno}" for path, node in calls if isinstance(node, ast.Call) and uses_the_locale(node)]
