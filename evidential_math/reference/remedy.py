"""An evidential network that is fitted to the reference, and not to the targets."""

import copy
import warnings
from typing import Any, Self

import torch
from torch import Tensor

from .. import _checks
from .._devices import seeded
from ..families.base import Family
from ..families.coordinates import Coordinates
from ..families.likelihood import likelihood_of
from ..nn.base import require_size
from ..nn.twins import second_head
from . import probe
from .archive import Archive, Contents, File
from .distribution import Reference
from .plan import as_data, cosine_decay, training_mode
from .predictor import Predictor, fill, required

_WIDTH = 64


class Distilled(Predictor):
    """The `Predictor` that `distil` returns: a network and an evidential head.

    Attributes:
        network: Maps inputs to features.
        head: The family's head of `evidential_math.nn`, with exp activations and no lower bound.
    """

    _kind = "distilled"

    def __init__(
        self, network: torch.nn.Module, family: str, size: int | None, features: int
    ) -> None:
        super().__init__(None)
        self.network, self.head = network, second_head(likelihood_of(family), features, size)
        self._layout = {"family": family, "size": size, "features": features}

    def forward(self, x: Tensor) -> Family:
        return self.head(self.network(x))

    @classmethod
    def load(cls, path: File, network: torch.nn.Module | None = None) -> Self:
        """`em.load`, for a file that must come from `distil`. The result is on the CPU."""
        return super().load(path, network)

    def _contents(self) -> Contents:
        inputs = len(self.network.mean) if isinstance(self.network, _Perceptron) else None
        about, tensors = super()._contents()
        return about | {"layout": self._layout, "inputs": inputs}, tensors

    @classmethod
    def _restored(cls, archive: Archive, model: Any) -> Self:
        if archive.about.get("inputs", 0) is None:
            required(archive, model)
        with archive.parsing(), seeded(0), torch.device("cpu"):
            network = (
                _Perceptron(archive.about["inputs"]) if model is None else copy.deepcopy(model)
            )
            new = cls(network, **archive.about["layout"])
            fill(new.head, archive, "head.", assign=True)
        fill(network, archive, "network.", assign=True)
        return new.eval()._recognised(archive)

    def _outputs(self, x: Tensor) -> Tensor:
        return self.network(x)


def distil(
    reference: Reference,
    inputs: Any,
    *,
    network: torch.nn.Module | None = None,
    steps: int = 3000,
    learning_rate: float = 1e-2,
    batch_size: int = 256,
    seed: int = 0,
) -> Distilled:
    """Fit an evidential network to a reference, so that one forward pass stands for the ensemble.

    The family follows from what the reference holds: `Beta` or `Dirichlet` for probabilities,
    `Gamma` for rates, `NormalInverseGamma` for means and variances, and `NormalInverseWishart` with
    covariances; or it is the reference's ``family``. It is fitted at each input, by `Family.fit` or
    by its moments, and widened by as much as so few samples make it too narrow. The network then
    learns its centre, in units of the reference's standard deviation, and the logarithm of its
    spread, under Huber's loss. There is no λ. The idea is the ensemble distribution distillation
    of Malinin, Mlodozeniec and Gales (2020).

    The result knows the reference only near ``inputs``. They need no targets, so let them cover
    every x that you will ask about.

    Args:
        reference: Samples of θ, as from `reference_distribution` on a `bootstrap`.
        inputs: The x at which they were taken, on axis 0.
        network: A module from a batch of inputs to features [batch, F], without a head. A copy is
            trained, on its own device, except for frozen parameters. The default is a perceptron
            with two layers of 64 units, for inputs [N, features], which it standardises.
        steps: Of Adam.
        learning_rate: Adam's largest. It rises for a tenth of the steps, then falls to 0.
        batch_size: Inputs in a step.
        seed: Decides the new weights and the batches.

    Returns:
        The model, in evaluation mode. Inputs at which all samples are equal have no finite
        evidence: they are left out of the fit, with a `RuntimeWarning`.

    Rates with the mean 1 + x and the standard deviation 0.1:

    >>> x = torch.linspace(0, 1, 50).unsqueeze(-1)
    >>> reference = Reference({"rate": 1 + x[:, 0] + 0.1 * torch.randn(400, 50)})
    >>> q = distil(reference, x, steps=300)(torch.tensor([[0.5]]))
    >>> print(f"{type(q).__name__}: {q.mean.item():.1f} ± {q.stddev.item():.1f}")
    Gamma: 1.5 ± 0.1
    """
    if not isinstance(reference, Reference):
        raise TypeError(f"reference must be a Reference, got {type(reference).__name__}")
    if network is not None and not isinstance(network, torch.nn.Module):
        raise TypeError(f"network must be a torch.nn.Module, got {type(network).__name__}")
    learning_rate = _checks.positive("learning_rate", learning_rate)
    steps, batch_size = require_size("steps", steps), require_size("batch_size", batch_size)
    likelihood, samples = reference._checked()
    samples = {part: values.cpu().double() for part, values in samples.items()}
    if len(shape := samples[likelihood._mean_part].shape) > 3:
        raise ValueError(
            f"the samples must have shape [d, inputs] or [d, inputs, outputs], got {list(shape)}"
        )
    size = shape[2] if len(shape) == 3 else None
    x = as_data(inputs, "inputs")
    _checks.require_finite("inputs", x)
    kept = likelihood._has_spread(samples)
    if x.shape[:1] != kept.shape:
        raise ValueError(f"the reference has {len(kept)} inputs, got the shape {list(x.shape)}")
    if not kept.any():
        raise ValueError("the reference's samples have no spread at any input")
    if not kept.all():
        message = f"{int((~kept).sum())} of {len(x)} inputs are left out: their samples are equal"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    goal = likelihood._coordinates({k: torch.atleast_3d(v[:, kept]) for k, v in samples.items()})

    device = next(iter(network.parameters() if network is not None else ()), x).device
    with seeded(require_size("seed", seed, 0), device), training_mode():
        x = x[kept.to(x.device)]
        network = _Perceptron.over(x) if network is None else copy.deepcopy(network)
        like = next(network.parameters(), torch.empty(0, device=x.device))
        floating = x.is_floating_point() or isinstance(network, _Perceptron)
        x = x.to(like.device, like.dtype if floating else None)
        features = network.eval()(x[:2])
        if not isinstance(features, Tensor) or features.dim() != 2:
            got = list(features.shape) if isinstance(features, Tensor) else type(features).__name__
            raise ValueError(f"network must return features [batch, F], without a head, got {got}")
        model = Distilled(network, likelihood.name, size, features.shape[1]).to(like.device)
        model.head.to(features.dtype)
        model.example = None if isinstance(network, _Perceptron) else probe.made_up([x])
        _train(model, x, goal, steps, learning_rate, batch_size)
    if not all(p.isfinite().all() for p in model.parameters()):
        raise RuntimeError("the fit diverged: lower learning_rate")
    return model.eval()


