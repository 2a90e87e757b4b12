"""Published objectives for a `Dirichlet` or a `Beta` from an ordinary head.

a is the concentration, S its sum, e the one-hot label, and 1 the uniform Dirichlet.
"""

from typing import Literal

from torch import Tensor

from .. import regularizers
from .._checks import nonnegative, positive
from ..families.beta import Beta
from ..families.classes import penalties
from ..families.dirichlet import Dirichlet
from ..kernels.evaluate import Term
from ..regularizers import _require_labels
from .arguments import same_kind
from .base import Method
from .recipes import Recipe, average, data_term, one_kernel

_UNIFORM_KL = Term(penalties.uniform_kl)


def _towards_uniform(divergence: Term, ood: Dirichlet | Beta, q: Dirichlet) -> Tensor:
    """The mean divergence between the uniform Dirichlet and the predictions ``ood``."""
    same_kind(ood, q)._require_uniform_prior()
    return average(divergence, ood)


class _Classification(Method):
    families = (Dirichlet, Beta)


class Annealed(_Classification):
    """A method whose KL divergence has the weight λ·min(1, t/T), called with ``epoch=t``."""

    def __init__(self, *, regularizer_weight: float = 1.0, annealing_epochs: float = 10) -> None:
        super().__init__()
        self.regularizer_weight = nonnegative("regularizer_weight", regularizer_weight)
        self.annealing_epochs = nonnegative("annealing_epochs", annealing_epochs)

    def _kl_weight(self, epoch: float | Tensor | None) -> float | Tensor:
        if epoch is None and self.annealing_epochs > 0:
            raise TypeError(f"{type(self).__name__} needs epoch=, unless annealing_epochs is 0")
        ramp = regularizers.linear_ramp(0 if epoch is None else epoch, self.annealing_epochs)
        return self.regularizer_weight * ramp


class Sensoy2018(Annealed):
    """Evidential deep learning: the outer Brier score + λ·min(1, t/T)·`masked_kl`.

    Called with ``epoch=t``, counted from 0; the source ramps at every step, so t may be
    fractional. The terms are ``"data"`` and ``"kl"``. Labels must be integers. The source's head is
    1 + relu(z), which has no gradient once all z are negative; ours has softplus.

    Args:
        regularizer_weight: λ.
        annealing_epochs: T. With 0 there is no ramp, and ``epoch`` is not needed.
        loss: The data term: ``"brier"``, or the ``"inner"`` or the ``"outer"`` NLL.

    >>> Sensoy2018().terms(Dirichlet([2.0, 3.0, 5.0]), 0, epoch=10)
    {'data': tensor(1.0364), 'kl': tensor(1.0664)}
    """

    def __init__(
        self,
        *,
        regularizer_weight: float = 1.0,
        annealing_epochs: float = 10,
        loss: Literal["brier", "inner", "outer"] = "brier",
    ) -> None:
        super().__init__(regularizer_weight=regularizer_weight, annealing_epochs=annealing_epochs)
        if loss not in ("brier", "inner", "outer"):
            raise ValueError(f"loss must be 'brier', 'inner' or 'outer', got {loss!r}")
        self.loss = loss

    @one_kernel
    def compose(self, q: Dirichlet, y: Tensor, *, epoch: float | Tensor | None = None) -> Recipe:
        return self._annealed_terms(q, y, epoch)

    def _annealed_terms(self, q: Dirichlet, y: Tensor, epoch: float | Tensor | None) -> Recipe:
        _require_labels(y)
        q._require_uniform_prior(masked=True)
        loss = ("outer", "squared") if self.loss == "brier" else (self.loss, "nll")
        return {
            "data": (1, data_term(q, y, *loss)),
            "kl": (self._kl_weight(epoch), Term(penalties.masked_kl)),
        }


