"""Every method in `em.methods.__all__`, for each family that it takes.

A new method needs an entry here only for an argument whose name no other method has.
"""

import inspect

import pytest
import torch

import evidential_math as em

SETTINGS = {
    "diagonal": True,
    "mae_weight": 0.1,
    "ood_weight": 0.05,
    "p": 4,
    "power": 2,
    "regularizer_weight": 0.01,
    "squared_weight": 0.1,
    "uncertainty_weight": 0.01,
}
# Each family's head with its size, and a target for each number in [0, 1).
TASKS = {
    em.Dirichlet: (em.nn.DirichletHead, 3, lambda u: (3 * u).long()),
    em.Beta: (em.nn.BetaHead, None, lambda u: (2 * u).long()),
    em.NormalInverseGamma: (em.nn.NormalInverseGammaHead, None, lambda u: 4 * u - 2),
    em.Gamma: (em.nn.GammaHead, None, lambda u: (10 * u).long()),
    em.NormalInverseWishart: (
        em.nn.NormalInverseWishartHead,
        2,
        lambda u: torch.stack([4 * u - 2, 1 - 2 * u + 0.1 * torch.randn_like(u)], -1),
    ),
}
PUBLIC = [getattr(em.methods, name) for name in em.methods.__all__]
METHODS = [x for x in PUBLIC if isinstance(x, type) and x is not em.methods.Method]


class Case:
    """A method with its required settings, and what it is called with."""

    def __init__(self, kind, family):
        self.kind, self.family = kind, family
        self.head_kind, self.size, self.target = TASKS[family]
        self.bare = self.head_kind(None, self.size)
        shape = (2,) if family is em.NormalInverseWishart else ()
        known = SETTINGS | {"target_mean": torch.zeros(shape), "target_variance": torch.ones(shape)}
        arguments = inspect.signature(kind).parameters.values()
        self.settings = {
            x.name: known[x.name]
            for x in arguments
            if x.default is x.empty and x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)
        }
        self.method = kind(**self.settings)
        self.needs = inspect.signature(kind.compose).parameters
        if kind.takes_views and hasattr(self.method, "annealing_epochs"):
            self.needs = {"epoch"}

    def arguments(self, q, **given):
        """q as the method takes it, and its further inputs."""
        filler = torch.full(q.batch_shape, 0.05)
        known = {"epoch": 3, "step": 3000, "distance": filler, "log_evidence": filler}
        known["ood"] = self.bare(torch.linspace(-1, 1, 5 * self.bare.raw_features).view(5, -1))
        inputs = {name: x for name, x in (known | given).items() if name in self.needs}
        return [q, q] if self.kind.takes_views else q, inputs

    def terms(self, q, y, **options):
        q, inputs = self.arguments(q)
        return self.method.terms(q, y, **inputs, **options)

    def __call__(self, q, y, **options):
        q, inputs = self.arguments(q)
        return self.method(q, y, **inputs, **options)

    def draw(self, *shape, dtype=torch.float64):
        raw = torch.randn(*shape, self.bare.raw_features, dtype=dtype, requires_grad=True)
        return raw, self.target(torch.rand(shape, dtype=dtype))


@pytest.fixture(
    params=[(m, family) for m in METHODS for family in TASKS if issubclass(family, m.families)],
    ids=lambda pair: f"{pair[0].__name__}-{pair[1].__name__}",
)
def case(request):
    return Case(*request.param)
