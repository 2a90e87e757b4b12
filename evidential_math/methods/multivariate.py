"""Published objectives for a `NormalInverseWishart`, over targets of dimension D."""

from typing import Any, TypeAlias

from torch import Tensor

from .. import _checks
from .._checks import nonnegative, positive
from .._devices import placed, wide
from ..families.closed_form import as_parameters
from ..families.normal_inverse_gamma import NormalInverseGamma
from ..families.normal_inverse_wishart import NormalInverseWishart
from ..losses import inner_loss
from ..regularizers import _checked_prior, linear_ramp
from .arguments import same_kind
from .base import Method
from .recipes import Recipe, Terms, average, data_term, one_kernel

_Gaussian: TypeAlias = NormalInverseGamma | NormalInverseWishart


class Malinin2020(Method):
    """Regression prior networks: the outer NLL + λ·KL(q ‖ q₀) + λ·min(1, t/T)·KL(q_ood ‖ q₀).

    The prior q₀ is NIW(m₀, κ₀, v₀, v₀·diag(s₀²)) with v₀ = κ₀ + D + 2. Each output of a
    `NormalInverseGamma` counts as D = 1. The source's head has a diagonal scale and
    df = κ + D + 2; ours leaves both free.

    Called with ``ood=``, the model's output for a batch of out-of-distribution inputs, and
    ``step=t``, counted from 0. The terms are ``"nll"``, ``"kl"`` and ``"ood"``.

    Args:
        target_mean: m₀, the mean of the training targets, of shape [D]. For a
            `NormalInverseGamma` it is a number, or one for each output.
        target_variance: s₀², their variance, of the same shape.
        regularizer_weight: λ.
        prior_kappa: κ₀.
        annealing_steps: T. With 0 there is no ramp, and ``step`` is not needed.

    >>> q = NormalInverseWishart([0.3, -0.2], 2.0, 7.0, [[2.0, 0.5], [0.5, 1.0]])
    >>> method = Malinin2020(target_mean=[0.0, 0.0], target_variance=[1.0, 1.0])
    >>> method.terms(q, [1.0, 0.5], ood=q, step=15000)
    {'nll': tensor(2.8716), 'kl': tensor(0.1794), 'ood': tensor(0.0897)}
    """

    families = (NormalInverseWishart, NormalInverseGamma)
    target_mean: Tensor
    target_variance: Tensor

    def __init__(
        self,
        *,
        target_mean: Any,
        target_variance: Any,
        regularizer_weight: float = 0.01,
        prior_kappa: float = 0.01,
        annealing_steps: float = 30000,
    ) -> None:
        super().__init__()
        mean, variance = as_parameters(target_mean, target_variance)
        if mean.dim() > 1 or mean.shape != variance.shape:
            raise ValueError(
                "target_mean and target_variance must be two numbers or two vectors of one "
                f"length, got shapes {list(mean.shape)} and {list(variance.shape)}"
            )
        _checks.require_finite("target_mean", mean)
        _checks.require_positive("target_variance", variance)
        self.register_buffer("target_mean", mean.detach().clone())
        self.register_buffer("target_variance", variance.detach().clone())
        self.regularizer_weight = nonnegative("regularizer_weight", regularizer_weight)
        self.prior_kappa = positive("prior_kappa", prior_kappa)
        self.annealing_steps = nonnegative("annealing_steps", annealing_steps)

    @one_kernel
    def compose(
        self, q: _Gaussian, y: Tensor, *, ood: _Gaussian, step: float | Tensor | None = None
    ) -> Recipe:
        if step is None and self.annealing_steps > 0:
            raise TypeError("Malinin2020 needs step=, unless annealing_steps is 0")
        ramp = linear_ramp(0 if step is None else step, self.annealing_steps)
        device = q._like().device
        mean, variance = (placed(x, device) for x in (self.target_mean, self.target_variance))
        prior: Any = q._prior(mean, wide(variance), self.prior_kappa)
        for predictions in q, same_kind(ood, q):
            _checked_prior(predictions, prior)
        return {
            "nll": (1, data_term(q, y, "outer")),
            "kl": (self.regularizer_weight, q._kl_term(prior)),
            "ood": (self.regularizer_weight * ramp, average(ood._kl_term(prior), ood)),
        }


class MeinertLavin2021(Method):
    """Multivariate deep evidential regression: the inner NLL, with no regulariser.

    The loss alone cannot tell κ from the size of Ψ, so the method ties κ to the degrees of
    freedom: use ``NormalInverseWishartHead(..., activation="exp", df_per_kappa=1)``. The split
    into aleatoric and epistemic covariance then holds only up to a factor. The source also bounds
    ``df`` from above. The term is ``"nll"``.

    >>> q = NormalInverseWishart([0.3, -0.2], 2.0, 7.0, [[2.0, 0.5], [0.5, 1.0]])
    >>> MeinertLavin2021()(q, [1.0, 0.5])
    tensor(2.0004)
    """

    families = (NormalInverseWishart,)

    def compose(self, q: NormalInverseWishart, y: Tensor) -> Terms:
        return {"nll": (1, inner_loss(q, y, reduction="none"))}
