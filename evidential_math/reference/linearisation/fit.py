"""Sums the sandwich over the training rows, and scales it to the refits."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import _checks
from ...nn.base import require_size
from ..plan import as_data
from .likelihoods import LIKELIHOODS, Likelihood, Parts, centre_of
from .predictor import Linearised, frozen_copy, linear_calls
from .sandwich import Sums

Fit = Callable[[Any, Any], torch.nn.Module]
_FEWEST_REFITS = 3  # two would give a scale, but not its error
_MOST_INPUTS = 2048  # the scale's error comes from the few refits, and more rows do not lessen it


def linearise(
    model: torch.nn.Module,
    x: Any,
    y: Any,
    *,
    refits: Fit | Sequence[torch.nn.Module],
    inputs: Any,
    likelihood: str | None = None,
    resamples: int = 3,
    damping: float | None = None,
    batch_size: int = 256,
    seed: int = 0,
) -> Linearised:
    """Give a trained network the uncertainty of the reference, from three more trainings.

    The sandwich covariance of the last linear layer (White 1980) says how the width varies over
    the inputs, but not how large it is. One factor for each part of θ then makes two draws from
    the result differ as much, on average over ``inputs``, as two refits do.

    It covers neither a bias that all refits share, nor inputs far from the data.

    Args:
        model: The trained network, which is copied and not changed. It returns a Bernoulli,
            categorical, normal or Poisson distribution, as a first-order head does; a `Family`
            over one of these, which stands for its predictive's centre; or a tensor. The last
            `torch.nn.Linear` that it calls must get one vector for each row.
        x, y: Its training set, as tensors or arrays with the rows on axis 0. They are read in
            batches, and floating-point x take the model's dtype.
        refits: ``fit(x, y)``, which trains a new network as ``model`` was trained and returns it.
            It is called on resamples of the rows. Or at least three networks that were so trained.
        inputs: Held-out x, like those you will ask about. At most 2048, evenly spaced, are used.
        likelihood: What a returned tensor, or the result's ``logits`` attribute, means:
            ``"categorical"`` or ``"bernoulli"`` logits, ``"poisson"`` log rates, or ``"normal"``
            means, whose noise is then the mean squared residual of the training rows.
        resamples: How often ``fit`` is called.
        damping: δ ≥ 0, which joins the diagonal of the summed loss's Gauss-Newton matrix. The
            default is the fixed point of MacKay (1992).
        batch_size: Rows in a forward pass.
        seed: Decides the resamples.

    Returns:
        A module that maps x to a `Dirichlet`, `Beta`, `NormalInverseGamma` or `Gamma`.

    The mean of 400 standard normal numbers has the deviation 0.05:

    >>> def fit(x, y):
    ...     model = torch.nn.Linear(1, 1, bias=False)
    ...     torch.nn.init.constant_(model.weight, y.mean())
    ...     return model
    >>> x, y = torch.ones(400, 1), torch.randn(400)
    >>> predictor = linearise(
    ...     fit(x, y), x, y, refits=fit, inputs=x[:1], likelihood="normal", resamples=100
    ... )
    >>> print(f"{predictor(x[:1]).marginals()['mean'].stddev.item():.2f}")
    0.05
    """
    if likelihood is not None and likelihood not in LIKELIHOODS:
        raise ValueError(f"likelihood must be one of {list(LIKELIHOODS)}, got {likelihood!r}")
    if damping is not None and not 0 <= damping < math.inf:
        raise ValueError(f"damping must be finite and ≥ 0, got {damping}")
    require_size("batch_size", batch_size)
    x, y, inputs = _rows("x", x), _rows("y", y), _rows("inputs", inputs)
    if len(x) != len(y) or len(x) < 2:
        raise ValueError(f"x and y must have one length of at least 2, got {len(x)} and {len(y)}")
    networks = _refitted(refits, x, y, resamples, seed)
    inputs = inputs[:: math.ceil(len(inputs) / _MOST_INPUTS)]

    # All that can be refused is refused before the first refit, which may take hours.
    with torch.no_grad():
        predictor = _shaped(frozen_copy("model", model), x, y, likelihood, damping, batch_size)
        read = [predictor._read(batch) for batch in _batches(inputs, predictor.model, batch_size)]
        centre = _joined("the model's predictions at inputs", [c for c, _ in read])
        variances = _joined("the variances at inputs", [predictor._variances(*r) for r in read])
    name = predictor._likelihood
    others = [_centre_of_refit(network, inputs, name, batch_size) for network in networks]
    for part, variance in variances.items():
        if any(part not in c or c[part].shape != centre[part].shape for c in others):
            raise ValueError("each refit must predict what the model does, in the same shape")
        gaps = _gaps([LIKELIHOODS[name].compared(part, c[part]) for c in others])
        if not gaps.any():
            raise ValueError(f"the refits all predict the same {part!r}: train each on a resample")
        gap, predictor.scale_error[part] = _mean_and_error(gaps)
        predictor.scale[part] = _scale(LIKELIHOODS[name], centre[part], variance, gap)
    return predictor.eval()


def _shaped(
    model: torch.nn.Module, x: Any, y: Any, likelihood: str | None, damping: float | None, size: int
) -> Linearised:
    """The predictor with its sandwiches, and no scale yet."""
    names = {m: name for name, m in model.named_modules() if isinstance(m, torch.nn.Linear)}
    with linear_calls(names) as calls:
        likelihood, centre = centre_of(model(next(_batches(x, model, 2))), likelihood)
    if not calls:
        raise ValueError("the model must end in a torch.nn.Linear, but it called none")
    layer, kind = calls[-1][0], LIKELIHOODS[likelihood]
    outputs = centre[kind.parts[0]].shape[1]
    single = y.ndim == 1 and likelihood != "categorical"
    predictor = Linearised(model, names[layer], likelihood, None if single else outputs)

    def rows() -> Iterator[tuple[Parts, Tensor, Tensor]]:
        for start, batch in zip(itertools.count(0, size), _batches(x, model, size)):
            centre, features = predictor._read(batch)
            try:
                for values in centre.values():
                    _checks.require_finite("the model's predictions at x", values)
                targets = kind.targets(as_data(y[start : start + size]).to(features), outputs)
            except ValueError as error:
                raise ValueError(f"in the batch from row {start}: {error}") from None
            yield centre, features, targets

    noise = _noise(t - c["mean"] for c, _, t in rows()) if likelihood == "normal" else None
    if len(centre) < len(kind.parts):
        predictor.noise = noise
    width = layer.in_features + (layer.bias is not None)
    sums = {part: Sums(width, outputs, centre[part]) for part in predictor._parts()}
    for centre, features, targets in rows():
        probs = centre["probs"].softmax(-1) if likelihood == "categorical" else None
        derivatives = kind.derivatives(centre, targets)
        if noise is not None:
            # Least squares. Weighted by a network's own 1/σ², a few rows would decide the shape.
            pooled = centre | {"variance": noise[0].expand_as(targets)}
            derivatives["mean"] = kind.derivatives(pooled, targets)["mean"]
        for part, total in sums.items():
            total.add(features, *derivatives[part], probs)
    weight_square = sum(float(w.double().square().sum()) for w in layer.parameters())
    for part, total in sums.items():
        predictor.sandwiches[part] = total.solve(damping, weight_square / layer.out_features)
    return predictor


def _noise(residuals: Iterable[Tensor]) -> Tensor:
    """The logarithm of each output's mean squared residual, and the variance of that estimate."""
    sums: Any = sum(torch.stack([r**0, r**2, r**4]).sum(1) for r in residuals)
    count, second, fourth = sums
    if not second.all():
        raise ValueError("the model fits every row exactly, so its residuals show no noise")
    variance = fourth / second.square() - 1 / count
    return torch.stack([(second / count).log(), variance.clamp(min=torch.finfo().eps ** 2)])


