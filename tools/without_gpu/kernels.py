"""Compiles our kernels for an NVIDIA GPU and prints what was found, as JSON.

``python -m without_gpu.kernels costs 90`` reads the machine code for compute capability 9.0, and
``python -m without_gpu.kernels results 90`` runs the PTX beside the CPU's kernels. Run it from
``tools``, in a process of its own, since Triton either interprets or compiles.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import kl_divergence

import evidential_math as em
from evidential_math import methods
from evidential_math.kernels.triton.kernel import lanes_for
from evidential_math.kernels.triton.source import threads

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

    def draw(self, rows: int, extreme: bool) -> tuple[list[Tensor], Tensor]:
        """Ordinary inputs, but with ``extreme`` the contract's whole range in the last third."""
        arrays = []
        for shape in self.shapes:
            u = torch.rand(rows, *shape, dtype=self.dtype)
            x, far = (10 * u - 5, 200 * u - 100) if self.raw else (400**u, 10 ** (20 * u - 8))
            if extreme:
                x[-(rows // 3) :] = far[-(rows // 3) :]
            arrays.append(x.requires_grad_())
        if self.classes is None:
            return arrays, torch.randn(rows, *self.target, dtype=self.dtype)
        return arrays, torch.randint(self.classes, (rows,)).where(torch.arange(rows) != 1, -100)


def _nig(*x: Tensor) -> Tensor:
    return em.inner_loss(em.NormalInverseGamma(*x[:-1]), x[-1])


def _outer(a: Tensor, y: Tensor, **options: Any) -> Tensor:
    return em.outer_loss(em.Dirichlet(a), y, entropy_weight=0.01, **options)


def _kl(a: Tensor, b: Tensor, y: Tensor) -> Tensor:
    return kl_divergence(em.Dirichlet(a), em.Dirichlet(b))


def _of_classes(method: Callable[..., Tensor], classes: int) -> Case:
    head = em.nn.DirichletHead(None, classes)
    return Case(lambda z, y: method(head(z), y), [(classes,)], classes, raw=True)


def _of_numbers(method: Callable[..., Tensor], heads: int = 1) -> Case:
    head = em.nn.NormalInverseGammaHead(None)

    def loss(*x: Tensor) -> Tensor:
        return method(head(x[0]) if heads == 1 else [head(z) for z in x[:-1]], x[-1])

    return Case(loss, [(4,)] * heads, raw=True)


def _of_vectors(size: int) -> Case:
    head = em.nn.NormalInverseWishartHead(None, size)
    return Case(
        lambda z, y: em.inner_loss(head(z), y), [(head.raw_features,)], raw=True, target=(size,)
    )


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
}


def costs(capability: int, case: Case) -> dict[str, Any]:
    """The machine code of the case's kernel, and how many variants other layouts add to it."""
    launches: list[Launch] = []
    kernels = []
    with compiling(capability, launches.append):
        for start, rows in (0, 16), (1, 1), (1, 17):
            arrays, y = case.draw(start + rows, extreme=False)
            case.loss(*[x[start:] for x in arrays], y[start:])
            kernels.append(launches[-1].kernel)
    kernel, classes = kernels[0], launches[-1].arguments[2]
    lanes = lanes_for(classes)
    cost = sass.cost(kernel, trips=-(-classes // lanes))
    moved = 2 * sum(x[0].nbytes for x in arrays) + y[0].nbytes  # inputs, gradients, target
    estimate = max(1, lanes * cost.instructions / (INSTRUCTIONS_FOR_A_BYTE * moved))
    variants, wide = len(set(map(id, kernels))), "fma.rn.f64" in kernel.asm["ptx"]
    return cost._asdict() | {"estimate": estimate, "variants": variants, "float64": wide}


def results(capability: int, case: Case) -> dict[str, Any]:
    """The PTX's largest difference from the CPU's kernel, in eps of the largest result in a row."""
    lanes = lanes_for(case.classes or 1)
    rows = max(3, 3 * threads(lanes > 1) // lanes - 1)
    arrays, y = case.draw(rows, extreme=True)

    def compute() -> list[Tensor]:
        value = case.loss(*arrays, y)
        gradients = torch.autograd.grad(value, arrays, torch.full_like(value, 2.0))
        return [value.detach().view(-1, 1), torch.cat([g.view(rows, -1) for g in gradients], 1)]

    expected = compute()
    general: set[int] = set()  # in float32, only the general form has CUDA's own division
    with compiling(capability, lambda launch: general.update(ptx.execute(launch)["div.rn.f32"])):
        found = compute()
    eps, tiny = torch.finfo(case.dtype).eps, torch.finfo(case.dtype).tiny
    errors = [
        torch.where(
            a == b, 0, (a - b).abs() / b.abs().amax(1, keepdim=True).clamp(tiny) / eps
        ).max()
        for a, b in zip(found, expected, strict=True)
    ]
    return {
        "value": errors[0].item(),
        "gradient": errors[1].item(),
        "general_blocks": sorted(general),
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    examine = {"costs": costs, "results": results}[sys.argv[1]]
    chosen = sys.argv[3:] or CASES
    print(json.dumps({name: examine(int(sys.argv[2]), CASES[name]) for name in chosen}))
