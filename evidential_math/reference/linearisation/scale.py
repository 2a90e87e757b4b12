"""The factor on the sandwich's standard deviation at which draws differ as refits do."""

import torch
from torch import Tensor

from ...families._scipy import special
from ...families.likelihood import Likelihood, Parts

_REACH, _HALVINGS = 40.0, 30  # of the factor's logarithm
_KNOWN, _CONFIDENCE = 0.15, 0.95  # a relative error at which 9 in 10 scales are within 25%
_ALIKE = 0.02  # refits on the same rows still differ by rounding, or by where they stopped
_ORDINARY = 0.95  # the share of the rows whose σ² counts in full


def are_known(likelihood: Likelihood, centre: Parts, variances: Parts, refits: list[Parts]) -> bool:
    """Whether every factor's interval is as narrow as an exactly known error of 15% makes it.

    The error comes from the same few refits, which may agree by chance, so the interval is
    Student's (Chow and Robbins 1965).
    """
    most = _KNOWN * special.ndtri(_CONFIDENCE) / special.stdtrit(len(refits) - 1, _CONFIDENCE)
    for part, variance in variances.items():
        theirs = torch.stack([refit[part] for refit in refits])
        if _spread(likelihood, part, centre[part], theirs, variance.shape[1])[1].max() >= most:
            return False
    return True


def _weights(part: str, centre: Tensor) -> Tensor:
    """How much each row counts. A gap in ln σ², times σ², is one in the units of its band.

    Unweighted, the rows where refits overfit and σ² collapses would widen all other rows' bands.
    The cap keeps one wild row from deciding the scale.
    """
    if part != "variance":
        return torch.ones_like(centre)
    return (centre - centre.quantile(_ORDINARY, 0, interpolation="lower")).clamp(max=0).exp()


def _spread(
    likelihood: Likelihood, part: str, centre: Tensor, refits: Tensor, columns: int
) -> tuple[Tensor, Tensor]:
    """The mean absolute difference of two refits, and its relative standard error.

    ``refits`` holds their centres [refits, rows, outputs]. Classes have one column for all.
    """
    # Unlike a deviation, this has no bias with three.
    n, values = len(refits), likelihood._compared(refits) * _weights(part, centre)
    to_others = torch.stack(
        [(values - z).abs().sum(0).reshape(-1, columns).mean(0) for z in values]
    )
    if not to_others.any():
        raise ValueError(f"the refits all predict the same {part!r}: train each on a resample")
    gap = to_others.sum(0) / (n * (n - 1))
    without_one = (to_others.sum(0) - 2 * to_others) / ((n - 1) * (n - 2))  # the jackknife
    error = ((n - 1) * without_one.var(0, correction=0)).sqrt() / gap
    return gap, error.where(gap > 0, 0)


def scale_of(
    likelihood: Likelihood, part: str, centre: Tensor, variance: Tensor, refits: Tensor
) -> tuple[Tensor, Tensor]:
    """The factor for each column of ``variance``, and its relative standard error."""
    gap, error = _spread(likelihood, part, centre, refits, variance.shape[1])
    weights = _weights(part, centre)

    def suffices(log_scale: Tensor) -> Tensor:
        gaps = weights * likelihood._expected_gap(centre, variance * (2 * log_scale).exp())
        return gaps.reshape(-1, len(gap)).mean(0) >= gap

    high = torch.full_like(gap, _REACH)
    if not suffices(high).all():
        raise ValueError(
            "no scale makes the model vary as the refits do: were they trained as it was?"
        )
    for halving in range(_HALVINGS):
        middle = high - _REACH / 2**halving
        high = middle.where(suffices(middle), high)
    # A saturated network has a small factor too, but its refits differ visibly.
    alike = gap.mean() < _ALIKE * likelihood._compared(centre).std(0, correction=0).mean()
    if part == likelihood._mean_part and alike and (factor := high.max().exp()) < _ALIKE:
        raise ValueError(
            f"the refits differ by only {factor:.1g} times what resampling explains: train each "
            "on its own resample, and not on the model's rows"
        )
    return high.exp(), error
