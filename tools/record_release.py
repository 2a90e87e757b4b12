"""Stores one of each thing that users store: ``python tools/record_release.py FOLDER``.

Run it with the Python of a release's install, and name a new folder in ``tests/released``.
``test_released.py`` there opens the files with all later code, and expects the same outputs.
"""

import inspect
import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch

import evidential_math as em
from evidential_math.audit.table import Remedy, audit
from evidential_math.reference import Reference

X = torch.linspace(-1, 1, 8).reshape(4, 2)
TABLE = pd.DataFrame({"x": range(0, 160, 2), "kind": list("abcd") * 20})
ROWS = pd.DataFrame({"x": [3.0, 70.0, None, 900.0], "kind": ["a", "d", "b", "new"]})
HEADS = {
    "binary": em.nn.BernoulliHead,
    "classes": partial(em.nn.CategoricalHead, classes=3),
    "counts": em.nn.PoissonHead,
    "numbers": em.nn.NormalHead,
    "vectors": partial(em.nn.MultivariateNormalHead, dimensions=2),
}


def objects() -> dict[str, tuple[Any, tuple[Any, ...], dict[str, Any]]]:
    """Every head in a model, every family and every method, each with arguments for `results`."""
    density = torch.distributions.MultivariateNormal(torch.zeros(2), torch.eye(2))
    required = {"in_features": 2, "classes": 3, "dimensions": 2, "family": em.Gamma}
    required |= {"density": density, "densities": [density] * 3, "class_counts": [5, 6, 7]}
    required |= {"target_mean": [0.0, 1.0], "target_variance": [1.0, 2.0], "diagonal": True}
    required |= {"p": 4, "power": 2, "regularizer_weight": 0.1, "mae_weight": 1, "ood_weight": 0.1}
    required |= {"uncertainty_weight": 0.1, "squared_weight": 0.1}

    def make(kind: type, **options: Any) -> Any:
        names = inspect.signature(kind).parameters.items()
        given = {n: required[n] for n, x in names if x.default is x.empty and n in required}
        return kind(**given | options)

    def classes(module: Any, base: type) -> list[Any]:
        public = map(vars(module).get, module.__all__)
        return [x for x in public if isinstance(x, type) and x is not base]

    found, members, x = {}, {}, torch.randn(4, 2)
    for kind in classes(em.nn, em.nn.Head):
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), make(kind))
        q = model(x)
        y = (q.predictive() if isinstance(q, em.Family) else q).sample()
        found[kind.__name__] = model, (x, y), {}
        if kind.__name__ == f"{(name := type(q).__name__)}Head" and isinstance(q, em.Family):
            head = make(kind, in_features=None)
            members[type(q)] = q = head(raw := torch.randn(4, head.raw_features))
            names = inspect.signature(type(q)).parameters.keys() & q.arg_constraints.keys()
            plain = type(q)(**{n: getattr(q, n) for n in names - {"scale_tril"}})
            found[name], found[f"{name} from a head"] = (plain, (y,), {}), (q, (y,), {})
            found[f"predictive of {name}"] = q.predictive(), (y,), {}
            # In float32, softplus and exp of these raw outputs underflow or overflow.
            for activation in "softplus", "exp":
                saturated = make(kind, in_features=None, activation=activation)(110 * raw.sign())
                found[f"{name} from a saturated {activation} head"] = saturated, (y,), {}
    for kind in classes(em.methods, em.methods.Method):
        q = next(q for q in reversed(members.values()) if isinstance(q, kind.families))
        inputs = {"epoch": 3, "step": 3000, "ood": q, "distance": x[:, 0].abs()}
        inputs["log_evidence"] = x[:, 1]
        taken = inputs.keys() & inspect.signature(kind.compose).parameters.keys()
        taken |= {"epoch"} if hasattr(make(kind), "annealing_epochs") else set()
        arguments = [q, q] if kind.takes_views else q, *found[type(q).__name__][1]
        found[kind.__name__] = make(kind), arguments, {n: inputs[n] for n in taken}
    return found


def results(saved: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """What a model, a family or a method computes."""
    if isinstance(saved, em.methods.Method):
        return saved(*arguments, **keywords)
    *x, y = arguments
    q = saved(*x) if x else saved
    if not isinstance(q, em.Family):
        return q.log_prob(y)
    losses = [loss(q, y, reduction="none") for loss in (em.inner_loss, em.outer_loss)]
    return [*losses, q.entropy(), q.mean]


def body() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Tanh())


