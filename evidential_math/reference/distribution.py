"""Definition 3.1, by simulation or by the bootstrap."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _checks
from ..families.base import Family
from ..families.likelihood import Likelihood, Parts, likelihood_of, of_samples, require_within
from ..nn.base import require_size
from .distances import LEVEL, Comparison, compare
from .ensembles import train_ensembles
from .plan import Plan, Simulator, as_data


@dataclass(frozen=True, eq=False)
class Reference:
    """Samples of θ(x), one for each training set.

    Attributes:
        samples: For each part of θ, a tensor [d, inputs, ...], under the names of `marginals`.
            Members that diverged are left out.
        diverged: Their indices.
        family: One of your own, with a `Likelihood`, whose θ these are. The library's families
            are known by the names of the parts.
        learning_rate: With which `reference_distribution` trained the members.
    """

    samples: dict[str, Tensor]
    diverged: tuple[int, ...] = ()
    family: type[Family] | None = None
    learning_rate: float | None = None

    def compare(self, q: Family, *, level: float = LEVEL) -> dict[str, Comparison]:
        """`compare` for each marginal of a second-order prediction at the same inputs."""
        marginals = q.marginals()
        if not marginals.keys() <= self.samples.keys():
            raise ValueError(
                f"a {type(q).__name__} is about {list(marginals)}, but the reference holds "
                f"{list(self.samples)}"
            )
        found = {name: compare(self.samples[name], x, level=level) for name, x in marginals.items()}
        for name, x in marginals.items():
            # A batch [N, 1] would meet every one of N inputs.
            if found[name].w1.shape not in (x.batch_shape, wanted := self.samples[name].shape[1:]):
                raise ValueError(
                    f"q's {name} has shape {list(x.batch_shape)}, but the reference's "
                    f"{list(wanted)}"
                )
        return found

    def _likelihood(self) -> Likelihood:
        if self.family is None:
            return of_samples({name: self._tensor(name) for name in self.samples})
        return likelihood_of(self.family)

    def _checked(self, whose: str = "the reference") -> tuple[Likelihood, Parts]:
        """The likelihood, and valid samples of all of its θ."""
        likelihood = self._likelihood()
        samples = {part: self._part(likelihood, part, whose) for part in likelihood.parts}
        if (mean := samples[likelihood._mean_part]).dim() < 2 or len(mean) < 2:
            raise ValueError(
                f"the samples must have shape [d, inputs, ...] with d ≥ 2, got {list(mean.shape)}"
            )
        if len({len(x) for x in samples.values() if x.dim() >= mean.dim()}) > 1:
            shapes = {part: list(x.shape) for part, x in samples.items()}
            raise ValueError(f"{whose}'s parts must have the same members, got the shapes {shapes}")
        return likelihood, samples

    def _part(self, likelihood: Likelihood, name: str, whose: str = "the reference") -> Tensor:
        if name not in self.samples:
            raise ValueError(
                f"for a {likelihood.family.__name__} or a {likelihood._first_order.__name__} the "
                f"reference must hold {name!r}, got {list(self.samples)}"
            )
        x = self._tensor(name)
        require_within(f"{whose}'s samples of {name!r}", x, likelihood.parts[name])
        return x

    def _tensor(self, name: str) -> Tensor:
        if np.ma.is_masked(self.samples[name]):
            raise ValueError(
                f"the samples of {name!r} have masked entries: leave those members out"
            )
        return as_data(self.samples[name], "the samples")


def reference_distribution(
    make_model: Callable[[], torch.nn.Module],
    sample_data: Simulator,
    inputs: Any,
    *,
    members: int = 100,
    seed: int = 0,
    device: torch.device | str = "cpu",
    jobs: int = 1,
    scheduler: str | None = None,
    folder: str | os.PathLike[str] | None = None,
    progress: bool = False,
    family: type[Family] | None = None,
    **training: Any,
) -> Reference:
    """Draw d training sets, fit a first-order model to each, and return their θ at the inputs.

    This is Definition 3.1 of Jürgens et al. (2024), with Adam in place of an exact minimiser: the
    spread includes that of the initial weights and of the order of batches.

    Args:
        make_model: Returns a new model whose output is a distribution of y, as from a first-order
            head of `evidential_math.nn`.
        sample_data: ``sample_data(rng)`` returns one training set (x, y). For a fixed data set,
            see `bootstrap`.
        inputs: The x at which θ is wanted.
        members: d.
        seed: With a member's index, it decides its data, initial weights and order of batches.
        device, jobs, scheduler, folder, progress: As for `train_ensembles`.
        family: One of your own, whose `Likelihood` the model predicts.
        training: The other fields of `Plan`, such as ``epochs``, ``learning_rate`` and ``loss``.
            Without a rate, a pilot of four networks chooses it.

    Raises:
        ValueError: If the pilot finds no rate at which the networks come to rest.
        RuntimeError: If every member diverges. If only some do, a `RuntimeWarning` names them.

    The mean of 100 standard normal numbers has the deviation 0.1:

    >>> import evidential_math as em
    >>> def sample_data(rng):
    ...     return torch.zeros(100, 1), rng.normal(size=100)
    >>> reference = reference_distribution(
    ...     lambda: em.nn.NormalHead(1), sample_data, torch.zeros(1, 1), learning_rate=0.01
    ... )
    >>> reference.samples["mean"].shape, round(reference.samples["mean"].std().item(), 1)
    (torch.Size([100, 1]), 0.1)
    """
    if family is not None:
        training.setdefault("read", likelihood_of(family)._theta)
    plan = Plan(make_model, sample_data, inputs, members=members, seed=seed, **training)
    (ensemble,) = train_ensembles(
        {"reference": plan},
        device=device,
        jobs=jobs,
        scheduler=scheduler,
        folder=folder,
        progress=progress,
    ).values()
    diverged = tuple(ensemble.diverged.nonzero().flatten().tolist())
    if len(diverged) == members:
        raise RuntimeError(
            f"all {members} members diverged: look for NaN in the data, or lower learning_rate"
        )
    if diverged:
        message = f"{len(diverged)} of {members} members diverged and are left out: {diverged}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return Reference(ensemble.predictions, diverged, family, ensemble.learning_rate)


def bootstrap(x: Any, y: Any, *, size: int | None = None) -> Simulator:
    """A ``sample_data`` that draws rows of one data set with replacement (Efron 1979).

    It only approximates Definition 3.1: it is centred on this data set's fit, and a model flexible
    enough to follow single rows sees repeated ones.

    Args:
        x, y: Tensors or arrays, with the examples on axis 0.
        size: How many rows to draw. By default, as many as there are.

    >>> draw = bootstrap(torch.arange(5.0).unsqueeze(-1), torch.arange(5))
    >>> [part.shape for part in draw(np.random.default_rng(0))]
    [torch.Size([5, 1]), torch.Size([5])]
    """
    x, y = as_data(x).cpu(), as_data(y).cpu()
    if min(x.dim(), y.dim()) == 0 or not 0 < len(x) == len(y):
        shapes = f"{list(x.shape)} and {list(y.shape)}"
        raise ValueError(f"x and y must have one positive length, got the shapes {shapes}")
    for name, values in ("x", x), ("y", y):
        _checks.require(name, values, values.isfinite(), "finite")
    count = len(x) if size is None else require_size("size", size)

    def sample_data(rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        rows = torch.from_numpy(rng.integers(len(x), size=count))
        return x[rows], y[rows]

    return sample_data
