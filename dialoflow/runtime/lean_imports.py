"""Import transformers' models without the libraries that inference in one process does not use.

Importing any model of transformers imports torch's compiler, SymPy, the sharding of tensors and SciPy, to decorate a
few functions and to name a few classes. Nothing here is for a user's Python process, which may want all of them.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, distributed
from transformers.utils import import_utils

# Decorators that only tell the compiler how to trace a function.
_COMPILER_HINTS = ("allow_in_graph", "assume_constant_result", "disable")
# What transformers names at import, and calls only for object detection, unusual masks or flex attention.
_CALLED_LATER = {
    "scipy.optimize": ("linear_sum_assignment",),
    "torch._dynamo._trace_wrapped_higher_order_op": ("TransformGetItemToIndex",),
    "torch.nn.attention.flex_attention": ("AuxRequest", "BlockMask", "create_block_mask", "flex_attention"),
}
_FLEX_BLOCK_SIZE = 128


class _Deferred(type):
    """Stands for the class or function of its name and module, which it imports when it is called."""

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        return getattr(import_module(cls.__module__), cls.__name__)(*arguments, **keywords)

    def __instancecheck__(cls, instance: object) -> bool:
        real = getattr(sys.modules.get(cls.__module__), cls.__name__, cls)
        return real is not cls and isinstance(instance, real)


def _unmarked(function: Callable[..., Any] | None = None, *options: object, **more: object) -> Callable[..., Any]:
    return function or _unmarked


@contextmanager
def standing_in(modules: dict[str, dict[str, object]]) -> Iterator[None]:
    """Have these modules hold these names alone, while the block lasts. Any other name imports the real ones."""
    stand_ins = {name: ModuleType(name) for name in modules if name not in sys.modules}

    def withdraw() -> None:
        for name, module in stand_ins.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]
            parent, _, child = name.rpartition(".")
            if parent in sys.modules and vars(sys.modules[parent]).get(child) is module:
                delattr(sys.modules[parent], child)

    def forwarding(name: str) -> Callable[[str], object]:
        is_package = any(other.startswith(f"{name}.") for other in modules)

        def find(attribute: str) -> object:
            # `inspect` asks every module for its `__file__`, and `from ... import` for its `__path__`.
            if attribute.startswith("__") and not (attribute == "__path__" and is_package):
                raise AttributeError(attribute)
            withdraw()
            return getattr(import_module(name), attribute)

        return find

    for name, module in stand_ins.items():
        vars(module).update(modules[name], __getattr__=forwarding(name))
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        withdraw()


def _deny_distributed() -> None:
    """transformers asks once whether torch was built with `distributed`. torch itself keeps the true answer."""
    is_available, distributed.is_available = distributed.is_available, lambda: False
    try:
        import_utils.is_torch_distributed_available()
    finally:
        distributed.is_available = is_available


def _skip_meta_kernels() -> None:
    """`from_pretrained` builds a model of meta tensors, which hold no numbers. Their kernels import SymPy."""

    def unless_meta(draw: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return wraps(draw)(lambda tensor, *rest, **named: tensor if tensor.is_meta else draw(tensor, *rest, **named))

    @wraps(torch.empty_like)
    def empty_like(input: Tensor, **named: Any) -> Tensor:
        is_plain = input.is_meta and named.keys() == {"device"} and input.is_contiguous()
        return torch.empty(input.shape, dtype=input.dtype, **named) if is_plain else usual(input, **named)

    for name in ("normal_", "uniform_"):
        setattr(Tensor, name, unless_meta(getattr(Tensor, name)))
    usual, torch.empty_like = torch.empty_like, empty_like


def _list_models_once() -> None:
    """transformers reads the source of all its models twice, as it asks its cache by two spellings of their folder."""
    define = import_utils.define_import_structure
    import_utils.define_import_structure = lambda file: define(Path(file).parent)
    try:
        import_module("transformers.models")
    finally:
        import_utils.define_import_structure = define


def import_for_inference() -> None:
    """Import what all models of transformers share. Whatever is left out can still be imported, and called, later."""
    _deny_distributed()
    _skip_meta_kernels()
    _list_models_once()
    modules: dict[str, dict[str, object]] = {
        module: {name: _Deferred(name, (), {"__module__": module}) for name in names}
        for module, names in _CALLED_LATER.items()
    }
    modules["torch.nn.attention.flex_attention"]["_DEFAULT_SPARSE_BLOCK_SIZE"] = _FLEX_BLOCK_SIZE
    modules["torch._dynamo"] = dict.fromkeys(_COMPILER_HINTS, _unmarked)
    with standing_in(modules):
        for name in ("modeling_utils", "masking_utils", "generation.utils"):
            import_module(f"transformers.{name}")