def network(target: str) -> torch.nn.Module:
    """A first-order model. That of ``"means"`` returns a tensor."""
    return torch.nn.Sequential(
        body(), torch.nn.Linear(3, 1) if target == "means" else HEADS[target](3)
    )


def sample_data(rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    x = torch.tensor(rng.normal(size=(16, 2)), dtype=torch.float32)
    return x, x.sum(1)


def simulated(folder: Path) -> Reference:
    """It trains the members whose shards the folder lacks."""
    options = {"members": 3, "epochs": 2, "schedule": "constant", "folder": folder}
    make = partial(network, "numbers")
    return em.reference.reference_distribution(make, sample_data, X, learning_rate=0.001, **options)


def predictors() -> Iterator[tuple[str, Any]]:
    """Each class that has `save`, for each kind of target."""
    x = torch.randn(60, 2)
    for target in HEADS:
        model = network(target).requires_grad_(False)
        y = model(x).sample()
        yield f"calibration-{target}", em.calibrate(model(x), y)
        make, data = partial(network, target), em.reference.bootstrap(x, y)
        reference = em.reference.reference_distribution(
            make, data, x, members=10, epochs=2, learning_rate=0.001
        )
        yield f"distilled-{target}", em.reference.distil(reference, x, network=body(), steps=20)
        if target == "counts":
            yield "distilled-default", em.reference.distil(reference, x, steps=20)
        if target != "vectors":
            refits = [network(target) for _ in range(3)]
            fitted = em.reference.linearise(model, x, y, refits=refits, inputs=x)
            yield f"linearised-{target}", fitted
    model, *refits = [network("means") for _ in range(4)]
    options = {"refits": refits, "inputs": x, "likelihood": "normal"}
    yield "linearised-means", em.reference.linearise(model, x, x[:, :1], **options)

    noise = np.random.default_rng(0).poisson(3, len(TABLE))
    targets = {"classification": list("uuvvw") * 16, "counts": noise}
    for task, y in (targets | {"regression": TABLE.x / 7 + noise}).items():
        # An audit makes one of each method, and returns only the recommended one.
        with mock.patch.object(
            Remedy, "__init__", autospec=True, side_effect=Remedy.__init__
        ) as new:
            audit(TABLE.assign(y=y), "y", task=task, members=10, epochs=5, entropy_weights=[])
        for call in new.call_args_list:
            remedy, method = call.args[:2]
            yield f"remedy-{task}-{type(method).__name__.lower()}", remedy


def load(path: Path) -> Any:
    """Open an archive of `predictors` as its user would."""
    kind, target, *_ = path.stem.split("-")
    if kind == "distilled" and target != "default":
        return em.load(path, body())
    return em.load(path, network(target) if kind == "linearised" else None)


@torch.no_grad()
def outputs(name: str, predictor: Any) -> Any:
    """What one of `predictors` gives at fixed inputs."""
    kind, target, *_ = name.split("-")
    if kind == "remedy":
        return predictor.table(ROWS, 0.8).to_dict("list")
    if kind != "calibration":
        q = predictor(X)
        return {
            "family": type(q).__name__,
            "mean": q.mean.tolist(),
            "entropy": q.entropy().tolist(),
        }
    head = HEADS[target](None)
    p = head(torch.linspace(-1, 1.9, 4 * head.raw_features).reshape(4, -1))
    if target in ("binary", "classes"):
        found = {"set": predictor.prediction_set(p, 0.8).tolist()}
    else:
        found = {"interval": torch.stack(predictor.interval(p, 0.8)).tolist()}
    return found | {"log_prob": predictor.predictive(p).log_prob(p.mode).tolist()}


def record(folder: Path) -> None:
    folder.mkdir(parents=True)  # a release is recorded once
    torch.manual_seed(0)
    cases = objects()
    with torch.no_grad():
        torch.save({name: (x, results(*x)) for name, x in cases.items()}, folder / "whole.pt")
    modules = {name: x for name, (x, *_) in cases.items() if isinstance(x, torch.nn.Module)}
    torch.save({name: x.state_dict() for name, x in modules.items()}, folder / "checkpoints.pt")

    reference = simulated(folder / "shards")
    torch.save(reference, folder / "reference.pt")
    expected = {"reference": {part: x.tolist() for part, x in reference.samples.items()}}
    for name, predictor in predictors():
        torch.save(predictor, folder / f"{name}.pt")
        predictor.save(folder / f"{name}.npz")
        expected[name] = outputs(name, predictor)
    lines = [f" {json.dumps(name)}: {json.dumps(x)}" for name, x in expected.items()]
    (folder / "outputs.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
