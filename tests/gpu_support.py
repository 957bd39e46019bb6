"""What the tests of the GPU's renderer share."""

import numpy as np

import headrace as hr
from headrace._gpu.comparison import SAME, Comparer

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def outcomes(renderer, images, *ops, copies=1, seed=0):
    """How each copy of each image fares in the kernels, against the CPU."""
    source = hr.from_arrays({"image": images}).repeat(copies)._node
    return Comparer(renderer, source, ops, seed).compare(np.arange(source.length)).outcomes


def assert_same(renderer, images, *ops, copies=1, seed=0):
    assert outcomes(renderer, images, *ops, copies=copies, seed=seed) == [SAME] * len(images) * copies, ops