class Malinin2018(_Classification):
    """Prior networks: KL(b ‖ a) + λ·KL(1 ‖ a_ood) + c·inner NLL, with b = b₀((1 − Kε)e + ε).

    Called with ``ood=``, the model's output for a batch of out-of-distribution inputs. The terms
    are ``"kl"``, ``"ood"`` and ``"nll"``. Labels must be integers. The source's head is exp(z).

    Args:
        target_concentration: b₀.
        smoothing: ε. It must be below 1/K, so the default serves up to 99 classes.
        ood_weight: λ.
        nll_weight: c.

    >>> Malinin2018()(Dirichlet([990.0, 10.0]), 0, ood=Dirichlet([2.0, 2.0]))
    tensor(0.2082)
    """

    def __init__(
        self,
        *,
        target_concentration: float = 1000.0,
        smoothing: float = 0.01,
        ood_weight: float = 1.0,
        nll_weight: float = 0.0,
    ) -> None:
        super().__init__()
        self.target_concentration = positive("target_concentration", target_concentration)
        self.smoothing = positive("smoothing", smoothing)
        self.ood_weight = nonnegative("ood_weight", ood_weight)
        self.nll_weight = nonnegative("nll_weight", nll_weight)

    @one_kernel
    def compose(self, q: Dirichlet, y: Tensor, *, ood: Dirichlet | Beta) -> Recipe:
        if q._classes * self.smoothing >= 1:
            raise ValueError(f"smoothing must be below 1/K = 1/{q._classes}, got {self.smoothing}")
        floor = self.target_concentration * self.smoothing
        peak = self.target_concentration - (q._classes - 1) * floor
        _require_labels(y)
        from_uniform = Term(penalties.kl_from_peak, (0.0, 1.0, 1.0))
        return {
            "kl": (1, Term(penalties.kl_from_peak, (peak, floor))),
            "ood": (self.ood_weight, _towards_uniform(from_uniform, ood, q)),
            "nll": (self.nll_weight, data_term(q, y, "inner")),
        }


class Malinin2019(_Classification):
    """Prior networks by reverse KL: [KL(a ‖ 1 + b₀e) + λ·KL(a_ood ‖ 1)]/b₀.

    Called with ``ood=``, as `Malinin2018` is. The terms are ``"kl"`` and ``"ood"``. Labels must be
    integers. The source's head is exp(z).

    Args:
        target_concentration: b₀.
        ood_weight: λ.

    >>> Malinin2019()(Dirichlet([2.0, 3.0, 5.0]), 0, ood=Dirichlet([1.0, 1.0, 1.0]))
    tensor(1.7512)
    """

    def __init__(self, *, target_concentration: float = 100.0, ood_weight: float = 1.0) -> None:
        super().__init__()
        self.target_concentration = positive("target_concentration", target_concentration)
        self.ood_weight = nonnegative("ood_weight", ood_weight)

    @one_kernel
    def compose(self, q: Dirichlet, y: Tensor, *, ood: Dirichlet | Beta) -> Recipe:
        _require_labels(y)
        peak = self.target_concentration
        return {
            "kl": (1 / peak, Term(penalties.kl_to_peak, (1 + peak, 1.0))),
            "ood": (self.ood_weight / peak, _towards_uniform(_UNIFORM_KL, ood, q)),
        }


class Huseljic2020(_Classification):
    """(1 − λ)·inner NLL + λ·KL(a_ood ‖ 1).

    Called with ``ood=``, as `Malinin2018` is. The terms are ``"nll"`` and ``"ood"``. The source's
    head is 1 + exp(z).

    Args:
        ood_weight: λ, from 0 to 1. The source tunes it for each data set, from 0.025 to 0.091.

    >>> Huseljic2020(ood_weight=0.05)(Dirichlet([3.0, 1.0]), 0, ood=Dirichlet([2.0, 2.0]))
    tensor(0.2796)
    """

    def __init__(self, *, ood_weight: float) -> None:
        super().__init__()
        if not 0 <= ood_weight <= 1:
            raise ValueError(f"ood_weight must be from 0 to 1, got {ood_weight}")
        self.ood_weight = float(ood_weight)

    @one_kernel
    def compose(self, q: Dirichlet, y: Tensor, *, ood: Dirichlet | Beta) -> Recipe:
        return {
            "nll": (1 - self.ood_weight, data_term(q, y, "inner")),
            "ood": (self.ood_weight, _towards_uniform(_UNIFORM_KL, ood, q)),
        }


