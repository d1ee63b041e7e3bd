"""What a command may do to a process of its own, and a library may not do to its user's."""

import atexit
import gc
import os
import sys
import threading
from collections.abc import Callable

from dialoflow.runtime.imports import when_imported
from dialoflow.runtime.processes import is_only_process

_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000


def run_in_own_process(command: Callable[[], int], for_inference: bool) -> int:
    """The status of `command`. The collector skips the libraries' objects, and inference imports fewer of them."""
    is_lean, usual_threshold, status = for_inference and is_only_process(), gc.get_threshold(), None

    def import_models() -> None:
        if is_lean:
            from tqdm import tqdm

            from dialoflow.runtime.lean_imports import import_for_inference

            tqdm.set_lock(threading.RLock())  # Its own lock is one for processes, and starts another Python.
            import_for_inference()
        gc.freeze()
        gc.set_threshold(*usual_threshold)  # From here on, a cycle may hold tensors.

    def skip_teardown() -> None:
        """Taking torch apart costs half a second. After a failure, a file or a lock may still wait for that."""
        if is_lean and status == 0 and "torch" in sys.modules:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)

    if is_lean:  # Large tensors then take a page fault for every 2 MB, where Linux allows it.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    atexit.register(skip_teardown)  # Before the libraries' own handlers, so that it runs after them.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    when_imported("transformers", lambda name: False, import_models)
    status = command()
    return status
