"""A stand-in for a GPU: tensors that say they are on the meta device, and keep their values on the CPU."""

import contextlib
import traceback
from unittest import mock

import torch
from support import ROOT
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE, CPU = torch.device("meta"), torch.device("cpu")
_COPIES = ("_to_copy", "copy_")
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
_READING = ("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "_unique2", "unique_consecutive")


class _Remote(torch.Tensor):
    is_meta = False
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, content):
        layout = {"strides": content.stride(), "storage_offset": content.storage_offset(), "dtype": content.dtype}
        tensor = cls._make_wrapper_subclass(cls, content.shape, device=DEVICE, **layout)
        tensor.content = content
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        raise RuntimeError("The simulation has ended.")

    def tolist(self):
        return self.cpu().tolist()


class SimulatedGpu(TorchDispatchMode):
    """Refuses to mix devices. `waits` has the project's line for each time that a real GPU would be waited for."""

    def __init__(self):
        super().__init__()
        self.waits, self.uploads = [], 0

    def wait(self):
        frames = [frame for frame in traceback.extract_stack() if "torch" not in frame.filename.split("/")]
        last = next(frame for frame in reversed(frames) if frame.filename != __file__)
        if last.filename.startswith(str(ROOT)) and "site-packages" not in last.filename:
            self.waits.append(f"{last.filename}:{last.lineno}")

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name, kwargs = operator.overloadpacket.__name__, dict(kwargs or {})
        if torch.is_inference_mode_enabled():  # There, composite operators arrive whole.
            with self:
                if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        given = [part for part in tree_leaves((args, kwargs)) if isinstance(part, torch.Tensor)]
        remote = {id(part.content): part for part in given if isinstance(part, _Remote)}
        mixed = bool(remote) and any(part.is_cpu and part.ndim for part in given)
        assert not mixed or name in _COPIES or (name in _INDEXING and not args[0].is_cpu), f"{name} mixes devices"
        stays = kwargs["device"] == DEVICE if kwargs.get("device") else bool(remote)
        masks = name in _INDEXING and any(index is not None and index.dtype == torch.bool for index in args[1])
        if mixed or (remote and (masks or name in _READING or not stays)):
            self.wait()
        self.uploads += name == "_to_copy" and stays and not remote
        if kwargs.get("device"):
            kwargs["device"] = CPU
        inner_args, inner_kwargs = tree_map_only(_Remote, lambda part: part.content, (args, kwargs))
        result = operator(*inner_args, **inner_kwargs)
        if not stays or (name == "copy_" and args[0].is_cpu):
            return result
        if operator.is_view:
            with torch.inference_mode(args[0].is_inference()):
                return tree_map_only(torch.Tensor, _Remote, result)
        return tree_map_only(
            torch.Tensor, lambda part: remote[id(part)] if id(part) in remote else _Remote(part), result
        )


class _FromPython(TorchFunctionMode):
    """Lists and numbers reach a device past the dispatcher. A GPU is waited for at each list."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor:
            function, kwargs, args = torch.tensor, {"dtype": args[0].dtype, "device": args[0].device} | kwargs, args[1:]
        if function in (torch.tensor, torch.as_tensor) and torch.device(kwargs.get("device") or CPU) == DEVICE:
            if not isinstance(args[0], _Remote):
                self.gpu.wait()
                return function(*args, **kwargs | {"device": CPU}).to(DEVICE)
        elif function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], _Remote):
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            indices = tuple(
                torch.tensor(part, dtype=torch.long) if isinstance(part, list) else part for part in indices
            )
            values = (part if isinstance(part, torch.Tensor) else args[0].new_full((), part) for part in args[2:])
            args = (args[0], indices, *values)
        return function(*args, **kwargs)


def without_autocast():
    """The meta device has none."""
    unchanged = mock.Mock(side_effect=lambda *args, **kwargs: contextlib.nullcontext())
    return mock.patch.multiple(torch, autocast=unchanged, is_autocast_enabled=lambda *args: False)


@contextlib.contextmanager
def simulated_gpu():
    with without_autocast(), SimulatedGpu() as gpu, _FromPython(gpu):
        yield gpu
