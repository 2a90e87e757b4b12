"""Compiles our kernels for an NVIDIA GPU and prints what was found, as JSON.

``python -m without_gpu.kernels costs 90`` reads the machine code for compute capability 9.0 and
counts the sectors that its PTX touches. ``results 90`` runs the PTX beside the CPU's kernels. Names
of cases may follow. Run it from ``tools``, in a process of its own, since Triton either interprets
or compiles.
"""

import json
import math
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import kl_divergence

import evidential_math as em
from evidential_math import methods
from evidential_math.kernels.triton.kernel import lanes_for
from evidential_math.kernels.triton.source import threads
from evidential_math.kernels.triton.tiles import FEW_CLASSES

from . import ptx, sass
from .compiler import Launch, compiling

# An H100 issues about so many instructions in the time that it moves a byte.
INSTRUCTIONS_FOR_A_BYTE = 10


class Case(NamedTuple):
    """A loss of some arrays [rows, *shape] and of targets, which are labels if it has classes."""

    loss: Callable[..., Tensor]
    shapes: list[tuple[int, ...]]
    classes: int | None = None
    raw: bool = False  # whether the arrays are a network's outputs, and not parameters
    dtype: torch.dtype = torch.float32
    target: tuple[int, ...] = ()  # the shape of a real one
    pixels: tuple[int, ...] = ()  # axes after the channels

    def rows_of(self, blocks: int) -> float:
        """How many rows, or images, fill so many blocks."""
        classes = self.classes or 1
        lanes = blocks * threads(classes > FEW_CLASSES)
        return lanes / lanes_for(classes, bool(self.pixels)) / math.prod(self.pixels)

    def draw(self, rows: int, extreme: slice = slice(0)) -> tuple[list[Tensor], Tensor]:
        """Ordinary inputs, but the contract's whole range in the ``extreme`` rows."""
        arrays = []
        for shape in self.shapes:
            u = torch.rand(rows, *shape, *self.pixels, dtype=self.dtype)
            x, far = (10 * u - 5, 200 * u - 100) if self.raw else (400**u, 10 ** (20 * u - 8))
            x[extreme] = far[extreme]
            arrays.append(x.requires_grad_())
        if self.classes is None:
            return arrays, torch.randn(rows, *self.target, *self.pixels, dtype=self.dtype)
        labels = torch.randint(self.classes, (rows, *self.pixels))
        labels.view(-1)[1:2] = -100
        return arrays, labels


def _nig(*x: Tensor) -> Tensor:
    return em.inner_loss(em.NormalInverseGamma(*x[:-1]), x[-1])


def _outer(a: Tensor, y: Tensor, **options: Any) -> Tensor:
    return em.outer_loss(em.Dirichlet(a), y, entropy_weight=0.01, **options)


def _kl(a: Tensor, b: Tensor, y: Tensor) -> Tensor:
    return kl_divergence(em.Dirichlet(a), em.Dirichlet(b))


def _of_classes(method: Callable[..., Tensor], classes: int, *pixels: int) -> Case:
    head = em.nn.DirichletHead(None, classes, dim=1 if pixels else -1)
    return Case(lambda z, y: method(head(z), y), [(classes,)], classes, raw=True, pixels=pixels)


def _of_numbers(method: Callable[..., Tensor], *pixels: int, heads: int = 1) -> Case:
    head = em.nn.NormalInverseGammaHead(None, dim=1 if pixels else -1)

    def loss(*x: Tensor) -> Tensor:
        return method(head(x[0]) if heads == 1 else [head(z) for z in x[:-1]], x[-1])

    return Case(loss, [(4,)] * heads, raw=True, pixels=pixels)


def _of_vectors(size: int) -> Case:
    head = em.nn.NormalInverseWishartHead(None, size)
    return Case(
        lambda z, y: em.inner_loss(head(z), y), [(head.raw_features,)], raw=True, target=(size,)
    )


def _viewed(view: Callable[[Tensor], Tensor], classes: int, width: int) -> Case:
    return Case(lambda a, y: _outer(view(a), y), [(width,)], classes)


def _unaligned(a: Tensor) -> Tensor:
    return torch.cat([a.new_ones(1), a.flatten()])[1:].view_as(a)


def _softly(a: Tensor, y: Tensor) -> Tensor:
    classes = torch.arange(a.shape[-1], device=a.device)
    return _outer(a, torch.where(classes == y[:, None], 0.5, 0.0625))


