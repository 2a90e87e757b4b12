"""Remembers which kernel a call came to, since the way there costs more than a small kernel.

A call is known by a name that says what it computes, and by the shapes and kinds of its tensors. A
loss names itself by its options, and any other sum of formulas by its terms.
"""

import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._torch_internals import is_transformed
from . import backends, chores, columns, fused

_MOST = 512
_CPU = torch.device("cpu")  # parsing the name each time would slow a small call


class Known:
    """A kernel's call, with the numbers among its inputs. Those are given by their positions."""

    def __init__(self, call: fused.Call, numbers: Mapping[int, float]) -> None:
        self.call, self._numbers = call, {i: (x, on_host(x)) for i, x in numbers.items()}

    def __call__(self, tensors: Sequence[Tensor], numbers: Mapping[int, float]) -> Tensor:
        """The result for other tensors. A number that is not given stays as it was."""
        inputs = list(tensors)
        for position, (last, x) in self._numbers.items():
            if (number := numbers.get(position, last)) != last:
                x = on_host(number)
                self._numbers[position] = number, x
            inputs.insert(position, x)
        return self.call(inputs)

    def share(self, labels: Tensor, ignored: int) -> Tensor:
        """The weight that makes this call a mean over the labels that are not ignored."""
        return chores.share_on(self.call.backend, labels, ignored, self.call.dtype)


CALLS: dict[Hashable, Known] = {}


class Caller(NamedTuple):
    """A key that was not known, and the tensors that it describes."""

    key: Hashable
    tensors: Sequence[Tensor]

    def key_for(self, inputs: Sequence[Tensor]) -> Hashable:
        """The key, or None if those tensors were converted on their way to the kernel."""
        return self.key if all(map(operator.is_, self.tensors, inputs)) else None


def key_of(name: Hashable, tensors: Sequence[Tensor]) -> Hashable:
    """All that selects a call's kernel, or None if torch must see the operations."""
    if is_transformed(tensors):
        return None
    facts = [(x.dtype, x.shape, x.device, x.requires_grad) for x in tensors]
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), backends.forced()
    return name, columns.arrangement(tensors), modes, *facts


def remember(key: Hashable, call: fused.Call, numbers: Mapping[int, float]) -> None:
    if len(CALLS) >= _MOST:
        CALLS.clear()
    CALLS[key] = Known(call, numbers)


def on_host(number: float) -> Tensor:
    return torch.scalar_tensor(number, dtype=torch.float64, device=_CPU)
