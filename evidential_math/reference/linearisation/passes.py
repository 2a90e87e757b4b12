"""Passes a batch of any inputs through a network, and reads what it predicts."""

import copy
import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, distributions

from ... import _checks
from ..._devices import in_float64, placed
from ...families.likelihood import Likelihood, Parts, find, library
from .rows import LABELS, Batch


def run(model: torch.nn.Module, x: Any) -> Any:
    """A dict goes to the model as keywords, a tuple as arguments, and anything else as it is."""
    if isinstance(x, Mapping):
        return model(**{key: value for key, value in x.items() if key != LABELS})
    return model(*x) if spreads(model, x) else model(x)


def spreads(model: torch.nn.Module, x: Any) -> bool:
    """Whether x is several arguments. `DataLoader` makes a list of them, and a tuple of texts."""
    if isinstance(x, list) and all(isinstance(item, Tensor) for item in x):
        names = inspect.signature(model.forward).parameters.values()
        return sum(name.kind <= name.POSITIONAL_OR_KEYWORD for name in names) > 1
    return isinstance(x, tuple) and not all(isinstance(item, str) for item in x)


def copy_for(model: torch.nn.Module, x: Any) -> Any:
    """On the model's device and in its dtype. A model may change its input in place."""
    like = next(model.parameters(), torch.empty(0))
    if isinstance(x, Tensor):
        return placed(
            x.detach().clone(), like.device, like.dtype if x.is_floating_point() else None
        )
    if isinstance(x, Mapping):
        return {key: copy_for(model, value) for key, value in x.items()}
    if type(x) in (tuple, list):
        return type(x)(copy_for(model, item) for item in x)
    x = copy.deepcopy(x)
    return x.to(like.device) if hasattr(x, "to") else x


def centre_of(output: Any, likelihood: Likelihood | None) -> tuple[Likelihood, Parts]:
    """`own_centre_of`, in float64."""
    likelihood, centre = own_centre_of(output, likelihood)
    return likelihood, widened(centre)


def widened(centre: Parts, rows: slice = slice(None)) -> Parts:
    return {part: in_float64(values[rows]) for part, values in centre.items()}


def own_centre_of(output: Any, likelihood: Likelihood | None) -> tuple[Likelihood, Parts]:
    """The likelihood, and a model's θ in unconstrained terms, as [rows, outputs] for each part.

    That is logits, a log rate, or a mean and a log variance, which a tensor of means leaves out.
    """
    while isinstance(output, distributions.Independent):
        output = output.base_dist
    returned = f"the model returned a {type(output).__name__}"
    if isinstance(output, distributions.Distribution):
        likelihood = likelihood or find(output)
        if likelihood is None or likelihood._kind == "vectors":
            raise TypeError(
                "linearise serves classes, binary labels, numbers and counts, and a family with a "
                f"`Likelihood`, but {returned}"
            )
        if not isinstance(output, likelihood._first_order | likelihood.family):
            raise ValueError(f"likelihood is {likelihood.name!r}, but {returned}")
        values = likelihood._centre(output)
    else:
        values = [getattr(output, "logits", output)]
        if likelihood is None or not isinstance(values[0], Tensor):
            names = [x.name for x in library() if x._kind != "vectors"]
            raise TypeError(
                f"{returned}: it must return a distribution, or a tensor whose meaning "
                f"`likelihood` names, as one of {names}"
            )
        if list(likelihood.parts)[1:] not in ([], ["variance"]):
            raise TypeError(
                f"{returned}: for {list(likelihood.parts)} it must return a distribution"
            )
    shape = list(values[0].shape)
    if len(shape) not in (1, 2) or (likelihood._kind == "classes" and shape[1:] < [2]):
        raise ValueError(
            "the model must predict [rows] or [rows, outputs], and at least two classes, "
            f"got {shape} for the likelihood {likelihood.name!r}"
        )
    parts = zip(likelihood.parts, values, strict=False)
    return likelihood, {k: x.reshape(len(x), x.shape[1:].numel()) for k, x in parts}


@torch.no_grad()
def centres_of(
    name: str, network: torch.nn.Module, rows: Iterable[Batch], likelihood: Likelihood
) -> Parts:
    outputs = (run(network, copy_for(network, x)) for x, _ in rows)
    return joined(name, [centre_of(output, likelihood)[1] for output in outputs])


def joined(name: str, pieces: Sequence[Parts]) -> Parts:
    """On the CPU, and finite."""
    parts = {part: torch.cat([piece[part].cpu() for piece in pieces]) for part in pieces[0]}
    for values in parts.values():
        _checks.require_finite(name, values)
    return parts
