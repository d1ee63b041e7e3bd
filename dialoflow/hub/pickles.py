"""Read a whole-object pickle of torch without running any of the code that it names."""

import pickle
import tarfile
import warnings
from collections import OrderedDict
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

_MAX_MODULES = 100_000


class Inert:
    """Stands in for any class or function. It keeps the state that it is given, and does nothing."""

    state: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> Inert:
        return Inert()

    def extend(self, items: Any) -> None:
        pass


def _tensor(storage: Any, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *ignored: Any) -> torch.Tensor:
    return torch._utils._rebuild_tensor(storage, offset, size, stride)


def _parameter(tensor: torch.Tensor, *ignored: Any) -> torch.Tensor:
    return tensor


_BUILDERS: dict[tuple[str, str], Any] = {
    ("collections", "OrderedDict"): OrderedDict,
    ("torch._utils", "_rebuild_tensor"): _tensor,
    ("torch._utils", "_rebuild_tensor_v2"): _tensor,
    ("torch._utils", "_rebuild_parameter"): _parameter,
    ("torch._utils", "_rebuild_parameter_with_state"): _parameter,
}


class _InertUnpickler(pickle.Unpickler):
    """Never imports. Unlike `weights_only=True`, it needs no list of the names, which the non-zip format lacks."""

    def find_class(self, module: str, name: str) -> Any:
        # A new object each time, since a pickle can set attributes on whatever it is given.
        if builder := _BUILDERS.get((module, name)):
            return partial(builder)
        return type("StandIn", (Inert,), {})


_INERT_PICKLE = SimpleNamespace(
    __name__="inert_pickle",
    Unpickler=_InertUnpickler,
    load=lambda file, **options: _InertUnpickler(file, **options).load(),
)


def read_pickle(path: str) -> Any:
    """The pickled object, with real tensors and an `Inert` for every other instance."""
    with open(path, "rb") as file:
        start = file.read(4)
        # Only these two formats go through the unpickler above; torch reads tar files and TorchScript by other means.
        if start == b"PK\x03\x04":
            if _is_torchscript(file):
                raise ValueError("it is a TorchScript program")
        elif not start.startswith(b"\x80") or _is_tar(file):
            raise ValueError("it is neither a file of torch.save nor safetensors")
        file.seek(0)
        with warnings.catch_warnings(action="ignore"):  # The non-zip format looks for each class's source.
            return torch.load(file, map_location="cpu", pickle_module=_INERT_PICKLE, weights_only=False)


def _is_torchscript(file: Any) -> bool:
    file.seek(0)
    return "constants.pkl" in torch.PyTorchFileReader(file).get_all_records()  # type: ignore[attr-defined]


def _is_tar(file: Any) -> bool:
    file.seek(0)
    return tarfile.is_tarfile(file)


def attribute(item: Any, *names: str) -> Any:
    """Follow attributes and submodules; None where one is missing."""
    for name in names:
        state = item.state if isinstance(item, Inert) and isinstance(item.state, dict) else {}
        item = state.get(name, (state.get("_modules") or {}).get(name))
    return item


def named_tensors(model: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """What `state_dict` would give."""
    waiting = [("", model)]
    for _ in range(_MAX_MODULES):
        if not waiting:
            return
        prefix, module = waiting.pop()
        if len(prefix) > 200:
            break
        for name, tensor in {
            **(attribute(module, "_parameters") or {}),
            **(attribute(module, "_buffers") or {}),
        }.items():
            if isinstance(tensor, torch.Tensor):
                yield prefix + name, tensor
        waiting += [(f"{prefix}{name}.", child) for name, child in (attribute(module, "_modules") or {}).items()]
    raise ValueError("its modules contain each other, or are too many")
