"""The ways of getting epistemic uncertainty, by name. A new one is an entry of `ESTIMATORS`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from torch import Tensor, nn
from torch.distributions import kl_divergence

import evidential_math as em
from evidential_math.reference import Objective, linearise
from evidential_math.reference.engines.base import split_head
from evidential_math.reference.linearisation.sandwich import mackay_damping

from .labels import alone
from .networks import perceptron
from .trainer import ENSEMBLE, RESAMPLES, Loss, TableTrainer, Trained

_DRAWS = 50  # of dropout's masks, and of Laplace's weights
_DROPOUT = 0.1
# Where the head of a published method's source is not the default one.
_EXP: dict[str, Any] = {"activation": "exp"}
_SOURCE_HEADS: dict[str, dict[str, Any]] = {
    "Bao2021": _EXP,
    "Chen2024": {"lower_bound": 0.1},
    "Chen2025": {"lower_bound": 0.1},
    "Kopetzki2021": _EXP,
    "MeinertLavin2021": _EXP | {"df_per_kappa": 1},
    "PandeyYu2023": _EXP,
}
Head = Callable[[int], em.nn.Head]  # from the number of features


@dataclass(frozen=True)
class Estimator:
    """A way to predict at a trainer's held-out rows.

    Attributes:
        trainings: Its cost, without the refits that `linearise` asks for.
        train: It raises a `ValueError` if it has no result, as when a network diverges.
        tasks: Those that it suits, if not all.
        epistemic: Whether it has an uncertainty about θ.
    """

    title: str
    trainings: int
    train: Callable[[TableTrainer], Trained]
    tasks: tuple[str, ...] = ()
    epistemic: bool = True


def evidential(title: str, loss: Loss, head: Head | None = None, ramp: bool = False) -> Estimator:
    """By default with the task's head. With a ramp, the loss gets ``epoch``."""

    def model(features: int) -> nn.Module:
        assert head is not None
        return nn.Sequential(perceptron(features), head(32))

    def train(trainer: TableTrainer) -> Trained:
        if head is not None:
            trainer = replace(trainer, networks=replace(trainer.networks, model=model))
        seen = 0

        def ramped(q: em.Family, y: Tensor) -> Tensor:
            nonlocal seen
            seen += len(y) * torch.is_grad_enabled()
            return loss(q, y, epoch=seen // len(trainer.training[1]))

        return trainer.evidential(ramped, engine="loop") if ramp else trainer.evidential(loss)

    return Estimator(title, 1, train)


def takes_epoch(loss: Loss) -> bool:
    called = getattr(loss, "compose", getattr(loss, "forward", loss))
    return "epoch" in inspect.signature(called).parameters


def source_head(loss: Loss, family: type[em.Family], size: int | None) -> Head | None:
    """The head that a published method's source has; None for any other loss."""
    if type(loss) is not getattr(em.methods, name := type(loss).__name__, None):
        return None
    head = getattr(em.nn, f"{family.__name__}Head")
    return lambda features: head(features, size, **_SOURCE_HEADS.get(name, {}))


def _published(method: em.methods.Method, task: str) -> Estimator:
    name = type(method).__name__

    def train(trainer: TableTrainer) -> Trained:
        own = trainer.networks.task
        head = source_head(method, own.likelihood.family, len(own.classes) or None)
        return evidential(name, method, head, takes_epoch(method)).train(trainer)

    return Estimator(name, 1, train, (task,))


def _dropout(trainer: TableTrainer) -> Trained:
    """Gal and Ghahramani (2016): dropout after each hidden layer, also when predicting."""

    def model(features: int) -> nn.Module:
        plain: Any = perceptron(features)
        return nn.Sequential(plain[:2], nn.Dropout(_DROPOUT), plain[2:], nn.Dropout(_DROPOUT))

    make_model = replace(trainer.networks, model=model).first_order
    (network,) = trainer.first_order(range(1), make_model=make_model, engine="loop")
    return Trained(trainer.pooled([network.train()(trainer.held_out) for _ in range(_DRAWS)]))


def _laplace(trainer: TableTrainer) -> Trained:
    """On the last layer, with the prior precision of most evidence (Daxberger et al. 2021)."""
    parts = split_head(trainer.ensemble[0])
    assert parts is not None
    layers, head = parts
    x, held_out = (
        nn.functional.pad(layers[:-1](rows).double(), (0, 1), value=1.0)
        for rows in (trainer.training[0], trainer.held_out)
    )
    last: Any = layers[-1]
    weights = torch.cat([last.weight, last.bias[:, None]], 1).double()
    gauss_newton = torch.einsum("nij,na,nb->iajb", fisher(head, x @ weights.T), x, x)
    curvatures, axes = torch.linalg.eigh(gauss_newton.reshape(weights.numel(), -1))
    curvatures = curvatures.clamp(min=0)
    prior = mackay_damping(curvatures, float(weights.square().sum()))
    noise = torch.randn(_DRAWS, weights.numel(), dtype=torch.float64) / (curvatures + prior).sqrt()
    draws = weights + (noise @ axes.T).view(_DRAWS, *weights.shape)
    return Trained(trainer.pooled([head(held_out @ w.T) for w in draws]))


def fisher(head: Callable[[Tensor], Any], raw: Tensor) -> Tensor:
    """Each row's information in a head's raw outputs: the Hessian of the KL divergence at 0."""
    with torch.enable_grad():
        moved = raw.clone().requires_grad_()
        divergence = kl_divergence(head(raw), head(moved)).sum()
        (slopes,) = torch.autograd.grad(divergence, moved, create_graph=True)
        rows = [torch.autograd.grad(x.sum(), moved, retain_graph=True)[0] for x in slopes.T]
    return torch.stack(rows, 1)


def _deep_ensemble(trainer: TableTrainer) -> Trained:
    return Trained(trainer.pooled([network(trainer.held_out) for network in trainer.ensemble]))


def _linearise(trainer: TableTrainer) -> Trained:
    """With refits of its own, scaled on the validation rows."""
    network = linearise(
        trainer.ensemble[0],
        *trainer.training,
        refits=trainer.refits(),
        inputs=trainer.validation[0],
        likelihood=trainer.networks.task.likelihood.family,
    )
    return Trained(network(trainer.held_out), network=network)


def _bootstrap(trainer: TableTrainer) -> Trained:
    return Trained(trainer.bootstrap[0], trainer.first_order_epochs)


def _distil(trainer: TableTrainer) -> Trained:
    return Trained(trainer.bootstrap[1](trainer.held_out), network=trainer.bootstrap[1])


def _yardstick(
    title: str, classifier: Callable[[], Any], regressor: Callable[[], Any]
) -> Estimator:
    """A model of scikit-learn. Only the centre of its prediction counts."""

    def train(trainer: TableTrainer) -> Trained:
        task, held_out = trainer.networks.task, trainer.held_out.numpy()
        model = classifier() if task.classes else regressor()
        model.fit(*(x.numpy() for x in trainer.training))
        if task.classes:  # a class may be missing from the training rows
            probs = np.full((len(held_out), len(task.classes)), 1e-9)
            probs[:, model.classes_] += model.predict_proba(held_out)
            centre = torch.tensor(probs / probs.sum(1, keepdims=True))
        else:
            centre = torch.tensor(model.predict(held_out))
        centre = centre.clamp(min=1e-9) if task.counts else centre
        others = dict.fromkeys(task.likelihood.parts, torch.ones_like(centre))
        return Trained(alone(others | {task.part: centre}))

    return Estimator(title, 1, train, epistemic=False)


ESTIMATORS = {
    "outer": evidential("Outer loss", Objective("outer")),
    "outer_reg": evidential("Outer loss, λ = 0.01", Objective("outer", 0.01)),
    "inner": evidential("Inner loss", Objective("inner")),
    "inner_reg": evidential("Inner loss, λ = 0.01", Objective("inner", 0.01)),
    "Amini2020": _published(em.methods.Amini2020(), "regression"),
    "Sensoy2018": _published(em.methods.Sensoy2018(), "classification"),
    "Chen2025": _published(em.methods.Chen2025(), "classification"),
    "dropout": Estimator("MC dropout", 1, _dropout),
    "laplace": Estimator("Laplace", 1, _laplace),
    "linearise": Estimator("linearise", 1, _linearise),
    "ensemble": Estimator("Deep ensemble", ENSEMBLE, _deep_ensemble),
    "bootstrap": Estimator("Bootstrap", RESAMPLES, _bootstrap),
    "distil": Estimator("distil", RESAMPLES + 1, _distil),
    "boosting": _yardstick(
        "Gradient boosting",
        partial(HistGradientBoostingClassifier, early_stopping=False, random_state=0),
        partial(HistGradientBoostingRegressor, early_stopping=False, random_state=0),
    ),
    "constant": _yardstick("Constant", DummyClassifier, DummyRegressor),
}
