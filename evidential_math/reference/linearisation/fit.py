"""Sums the sandwich over the training rows, and scales it to the refits."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import _checks
from ..._devices import in_float64, placed
from ...families.base import Family
from ...families.likelihood import Likelihood, Parts, likelihood_of
from ...nn.base import require_size
from .. import probe
from ..predictor import frozen_copy
from .layers import Trace
from .noise import (
    LeftOut,
    held_out_squares,
    in_sample,
    of_training_rows,
    of_unseen_rows,
    require_held_out,
)
from .passes import centres_of, copy_for, joined, spreads, widened
from .predictor import Linearised
from .rows import LABELS, Arrays, Rows, Stream, arrays, is_loader, loaded, spaced
from .sandwich import SandwichSums
from .scale import are_known, scale_of

Fit = Callable[..., torch.nn.Module]
_LISTS = Sequence, torch.nn.ModuleList
_FEWEST_REFITS = 3  # two would give a scale, but not its error
MOST_REFITS = 10
_MOST_INPUTS = 2048  # the scale's error comes from the few refits, and more rows do not lessen it
_TRACED_ROWS = 16


def linearise(
    model: torch.nn.Module,
    x: Any,
    y: Any = None,
    *,
    refits: Fit | Sequence[torch.nn.Module] | Iterator[torch.nn.Module],
    inputs: Any,
    labels: Any = None,
    likelihood: str | type[Family] | None = None,
    resamples: int | None = None,
    damping: float | None = None,
    batch_size: int = 256,
    seed: int = 0,
) -> Linearised:
    """Give a trained network the uncertainty of the reference, from a few more trainings.

    The sandwich covariance of the last linear layer (White 1980) says how the width varies over
    the inputs, but not how large it is. One factor for each output and each part of θ then makes
    two draws from the result differ as much, on average over ``inputs``, as two refits do.

    It covers neither a bias that all refits share, nor inputs far from the data.

    Args:
        model: The trained network, which is copied and not changed. It returns a Bernoulli,
            categorical, normal or Poisson distribution, as a first-order head does; a `Family`
            over one of these, which stands for its predictive's centre; or a tensor. Each output
            must come from a `torch.nn.Linear` that gets one vector for each row, or be constant.
        x, y: Its training set, as tensors or arrays with the rows on axis 0. Or without y, a loader
            of batches ``(x, y)``, or of dicts with the key ``"labels"``. A dict x goes to the model
            as keywords, a tuple as arguments, and anything else as it is. Floating-point tensors
            take the model's dtype. A NaN in y is a gap.
        refits: ``fit(x, y)``, or ``fit(loader)`` if x is a `DataLoader`, which trains a new network
            as ``model`` was trained and returns it. It is called on resamples of the rows. Or at
            least three networks that were so trained: a list, of which all count, or a generator,
            which is asked as often as ``fit`` would be.
        inputs: Held-out x, like those you will ask about, or a loader of them. At most 2048, evenly
            spaced, are used.
        labels: The y of ``inputs``, unless their loader yields it. They set the noise of a model
            that predicts only means, and training rows are refused.
            Without them the rows that each call of ``fit`` leaves out do. With ready-made refits
            they are needed, unless the refits show that the model does not overfit.
        likelihood: What a returned tensor, or the result's ``logits`` attribute, means:
            ``"categorical"`` or ``"bernoulli"`` logits, ``"poisson"`` log rates, or ``"normal"``
            means. Probabilities and rates are refused. Or a family of your own that has a
            `Likelihood`, for its distribution of y or a tensor of its unconstrained θ.
        resamples: How often ``fit`` is called. By default from three to ten times, until every
            `Linearised.scale_error` is small enough: under 0.08 after three, and 0.13 after nine.
        damping: δ ≥ 0, which joins the diagonal of the summed loss's Gauss-Newton matrix. The
            default is the fixed point of MacKay (1992).
        batch_size: Rows in a forward pass. A loader keeps its own.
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
    asked = None if likelihood is None else likelihood_of(likelihood)
    damping = None if damping is None else _checks.nonnegative("damping", damping)
    require_size("batch_size", batch_size)
    training, held_out = _rows(x, y, inputs, labels, batch_size)
    networks = _refitted(refits, training, MOST_REFITS if resamples is None else resamples, seed)

    # All that can be refused is refused before the first refit, which may take hours.
    with torch.no_grad():
        predictor = _shaped(frozen_copy("model", model), training, asked, damping)
        model, chosen = predictor.model, likelihood_of(predictor._likelihood)
        if len({spreads(model, next(iter(rows))[0]) for rows in (training, held_out)}) > 1:
            raise TypeError(
                "x and inputs must both give the model several arguments, or neither: a batch of "
                "two is taken for (x, y), so without labels yield (x,)"
            )
        centres = partial(centres_of, likelihood=chosen)
        centre = centres("the model's predictions at inputs", model, held_out)
        found = [predictor._map(predictor._variances, copy_for(model, b)) for b, _ in held_out]
        variances = joined("the variances at inputs", found)
    noise: Callable[[Tensor, Tensor], Tensor] | None = None
    if predictor.noise is None:
        if labels is not None:
            raise ValueError(
                "labels set the noise of a model that predicts only means, which this is not: "
                "em.calibrate corrects any prediction by held-out labels"
            )
    elif next(iter(held_out))[1] is not None:
        noise = partial(of_unseen_rows, held_out_squares(held_out, centre["mean"]))
        plain = isinstance(training, Arrays) and isinstance(held_out, Arrays)
        require_held_out(
            training, held_out, partial(copy_for, model) if plain else _mark(predictor)
        )
    elif isinstance(refits, (*_LISTS, Iterator)) or isinstance(training, Stream):
        noise = partial(in_sample, predictor.noise.cpu())
    else:
        noise = LeftOut(training, partial(centres, "a refit's predictions at x"), seed)

    others: list[Parts] = []
    until_known = resamples is None and not isinstance(refits, _LISTS)
    for network, seen in networks:
        refit = frozen_copy("a refit", network)
        others.append(other := centres("a refit's predictions at inputs", refit, held_out))
        if any(part not in other or other[part].shape != z.shape for part, z in centre.items()):
            raise ValueError("each refit must predict what the model does, in the same shape")
        if isinstance(noise, LeftOut):
            noise.add(refit, seen)
        enough = until_known and len(others) >= _FEWEST_REFITS
        if enough and are_known(chosen, centre, variances, others):
            break
    predictor.refits = require_size("the number of refits", len(others), _FEWEST_REFITS)
    for part, variance in variances.items():
        theirs = torch.stack([other[part] for other in others])
        scale, error = scale_of(chosen, part, centre[part], variance, theirs)
        predictor.scale[part] = scale.squeeze().tolist()
        predictor.scale_error[part] = error.squeeze().tolist()
        if noise is not None:  # so the means are the only part
            predictor.noise = noise(theirs.var(0).mean(0), error)
    predictor._follow_model()
    return predictor.eval()


