"""Where there is a GPU, the tests of this folder also run on it."""

import os
import sys
from functools import cache

import pytest

from headrace._gpu.device import EmulatedDevice
from headrace._gpu.renderer import Renderer

ORDERS = {"forwards": 0, "backwards": 1, "shuffled": 7}


def has_gpu():
    """Without importing torch where no driver is loaded, which takes long under a sanitizer."""
    if sys.platform != "linux" or not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg"))):
        return False
    import torch

    return torch.cuda.is_available()


@cache
def real_device():
    from headrace._frameworks.cuda_trial import untried_renderer

    return untried_renderer(0)[0].device


def renderer_for(name):
    return Renderer(real_device() if name == "cuda" else EmulatedDevice(ORDERS[name]))


@pytest.fixture(params=[*ORDERS, *["cuda"] * has_gpu()])
def each_renderer(request):
    """The threads of a block take turns in several orders, to expose races."""
    return renderer_for(request.param)


@pytest.fixture(params=["shuffled", *["cuda"] * has_gpu()])
def renderer(request):
    return renderer_for(request.param)


@pytest.fixture(params=["simulated", *["cuda"] * has_gpu()])
def gpu(request):
    """What `device="cuda"` then means."""
    if request.param == "simulated":
        request.getfixturevalue("simulated")
