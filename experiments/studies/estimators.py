"""The ways of getting epistemic uncertainty that the comparison scores. A new one is an entry."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import kl_divergence

import evidential_math as em
from evidential_math.audit.table.networks import perceptron
from evidential_math.audit.table.study import ENSEMBLE, REFITS, Loss, Study, pooled
from evidential_math.reference import Distilled, Objective, Reference
from evidential_math.reference.engines.base import split_head
from evidential_math.reference.linearisation.sandwich import mackay_damping
from evidential_math.reference.shards import train_networks

RESAMPLES = 30
_DRAWS = 50  # of dropout's masks, and of Laplace's weights
_DROPOUT = 0.1
_NIG_HEAD = em.nn.NormalInverseGammaHead


@dataclass(frozen=True, eq=False)
class Attempt:
    """One data set, and the trainings that several estimators share."""

    study: Study
    epochs: int  # of a first-order network

    @cached_property
    def ensemble(self) -> list[nn.Module]:
        return self.study.deep_ensemble(self.epochs)

    @cached_property
    def bootstrap(self) -> tuple[Reference, Distilled]:
        return self.study.reference(RESAMPLES, self.epochs)


@dataclass(frozen=True)
class Estimator:
    """``predict`` gives a family or an ensemble at the held-out rows; None if it diverged."""

    title: str
    trainings: int
    predict: Callable[[Attempt], Any]
    tasks: tuple[str, ...] = ("classification", "regression", "counts")


def _evidential(loss: Loss) -> Callable[[Attempt], Any]:
    """With the audit's exp head."""
    return lambda attempt: (attempt.study.evidential(loss) or [None])[0]


def _published(method: em.methods.Method, lower_bound: float = 1) -> Callable[[Attempt], Any]:
    """With the softplus head of its source, and its ramp if it has one."""

    def model(classes: int, features: int) -> nn.Module:
        kind = partial(em.nn.DirichletHead, classes=classes) if classes else _NIG_HEAD
        return nn.Sequential(perceptron(features), kind(32, lower_bound=lower_bound))

    def predict(attempt: Attempt) -> Any:
        networks, seen = attempt.study.networks, 0
        networks = replace(networks, model=partial(model, len(networks.task.classes)))
        study = replace(attempt.study, networks=networks)

        def ramped(q: em.Family, y: Tensor) -> Tensor:
            nonlocal seen
            seen += len(y) * torch.is_grad_enabled()
            return method(q, y, epoch=seen // len(study.training[1]))

        if hasattr(method, "annealing_epochs"):
            return (study.evidential(ramped, engine="loop") or [None])[0]
        return (study.evidential(method) or [None])[0]

    return predict


def _dropout(attempt: Attempt) -> Reference:
    """Gal and Ghahramani (2016): dropout after each hidden layer, also when predicting."""

    def model(features: int) -> nn.Module:
        plain: Any = perceptron(features)
        return nn.Sequential(plain[:2], nn.Dropout(_DROPOUT), plain[2:], nn.Dropout(_DROPOUT))

    study = attempt.study
    make_model = replace(study.networks, model=model).first_order
    plan = study.plan(make_model, lambda _: study.training, None, epochs=attempt.epochs)
    (network,) = train_networks(replace(plan, engine="loop"), range(1), torch.device(study.device))
    return pooled([network.train()(study.held_out) for _ in range(_DRAWS)])


def _laplace(attempt: Attempt) -> Reference:
    """On the last layer, with the prior precision of most evidence (Daxberger et al. 2021)."""
    parts = split_head(attempt.ensemble[0])
    assert parts is not None
    layers, head = parts
    x, held_out = (
        nn.functional.pad(layers[:-1](rows).double(), (0, 1), value=1.0)
        for rows in (attempt.study.training[0], attempt.study.held_out)
    )
    last: Any = layers[-1]
    weights = torch.cat([last.weight, last.bias[:, None]], 1).double()
    gauss_newton = torch.einsum("nij,na,nb->iajb", fisher(head, x @ weights.T), x, x)
    curvatures, axes = torch.linalg.eigh(gauss_newton.reshape(weights.numel(), -1))
    curvatures = curvatures.clamp(min=0)
    prior = mackay_damping(curvatures, float(weights.square().sum()))
    noise = torch.randn(_DRAWS, weights.numel(), dtype=torch.float64) / (curvatures + prior).sqrt()
    draws = weights + (noise @ axes.T).view(_DRAWS, *weights.shape)
    return pooled([head(held_out @ w.T) for w in draws])


def fisher(head: Callable[[Tensor], Any], raw: Tensor) -> Tensor:
    """Each row's information in a head's raw outputs: the Hessian of the KL divergence at 0."""
    with torch.enable_grad():
        moved = raw.clone().requires_grad_()
        divergence = kl_divergence(head(raw), head(moved)).sum()
        (slopes,) = torch.autograd.grad(divergence, moved, create_graph=True)
        rows = [torch.autograd.grad(x.sum(), moved, retain_graph=True)[0] for x in slopes.T]
    return torch.stack(rows, 1)


def _deep_ensemble(attempt: Attempt) -> Reference:
    return pooled([network(attempt.study.held_out) for network in attempt.ensemble])


def _linearise(attempt: Attempt) -> Any:
    return attempt.study.linearised(attempt.ensemble[0], attempt.epochs)(attempt.study.held_out)


_CLASSES = ("classification",)
ESTIMATORS = {
    "outer": Estimator("Outer loss", 1, _evidential(Objective("outer"))),
    "outer_reg": Estimator("Outer loss, λ = 0.01", 1, _evidential(Objective("outer", 0.01))),
    "inner": Estimator("Inner loss", 1, _evidential(Objective("inner"))),
    "inner_reg": Estimator("Inner loss, λ = 0.01", 1, _evidential(Objective("inner", 0.01))),
    "Amini2020": Estimator("Amini2020", 1, _published(em.methods.Amini2020()), ("regression",)),
    "Sensoy2018": Estimator("Sensoy2018", 1, _published(em.methods.Sensoy2018()), _CLASSES),
    "Chen2025": Estimator("Chen2025", 1, _published(em.methods.Chen2025(), 0.1), _CLASSES),
    "dropout": Estimator("MC dropout", 1, _dropout),
    "laplace": Estimator("Laplace", 1, _laplace),
    "linearise": Estimator("linearise", 1 + REFITS, _linearise),
    "ensemble": Estimator("Deep ensemble", ENSEMBLE, _deep_ensemble),
    "bootstrap": Estimator("Bootstrap", RESAMPLES, lambda attempt: attempt.bootstrap[0]),
    "distil": Estimator("distil", RESAMPLES + 1, lambda a: a.bootstrap[1](a.study.held_out)),
}
