"""What evaluation, distillation, `linearise` and the audit ask about the θ of a family."""

import math
import re
from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, distributions
from torch.distributions import Distribution, constraints, kl_divergence, transform_to
from torch.distributions.constraints import Constraint

from .. import _checks
from .base import Family, Missing
from .coordinates import SPREAD, Coordinates, excess, joined
from .targets import Kind, kind_of

Parts = dict[str, Tensor]
_KNOWN: dict[str, "Likelihood"] = {}  # by name
# These are taken where no family is named, as for torch's distributions and for an ensemble.
_USUAL: dict[Kind, str] = {
    "binary": "bernoulli",
    "classes": "categorical",
    "counts": "poisson",
    "numbers": "normal",
    "vectors": "multivariate-normal",
}


class Likelihood:
    """p(y | θ), for the θ that a `Family` is a distribution of.

    A subclass sets `family` and `parts`, and implements `distribution` and `member`. Defining it is
    enough: `evaluate`, `distil`, `linearise`, the table's `audit` and `load` then find it from the
    family. In a subclass of your own, y is a number or a count, and each part of θ one number.

    Attributes:
        family: The class of the distributions of θ.
        parts: The name and the constraint of each part of θ. A name is an attribute of
            `distribution`'s result, and a key of the family's `marginals`. The first is E(y | θ).
        name: By which saved files refer to it. By default it is the name of the subclass.
    """

    family: ClassVar[type[Family]]
    parts: ClassVar[dict[str, Constraint]]
    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "family" not in vars(cls):  # a base of several likelihoods
            return
        cls.name = vars(cls).get("name", cls.__name__)
        if any(_key(cls.name) in x._spellings for x in library()):
            raise ValueError(f"the name {cls.name!r} is the library's: give the class another")
        _KNOWN.pop(cls.name, None)  # a notebook's cell may run again
        _KNOWN[cls.name] = cls()

    def distribution(self, theta: Parts) -> Distribution:
        """The distribution of y, given a tensor for each part of θ."""
        raise Missing(type(self), "distribution(theta)")

    def member(self, centre: Parts, variances: Parts) -> Family:
        """The member of the family that is nearest to a Gaussian belief about θ.

        That belief is in unconstrained terms, by `torch.distributions.transform_to`: it is about
        the logarithm of a positive part. Each part has a centre and a variance, of one shape.
        """
        raise Missing(type(self), "member(centre, variances)")

    # The rest is private, and every part has a form that serves a user's subclass.

    # The names in `nn` of the heads that predict θ and a member of the family, if it has such.
    _heads: ClassVar[tuple[str, str] | None] = None
    _abbreviation: ClassVar[str] = ""  # of the family's name
    _centre_is: ClassVar[str] = "unconstrained values"

    @cached_property
    def _kind(self) -> Kind:
        return kind_of(self._at(dict.fromkeys(self.parts, torch.zeros(()))))

    @cached_property
    def _first_order(self) -> type[Distribution]:
        """The class of `distribution`."""
        return type(self._at(dict.fromkeys(self.parts, torch.zeros(()))))

    @property
    def _spellings(self) -> list[str]:
        return [_key(x) for x in (self.name, self.family.__name__, self._abbreviation) if x]

    @cached_property
    def _mean_part(self) -> str:
        """Checked at one θ, since a rate in its place would pass for a prediction."""
        first = next(iter(self.parts))
        if self.name not in _USUAL.values():
            p = self._at({part: torch.tensor(0.7 + i) for i, part in enumerate(self.parts)})
            with suppress(NotImplementedError):  # `linearise` needs no mean
                if not math.isclose(theta := getattr(p, first), p.mean, rel_tol=0.02):
                    raise ValueError(
                        f"the first of {self.name}.parts must be the mean of y, but at {first} = "
                        f"{theta:.3g} that is {p.mean:.3g}: make the mean a part, and list it first"
                    )
        return first

    def _at(self, centre: Parts) -> Distribution:
        """The distribution of y at an unconstrained θ."""
        return self.distribution({k: transform_to(c)(centre[k]) for k, c in self.parts.items()})

    # Ensembles, whose samples of θ run along axis 0

    def _theta(self, p: Distribution) -> Parts:
        """The inverse of `distribution`."""
        return {part: getattr(p, part) for part in self.parts}

    def _fits(self, samples: Parts) -> bool:
        return samples.keys() == self.parts.keys()

    def _pooled(self, samples: Parts) -> Distribution:
        """The mixture of the members' distributions of y."""
        members = self.distribution(
            {part: samples[part].movedim(0, -1 - c.event_dim) for part, c in self.parts.items()}
        )
        equal = samples[self._mean_part].new_zeros(members.batch_shape[-1])
        weights = distributions.Categorical(logits=equal)
        return distributions.MixtureSameFamily(weights, members, validate_args=False)

    def _has_spread(self, samples: Parts) -> Tensor:
        """For each input, whether the samples show a positive and finite evidence there."""
        varies = [
            (samples[k] != samples[k][0]).any(0) for k, c in self.parts.items() if c.event_dim < 2
        ]
        return torch.stack([x.reshape(len(x), -1).all(-1) for x in varies]).all(0)

    def _coordinates(self, samples: Parts) -> Coordinates:
        """The fit to samples [members, inputs, outputs] in float64, for `distil`."""
        free = [transform_to(c).inv(samples[part]) for part, c in self.parts.items()]
        return joined(
            [(z.mean(0), z.std(0)) for z in free]
            + [(z.var(0, correction=0).log() + excess(len(z)), SPREAD) for z in free],
            lambda *blocks: list(blocks),
        )

    # For `linearise`. A *centre* is an unconstrained θ, with [rows, outputs] for each part.

    def _centre(self, p: Any) -> list[Tensor]:
        """That of a distribution of y, or of a member of the family."""
        if isinstance(p, Family):
            theta = {part: marginal.mean for part, marginal in p.marginals().items()}
        else:
            theta = self._theta(p)
        return [transform_to(c).inv(theta[part]) for part, c in self.parts.items()]

    def _targets(self, y: Tensor, outputs: int) -> Tensor:
        """A batch of labels, checked, as [rows, outputs]. They may lie wherever their mean may."""
        bounds = self.parts[self._mean_part]
        if getattr(bounds, "lower_bound", None) == 0 and not hasattr(bounds, "upper_bound"):
            bounds = constraints.nonnegative
        require_within("y", y, bounds)
        if y.dim() > 2 or y.shape[1:].numel() != outputs:
            raise ValueError(
                f"y has rows of shape {list(y.shape[1:])}, but the model predicts {outputs} "
                "for a row"
            )
        return y.reshape(len(y), outputs)

    @torch.enable_grad()
    def _derivatives(self, centre: Parts, y: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
        """The log-likelihood's gradient in each part, and its Fisher information's diagonal.

        The information is the curvature of the KL divergence where that is 0.
        """
        moved = {part: z.detach().requires_grad_() for part, z in centre.items()}
        p, found = self._at(moved), {}
        fit, divergence = p.log_prob(y).sum(), kl_divergence(self._at(centre), p).sum()
        for part, z in moved.items():
            (slope,) = torch.autograd.grad(divergence, z, create_graph=True)
            gradient, information = (
                torch.autograd.grad(x, z, retain_graph=True)[0] for x in (fit, slope.sum())
            )
            found[part] = gradient, information
        return found

    def _raw(self, centre: Parts, variances: Parts) -> Tensor:
        """The raw outputs of the family's head, for a centre that has these variances."""
        spreads = [variances[part].log() for part in self.parts]
        return torch.cat([*(centre[part] for part in self.parts), *spreads], -1)

    def _compared(self, centre: Tensor) -> Tensor:
        """The quantity in which refits are compared: by default the centre itself.

        So σ² counts by its logarithm, or one wild row would decide the scale.
        """
        return centre

    def _expected_gap(self, centre: Tensor, variance: Tensor) -> Tensor:
        """The family's E|t − t′| for two draws of that quantity."""
        return 2 * (variance / math.pi).sqrt()


def library() -> list[Likelihood]:
    """Those of the library's own families."""
    ours = [x for x in _KNOWN.values() if type(x).__module__.startswith(f"{__package__}.")]
    return sorted(ours, key=lambda x: x.family.__name__)


def likelihood_of(what: Any) -> Likelihood:
    """That of a family or of its member; or by its own name, or its family's, in any spelling."""
    if isinstance(what, str):
        if what in _KNOWN:
            return _KNOWN[what]
        for x in library():
            if _key(what) in x._spellings:
                return x
        raise ValueError(
            f"the name must be one of {_families()}; of {', '.join(_USUAL.values())}; or that "
            f"of a `Likelihood` of your own that has been imported, got {what!r}"
        )
    if (own := find(what)) is None:
        name = (what if isinstance(what, type) else type(what)).__name__
        raise Missing(f"{name} needs a subclass of em.Likelihood that has it as its `family`")
    return own


def find(what: Any) -> Likelihood | None:
    """That of a family, or the usual one for a distribution of y. Either may be a class."""
    for base in (what if isinstance(what, type) else type(what)).__mro__:
        # The library's come first, and then the latest of a user's.
        for x in *library(), *reversed(_KNOWN.values()):
            if base is x.family or (x.name in _USUAL.values() and base is x._first_order):
                return x
    return None


def of_kind(kind: Kind) -> Likelihood:
    """The usual one for a kind of target."""
    return _KNOWN[_USUAL[kind]]


def of_samples(samples: Parts) -> Likelihood:
    """The usual one whose θ these are samples of."""
    for likelihood in map(of_kind, _USUAL):
        if likelihood._fits(samples):
            return likelihood
    raise ValueError(
        "the reference must name its family, or hold 'probs', 'rate', or 'mean' and 'variance' "
        f"(and perhaps 'covariance'), got {list(samples)}"
    )


def family_named(name: str) -> type[Family]:
    """As in ``--family``: ``"nig"``, ``"normal-inverse-gamma"`` or ``"NormalInverseGamma"``."""
    for x in library():
        if _key(name) in x._spellings[1:]:
            return x.family
    raise ValueError(f"family must be one of {_families()}, got {name!r}")


def _families() -> str:
    names = (re.sub(r"\B([A-Z])", r"-\1", x.family.__name__).lower() for x in library())
    return ", ".join([*names, *(x._abbreviation for x in library() if x._abbreviation)])


def _key(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def require_within(name: str, x: Tensor, constraint: Constraint) -> None:
    """Raise a `ValueError` about the first element that is not finite, or breaks a constraint."""
    _checks.require_finite(name, x)
    words = {
        constraints.positive: "positive",
        constraints.nonnegative: "non-negative",
        constraints.unit_interval: "from 0 to 1",
    }
    _checks.require(name, x, constraint.check(x), words.get(constraint, f"in {constraint}"))