def _rows(x: Any, y: Any, inputs: Any, labels: Any, size: int) -> tuple[Rows, Rows]:
    """The training rows, and some held-out ones that are the same in every pass."""
    if y is None and not is_loader(x):
        raise TypeError("y is missing: pass it, or as x a loader of batches (x, y)")
    if isinstance(x, Iterator):
        raise TypeError("x is read several times, which a generator cannot be: pass its loader")
    training = loaded("x", x) if y is None else arrays(("x", "y"), x, y, size)
    if not isinstance(training, Stream):
        require_size("the number of rows", len(training), 2)
    if not is_loader(inputs) or (y is not None and isinstance(inputs, Sequence)):
        return training, spaced(arrays(("inputs", "labels"), inputs, labels, size), _MOST_INPUTS)
    if labels is not None:
        raise TypeError("inputs is a loader, so its batches must hold the labels: yield (x, y)")
    return training, Stream("inputs", [*spaced(loaded("inputs", inputs), _MOST_INPUTS)])


def _mark(predictor: Linearised) -> Callable[[Any], Tensor]:
    """Two rounded mixtures of a row's last features, which its batch's padding does not change."""

    def mark(x: Any) -> Tensor:
        _, inputs = predictor._read(copy_for(predictor.model, x))
        features = in_float64(torch.cat([z for some in inputs.values() for z in some], -1))
        weights = np.random.default_rng(0).normal(size=(features.shape[1], 2))
        return (features @ placed(weights, features.device)).bfloat16()

    return mark


def _example(model: torch.nn.Module, training: Rows) -> Any:
    """Made-up rows, or None unless x is a tensor, or a dict or tuple of tensors, with y's rows."""

    def tensors(x: Any) -> dict[Any, Any]:
        if isinstance(x, dict):
            return {key: z for key, z in x.items() if key != LABELS}
        return dict(enumerate(x if type(x) in (tuple, list) else [x]))

    def shapes(x: Any, y: Tensor) -> list[Any]:
        values = tensors(x).values()
        return [
            isinstance(z, Tensor) and z.shape[:1] == y.shape[:1] and z.shape[1:] for z in values
        ]

    few = spaced(training, _MOST_INPUTS)
    x, y = next(iter(few))
    if False in (first := shapes(x, y)) or not (isinstance(x, dict | Tensor) or spreads(model, x)):
        return None
    made = {
        key: probe.made_up(copy_for(model, tensors(b[0])[key]) for b in few if shapes(*b) == first)
        for key in tensors(x)
    }
    return made if isinstance(x, dict) else made[0] if isinstance(x, Tensor) else (*made.values(),)


