"""The copies between rows and vectors, against torch's own, with everything around them watched."""

import itertools

import pytest
import torch

from evidential_math.kernels.llvm.builder import I64, TYPES
from evidential_math.kernels.llvm.transposition import transposition

MARGIN = 64


@pytest.mark.parametrize("back", [False, True], ids=["load", "store"])
@pytest.mark.parametrize("fixed", [None, 1, 2, 3, 7, 9])
@pytest.mark.parametrize(("dtype", "lanes"), [(torch.float32, 16), (torch.float64, 8)])
def test_every_layout_and_length(dtype, lanes, fixed, back):
    copy = transposition(TYPES[dtype], lanes, fixed or I64(0), back)
    for classes, rows in itertools.product([fixed] if fixed else [1, 7, 8, 17], [1, lanes - 1, 20]):
        layouts = [(classes + gap, 1) for gap in range(4)] + [(1, 23), (2 * classes, 2)]
        for strides in layouts + [(0, 1), (1, 0)] * (not back):
            memory = torch.randn(2 * MARGIN + 50 * classes + 100, dtype=dtype)
            buffer = torch.randn(classes + 2, lanes, dtype=dtype)
            taken = torch.arange(lanes).clamp(max=rows - 1)
            buffer[1:-1] = buffer[1:-1, taken]  # as a kernel leaves its spare lanes

            expected = memory.clone(), buffer.clone()
            array = expected[0].as_strided((rows, classes), strides, MARGIN)
            if back:
                array[:lanes] = buffer[1:-1, :rows].T
            else:
                expected[1][1:-1] = array[taken].T
            copy(memory[MARGIN:].data_ptr(), buffer[1].data_ptr(), *strides, rows - 1, classes)
            assert torch.equal(memory, expected[0]), (classes, rows, strides)
            assert torch.equal(buffer, expected[1]), (classes, rows, strides)
