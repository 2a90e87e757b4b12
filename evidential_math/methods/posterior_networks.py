"""Published objectives for the density-based heads of `evidential_math.nn`."""

from typing import Any

from torch import Tensor

from .._checks import nonnegative
from ..families.base import Family
from ..families.beta import Beta
from ..families.dirichlet import Dirichlet
from ..kernels.evaluate import Term
from .arguments import per_element
from .base import Method
from .recipes import Recipe, data_term, one_kernel


def _bayesian_loss(q: Any, y: Tensor, entropy_weight: float) -> Recipe:
    return {
        "nll": (1, data_term(q, y, "outer")),
        "entropy": (-entropy_weight, Term(q._formulas.entropy) if q._elementwise else q.entropy()),
    }


class Charpentier2022(Method):
    """NatPN: the outer NLL − λ·H(q), for any family, with a `NaturalPosteriorHead`.

    The terms are ``"nll"`` and ``"entropy"``. For counts the NLL includes the ln y! that the
    source's code drops. That code also adds 1e-10 to a predicted precision.

    Args:
        entropy_weight: λ.

    >>> import evidential_math as em
    >>> Charpentier2022()(em.Gamma(3.0, 2.0), 2)
    tensor(1.7339)
    """

    def __init__(self, *, entropy_weight: float = 1e-5) -> None:
        super().__init__()
        self.entropy_weight = nonnegative("entropy_weight", entropy_weight)

    @one_kernel
    def compose(self, q: Family, y: Tensor) -> Recipe:
        return _bayesian_loss(q, y, self.entropy_weight)


class Charpentier2020(Charpentier2022):
    """PostNet: the outer NLL − λ·H(q), for classes, with a `PosteriorNetworkHead`.

    The terms are ``"nll"`` and ``"entropy"``. The source sums over the batch, which
    ``reduction="sum"`` reproduces.

    Args:
        entropy_weight: λ.

    >>> Charpentier2020()(Dirichlet([2.0, 3.0, 5.0]), 0)
    tensor(1.8290)
    """

    families = (Dirichlet, Beta)


class Kotelevskii2023(Method):
    """FedPN: the outer NLL − λ·H(q) − c·ln n, with a `FederatedPosteriorHead`.

    Called with ``log_evidence=head.log_evidence(latent, y)``, which is ln n and alone trains the
    densities. The terms are ``"nll"``, ``"entropy"`` and ``"density"``.

    Args:
        entropy_weight: λ, which the source's published runs set to 0.
        density_weight: c.

    >>> Kotelevskii2023()(Dirichlet([2.0, 3.0, 5.0]), 0, log_evidence=2.0)
    tensor(1.8090)
    """

    families = (Dirichlet, Beta)

    def __init__(self, *, entropy_weight: float = 0.0, density_weight: float = 0.01) -> None:
        super().__init__()
        self.entropy_weight = nonnegative("entropy_weight", entropy_weight)
        self.density_weight = nonnegative("density_weight", density_weight)

    @one_kernel
    def compose(self, q: Dirichlet, y: Tensor, *, log_evidence: Tensor) -> Recipe:
        density = -self.density_weight, per_element("log_evidence", log_evidence, q)
        return {**_bayesian_loss(q, y, self.entropy_weight), "density": density}