def _shaped(
    model: torch.nn.Module, training: Rows, asked: Likelihood | None, damping: float | None
) -> Linearised:
    """The predictor with its sandwiches, the noise of its training rows, and no scale yet."""
    few = spaced(training, _TRACED_ROWS)
    x, y = next(iter(few if isinstance(few, Stream) else replace(few, size=_TRACED_ROWS)))
    if y is None:
        raise TypeError(f"x yields no labels: its batches must be (x, y), or have a key {LABELS!r}")
    trace = Trace(model, x, asked)
    likelihood, sources = trace.likelihood, trace.sources()
    outputs = trace.centre[likelihood._mean_part].shape[1]
    single = y.ndim == 1 and likelihood._kind != "classes"
    predictor = Linearised(model, likelihood.name, None if single else outputs, sources)
    predictor.example = _example(model, training)

    def rows() -> Iterator[tuple[Parts, Parts, Tensor, Tensor]]:
        """The centre, the features, the targets, and where these only fill a gap."""
        start, labelled = 0, torch.zeros((), dtype=torch.bool, device="cpu")
        for x, y in training:
            centre, inputs = predictor._read(copy_for(model, x))
            centre = widened(centre)
            like = centre[likelihood._mean_part]
            try:
                for values in centre.values():
                    _checks.require_finite("the model's predictions at x", values)
                targets, gaps = _targets(likelihood, y, like)
            except ValueError as error:
                raise ValueError(f"in the batch from row {start}: {error}") from None
            start, labelled = start + len(y), labelled | ~gaps.all(0).cpu()
            yield centre, predictor._features(inputs, slice(None), like), targets, gaps
        if not labelled.all():
            raise ValueError(f"y has only gaps for output {int(labelled.byte().argmin())}")

    pooled = None
    if list(likelihood.parts) == ["mean", "variance"]:
        pooled = of_training_rows(
            (targets - centre["mean"]).masked_fill(gaps, torch.nan)
            for centre, _, targets, gaps in rows()
        )
    if len(trace.centre) < len(likelihood.parts):
        predictor.noise = pooled
    first = next(rows())[1]
    sums, weight_squares = {}, {}
    for key, source in sources.items():
        units = source.of(torch.ones_like(trace.centre[source.part][0]))
        weight_squares[key] = sum(
            float(trace.weight_norms(c).square().mean()) for c in source.calls
        )
        if source.part == "mean" and not damping:  # a δ of the user's is in the units of y
            norms = trace.units(source)
            units, weight_squares[key] = norms.where(norms > 0, 1), float(norms.any())
        sums[key] = SandwichSums(first[key], predictor._has_bias(source), units)
    for centre, features, targets, gaps in rows():
        probs = centre["probs"].softmax(-1) * ~gaps if likelihood._kind == "classes" else None
        derivatives = likelihood._derivatives(centre, targets) if predictor.noise is None else {}
        if pooled is not None:
            # Least squares. Weighted by a network's own 1/σ², a few rows would decide the shape.
            even = centre | {"variance": pooled[0].expand_as(targets)}
            derivatives["mean"] = likelihood._derivatives(even, targets)["mean"]
        for key, source in sources.items():
            gradient, information = (
                source.of(values.masked_fill(gaps, 0)) for values in derivatives[source.part]
            )
            sums[key].add(features[key], gradient, information, probs)
    for key, total in sums.items():
        predictor.sandwiches[key] = total.solve(damping, weight_squares[key])
    return predictor


def _targets(likelihood: Likelihood, y: Tensor, centre: Tensor) -> tuple[Tensor, Tensor]:
    """A batch's checked targets, and its gaps. These are filled with 1, which any y may be."""
    if len(y) != len(centre):
        raise ValueError(f"y has {len(y)} rows, but the model predicts {len(centre)}")
    y = in_float64(y).to(centre.device)
    targets = likelihood._targets(y.masked_fill(y.isnan(), 1), centre.shape[1])
    return targets, y.isnan().reshape(len(y), -1)


def _refitted(
    refits: Any, training: Rows, resamples: int, seed: int
) -> Iterable[tuple[torch.nn.Module, Any]]:
    """The networks, each trained only when it is asked for, with its rows if they are known."""
    if isinstance(refits, _LISTS):
        require_size("the number of refits", len(refits), _FEWEST_REFITS)
        return ((network, None) for network in refits)
    count = require_size("resamples", resamples, _FEWEST_REFITS)
    if isinstance(refits, Iterator):
        return ((network, None) for network in islice(refits, count))
    if isinstance(refits, torch.nn.Module) or not callable(refits):
        raise TypeError(
            f"refits must be a function fit(x, y) or a list of models, got {type(refits).__name__}"
        )
    if isinstance(training, Stream):
        raise TypeError(
            "only a plain DataLoader can be resampled, with a batch_size, a data set that takes an "
            "index, and a sampler that gives each row once: train three networks on resamples, and "
            "pass them as refits"
        )
    rng = np.random.default_rng(require_size("seed", seed, 0))
    draws = (rng.integers(len(training), size=len(training)) for _ in range(count))
    return ((refits(*training[rows].for_fit()), rows) for rows in draws)