def _refitted(refits: Any, x: Any, y: Any, resamples: int, seed: int) -> Iterable[torch.nn.Module]:
    """The networks, each trained only when it is asked for."""
    if isinstance(refits, Sequence | torch.nn.ModuleList):
        require_size("the number of refits", len(refits), _FEWEST_REFITS)
        return refits
    if isinstance(refits, torch.nn.Module) or not callable(refits):
        raise TypeError(
            f"refits must be a function fit(x, y) or a list of models, got {type(refits).__name__}"
        )
    rng = np.random.default_rng(require_size("seed", seed, 0))
    count = require_size("resamples", resamples, _FEWEST_REFITS)
    draws = (rng.integers(len(x), size=len(x)) for _ in range(count))
    return (refits(x[rows], y[rows]) for rows in draws)


def _centre_of_refit(network: torch.nn.Module, inputs: Any, likelihood: str, size: int) -> Parts:
    network = frozen_copy("a refit", network)
    with torch.no_grad():
        centres = [centre_of(network(x), likelihood)[1] for x in _batches(inputs, network, size)]
    return _joined("a refit's predictions at inputs", centres)


def _gaps(samples: Sequence[Tensor]) -> Tensor:
    """The mean absolute difference of each pair. Unlike a deviation, it has no bias with three."""
    stacked = torch.stack(list(samples)).flatten(1)
    return torch.cdist(stacked, stacked, p=1) / stacked.shape[1]


def _mean_and_error(gaps: Tensor) -> tuple[float, float]:
    """The mean over the pairs, and its relative standard error by the jackknife."""
    n = len(gaps)
    mean = gaps.sum() / (n * (n - 1))
    without_one = (gaps.sum() - 2 * gaps.sum(0)) / ((n - 1) * (n - 2))
    return float(mean), float(((n - 1) * without_one.var(correction=0)).sqrt() / mean)


def _scale(kind: Likelihood, centre: Tensor, variance: Tensor, gap: float) -> float:
    """The factor on the standard deviation at which two draws differ by ``gap`` on average."""
    from scipy.optimize import brentq  # SciPy loads on first use

    def miss(log_scale: float) -> float:
        expected = kind.expected_gap(centre, variance * math.exp(2 * log_scale)).mean()
        return float((expected / gap).log())

    low, high = -40.0, 40.0
    if not miss(low) < 0 < miss(high):
        raise ValueError(
            "no scale makes the model vary as the refits do: were they trained as it was?"
        )
    return math.exp(brentq(miss, low, high, xtol=1e-6))


def _rows(name: str, values: Any) -> Any:
    """A tensor or an array, without a copy, so that a memory map stays on the disk."""
    rows = values.detach() if isinstance(values, Tensor) else np.asarray(values)
    if isinstance(rows, np.ndarray) and rows.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a tensor or numeric array, got {type(values).__name__}")
    if rows.ndim == 0 or len(rows) == 0:
        raise ValueError(f"{name} must have rows on axis 0, got the shape {list(rows.shape)}")
    return rows


def _batches(rows: Any, model: torch.nn.Module, size: int) -> Iterator[Tensor]:
    like = next(model.parameters(), torch.empty(0))
    for start in range(0, len(rows), size):
        batch = as_data(rows[start : start + size])
        yield batch.to(like.device, like.dtype if batch.is_floating_point() else None)


def _joined(name: str, batches: Sequence[Parts]) -> Parts:
    parts = {part: torch.cat([batch[part].cpu() for batch in batches]) for part in batches[0]}
    for values in parts.values():
        _checks.require_finite(name, values)
    return parts