def _train(
    model: Distilled, x: Tensor, goal: Coordinates, steps: int, rate: float, batch_size: int
) -> None:
    """Learn standardised coordinates, then fold the way back into the head's linear layer."""
    layer = model.head.linear
    assert layer is not None
    centre = goal.values.mean(0)
    scale = torch.maximum(goal.values.std(0, correction=0), goal.tolerances.median(0).values)
    wanted = ((goal.values - centre) / scale).to(layer.weight)
    weight = (scale / goal.tolerances).to(layer.weight)
    last = torch.nn.Linear(layer.in_features, len(centre)).to(layer.weight)
    for parameter in last.parameters():  # so that the start is the mean over the inputs
        torch.nn.init.zeros_(parameter)

    optimizer = torch.optim.Adam([*model.network.parameters(), *last.parameters()], foreach=True)
    model.network.train()
    for step in range(steps):
        done = (step + 0.5) / steps
        optimizer.param_groups[0]["lr"] = rate * min(10 * done, float(cosine_decay(done)))
        rows = torch.randint(len(x), (batch_size,), device=x.device)
        error = weight[rows] * (last(model.network(x[rows])) - wanted[rows])
        optimizer.zero_grad()
        torch.nn.functional.huber_loss(error, torch.zeros_like(error)).backward()
        optimizer.step()
    optimizer.zero_grad()
    with torch.no_grad():
        layer.weight.copy_(goal.to_raw(last.weight.T.cpu() * scale).T.to(layer.weight))
        layer.bias.copy_(goal.to_raw(last.bias.cpu() * scale + centre).to(layer.bias))


class _Perceptron(torch.nn.Module):
    """The default network. Its features are bounded, so that no input overflows the head."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("deviation", torch.ones(inputs))
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(inputs, _WIDTH),
            torch.nn.SiLU(),
            torch.nn.Linear(_WIDTH, _WIDTH),
            torch.nn.Tanh(),
        )

    @classmethod
    def over(cls, x: Tensor) -> Self:
        if x.dim() != 2:
            raise ValueError(
                f"inputs must have shape [N, features] without a network, got {list(x.shape)}"
            )
        new = cls(x.shape[1]).to(x.device)
        deviation, mean = torch.std_mean(x.to(new.mean), 0, correction=0)
        new.mean, new.deviation = mean, torch.where(deviation > 0, deviation, 1.0)
        return new

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != self.mean.shape:
            raise ValueError(f"x must have shape [..., {len(self.mean)}], got {list(x.shape)}")
        return self.layers((x.to(self.mean.dtype) - self.mean) / self.deviation)
