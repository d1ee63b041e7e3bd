"""These tests need a GPU. `DIALOFLOW_TEST_DEVICE=cpu` rehearses those that can run without one."""

import copy
import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def device():
    import torch

    if os.environ.get("DIALOFLOW_TEST_DEVICE") == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device("cuda", 0)


@pytest.fixture
def gpu(device):
    """For the tests that mean nothing on a CPU."""
    if device.type != "cuda":
        pytest.skip("needs a GPU")
    return device


@pytest.fixture
def placed(model, device):
    return copy.deepcopy(model).to(device)


@pytest.fixture(params=["float32", "bfloat16", "float16"])
def dtype(request, device):
    import torch

    if request.param == "bfloat16" and device.type == "cuda" and not torch.cuda.is_bf16_supported(False):
        pytest.skip("this GPU has no bf16")
    return getattr(torch, request.param)