class Tsiligkaridis2021(_Classification):
    """Information-aware networks: `lp_loss` + λ·`information_penalty`.

    The terms are ``"lp"`` and ``"information"``. Labels must be integers. Published accounts of
    the method differ in all three settings, so none has a default. To anneal λ, set the attribute
    ``regularizer_weight`` from `linear_ramp` at each epoch.

    Args:
        p: The order of the norm, at least 1.
        regularizer_weight: λ.
        diagonal: Whether the penalty keeps only the diagonal of the Fisher information.

    >>> method = Tsiligkaridis2021(p=4, regularizer_weight=1.0, diagonal=False)
    >>> method.terms(Dirichlet([2.0, 3.0, 5.0]), 0)
    {'lp': tensor(0.8728), 'information': tensor(0.4452)}
    """

    def __init__(self, *, p: float, regularizer_weight: float, diagonal: bool) -> None:
        super().__init__()
        self.p, self.diagonal = regularizers._checked_order(p), diagonal
        self.regularizer_weight = nonnegative("regularizer_weight", regularizer_weight)

    @one_kernel
    def compose(self, q: Dirichlet, y: Tensor) -> Recipe:
        _require_labels(y)
        q._require_uniform_prior(masked=True)
        return {
            "lp": (1, Term(penalties.lp_loss, [regularizers._checked_order(self.p)])),
            "information": (self.regularizer_weight, regularizers._information(self.diagonal)),
        }


class Kopetzki2021(_Classification):
    """The outer Brier score + λ·KL(a ‖ 1): `Sensoy2018` without the mask.

    The source is a study of robustness, and this is its variant of evidential deep learning. It
    also trains `Malinin2018`, `Malinin2019`, `Charpentier2020`, and the distillation of an
    ensemble's probabilities, whose loss is ``-q.log_prob(probabilities)``. The terms are
    ``"brier"`` and ``"kl"``. The source's head is 1 + exp(z).

    Args:
        regularizer_weight: λ.

    >>> Kopetzki2021(regularizer_weight=0.1)(Dirichlet([2.0, 2.0]), 0)
    tensor(0.6125)
    """

    def __init__(self, *, regularizer_weight: float) -> None:
        super().__init__()
        self.regularizer_weight = nonnegative("regularizer_weight", regularizer_weight)

    @one_kernel
    def compose(self, q: Dirichlet, y: Tensor) -> Recipe:
        q._require_uniform_prior()
        return {
            "brier": (1, data_term(q, y, "outer", "squared")),
            "kl": (self.regularizer_weight, _UNIFORM_KL),
        }


class Bao2021(_Classification):
    """DEAR: the inner NLL + `calibration_penalty`, with the balance λ₀^(1 − min(1, t/T)).

    Called with ``epoch=t``, counted from 0. The terms are ``"nll"`` and ``"calibration"``. Labels
    must be integers, and concentrations at least 1. The source's head is 1 + exp(z), with z clipped
    to ±10. Its debiasing branch for video is a separate network, and is not included.

    Args:
        annealing_start: λ₀, above 0 and at most 1.
        annealing_epochs: T.
        epsilon: What the source adds inside the penalty's logarithms.

    >>> Bao2021().terms(Dirichlet([2.0, 3.0, 5.0]), 2, epoch=50)
    {'nll': tensor(0.6931), 'calibration': tensor(0.1783)}
    """

    def __init__(
        self, *, annealing_start: float = 0.01, annealing_epochs: float = 50, epsilon: float = 1e-10
    ) -> None:
        super().__init__()
        if not 0 < annealing_start <= 1:
            raise ValueError(f"annealing_start must lie in (0, 1], got {annealing_start}")
        self.annealing_start = float(annealing_start)
        self.annealing_epochs = nonnegative("annealing_epochs", annealing_epochs)
        self.epsilon = nonnegative("epsilon", epsilon)

    @one_kernel
    def compose(self, q: Dirichlet, y: Tensor, *, epoch: float | Tensor) -> Recipe:
        balance = regularizers.exponential_ramp(epoch, self.annealing_epochs, self.annealing_start)
        _require_labels(y)
        penalty = regularizers._calibration(q, balance, self.epsilon)
        return {"nll": (1, data_term(q, y, "inner")), "calibration": (1, penalty)}