_SENSOY = partial(methods.Sensoy2018(), epoch=3)
_GAMMA_HEAD, _BETA_HEAD = em.nn.GammaHead(None), em.nn.BetaHead(None)
CASES = {
    "NIG inner": Case(_nig, [()] * 4),
    "head, Amini2020": _of_numbers(methods.Amini2020()),
    "Dirichlet outer + entropy, K = 10": Case(_outer, [(10,)], 10),
    "head, Sensoy2018, K = 10": _of_classes(_SENSOY, 10),
    "Dirichlet KL, K = 10": Case(_kl, [(10,)] * 2, 10),
    "Dirichlet outer + entropy, K = 100": Case(partial(_outer, reduction="none"), [(100,)], 100),
    "Dirichlet outer + entropy, K = 1000": Case(_outer, [(1000,)], 1000),
    "head, Sensoy2018, K = 5000": _of_classes(_SENSOY, 5000),
    "NIG inner, float64": Case(_nig, [()] * 4, dtype=torch.float64),
    "head, Gamma inner": Case(
        lambda z, y: em.inner_loss(_GAMMA_HEAD(z), y.abs()), [(2,)], 5, raw=True
    ),
    "head, Bao2021, K = 10": _of_classes(partial(methods.Bao2021(), epoch=3), 10),
    "two heads, Ma2021": _of_numbers(methods.Ma2021(), heads=2),
    "head, Beta outer": Case(lambda z, y: em.outer_loss(_BETA_HEAD(z), y), [(2,)], 2, raw=True),
    "head, NIW inner, D = 4": _of_vectors(4),
    "head, Amini2020, channels first": _of_numbers(methods.Amini2020(), 8, 8),
    "head, Sensoy2018, K = 10, channels first": _of_classes(_SENSOY, 10, 8, 8),
}
_WIDTHS = 2, 3, 15, 16, 17, 256, 257, 4096, 4097
LAYOUTS = {
    **{f"K = {k}": Case(_outer, [(k,)], k) for k in _WIDTHS},
    **{f"K = {k}, channels first": _of_classes(_SENSOY, k, 3, 5) for k in (16, 17, 257)},
    "NIG, channels first": _of_numbers(methods.Amini2020(), 3, 5),
    "unaligned": _viewed(_unaligned, 10, 10),
    "a slice of each row": _viewed(lambda a: a[:, 1:11], 10, 13),
    "every other class": _viewed(lambda a: a[:, ::2], 10, 20),
    "a slice of each row, K = 17": _viewed(lambda a: a[:, 1:], 17, 18),
    "KL from one prior": Case(lambda a, y: _kl(a, a[0].detach() + 1, y), [(10,)], 10),
    "soft labels": Case(_softly, [(10,)], 10),
    "KL, float64, K = 16": Case(_kl, [(16,)] * 2, 16, dtype=torch.float64),
}


def costs(capability: int, case: Case) -> dict[str, Any]:
    """The machine code of the case's kernel, its sectors, and its variants for other batches."""
    launches: list[Launch] = []
    with compiling(capability, launches.append):
        for rows in 1, 17:
            arrays, y = case.draw(1 + rows)
            case.loss(*[x[1:] for x in arrays], y[1:])
    traces: list[ptx.Trace] = []
    arrays, y = case.draw(math.ceil(case.rows_of(blocks=1)))
    with compiling(capability, lambda x: (launches.append(x), traces.append(ptx.execute(x)))):
        case.loss(*arrays, y)
    (kernel, _, (_, elements, classes, lanes, *_)), trace = launches[-1], traces[-1]
    cost = sass.cost(kernel, trips=-(-classes // lanes))
    floor = 2 * sum(x.nbytes for x in arrays) + y.nbytes  # inputs, gradients, target
    issued = elements * lanes * cost.instructions / (INSTRUCTIONS_FOR_A_BYTE * floor)
    # The first-level cache serves what a block has read before, but passes every write on.
    moved = ptx.SECTOR * (len(trace.read) + trace.written) / floor
    return cost._asdict() | {
        "sectors": trace.most_sectors,
        "issued": issued,
        "moved": moved,
        "estimate": max(issued, moved),
        "variants": len({id(x.kernel) for x in launches if "rows" in x.kernel.src.signature}),
    }


def differences(
    case: Case, extreme: slice, device: str, context: AbstractContextManager[None]
) -> dict[str, float]:
    """The largest difference from the CPU's kernel, in eps of the largest result in a row.

    The rows fill two blocks and most of a third.
    """
    rows = max(3, math.ceil(case.rows_of(blocks=3)) - 1)
    arrays, y = case.draw(rows, extreme)

    def compute(device: str) -> list[Tensor]:
        value = case.loss(*[x.to(device) for x in (*arrays, y)])
        gradients = torch.autograd.grad(value, arrays, torch.full_like(value, 2.0))
        by_element = [g.movedim(1, -1) if case.pixels else g for g in gradients]
        elements = rows * math.prod(case.pixels)
        joined = torch.cat([g.reshape(elements, -1) for g in by_element], 1)
        return [value.detach().cpu().view(-1, 1), joined]

    expected = compute("cpu")
    with context:
        found = compute(device)
    eps, tiny = torch.finfo(case.dtype).eps, torch.finfo(case.dtype).tiny
    errors = [
        torch.where(a == b, 0, (a - b).abs() / b.abs().amax(1, keepdim=True).clamp(tiny) / eps)
        for a, b in zip(found, expected, strict=True)
    ]
    return {"value": errors[0].max().item(), "gradient": errors[1].max().item()}


def extremes(case: Case) -> dict[str, slice]:
    """No extreme rows, which leaves the last block to the moderate form; and those of that one."""
    return {"ordinary": slice(0), "extreme": slice(math.ceil(case.rows_of(blocks=2)), None)}


def results(capability: int, case: Case) -> dict[str, Any]:
    """The PTX's `differences`, and the blocks that started again with the general form."""

    def emulated(extreme: slice) -> dict[str, Any]:
        traces: list[ptx.Trace] = []
        context = compiling(capability, lambda launch: traces.append(ptx.execute(launch)))
        found = differences(case, extreme, "cpu", context)
        # In float32, only the general form has CUDA's own division.
        general = {block for trace in traces for block in trace.ran["div.rn.f32"]}
        return found | {"general_blocks": sorted(general)}

    return {name: emulated(extreme) for name, extreme in extremes(case).items()}


if __name__ == "__main__":
    torch.manual_seed(0)
    what, capability, *names = sys.argv[1:]
    examine, usual = {"costs": (costs, CASES), "results": (results, CASES | LAYOUTS)}[what]
    chosen = {name: (CASES | LAYOUTS)[name] for name in names} or usual
    print(json.dumps({name: examine(int(capability), case) for name, case in chosen.items()}))
