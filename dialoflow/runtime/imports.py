"""Do something once a library is in use, without importing it."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Watcher:
    """An import hook that finds nothing itself: it only notices when the watched modules have run."""

    def __init__(self, library: str, is_ours: Callable[[str], bool], action: Callable[[], object]) -> None:
        self.library, self.is_ours, self.action = library, is_ours, action
        self.running = 0

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self.library and not self.is_ours(name):
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]  # Not those before it: one may be a watcher too.
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self._run(run, module)  # type: ignore[method-assign]
        return spec

    def _run(self, run: Callable[[ModuleType], None], module: ModuleType) -> None:
        self.running += 1
        try:
            run(module)
        finally:
            self.running -= 1
        if not self.running and self.library in sys.modules and self in sys.meta_path:
            sys.meta_path.remove(self)
            self.action()


def when_imported(library: str, is_ours: Callable[[str], bool], action: Callable[[], object]) -> None:
    """Call `action` now if `library` is imported, or else as soon as it is.

    It waits for any module that `is_ours` and is half imported, since `action` may need that module.
    """
    if library in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Watcher(library, is_ours, action))
